"""Pooling over small windows, as one strided slice for each place in the window."""

import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce

import sympy
import torch

from ..sizes import Size, size_of
from .table import Call, aten, lowers
from .terms import Declined, Number, Term
from .views import fixed

# A kernel grows with its window. This allows 5 x 5 and 3 x 3 x 3.
MOST_PLACES = 27
# To say where the maximum lies, it holds a whole window in registers.
MOST_PLACES_WITH_POSITIONS = 9


@dataclass(frozen=True)
class Window:
    """How a window moves along one axis."""

    size: int
    stride: int
    padding: int
    dilation: int
    count: Size


def windows_of(call: Call, axes: int, *settings: Sequence[Size] | Size) -> list[Window]:
    """`settings` are the size, stride, padding and dilation. Each has a number for every axis, or one for all."""
    lists = [list(setting) if isinstance(setting, Sequence) else [setting] for setting in settings]
    per_axis = [[fixed(number) for number in numbers] * (axes // len(numbers)) for numbers in lists]
    if math.prod(per_axis[0]) > MOST_PLACES:
        raise Declined
    return [Window(*numbers) for numbers in zip(*per_axis, call.shape[-axes:], strict=True)]


def places(x: Term, windows: Sequence[Window], filler: Number) -> list[Term]:
    """What the windows on the last axes see at each of their places, in row-major order."""
    first = x.rank - len(windows)
    low: list[Size] = [0] * x.rank
    high: list[Size] = [0] * x.rank
    for axis, window in enumerate(windows, first):
        reach = (window.count - 1) * window.stride + (window.size - 1) * window.dilation + 1
        low[axis] = window.padding
        high[axis] = size_of(sympy.Max(reach - window.padding - x.shape[axis], 0))
    padded = x.pad(low, high, filler)

    seen = []
    for place in itertools.product(*(range(window.size) for window in windows)):
        view = padded
        for axis, (offset, window) in enumerate(zip(place, windows, strict=True), first):
            view = view.slice(axis, offset * window.dilation, window.count, window.stride)
        seen.append(view)
    return seen


def max_pool(
    axes: int,
    call: Call,
    x: Term,
    size: Sequence[Size],
    stride: Sequence[Size] = (),
    padding: Sequence[Size] | Size = 0,
    dilation: Sequence[Size] | Size = 1,
    ceil_mode: bool = False,
) -> list[Term]:
    if not x.dtype.is_floating_point:
        raise Declined
    windows = windows_of(call, axes, size, stride or size, padding, dilation)
    values = places(x, windows, -math.inf)
    if 1 in call.read and len(values) > MOST_PLACES_WITH_POSITIONS:
        raise Declined
    greatest = reduce(lambda a, b: a.op("max", b), values)

    plane = x.shape[-axes:]
    numbering = call.emitter.iota(plane, [math.prod(plane[axis + 1 :]) for axis in range(axes)])
    positions = places(numbering, windows, -1)
    # PyTorch names the first greatest element, or the last NaN.
    chosen = positions[-1]
    for value, position in reversed(list(zip(values, positions, strict=True))):
        chosen = (value.op("eq", greatest) & (position >= 0)).select(position, chosen)
    for value, position in zip(values, positions, strict=True):
        chosen = value.op("is_nan").select(position, chosen)
    return [greatest, chosen]


def average_pool(
    axes: int,
    call: Call,
    x: Term,
    size: Sequence[Size],
    stride: Sequence[Size] = (),
    padding: Sequence[Size] | Size = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: Size | None = None,
) -> Term:
    if not x.dtype.is_floating_point:
        raise Declined
    windows = windows_of(call, axes, size, stride or size, padding, 1)
    total = reduce(operator.add, places(x.widened(), windows, 0))
    if divisor_override is not None:
        return total / divisor_override
    if not ceil_mode and (count_include_pad or not any(window.padding for window in windows)):
        return total / math.prod(window.size for window in windows)

    counts = []
    for axis, (window, extent) in enumerate(zip(windows, x.shape[-axes:], strict=True)):
        border = window.padding if count_include_pad else 0
        start = call.emitter.positions(call.shape[-axes:], axis) * window.stride - window.padding
        counts.append((start + window.size).op("min", extent + border) - start.op("max", -border))
    return total / reduce(operator.mul, counts).cast(torch.float32)


lowers(aten.max_pool2d_with_indices)(partial(max_pool, 2))
lowers(aten.max_pool3d_with_indices)(partial(max_pool, 3))
lowers(aten.avg_pool2d)(partial(average_pool, 2))
lowers(aten.avg_pool3d)(partial(average_pool, 3))
