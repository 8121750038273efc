"""The operators that PyTorch rewrites as simpler ones before we see them."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions

from .lowering import lowering_of
from .rewrites import rewrites

# Beside those that lead to the core ATen set. A name that this version of PyTorch lacks is skipped.
DECOMPOSED = """
    _batch_norm_no_update _batch_norm_with_update _batch_norm_with_update_functional
    _fused_rms_norm _fused_rms_norm_backward _log_softmax _native_batch_norm_legit _native_batch_norm_legit_functional
    _native_batch_norm_legit_no_training addmv batch_norm_backward dist elu grid_sampler_2d hardtanh hardtanh_backward
    isinf leaky_relu linalg_vector_norm native_batch_norm native_batch_norm_backward native_dropout_backward
    native_group_norm native_group_norm_backward native_layer_norm native_layer_norm_backward nll_loss2d_backward
    nll_loss2d_forward permute_copy round std std_mean unbind_copy upsample_bicubic2d upsample_bilinear2d
    upsample_linear1d upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_trilinear3d
"""


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    more = [getattr(torch.ops.aten, name) for name in DECOMPOSED.split() if hasattr(torch.ops.aten, name)]
    table = {**core_aten_decompositions(), **get_decompositions(more), **rewrites()}
    table = {operator: rule for operator, rule in table.items() if not is_kept(operator)}
    # The partitioner would store what lies before a `detach`, and not recompute it.
    table[torch.ops.aten.detach.default] = torch.ops.aten.alias.default
    for operator in table:
        if operator._opname in ("linspace", "logspace"):
            table[operator] = partial(for_floats_only, table[operator])
    return table


def for_floats_only(rule: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    """The rule computes in f32, so a whole number may fall just short and be truncated to the one below."""
    dtype = named.get("dtype")
    return rule(*arguments, **named) if dtype is None or dtype.is_floating_point else NotImplemented


def is_kept(operator: Any) -> bool:
    # A random operator is generated as a whole, or else runs just as in eager mode.
    return torch.Tag.nondeterministic_seeded in operator.tags or lowering_of(operator) is not None
