"""Gives interpolation a gradient that gathers.

PyTorch traces interpolation as indexing, before any decomposition of ours, and the gradient of that is a scatter with
atomics for each corner. But each element of the input goes into a short run of the result, and can read that.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._subclasses import FakeTensor
from torch.autograd import forward_ad
from torch.fx import GraphModule

LINEAR = ("linear", "bilinear", "trilinear")
NEAREST = ("nearest", "nearest-exact")


def gather_gradients_of_interpolation(module: GraphModule) -> None:
    """Changes a graph that Dynamo has captured."""
    calls = module.graph.find_nodes(op="call_function", target=F.interpolate)
    examples = [(call, call.meta.get("example_value")) for call in calls]
    learning = [call for call, example in examples if type(example) is FakeTensor and example.requires_grad]
    for call in learning:
        call.target = interpolate
    if learning:
        module.recompile()


def interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """As `F.interpolate`."""
    result: Tensor = F.interpolate(input, size, scale_factor, mode, align_corners, recompute_scale_factor, antialias)
    factors = scale_factor if isinstance(scale_factor, list | tuple) else [scale_factor] * (input.dim() - 2)
    is_fixed = all(isinstance(it, int | float | None) for it in [*input.shape[2:], *result.shape[2:], *factors])
    is_transformed = torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0
    if antialias or is_transformed or not is_fixed:
        return result
    axes = list(zip(input.shape[2:], result.shape[2:], factors, strict=True))
    if mode in NEAREST and all(
        count % extent == 0 and factor in (None, count // extent) for extent, count, factor in axes
    ):
        lines = None
    elif mode in LINEAR:
        lines = [
            source_line(extent, count, None if recompute_scale_factor else factor, bool(align_corners))
            for extent, count, factor in axes
        ]
    else:
        return result
    return WithGradient.apply(input, [result.detach()], lines)  # type: ignore[no-any-return]


def source_line(extent: int, count: int, factor: float | None, align_corners: bool) -> tuple[float, float]:
    """The slope and the offset that lead from a position in the result to one in the input."""
    if align_corners:
        return (extent - 1) / max(count - 1, 1) if count > 1 else 0, 0
    slope = 1 / factor if factor else extent / count
    return slope, (slope - 1) / 2


class WithGradient(torch.autograd.Function):
    """The result comes in a list, so that autograd does not take it for an argument that is handed back."""

    @staticmethod
    def forward(context: Any, x: Tensor, result: list[Tensor], lines: list[tuple[float, float]] | None) -> Tensor:
        context.extents = x.shape[2:]
        context.lines = lines
        return result[0]

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        [gradient] = gradients
        total = gradient.to(torch.promote_types(gradient.dtype, torch.float32))
        for axis, extent in enumerate(context.extents, 2):
            if context.lines is None:
                total = total.unflatten(axis, (extent, total.shape[axis] // extent)).sum(axis + 1)
            else:
                total = gathered(total, axis, extent, *context.lines[axis - 2])
        return total, None, None


def gathered(gradient: Tensor, axis: int, extent: int, slope: float, offset: float) -> Tensor:
    """Along one axis. An element has a part in the results whose sources lie within 1 of it."""
    count = gradient.shape[axis]
    taps = min(math.ceil(2 / slope), count) if slope else count
    own = torch.arange(extent, device=gradient.device)[:, None]
    if taps == count:
        first = own * 0
    elif (1 / slope).is_integer():
        first = own * int(1 / slope) + math.floor((-1 - offset) / slope + 1)
    else:
        first = ((own.to(gradient.dtype) - 1 - offset) / slope).floor().long() + 1
    positions = first + torch.arange(taps, device=gradient.device)
    sources = (positions.to(gradient.dtype) * slope + offset).clamp(0, extent - 1)
    weights = (1 - (sources - own).abs()).view(extent, taps, *[1] * (gradient.dim() - axis - 1))
    inside = positions.clamp(0, count - 1)
    is_used = (weights > 0) & (inside == positions).view(weights.shape)
    runs = gradient[(slice(None),) * axis + (inside,)]
    return torch.where(is_used, runs * weights, 0).sum(axis + 1)
