"""Scans, sorting and top-k."""

from functools import partial
from typing import Any

import torch

from ..sizes import Size
from .indexing import at_least_a_vector
from .pointwise import countable
from .table import Call, aten, lowers
from .terms import Declined, Term

# On a GPU, PyTorch's radix sort beats our merge sort, which takes over above this many picks, unless the rows are short.
MOST_PICKS_ON_A_GPU = 12
MOST_SORTED_ON_A_GPU = 64
# From rows of floats with a fixed length, this many are sifted without a sort.
MOST_SIFTED_ON_A_GPU = 128


def scan(op: str, call: Call, x: Term, dim: int, **_: Any) -> Term:
    """The elements take the result's dtype first."""
    x = at_least_a_vector(x).cast(call.dtype).cast(countable(call.dtype))
    axis = call.emitter.term(x.axis(dim), torch.int64)
    return call.emitter.standard(op, [x, axis], [(x.dtype, x.shape)])[0]


lowers(aten.cumsum.default)(partial(scan, "CumSum"))
lowers(aten.cumprod.default)(partial(scan, "CumProd"))


@lowers(aten.topk.default)
def top_k(call: Call, x: Term, k: Size, dim: int = -1, largest: bool = True, sorted: bool = True) -> list[Term]:
    """Equal values keep their order."""
    x = at_least_a_vector(x)
    if x.dtype == torch.bool:
        x = x.cast(torch.int32)
    axis = x.axis(dim)
    is_at_least = call.emitter.symbols.is_at_least
    is_fixed = isinstance(k, int) and isinstance(x.shape[axis], int)
    is_sifted = is_fixed and x.dtype.is_floating_point and x.dtype.itemsize <= 4 and 8 * k <= x.shape[axis]
    most_picks = MOST_SIFTED_ON_A_GPU if is_sifted else MOST_PICKS_ON_A_GPU
    is_small = is_at_least(most_picks - k, 0) or is_at_least(MOST_SORTED_ON_A_GPU - x.shape[axis], 0)
    if call.examples[0].is_cuda and not is_small:
        raise Declined
    shape = x.resized(axis, k)
    count = call.emitter.iota([1], [0], k)
    results = [(x.dtype, shape), (torch.int64, shape)]
    return call.emitter.standard("TopK", [x, count], results, axis=axis, largest=int(largest))


@lowers(aten.sort.default, aten.sort.stable)
def sort(call: Call, x: Term, dim: int = -1, descending: bool = False, stable: bool | None = None) -> list[Term]:
    return top_k(call, x, at_least_a_vector(x).shape[x.axis(dim)], dim, descending)


@lowers(aten.kthvalue.default)
def kth_value(call: Call, x: Term, k: Size, dim: int = -1, keepdim: bool = False) -> list[Term]:
    return [found.slice(x.axis(dim), k - 1, 1) for found in top_k(call, x, k, dim, largest=False)]
