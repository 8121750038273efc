"""Binary search in sorted rows."""

from typing import Any

import torch
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes

from .pointwise import countable
from .table import Call, aten, lowers
from .terms import Declined, Operand, Term
from .views import fixed


@lowers(aten.searchsorted)
def search_sorted(
    call: Call,
    rows: Term,
    values: Operand,
    *,
    right: bool = False,
    side: str | None = None,
    sorter: Any = None,
    **__: Any,
) -> Term:
    """The steps are written out. They are PyTorch's, so a NaN has the same effect."""
    length = fixed(rows.shape[-1])
    common = elementwise_dtypes(*call.examples[:2], type_promotion_kind=ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT)[1]
    if sorter is not None or not call.emitter.is_for_cuda or length >= 1 << 30:
        raise Declined
    rows = rows.cast(common).cast(countable(common))
    values = call.emitter.term(values, common).cast(rows.dtype)
    start = call.emitter.term(0, torch.int32).broadcast(values.shape)
    end = start + length
    for _ in range(length.bit_length()):
        middle = (start + end).op("shr", 1)
        found = picked(rows, middle.op("min", length - 1))
        is_beyond = found > values if right or side == "right" else found >= values
        start, end = (is_beyond | (start >= end)).select(start, middle + 1), is_beyond.select(middle, end)
    return start


def picked(rows: Term, index: Term) -> Term:
    """One row serves all indices. Several have a row of indices each."""
    if rows.rank == 1:
        return rows.gather(0, index)
    return rows.emitter.emit("indirect_load", [rows, index], (rows.dtype, index.shape), axis=rows.rank - 1)


@lowers(aten.bucketize)
def bucketize(call: Call, values: Operand, boundaries: Term, **named: Any) -> Term:
    return search_sorted(call, boundaries, values, **named)
