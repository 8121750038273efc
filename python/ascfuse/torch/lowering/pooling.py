"""Pooling, and its gradients."""

import math
import operator
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any, TypeAlias

import torch

from ..adaptive import bounds, longest_window
from ..sizes import Shape, Size
from .scatters import scattered
from .table import Call, aten, lowers
from .terms import Declined, Number, Operand, Term, wide
from .views import fixed
from .windows import Window, backwards, covered, tap_count, taps, unpadded_attributes, windows_of

Setting: TypeAlias = Sequence[Size] | Size

# To say where the maximum lies, a kernel holds a whole window in registers.
MOST_TAPS_WITH_POSITIONS = 9
LAST_POSITION = (1 << 31) - 1


def pooled(op: str, x: Term, windows: Sequence[Window], filler: Number) -> Term:
    if not x.dtype.is_floating_point:
        raise Declined
    x = covered(x, windows, filler)
    outer = x.shape[: -len(windows)]
    counts = tuple(window.count for window in windows)
    # ONNX wants a batch axis.
    batched = (1,) * (2 - len(outer)) + outer
    images = x.reshape(batched + x.shape[len(outer) :])
    [result] = x.emitter.standard(op, [images], [(x.dtype, batched + counts)], **unpadded_attributes(windows))
    return result.reshape(outer + counts)


def max_pool(
    axes: int,
    call: Call,
    x: Term,
    size: Setting,
    stride: Setting = (),
    padding: Setting = 0,
    dilation: Setting = 1,
    ceil_mode: bool = False,
) -> list[Term]:
    windows = windows_of(call.shape[-axes:], size, stride or size, padding, dilation)
    if 1 not in call.read:
        return [pooled("MaxPool", x, windows, -math.inf)]
    if not x.dtype.is_floating_point:
        raise Declined
    if tap_count(windows) > MOST_TAPS_WITH_POSITIONS:
        return maxima_of_tiles(x, windows)
    values = taps(x, windows, -math.inf)
    greatest = reduce(lambda a, b: a.op("max", b), values)

    plane = x.shape[-axes:]
    numbering = call.emitter.iota(plane, [math.prod(plane[axis + 1 :]) for axis in range(axes)])
    positions = taps(numbering, windows, -1)
    # PyTorch names the first greatest element, or the last NaN.
    chosen = positions[-1]
    for value, position in reversed(list(zip(values, positions, strict=True))):
        chosen = (value.op("eq", greatest) & (position >= 0)).select(position, chosen)
    for value, position in zip(values, positions, strict=True):
        chosen = value.op("is_nan").select(position, chosen)
    return [greatest, chosen]


def maxima_of_tiles(x: Term, windows: Sequence[Window]) -> list[Term]:
    """Large windows that lie side by side are a reduction."""
    first = x.rank - len(windows)
    plane = x.shape[first:]
    is_tiled = all(it.size == it.stride and it.padding == 0 and it.dilation == 1 for it in windows)
    if not is_tiled:
        raise Declined
    numbering = numbered(x, plane)
    split = tuple(size for window in windows for size in (window.count, window.size))
    tiles = covered(x, windows, -math.inf).widened().reshape(x.shape[:first] + split)
    positions = covered(numbering, windows, LAST_POSITION).reshape(split)
    return maxima(tiles, positions)


def numbered(x: Term, plane: Shape) -> Term:
    """The position of each element in its plane, as an i32."""
    if fixed(math.prod(plane)) > LAST_POSITION:
        raise Declined
    return x.emitter.iota(plane, [math.prod(plane[axis + 1 :]) for axis in range(len(plane))]).cast(torch.int32)


def maxima(tiles: Term, positions: Term) -> list[Term]:
    """The axes of `positions` count windows and taps in turn. PyTorch names the first greatest, or the last NaN."""
    within = list(range(tiles.rank - positions.rank + 1, tiles.rank, 2))
    greatest = tiles.reduce("reduce_max", within)
    ranks = tiles.op("is_nan").select(positions.op("neg"), tiles.op("eq", greatest).select(positions, LAST_POSITION))
    return [greatest, ranks.reduce("reduce_min", within).op("abs")]


def adaptive_max_pool(axes: int, call: Call, x: Term, _: Any) -> list[Term]:
    """Where the windows tile the image, it is plain pooling."""
    pairs = [(fixed(extent), fixed(count)) for extent, count in zip(x.shape[-axes:], call.shape[-axes:], strict=True)]
    if 0 in call.shape or not x.dtype.is_floating_point:
        raise Declined
    if all(extent % count == 0 for extent, count in pairs):
        return max_pool(axes, call, x, [extent // count for extent, count in pairs])
    first = x.rank - axes
    tiles = x.widened()
    positions = numbered(x, x.shape[first:])
    for axis, (extent, count) in reversed(list(enumerate(pairs))):
        shape = (count, longest_window(extent, count))
        start, end = bounds(call.emitter.positions(shape, 0), extent, count)
        # A shorter window repeats its last element.
        places = (start + call.emitter.positions(shape, 1)).op("min", end - 1)
        tiles = tiles.gather(first + axis, places)
        positions = positions.gather(axis, places)
    return maxima(tiles, positions)


def max_pool_backward(
    axes: int, call: Call, gradient: Term, x: Term, size: Setting, stride: Setting, *settings: Any
) -> Term:
    """Each element asks the few windows that reach it whether it was their maximum."""
    padding, dilation, _, positions = settings
    plane = x.shape[-axes:]
    windows = windows_of(gradient.shape[-axes:], size, stride or size, padding, dilation)
    reaching = [windows_that_reach(window, extent) for window, extent in zip(windows, plane, strict=True)]
    if tap_count(reaching) > MOST_TAPS_WITH_POSITIONS:
        return scattered_to_maxima(axes, call, gradient, x, positions)
    own = call.emitter.iota(plane, [math.prod(plane[axis + 1 :]) for axis in range(axes)])
    values = taps(repeated_for_strides(gradient, windows), reaching, 0)
    places = taps(repeated_for_strides(positions, windows), reaching, -1)
    parts = [place.op("eq", own).select(value.widened(), 0) for value, place in zip(values, places, strict=True)]
    return reduce(operator.add, parts)


def repeated_for_strides(x: Term, windows: Sequence[Window]) -> Term:
    for axis, window in enumerate(windows, x.rank - len(windows)):
        repeated = x.reshape(x.resized(axis, window.count, 1)).broadcast(x.resized(axis, window.count, window.stride))
        x = repeated.reshape(x.resized(axis, window.count * window.stride))
    return x


def windows_that_reach(window: Window, extent: Size) -> Window:
    """For each element of the input, a window over the repeated results."""
    size = math.ceil(window.reach / window.stride)
    return Window(size, 1, (size - 1) * window.stride - window.padding, window.stride, extent)


def adaptive_max_pool_backward(axes: int, call: Call, gradient: Term, x: Term, positions: Term) -> Term:
    pairs = list(zip(x.shape[-axes:], gradient.shape[-axes:], strict=True))
    is_tiled = all(
        isinstance(extent, int) and isinstance(count, int) and extent % count == 0 for extent, count in pairs
    )
    if not is_tiled:
        return scattered_to_maxima(axes, call, gradient, x, positions)
    size = [extent // count for extent, count in pairs]
    return max_pool_backward(axes, call, gradient, x, size, size, 0, 1, False, positions)


def scattered_to_maxima(axes: int, call: Call, gradient: Term, x: Term, positions: Term) -> Term:
    """`positions` say where in its plane each maximum lies."""

    def flat(shape: Shape) -> Shape:
        return (math.prod(shape[:-axes]), math.prod(shape[-axes:]))

    zeros = call.emitter.term(0, wide(x.dtype)).broadcast(flat(x.shape))
    positions = positions.reshape(flat(gradient.shape))
    return scattered(zeros, 1, positions, gradient.reshape(positions.shape), "add")


def shares(
    x: Term, windows: Sequence[Window], ceil_mode: bool, count_include_pad: bool, divisor: Size | None
) -> Operand:
    """What turns the mean of each whole window into PyTorch's average, which may count fewer of its taps."""
    whole = x.emitter.term(tap_count(windows), wide(x.dtype))
    if divisor is not None:
        return whole / divisor
    if not ceil_mode and (count_include_pad or not any(window.padding for window in windows)):
        return 1
    plane = tuple(window.count for window in windows)
    counts = []
    for axis, (window, extent) in enumerate(zip(windows, x.shape[-len(windows) :], strict=True)):
        border = window.padding if count_include_pad else 0
        start = x.emitter.positions(plane, axis) * window.stride - window.padding
        counts.append((start + window.size).op("min", extent + border) - start.op("max", -border))
    return whole / reduce(operator.mul, counts)


def average_pool(
    axes: int,
    call: Call,
    x: Term,
    size: Setting,
    stride: Setting = (),
    padding: Setting = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: Size | None = None,
) -> Term:
    windows = windows_of(call.shape[-axes:], size, stride or size, padding, 1)
    means = pooled("AveragePool", x.widened(), windows, 0)
    return means * shares(x, windows, ceil_mode, count_include_pad, divisor_override)


def average_pool_backward(
    axes: int, call: Call, gradient: Term, x: Term, size: Setting, stride: Setting, padding: Setting, *counting: Any
) -> Term:
    windows = windows_of(gradient.shape[-axes:], size, stride or size, padding, 1)
    spread, reverse = backwards(gradient.widened() * shares(x, windows, *counting), windows, x.shape[-axes:])
    return pooled("AveragePool", spread, reverse, 0)


for count in (2, 3):
    lowers(getattr(aten, f"max_pool{count}d_with_indices"))(partial(max_pool, count))
    lowers(getattr(aten, f"max_pool{count}d_with_indices_backward"))(partial(max_pool_backward, count))
    lowers(getattr(aten, f"adaptive_max_pool{count}d"))(partial(adaptive_max_pool, count))
    lowers(getattr(aten, f"adaptive_max_pool{count}d_backward"))(partial(adaptive_max_pool_backward, count))
    lowers(getattr(aten, f"avg_pool{count}d"))(partial(average_pool, count))
    lowers(getattr(aten, f"avg_pool{count}d_backward"))(partial(average_pool_backward, count))
