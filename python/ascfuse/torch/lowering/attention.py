"""PyTorch's fused attention, written out. The compiler finds the two products and the softmax, and makes one kernel."""

import math
from typing import Any

import torch

from ..sizes import quotient
from .products import matmul
from .reductions import safe_softmax
from .table import Call, aten, lowers
from .terms import Declined, Number, Term

# With more queries in 16 bits, PyTorch's kernels for a GPU are faster than ours.
MOST_QUERIES_ON_A_GPU = 64


def transposed(x: Term) -> Term:
    return x.transpose([*range(x.rank - 2), x.rank - 1, x.rank - 2])


def for_each_head(x: Term, queries: Term) -> Term:
    """Keys or values, repeated for the heads that share them."""
    heads = queries.shape[1]
    if x.shape[1] == heads:
        return x
    repeated = x.reshape(x.resized(1, x.shape[1], 1)).broadcast(x.resized(1, x.shape[1], quotient(heads, x.shape[1])))
    return repeated.reshape(x.resized(1, heads))


def over_sharing_heads(gradient: Term, x: Term) -> Term:
    """The gradient of `x`, from that of `for_each_head(x)`."""
    heads = gradient.shape[1]
    if x.shape[1] == heads:
        return gradient
    return gradient.reshape(gradient.resized(1, x.shape[1], quotient(heads, x.shape[1]))).reduce("reduce_sum", [2])


def scale_of(queries: Term, scale: Number | None) -> Term:
    size = queries.shape[-1]
    if scale is None and not isinstance(size, int):
        return queries.emitter.term(size, torch.float32).op("rsqrt")
    return queries.emitter.term(size**-0.5 if scale is None else scale, torch.float32)


def scores_of(queries: Term, keys: Term, mask: Term | None, is_causal: bool, scale: Number | None) -> Term:
    """What the softmax is taken of, in f32."""
    if queries.rank != 4 or keys.rank != 4 or 0 in queries.shape + keys.shape:
        raise Declined
    scores = matmul(queries, transposed(for_each_head(keys, queries))) * scale_of(queries, scale)
    if mask is not None:
        scores = mask.select(scores, -math.inf) if mask.dtype == torch.bool else scores + mask
    if not is_causal:
        return scores
    plane = scores.shape[-2:]
    return (scores.emitter.positions(plane, 0) >= scores.emitter.positions(plane, 1)).select(scores, -math.inf)


def mixed(scores: Term, values: Term, has_mask: bool) -> Term:
    weights = safe_softmax(scores, 3) if has_mask else scores.softmax(3)
    return matmul(weights.cast(values.dtype), for_each_head(values, scores))


def log_totals(scores: Term) -> Term:
    """The logarithm of each softmax's divisor, or 0 for a row that attends to nothing."""
    greatest = scores.reduce("reduce_max", [3])
    total = (scores - greatest).op("exp").reduce("reduce_sum", [3])
    return greatest.op("ne", -math.inf).select(greatest + total.op("log"), 0)


@lowers(aten._scaled_dot_product_flash_attention_for_cpu)
def attention(
    call: Call,
    queries: Term,
    keys: Term,
    values: Term,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Term | None = None,
    scale: Number | None = None,
) -> list[Term]:
    if dropout_p:
        raise Declined
    scores = scores_of(queries, keys, attn_mask, is_causal, scale)
    return [mixed(scores, values, attn_mask is not None), log_totals(scores)]


@lowers(aten._scaled_dot_product_flash_attention_for_cpu_backward)
def attention_backward(
    call: Call,
    gradient: Term,
    queries: Term,
    keys: Term,
    values: Term,
    result: Term,
    log_total: Term,
    dropout_p: float,
    is_causal: bool,
    *,
    attn_mask: Term | None = None,
    scale: Number | None = None,
) -> list[Term]:
    """The weights are computed again, so nothing as large as they are is kept from the forward pass."""
    if dropout_p:
        raise Declined
    scores = scores_of(queries, keys, attn_mask, is_causal, scale)
    weights = (scores - log_total.reshape(scores.resized(3, 1))).op("exp")
    of_values = matmul(transposed(weights.cast(values.dtype)), gradient)

    of_weights = matmul(gradient, transposed(for_each_head(values, queries)))
    mean = (gradient.widened() * result).reduce("reduce_sum", [3])
    of_scores = (weights * (of_weights - mean) * scale_of(queries, scale)).cast(queries.dtype)
    of_queries = matmul(of_scores, for_each_head(keys, queries))
    of_keys = matmul(transposed(of_scores), queries)
    return [of_queries, over_sharing_heads(of_keys, keys), over_sharing_heads(of_values, values)]


@lowers(aten._scaled_dot_product_efficient_attention, aten._scaled_dot_product_cudnn_attention)
def gpu_attention(
    call: Call,
    queries: Term,
    keys: Term,
    values: Term,
    mask: Term | None,
    compute_log_sumexp: bool,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *_: Any,
    scale: Number | None = None,
) -> list[Term]:
    """The further results serve PyTorch's own backward kernels, which never store the scores. So training stays there."""
    is_short = call.emitter.symbols.is_at_least(MOST_QUERIES_ON_A_GPU - queries.shape[2], 0)
    if dropout_p or set(call.read) != {0} or not (is_short or queries.dtype == torch.float32):
        raise Declined
    return [mixed(scores_of(queries, keys, mask, is_causal, scale), values, mask is not None)]


@lowers(aten._scaled_dot_product_flash_attention.default)
def flash_attention(
    call: Call,
    queries: Term,
    keys: Term,
    values: Term,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *_: Any,
    scale: Number | None = None,
) -> list[Term]:
    # This one aligns a causal mask with the last key, not the first.
    if is_causal and queries.shape[2] != keys.shape[2]:
        raise Declined
    return gpu_attention(call, queries, keys, values, None, False, dropout_p, is_causal, scale=scale)
