"""Operators that add windows up where they overlap. Each element reads the few windows that reach it."""

import math
import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

from ..sizes import Size, quotient, size_of
from .table import Call, aten, lowers
from .terms import Declined, Term
from .views import placed
from .windows import Window, windows_of

# The windows that may reach one element.
MOST_OVERLAPS = 64


def overlaps(window: Window) -> int:
    return math.ceil(window.reach / window.stride)


def overlap_added(x: Term, axis: int, window: Window, extent: Size) -> Term:
    """`axis` counts the windows and the next one their taps. Both give way to one axis of `extent` elements."""

    def shape(*sizes: Size) -> Sequence[Size]:
        return (*x.shape[:axis], *sizes, *x.shape[axis + 2 :])

    taps = placed(x.reshape(shape(window.count, window.size, 1)), axis + 2, 0, window.dilation)
    taps = taps.reshape(shape(window.count, window.size * window.dilation)).slice(axis + 1, 0, window.reach)
    # A window is a row of blocks, each as long as the stride.
    count = overlaps(window)
    taps = placed(taps, axis + 1, 0, count * window.stride)
    blocks = size_of(window.count + count - 1)
    parts = [placed(taps.slice(axis + 1, at * window.stride, window.stride), axis, at, blocks) for at in range(count)]
    line = reduce(operator.add, parts).reshape(shape(blocks * window.stride))
    is_long_enough = x.emitter.symbols.is_at_least(size_of(line.shape[axis] - window.padding - extent), 0)
    line = line if is_long_enough else placed(line, axis, 0, size_of(line.shape[axis] + window.stride))
    return line.slice(axis, window.padding, extent)


def check(windows: Sequence[Window], x: Term) -> None:
    if math.prod(map(overlaps, windows)) > MOST_OVERLAPS or 0 in x.shape:
        raise Declined


@lowers(aten.unfold_backward)
def unfold_backward(call: Call, gradient: Term, _: Any, dim: int, size: Size, step: Size) -> Term:
    if not call.shape or not gradient.dtype.is_floating_point:
        raise Declined
    axis = dim % len(call.shape)
    [window] = windows_of((gradient.shape[axis],), size, step, 0, 1)
    check([window], gradient)
    last = gradient.rank - 1
    taps = gradient.widened().transpose([*range(axis + 1), last, *range(axis + 1, last)])
    return overlap_added(taps, axis, window, call.shape[axis])


@lowers(aten.col2im)
def fold(
    call: Call,
    x: Term,
    _: Any,
    size: Sequence[Size],
    dilation: Sequence[Size],
    padding: Sequence[Size],
    stride: Sequence[Size],
) -> Term:
    if not x.dtype.is_floating_point:
        raise Declined
    *outer, height, width = call.shape
    unplaced = windows_of((1, 1), size, stride, padding, dilation)
    counts = [
        quotient(extent + 2 * it.padding - it.reach, it.stride) + 1
        for it, extent in zip(unplaced, (height, width), strict=True)
    ]
    rows, columns = windows_of(tuple(counts), size, stride, padding, dilation)
    check([rows, columns], x)
    taps = x.widened().reshape((math.prod(outer), rows.size, columns.size, rows.count, columns.count))
    taps = taps.transpose([0, 3, 1, 4, 2])
    return overlap_added(overlap_added(taps, 3, columns, width), 1, rows, height)
