"""Operators that cut out overlapping windows, or add them up. In a sum, each element reads the few that reach it."""

import math
import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

from ..sizes import Shape, Size, quotient, size_of
from .table import Call, aten, lowers
from .terms import Declined, Term
from .views import placed
from .windows import Window, covered, windows_of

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


def windows_over(plane: Shape, *settings: Sequence[Size]) -> list[Window]:
    """As many as fit. `settings` are those of `windows_of`."""
    unplaced = zip(windows_of((1,) * len(plane), *settings), plane, strict=True)
    counts = [quotient(extent + 2 * it.padding - it.reach, it.stride) + 1 for it, extent in unplaced]
    return windows_of(tuple(counts), *settings)


@lowers(aten.im2col)
def unfold_image(
    call: Call, x: Term, size: Sequence[Size], dilation: Sequence[Size], padding: Sequence[Size], stride: Sequence[Size]
) -> Term:
    """PyTorch's rule would index with tensors, which hides that the steps are regular."""
    rows, columns = windows_over(x.shape[-2:], size, stride, padding, dilation)
    taps = covered(x.reshape((math.prod(x.shape[:-2]), *x.shape[-2:])), [rows, columns], 0)
    for axis, window in [(2, columns), (1, rows)]:
        taps = taps.gather(axis, call.emitter.iota((window.size, window.count), (window.dilation, window.stride)))
    return taps.transpose([0, 1, 3, 2, 4])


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
    rows, columns = windows_over((height, width), size, stride, padding, dilation)
    check([rows, columns], x)
    taps = x.widened().reshape((math.prod(outer), rows.size, columns.size, rows.count, columns.count))
    taps = taps.transpose([0, 3, 1, 4, 2])
    return overlap_added(overlap_added(taps, 3, columns, width), 1, rows, height)
