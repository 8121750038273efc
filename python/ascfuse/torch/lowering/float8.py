"""Casts to and from f8 by arithmetic on bits. On a GPU that takes half the instructions of the graph's own casts, which
keep to the floats that any vector unit has."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import torch

if TYPE_CHECKING:
    from .terms import Term

# The layout of an f32.
MANTISSA_BITS = 23
BIAS = 127
INFINITY = 0x7F800000
# The patterns of an f8 without its sign.
NAN = 0x7F
SIGN = 0x80


class Format:
    def __init__(self, dtype: torch.dtype) -> None:
        limits = torch.finfo(dtype)
        self.least_normal = limits.smallest_normal
        self.dropped_bits = MANTISSA_BITS - {torch.float8_e4m3fn: 3, torch.float8_e5m2: 2}[dtype]
        self.exponent_gap = bits_of_power(self.least_normal) - (1 << MANTISSA_BITS)
        # The first pattern that is no finite number.
        self.overflow = 0x7C if dtype == torch.float8_e5m2 else NAN


def bits_of_power(power_of_two: float) -> int:
    return (int(math.log2(power_of_two)) + BIAS) << MANTISSA_BITS


def encoded(x: Term, dtype: torch.dtype) -> Term:
    """The bits of the f8 that is nearest to an f32, as a u8."""
    form = Format(dtype)
    bits = x.reinterpreted(torch.int32)
    size = bits.op("and", 0x7FFFFFFF)
    limited = size.op("min", (form.overflow << form.dropped_bits) + form.exponent_gap)
    least_exponent = bits_of_power(form.least_normal)
    exponent = limited.op("and", INFINITY).op("max", least_exponent)
    # The last bit of this number is worth that of the f8, so a sum with it rounds, and its low byte counts the steps.
    offset = (exponent + (form.dropped_bits << MANTISSA_BITS)).reinterpreted(torch.float32)
    steps = (limited.reinterpreted(torch.float32) + offset).reinterpreted(torch.int32)
    pattern = steps + (exponent.op("shr", form.dropped_bits) - (least_exponent >> form.dropped_bits))
    if form.overflow != NAN:
        pattern = size.op("le", INFINITY).select(pattern, NAN)
    return pattern.op("or", bits.op("shr", 24).op("and", SIGN)).cast(torch.uint8)


def decoded(pattern: Term, dtype: torch.dtype) -> Term:
    """The f32 that the bits of an f8, in a u8, stand for."""
    form = Format(dtype)
    pattern = pattern.cast(torch.int32)
    size = pattern.op("and", NAN)
    bits = size.op("shl", form.dropped_bits) + form.exponent_gap
    number = (size < form.overflow).select(bits, bits.op("or", INFINITY)).reinterpreted(torch.float32)
    # A subnormal number has no leading 1, and the exponent of the least normal one.
    number = number.op("min", number * 2 - form.least_normal)
    return number.op("copysign", pattern.op("shl", 24).reinterpreted(torch.float32))
