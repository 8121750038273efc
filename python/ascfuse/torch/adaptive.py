"""Adaptive average pooling, as operators that we generate. `NotImplemented` leaves a call as it is.

Of `count` windows over `extent` elements, window `i` runs from `floor(i * extent / count)` to just before
`ceil((i + 1) * extent / count)`. With `count` and `extent` swapped, that gives the windows that reach element `i`.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp.decompositions import adaptive_avg_pool2d
from torch._prims_common import suggest_memory_format

aten = torch.ops.aten

POOLS = {2: aten.avg_pool2d, 3: aten.avg_pool3d}
GRADIENTS = {2: aten.avg_pool2d_backward, 3: aten.avg_pool3d_backward}


def means(x: Tensor, counts: Sequence[int]) -> Any:
    extents = x.shape[-len(counts) :]
    if size := tile_of(extents, counts):
        return POOLS[len(size)](x, size, size)
    if not is_fixed(x, extents, counts):
        return adaptive_avg_pool2d(x, counts) if len(counts) == 2 else NotImplemented
    sums = window_sums(widened(x), counts)
    return as_in_eager_mode(sums / areas(x, extents, counts), x, len(counts))


def gradient_of_means(axes: int, gradient: Tensor, x: Tensor) -> Any:
    extents, counts = x.shape[-axes:], gradient.shape[-axes:]
    if size := tile_of(extents, counts):
        return GRADIENTS[axes](gradient, x, size, size, [0] * axes, False, True, None)
    if not is_fixed(x, extents, counts):
        return NotImplemented
    shares = widened(gradient) / areas(x, extents, counts)
    return as_in_eager_mode(window_sums(shares, extents), x, axes)


def tile_of(extents: Sequence[int], counts: Sequence[int]) -> list[int] | None:
    """The windows' size, if they lie side by side."""
    pairs = list(zip(extents, counts, strict=True))
    if any(count == 0 or extent % count != 0 for extent, count in pairs):
        return None
    return [extent // count for extent, count in pairs]


def is_fixed(x: Tensor, extents: Sequence[int], counts: Sequence[int]) -> bool:
    return x.is_floating_point() and all(isinstance(size, int) and size > 0 for size in [*extents, *counts])


def widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def as_in_eager_mode(result: Tensor, x: Tensor, axes: int) -> Tensor:
    """Only images stay channels-last."""
    layout = suggest_memory_format(x) if axes == 2 else torch.contiguous_format
    return result.to(x.dtype).contiguous(memory_format=layout)


def bounds(windows: Any, extent: int, count: int) -> tuple[Any, Any]:
    """Where these windows start and end. They are given as one number, or as a tensor of them."""
    return windows * extent // count, ((windows + 1) * extent + count - 1) // count


def longest_window(extent: int, count: int) -> int:
    return int(max(end - start for start, end in (bounds(window, extent, count) for window in range(count))))


def areas(x: Tensor, extents: Sequence[int], counts: Sequence[int]) -> Any:
    lengths = []
    for at, (extent, count) in enumerate(zip(extents, counts, strict=True)):
        start, end = bounds(torch.arange(count, device=x.device), extent, count)
        lengths.append((end - start).view(count, *[1] * (len(counts) - at - 1)))
    return math.prod(lengths)


def window_sums(x: Tensor, counts: Sequence[int]) -> Tensor:
    """Each of the last axes becomes two: the windows, and the taps of the longest one."""
    first = x.dim() - len(counts)
    is_inside: Any = True
    for axis, count in reversed(list(enumerate(counts, first))):
        extent = x.shape[axis]
        taps = longest_window(extent, count)
        start, end = bounds(torch.arange(count, device=x.device)[:, None], extent, count)
        positions = start + torch.arange(taps, device=x.device)
        is_inside = (positions < end).view(count, taps, *[1] * (x.dim() - axis - 1)) & is_inside
        x = x[(slice(None),) * axis + (positions.clamp(max=extent - 1),)]
    return torch.where(is_inside, x, 0).sum(list(range(first + 1, x.dim(), 2)))
