"""Operators that give a tensor with some of its elements replaced, or combined with updates."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from ..sizes import Size, size_of
from .indexing import at_least_a_vector, given_indices
from .pointwise import countable, floor_divide
from .table import Call, aten, lowers
from .terms import Declined, Operand, Term
from .views import cat, fixed, from_front, placed

# From PyTorch's names to those of graph files.
REDUCTIONS = {"add": "add", "sum": "add", "mean": "add", "multiply": "mul", "prod": "mul", "amax": "max", "amin": "min"}


def scattered(x: Term, axis: int, index: Term, updates: Operand, reduction: str = "none") -> Term:
    """`index` and `updates` are broadcast to one shape, which has the rank of `x`."""
    if 0 in index.shape:
        return x
    emitter = x.emitter
    if reduction != "none" and x.dtype == torch.bool:
        x = x.cast(countable(x.dtype))
    pair, shape = emitter.aligned([index, emitter.term(updates, x.dtype)])
    operands = [x, *(it.broadcast(shape) for it in pair)]
    return emitter.emit("scatter", operands, (x.dtype, x.shape), axis=axis, reduction=reduction)


def neutral(reduction: str, dtype: torch.dtype) -> float:
    if reduction in ("add", "mul"):
        return int(reduction == "mul")
    if dtype.is_floating_point:
        return -math.inf if reduction == "max" else math.inf
    if dtype == torch.bool:
        return reduction == "min"
    return torch.iinfo(dtype).min if reduction == "max" else torch.iinfo(dtype).max


@lowers(aten.scatter, aten.scatter_reduce)
def scatter(
    call: Call, x: Term, dim: int, index: Term, source: Operand, reduce: str | None = None, *, include_self: bool = True
) -> Term:
    if 0 in index.shape:
        return x
    axis = x.axis(dim)
    x = at_least_a_vector(x)
    index = at_least_a_vector(index)
    if isinstance(source, Term):
        source = at_least_a_vector(source)
        for other, size in enumerate(index.shape):
            source = source if source.shape[other] == size else source.slice(other, 0, size)
    if reduce is None:
        return scattered(x, axis, index, source)

    reduction = REDUCTIONS[reduce]
    if not include_self:
        x = scattered(x, axis, index, neutral(reduction, x.dtype))
    if reduce != "mean":
        return scattered(x, axis, index, source, reduction)
    total = scattered(x.cast(countable(x.dtype)), axis, index, source, reduction)
    own = call.emitter.term(int(include_self), torch.int32).broadcast(x.shape)
    count = scattered(own, axis, index, 1, "add").op("max", 1).cast(total.dtype)
    return total / count if total.dtype.is_floating_point else floor_divide(total, count)


@lowers(aten.scatter_add)
def scatter_add(call: Call, x: Term, dim: int, index: Term, source: Term) -> Term:
    return scatter(call, x, dim, index, source, "add")


@lowers(aten.index_reduce)
def index_reduce(call: Call, x: Term, dim: int, index: Term, source: Term, reduce: str, **named: Any) -> Term:
    source = at_least_a_vector(source)
    along = [size if axis == x.axis(dim) else 1 for axis, size in enumerate(source.shape)]
    return scatter(call, x, dim, index.reshape(along).broadcast(source.shape), source, reduce, **named)


@lowers(aten.index_put, aten._unsafe_index_put)
def index_put(call: Call, x: Term, indices: Sequence[Term | None], values: Term, accumulate: bool = False) -> Term:
    """The axes from the first indexed one to the last are merged. `x` is only reshaped, so it can change in place."""
    values = values.cast(x.dtype)
    if indices and indices[-1] is not None and indices[-1].dtype == torch.bool:
        return masked_put(x, indices[:-1], indices[-1], values, accumulate)
    given = given_indices(indices)
    first = min(given)
    end = max(given) + 1
    between = [axis for axis in range(first, end) if axis not in given]
    lookups = call.emitter.aligned(list(given.values()))[1]

    position = given[first]
    if len(given) > 1:
        strides = {axis: math.prod(x.shape[axis + 1 : end]) for axis in range(first, end)}
        offsets = [index.wrapped(x.shape[axis]) * strides[axis] for axis, index in given.items()]
        position = sum(offsets[1:], offsets[0]).reshape(lookups + (1,) * len(between))
        position += call.emitter.iota([x.shape[axis] for axis in between], [strides[axis] for axis in between])

    before = x.shape[:first]
    after = x.shape[end:]
    # As in NumPy, the indices' axes come first unless the indexed axes are neighbours.
    outer = lookups + before if between else before + lookups
    shape = outer + position.shape[len(lookups) :] + after
    values = values.reshape(values.shape[max(values.rank - len(shape), 0) :]).broadcast(shape)
    if between:
        leading = [*range(len(lookups), len(outer)), *range(len(lookups))]
        values = values.transpose([*leading, *range(len(outer), len(shape))])

    count = math.prod(position.shape)
    rows = x.reshape((*before, math.prod(x.shape[first:end]), *after))
    position = position.reshape((1,) * first + (count,) + (1,) * len(after))
    return scattered(rows, first, position, values.reshape((*before, count, *after)), "add" if accumulate else "none")


def masked_put(x: Term, skipped: Sequence[Term | None], mask: Term, values: Term, accumulate: bool) -> Term:
    """`x[:, mask] = values`, where all that the mask selects gets the same."""
    rest = x.rank - len(skipped) - mask.rank
    own = max(values.rank - rest, 0)
    if any(index is not None for index in skipped) or any(size != 1 for size in values.shape[:own]):
        raise Declined
    values = values.reshape(values.shape[own:])
    if accumulate:
        values = (x.cast(countable(x.dtype)) + values).cast(x.dtype)
    return mask.reshape(mask.shape + (1,) * rest).select(values, x)


@lowers(aten.masked_scatter)
def masked_scatter(call: Call, x: Term, mask: Term, source: Term) -> Term:
    """A scan of the mask says which element of `source` each place takes."""
    if 0 in source.shape:
        raise Declined
    mask = mask.broadcast(call.shape)
    flat = mask.reshape([math.prod(call.shape)]).cast(torch.int32)
    [counts] = call.emitter.standard("CumSum", [flat, flat.like(0)], [(flat.dtype, flat.shape)])
    index = mask.select(counts.reshape(call.shape) - 1, 0)
    return mask.select(source.reshape([math.prod(source.shape)]).gather(0, index), x)


def run_replaced(x: Term, axis: int, first: Size, source: Term) -> Term:
    """As a scatter, which in place moves only `source`. ONNX wants a batch axis for it."""
    source = source.reshape(x.resized(axis, source.shape[axis]))
    operands = [x.reshape((1, *x.shape)), source.reshape((1, *source.shape)), x.emitter.iota([1], [0], first)]
    return x.emitter.standard("TensorScatter", operands, [(x.dtype, operands[0].shape)], axis=axis + 1)[0]


@lowers(aten.select_scatter)
def select_scatter(call: Call, x: Term, source: Term, dim: int, index: Size) -> Term:
    axis = x.axis(dim)
    position = from_front(x, axis, index)
    source = source.cast(x.dtype).reshape(x.resized(axis, 1))
    if call.is_in_place:
        return run_replaced(x, axis, position, source)
    return call.emitter.positions(x.shape, axis).op("eq", position).select(source, x)


@lowers(aten.slice_scatter)
def slice_scatter(
    call: Call, x: Term, source: Term, dim: int = 0, start: Size | None = None, _: Any = None, step: Size = 1
) -> Term:
    axis = x.axis(dim)
    count = source.shape[axis]
    if count == 0:
        return x
    first = from_front(x, axis, start)
    source = source.cast(x.dtype)
    if step == 1 and call.is_in_place and count != x.shape[axis]:
        return run_replaced(x, axis, first, source)
    if step == 1:
        last = size_of(first + count)
        before = [x.slice(axis, 0, first)] if first != 0 else []
        after = [x.slice(axis, last, x.shape[axis] - last)] if last != x.shape[axis] else []
        return cat(call, [*before, source, *after], axis)
    return every_nth_replaced(x, axis, first, step, source)


def every_nth_replaced(x: Term, axis: int, first: Size, step: Size, source: Term) -> Term:
    """`source` is repeated for the gaps and not gathered, so that what computes it still fuses well."""
    count = source.shape[axis]
    extent = x.shape[axis]
    inner = (1,) * (x.rank - axis - 1)
    column = source.reshape(x.resized(axis, count, 1))
    if x.emitter.symbols.are_equal(count * step, extent):
        is_replaced = x.emitter.iota([step], [1]).op("eq", first)
        return is_replaced.reshape((step, *inner)).select(column, x.reshape(x.resized(axis, count, step)))
    repeated = column.broadcast(x.resized(axis, count, step)).reshape(x.resized(axis, count * step))
    reach = size_of((count - 1) * step + 1)
    distance = x.emitter.iota([extent], [1], -first)
    is_replaced = (distance >= 0) & (distance < reach) & distance.op("rem", step).op("eq", 0)
    return is_replaced.reshape((extent, *inner)).select(placed(repeated.slice(axis, 0, reach), axis, first, extent), x)


@lowers(aten.diagonal_scatter)
def diagonal_scatter(call: Call, x: Term, source: Term, offset: Size = 0, dim1: int = 0, dim2: int = 1) -> Term:
    if 0 in source.shape:
        return x
    plane = [x.axis(dim1), x.axis(dim2)]
    order = [axis for axis in range(x.rank) if axis not in plane] + plane
    x = x.transpose(order)
    rows, columns = (call.emitter.positions(x.shape[-2:], axis) for axis in (0, 1))
    is_replaced = (columns - rows).op("eq", offset)
    spread = source.gather(source.rank - 1, is_replaced.select(rows if fixed(offset) >= 0 else columns, 0))
    return is_replaced.select(spread.cast(x.dtype), x).transpose([order.index(axis) for axis in range(x.rank)])
