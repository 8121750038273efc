"""Operators that rearrange elements. Their results' shapes come from PyTorch, so few sizes are worked out here."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import sympy
import torch

from ..layout import Layout, dense_strides, same_stride
from ..sizes import Size, size_of
from .table import Call, aten, lowers, prims
from .terms import Declined, Number, Term

# Each symbolic padding that may be negative lengthens the formula of the shape, and graphs limit that.
MOST_SYMBOLIC_CROPS = 4


def from_front(x: Term, axis: int, position: Size | None) -> Size:
    """A position that may count from the end. PyTorch guards the sign of a symbolic one."""
    if position is None:
        return 0
    if x.emitter.symbols.example(position) >= 0:
        return position
    position = position + x.shape[axis]
    return position if x.emitter.symbols.is_at_least(size_of(position), 0) else size_of(sympy.Max(position, 0))


def fixed(number: Size) -> int:
    if not isinstance(number, int):
        raise Declined
    return number


@lowers(aten.view.default, aten.view_copy.default, aten._unsafe_view, aten._reshape_alias, aten.squeeze, aten.unsqueeze)
@lowers(aten.alias, aten.detach, aten.lift_fresh, prims.view_of, prims.squeeze, prims.split_dim, prims.collapse_view)
def reshape(call: Call, x: Term, *_: Any) -> Term:
    return x.reshape(call.shape)


@lowers(aten.view.dtype)
def reinterpret(call: Call, x: Term, dtype: torch.dtype) -> Term:
    if {x.dtype, dtype} != {torch.float32, torch.int32}:
        raise Declined
    return x.reinterpreted(dtype)


@lowers(aten.as_strided)
def restride(call: Call, x: Term, _: Any, strides: Sequence[Size], offset: Size | None = None) -> Term:
    """It sees the memory of `x`, which a term does not have. So all that it sees must be elements of `x`."""
    symbols = call.emitter.symbols
    example = call.examples[0]
    source = Layout.of(example, symbols, example.device)
    if source is None or not (offset is None or offset == 0 and call.is_fresh):
        raise Declined
    if call.shape == x.shape:
        axes = zip(x.shape, source.strides, strides, strict=True)
        if all(size == 1 or old == new for size, old, new in axes):
            return x
    if not source.is_dense():
        raise Declined

    memory = x.transpose(source.order)
    count = math.prod(x.shape)
    [result] = call.results
    if result.is_dense() and symbols.are_equal(math.prod(result.shape), count):
        return memory.reshape(result.stored_shape).transpose(result.inverse_order)
    last = sum((size - 1) * stride for size, stride in zip(call.shape, strides, strict=True))
    if not symbols.is_at_least(size_of(count - last), 1):
        raise Declined
    return memory.reshape([count]).gather(0, call.emitter.iota(call.shape, strides))


@lowers(aten.as_strided_scatter)
def restride_scatter(
    call: Call, x: Term, source: Term, _: Any, strides: Sequence[Size], offset: Size | None = None
) -> Term:
    """Where `source` fills all of `x` in order, as in the gradient of a channels-last image's mean."""
    [result] = call.results
    expected = dense_strides(source.shape, tuple(range(source.rank)))
    axes = zip(source.shape, strides, expected, strict=True)
    is_in_order = all(size == 1 or same_stride(found, dense) for size, found, dense in axes)
    is_whole = call.emitter.symbols.are_equal(math.prod(source.shape), math.prod(x.shape))
    if offset not in (None, 0) or not (call.is_fresh and is_in_order and is_whole and result.is_dense()):
        raise Declined
    return source.reshape(result.stored_shape).transpose(result.inverse_order)


@lowers(aten.expand)
def expand(call: Call, x: Term, *_: Any, **__: Any) -> Term:
    return x.broadcast(call.shape)


@lowers(prims.broadcast_in_dim)
def broadcast_in_dim(call: Call, x: Term, _: Any, axes: Sequence[int]) -> Term:
    sizes = dict(zip(axes, x.shape, strict=True))
    return x.reshape([sizes.get(axis, 1) for axis in range(len(call.shape))]).broadcast(call.shape)


@lowers(aten.permute, prims.transpose)
def permute(call: Call, x: Term, dims: Sequence[int]) -> Term:
    return x.transpose([x.axis(dim) for dim in dims])


# Every linear layer has one in each pass, and PyTorch is slow to decompose it.
@lowers(aten.t)
def transposed(call: Call, x: Term) -> Term:
    return x.transpose([*reversed(range(x.rank))])


@lowers(aten.slice.Tensor)
def slice_(call: Call, x: Term, dim: int = 0, start: Size | None = None, _: Any = None, step: Size = 1) -> Term:
    axis = x.axis(dim)
    count = call.shape[axis]
    return x.slice(axis, from_front(x, axis, start), count, 1 if count == 1 else fixed(step))


@lowers(aten.select.int)
def select(call: Call, x: Term, dim: int, index: Size) -> Term:
    axis = x.axis(dim)
    return x.slice(axis, from_front(x, axis, index), 1)


@lowers(aten.split_with_sizes, aten.split.Tensor)
def split(call: Call, x: Term, _: Any, dim: int = 0) -> list[Term]:
    axis = x.axis(dim)
    pieces = []
    start: Size = 0
    for result in call.results:
        pieces.append(x.slice(axis, start, result.shape[axis]))
        start += result.shape[axis]
    return pieces


@lowers(aten.flip, prims.rev)
def flip(call: Call, x: Term, dims: Sequence[int]) -> Term:
    for axis in map(x.axis, dims if x.rank else []):
        x = x.slice(axis, x.shape[axis] - 1, x.shape[axis], -1)
    return x


@lowers(aten.cat)
def cat(call: Call, pieces: Sequence[Term], dim: int = 0) -> Term:
    axis = dim % len(call.shape)
    # PyTorch lets an empty vector stand beside pieces of any rank.
    pieces = [piece.cast(call.dtype) for piece in pieces if 0 not in piece.shape]
    pieces = [piece.reshape((*call.shape[:axis], piece.shape[axis], *call.shape[axis + 1 :])) for piece in pieces]
    shape = pieces[0].resized(axis, sum(piece.shape[axis] for piece in pieces))
    return call.emitter.emit("concat", pieces, (call.dtype, shape), axis=axis)


@lowers(aten.repeat)
def repeat(call: Call, x: Term, repeats: Sequence[Size]) -> Term:
    sizes = (1,) * (len(repeats) - x.rank) + x.shape
    spread = x.reshape([part for size in sizes for part in (1, size)])
    return spread.broadcast(tuple(part for pair in zip(repeats, sizes, strict=True) for part in pair))


def pad(mode: str, call: Call, x: Term, padding: Sequence[Size], value: Number = 0) -> Term:
    """`padding` has a pair for each of the last axes, from the innermost on."""
    pairs = [*padding, *[0] * (2 * x.rank - len(padding))]
    crops = [count for count in pairs if not call.emitter.symbols.is_at_least(count, 0)]
    # Our padding crops first, so it would not repeat the elements that PyTorch repeats.
    if mode != "constant" and crops:
        raise Declined
    if sum(not isinstance(count, int) for count in crops) > MOST_SYMBOLIC_CROPS:
        raise Declined
    low = pairs[0::2][::-1]
    high = pairs[1::2][::-1]
    for size, before, after in zip(x.shape, low, high, strict=True):
        if call.emitter.symbols.example(size + sympy.Min(before, 0) + sympy.Min(after, 0)) < 0:
            raise Declined
    return x.pad(low, high, value, mode)


lowers(aten.constant_pad_nd)(partial(pad, "constant"))
lowers(aten.reflection_pad1d, aten.reflection_pad2d, aten.reflection_pad3d)(partial(pad, "reflect"))
lowers(aten.replication_pad1d, aten.replication_pad2d, aten.replication_pad3d)(partial(pad, "edge"))


def pad_backward(mode: str, call: Call, gradient: Term, _: Term, padding: Sequence[Size]) -> Term:
    """Axis by axis, the borders are added to the elements that they repeat."""
    total = gradient.widened()
    for axis, low, high in zip(reversed(range(total.rank)), padding[0::2], padding[1::2], strict=False):
        if not all(call.emitter.symbols.is_at_least(count, 0) for count in (low, high)):
            raise Declined
        size = call.shape[axis]
        padded = total
        total = padded.slice(axis, low, size)
        for start, count, is_low in [(0, low, True), (low + size, high, False)]:
            if count == 0:
                continue
            border = padded.slice(axis, start, count)
            if mode == "reflect":
                total += placed(flip(call, border, [axis]), axis, 1 if is_low else size - 1 - count, size)
            else:
                total += placed(border.reduce("reduce_sum", [axis]), axis, 0 if is_low else size - 1, size)
    return total


def placed(x: Term, axis: int, start: Size, extent: Size) -> Term:
    """`x` at `start` of an axis that is otherwise zeros."""
    sides = (start, size_of(extent - start - x.shape[axis]))
    if sides == (0, 0):
        return x
    low, high = ([count if other == axis else 0 for other in range(x.rank)] for count in sides)
    return x.pad(low, high).reshape(x.resized(axis, extent))


for count in (1, 2, 3):
    lowers(getattr(aten, f"reflection_pad{count}d_backward"))(partial(pad_backward, "reflect"))
    lowers(getattr(aten, f"replication_pad{count}d_backward"))(partial(pad_backward, "edge"))


@lowers(aten.unfold)
def unfold(call: Call, x: Term, dimension: int, size: Size, step: Size) -> Term:
    if x.rank == 0:
        return x
    axis = x.axis(dimension)
    windows = x.gather(axis, call.emitter.iota((call.shape[axis], size), (step, 1)))
    return windows.transpose([*(other for other in range(windows.rank) if other != axis + 1), axis + 1])


@lowers(aten.diagonal.default)
def diagonal(call: Call, x: Term, offset: Size = 0, dim1: int = 0, dim2: int = 1) -> Term:
    plane = [x.axis(dim1), x.axis(dim2)]
    x = x.transpose([axis for axis in range(x.rank) if axis not in plane] + plane)
    rows, columns = x.shape[-2:]
    start = offset if fixed(offset) >= 0 else -offset * columns
    flat = x.reshape((*x.shape[:-2], rows * columns))
    return flat.gather(flat.rank - 1, call.emitter.iota(call.shape[-1:], [columns + 1], start))
