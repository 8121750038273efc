"""Reductions. Each keeps its axes, and the caller drops them where PyTorch does."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

import torch

from .pointwise import countable
from .table import Call, aten, lowers, prims
from .terms import Declined, Number, Term

Dims: TypeAlias = int | Sequence[int] | None


def axes_of(x: Term, dim: Dims) -> list[int]:
    """No dims mean all of them. A tensor of rank 0 takes the dim 0, but has no axis."""
    dims = [dim] if isinstance(dim, int) else dim
    return sorted(map(x.axis, dims)) if dims and x.rank else list(range(x.rank))


def accumulate(op: str, call: Call, x: Term, dim: Dims = None, keepdim: bool = False, **_: Any) -> Term:
    """The elements take the result's dtype first."""
    return x.cast(call.dtype).cast(countable(call.dtype)).reduce(op, axes_of(x, dim))


lowers(aten.sum, prims.sum)(partial(accumulate, "reduce_sum"))
lowers(aten.prod, prims.prod)(partial(accumulate, "reduce_prod"))
lowers(aten.mean)(partial(accumulate, "reduce_mean"))


def extreme(op: str, call: Call, x: Term, dim: Dims = None, keepdim: bool = False) -> Term:
    return x.cast(countable(x.dtype)).reduce(op, axes_of(x, dim))


lowers(aten.amax, aten.max.default)(partial(extreme, "reduce_max"))
lowers(aten.amin, aten.min.default)(partial(extreme, "reduce_min"))
lowers(aten.argmax)(partial(extreme, "argmax"))
lowers(aten.argmin)(partial(extreme, "argmin"))


def extreme_and_position(kind: str, call: Call, x: Term, dim: int, keepdim: bool = False) -> list[Term]:
    return [extreme(f"reduce_{kind}", call, x, dim), extreme(f"arg{kind}", call, x, dim)]


lowers(aten.max.dim)(partial(extreme_and_position, "max"))
lowers(aten.min.dim)(partial(extreme_and_position, "min"))


def truth(op: str, call: Call, x: Term, dim: Dims = None, keepdim: bool = False) -> Term:
    # Here alone, an empty list means no axis.
    return x.cast(torch.bool).reduce(op, [] if dim == [] else axes_of(x, dim))


lowers(aten.any)(partial(truth, "reduce_any"))
lowers(aten.all)(partial(truth, "reduce_all"))


@lowers(aten.var_mean.correction)
def var_mean(call: Call, x: Term, dim: Dims = None, *, correction: Number | None = None, **_: Any) -> list[Term]:
    axes = axes_of(x, dim)
    x = x.widened()
    mean = x.reduce("reduce_mean", axes)
    squares = (x - mean).op("square")
    if correction == 0:
        return [squares.reduce("reduce_mean", axes), mean]
    count = x.like(math.prod(x.shape[axis] for axis in axes))
    freedom = (count - (1 if correction is None else correction)).op("max", 0)
    return [squares.reduce("reduce_sum", axes) / freedom, mean]


@lowers(aten.var.correction)
def var(call: Call, x: Term, dim: Dims = None, **named: Any) -> Term:
    return var_mean(call, x, dim, **named)[0]


@lowers(prims.var)
def primitive_var(call: Call, x: Term, dims: Dims, correction: Number | None = 1, **_: Any) -> Term:
    return var(call, x, dims, correction=correction)


@lowers(aten._cdist_forward)
def distances(call: Call, a: Term, b: Term, p: Number, _: int | None = None) -> Term:
    """Between each row of `a` and each of `b`. The differences fuse into their sums."""
    if p not in (1, 2) or a.shape[-1] == 0:
        raise Declined
    rows = a.reshape(a.resized(a.rank - 2, a.shape[-2], 1)).widened()
    differences = rows - b.reshape(b.resized(b.rank - 2, 1, b.shape[-2]))
    sums = differences.op("abs" if p == 1 else "square").reduce("reduce_sum", [differences.rank - 1])
    return sums if p == 1 else sums.op("sqrt")


@lowers(aten.logsumexp.default)
def log_sum_exp(call: Call, x: Term, dim: Dims, keepdim: bool = False) -> Term:
    """PyTorch's rule mends an infinite maximum before it subtracts that, which keeps the sum out of the same pass."""
    x = x.cast(call.dtype).widened()
    axes = axes_of(x, dim)
    peak = x.reduce("reduce_max", axes)
    total = (x - peak).op("exp").reduce("reduce_sum", axes)
    return peak.op("is_inf").select(peak, peak + total.op("log"))


# A log-softmax is decomposed instead, so that a backward pass can recompute it from its rows' maxima and sums.
@lowers(aten._softmax)
def softmax(call: Call, x: Term, dim: int, half_to_float: bool) -> Term:
    if not x.dtype.is_floating_point:
        raise Declined
    return x.widened().reshape(x.shape or (1,)).softmax(x.axis(dim))


def safe_softmax(x: Term, axis: int) -> Term:
    """A row that is all minus infinity gives zeros. Asking its maximum adds no reduction, so attention still fuses."""
    return x.reduce("reduce_max", [axis]).op("eq", -math.inf).select(x.like(0), x.softmax(axis))


@lowers(aten._safe_softmax)
def safe_softmax_in(call: Call, x: Term, dim: int, dtype: torch.dtype | None = None) -> Term:
    return safe_softmax(x.cast(call.dtype).widened().reshape(x.shape or (1,)), x.axis(dim))
