"""Our own decompositions, for operators that PyTorch has no fit one for. `NotImplemented` leaves one as it is."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._refs import linalg as linalg_rules

from . import adaptive

aten = torch.ops.aten

# The operators that optimisers apply to lists of tensors. Most have a function of the same name for one tensor.
SAME_NAME = """
    abs acos add asin atan ceil clamp_max clamp_min cos cosh div erf exp expm1 floor frac lerp log log10 log1p log2 max
    mul neg pow reciprocal round rsqrt sigmoid sign sin sinh sqrt sub tan tanh trunc
"""
FOR_ONE_TENSOR: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name) for name in SAME_NAME.split()},
    "addcdiv": lambda x, a, b, value=1: x + value * (a / b),
    "addcmul": lambda x, a, b, value=1: x + value * a * b,
    "copy": aten.copy.default,
    "maximum": torch.clamp_min,
    "minimum": torch.clamp_max,
    "norm": lambda x, ord=2, dtype=None: torch.linalg.vector_norm(x, ord, dtype=dtype),
}
# The `Tensor` overloads of `addcdiv` and `addcmul` take their factors in one tensor.
LEFT_OUT = ("_foreach_addcdiv.Tensor", "_foreach_addcmul.Tensor")
# The type of an encoder layer's mask that has one entry for each key of each sequence.
MASK_OF_KEYS = 1


def for_each(function: Callable[..., Any], *arguments: Any, **named: Any) -> list[Any]:
    count = next(len(it) for it in arguments if isinstance(it, list | tuple))
    columns = [it if isinstance(it, list | tuple) else [it] * count for it in arguments]
    return [function(*row, **named) for row in zip(*columns, strict=True)]


def cross(a: Tensor, b: Tensor, dim: int = -1) -> Tensor:
    """PyTorch's rule would round the products to 16 bits before they cancel."""
    wide = torch.promote_types(a.dtype, torch.float32) if a.is_floating_point() else a.dtype
    product: Tensor = linalg_rules.cross(a.to(wide), b.to(wide), dim)
    return product.to(a.dtype)


def weight_norm_backward(gradient: Tensor, v: Tensor, g: Tensor, norms: Tensor, dim: int) -> Any:
    """The weights are `g * v / norms`, with a norm for each position along `dim`."""
    others = [axis for axis in range(v.dim()) if axis != dim % v.dim()]
    if not others:
        return NotImplemented
    shape = [1 if axis in others else size for axis, size in enumerate(v.shape)]
    direction = v / norms.view(shape)
    of_g = (gradient * direction).sum(others, keepdim=True)
    of_v = g.reshape(shape) / norms.view(shape) * (gradient - direction * of_g)
    return of_v.to(v.dtype).contiguous(), of_g.to(g.dtype).view(g.shape)


def encoder_layer(
    x: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    epsilon: float,
    first_scale: Tensor,
    first_bias: Tensor,
    second_scale: Tensor,
    second_bias: Tensor,
    up_weight: Tensor,
    up_bias: Tensor,
    down_weight: Tensor,
    down_bias: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Tensor:
    """In inference, `nn.TransformerEncoderLayer` is this one operator. Its mask is true for what is hidden."""
    hidden = mask[:, None, None] if mask is not None and mask_type == MASK_OF_KEYS else mask

    def attend(x: Tensor) -> Tensor:
        packed = F.linear(x, qkv_weight, qkv_bias).unflatten(-1, (3, heads, width // heads))
        queries, keys, values = packed.permute(2, 0, 3, 1, 4)
        scores = queries @ keys.mT / math.sqrt(width // heads)
        if hidden is not None:
            scores = scores.masked_fill(hidden.bool(), -math.inf)
        return F.linear((scores.softmax(-1) @ values).transpose(1, 2).flatten(2), out_weight, out_bias)

    def feed_forward(x: Tensor) -> Tensor:
        wide = F.linear(x, up_weight, up_bias)
        return F.linear(F.gelu(wide) if use_gelu else F.relu(wide), down_weight, down_bias)

    for block, scale, bias in [(attend, first_scale, first_bias), (feed_forward, second_scale, second_bias)]:
        norm = partial(F.layer_norm, normalized_shape=[width], weight=scale, bias=bias, eps=epsilon)
        x = x + block(norm(x)) if norm_first else norm(x + block(x))
    return x.contiguous()


def rewrites() -> dict[Any, Callable[..., Any]]:
    table: dict[Any, Callable[..., Any]] = {
        aten._adaptive_avg_pool2d.default: adaptive.means,
        aten._adaptive_avg_pool2d_backward.default: partial(adaptive.gradient_of_means, 2),
        aten._adaptive_avg_pool3d.default: adaptive.means,
        aten._adaptive_avg_pool3d_backward.default: partial(adaptive.gradient_of_means, 3),
        aten._transformer_encoder_layer_fwd.default: encoder_layer,
        aten._weight_norm_interface_backward.default: weight_norm_backward,
        aten.linalg_cross.default: cross,
    }
    for name, function in FOR_ONE_TENSOR.items():
        packet = getattr(aten, f"_foreach_{name}")
        for overload in (getattr(packet, it) for it in packet.overloads()):
            if not overload._schema.is_mutable and overload.__name__ not in LEFT_OUT:
                table[overload] = partial(for_each, function)
    return table
