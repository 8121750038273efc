"""Random operators. Their numbers follow from the position and from a seed that each call draws from PyTorch."""

from typing import Any

import torch

from .table import Call, aten, lowers
from .terms import Declined, Number, Operand, Term, decline_f64

# A uniform f32 is one of this many values.
FRACTIONS = 1 << 24


def drawn(op: str, call: Call) -> Term:
    # A draw has too few bits for an f64.
    decline_f64(call.dtype)
    return call.emitter.random(op, call.shape)


def fractions(call: Call) -> Term:
    return drawn("random_uniform", call)


@lowers(aten.rand, aten.rand_like)
def rand(call: Call, *_: Any, **__: Any) -> Term:
    # Rounding to 16 bits must not reach 1.
    return fractions(call).op("min", 1 - torch.finfo(call.dtype).eps / 2)


@lowers(aten.uniform.default)
def uniform(call: Call, _: Term, low: Number = 0, high: Number = 1, **__: Any) -> Term:
    value = (fractions(call) * (high - low) + low).cast(call.dtype)
    return value.op("ne", high).select(value, low)


@lowers(aten.randn, aten.randn_like)
def randn(call: Call, *_: Any, **__: Any) -> Term:
    return drawn("random_normal", call)


@lowers(aten.normal)
def normal(call: Call, mean: Operand, std: Operand = 1, *_: Any, **__: Any) -> Term:
    return randn(call) * std + mean


@lowers(aten.normal_functional)
def normal_like(call: Call, _: Term, mean: Number = 0, std: Number = 1, **__: Any) -> Term:
    return normal(call, mean, std)


@lowers(aten.exponential)
def exponential(call: Call, _: Term, rate: Number = 1, **__: Any) -> Term:
    # Samplers divide by the result, so it is never 0.
    return fractions(call).op("max", 0.5 / FRACTIONS).op("neg").op("log1p") / -rate


@lowers(aten.bernoulli)
def bernoulli(call: Call, x: Term, p: Operand | None = None, **_: Any) -> Term:
    return fractions(call) < (x if p is None else p)


@lowers(aten.randint.low)
def randint(call: Call, low: Number, high: Number, *_: Any, **__: Any) -> Term:
    """48 random bits, so that the remainder's bias is below 2^-16."""
    if not isinstance(high - low, int) or high - low > 1 << 32:
        raise Declined
    upper, lower = ((fractions(call) * FRACTIONS).cast(torch.int32).cast(torch.int64) for _ in range(2))
    return (upper * FRACTIONS + lower).op("rem", high - low) + low


@lowers(aten.randint.default)
def randint_from_zero(call: Call, high: Number, *_: Any, **__: Any) -> Term:
    return randint(call, 0, high)


@lowers(aten.native_dropout)
def dropout(call: Call, x: Term, p: Number, train: bool | None) -> list[Term]:
    if train is False:
        return [x, call.emitter.term(True, torch.bool).broadcast(x.shape)]
    is_kept = fractions(call) >= p
    return [is_kept.select(x.widened() * (0 if p == 1 else 1 / (1 - p)), 0), is_kept]
