"""Convolutions. The compiler generates those that are depthwise, short or a plain product; others go back to PyTorch."""

import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

from ..sizes import Size
from .table import Call, aten, lowers
from .terms import Declined, Term, decline_f64
from .views import fixed, flip
from .windows import Window, backwards, covered, tap_count, taps, unpadded_attributes, windows_of

# The compiler writes out this many terms of one convolution. A larger depthwise window is a sum of bands of its rows.
MOST_TAPS_IN_A_BAND = 32
# On CUDA it writes out a reduction of this many, so such a window is better left whole.
MOST_TAPS_ON_CUDA = 64
MOST_TAPS = 128


def is_depthwise(weights: Term, groups: Size) -> bool:
    return weights.shape[1] == 1 and groups != 1


def convolved(x: Term, weights: Term, bias: Term | None, windows: Sequence[Window], groups: Size) -> Term:
    """`x` is `covered`."""
    decline_f64(x.dtype)
    shape = (x.shape[0], weights.shape[0], *(window.count for window in windows))
    operands = [x, weights] if bias is None else [x, weights, bias.cast(x.dtype)]
    attributes = unpadded_attributes(windows)
    return x.emitter.standard("Conv", operands, [(x.dtype, shape)], group=fixed(groups), **attributes)[0]


def depthwise(x: Term, weights: Term, bias: Term | None, windows: Sequence[Window], groups: Size) -> Term:
    rows, *others = windows
    height = MOST_TAPS_IN_A_BAND // tap_count(others)
    if height == 0 or tap_count(windows) > MOST_TAPS:
        raise Declined
    x = covered(x, windows, 0).widened()
    if x.emitter.is_for_cuda and tap_count(windows) <= MOST_TAPS_ON_CUDA:
        height = rows.size
    sums = []
    for first in range(0, rows.size, height):
        band = replace(rows, size=min(height, rows.size - first))
        seen = x.slice(2, first * rows.dilation, band.span)
        own = weights.slice(2, first, band.size).widened()
        sums.append(convolved(seen, own, None if first else bias, [band, *others], groups))
    return reduce(operator.add, sums)


@lowers(aten.convolution)
def convolution(
    call: Call,
    x: Term,
    weights: Term,
    bias: Term | None,
    stride: Sequence[Size],
    padding: Sequence[Size],
    dilation: Sequence[Size],
    transposed: bool,
    output_padding: Sequence[Size],
    groups: Size,
) -> Term:
    has_fixed_weights = all(isinstance(size, int) and size > 0 for size in weights.shape)
    if transposed or not has_fixed_weights or not x.dtype.is_floating_point or x.rank != weights.rank:
        raise Declined
    windows = windows_of(call.shape[2:], weights.shape[2:], stride, padding, dilation)
    if is_depthwise(weights, groups):
        return depthwise(x, weights, bias, windows, groups)
    return convolved(covered(x, windows, 0), weights, bias, windows, groups)


@lowers(aten.convolution_backward)
def convolution_backward(
    call: Call,
    gradient: Term,
    x: Term,
    weights: Term,
    _: Any,
    stride: Sequence[Size],
    padding: Sequence[Size],
    dilation: Sequence[Size],
    transposed: bool,
    output_padding: Sequence[Size],
    groups: Size,
    output_mask: Sequence[bool],
) -> list[Term]:
    """The gradients of a depthwise convolution with one filter for each channel."""
    if transposed or not is_depthwise(weights, groups) or weights.shape[0] != groups or 0 in x.shape:
        raise Declined
    windows = windows_of(gradient.shape[2:], weights.shape[2:], stride, padding, dilation)
    plane = list(range(2, x.rank))
    spread, reverse = backwards(gradient, windows, x.shape[2:])
    of_x = depthwise(spread, flip(call, weights, plane), None, reverse, groups)

    gradient = gradient.widened()
    sums = [(gradient * seen).reduce("reduce_sum", [0, *plane]).reshape((groups, 1)) for seen in taps(x, windows, 0)]
    of_weights = call.emitter.emit("concat", sums, (gradient.dtype, (groups, len(sums))), axis=1)
    return [of_x, of_weights, gradient.reduce("reduce_sum", [0, *plane])]
