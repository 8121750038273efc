"""Operators that read at positions which a tensor holds."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from .table import Call, aten, lowers
from .terms import Declined, Term


def at_least_a_vector(x: Term) -> Term:
    return x.reshape(x.shape or (1,))


@lowers(aten.embedding)
def embedding(call: Call, table: Term, indices: Term, *_: Any) -> Term:
    return table.gather(0, indices)


@lowers(aten.index_select.default)
def index_select(call: Call, x: Term, dim: int, index: Term) -> Term:
    return at_least_a_vector(x).gather(x.axis(dim), index)


@lowers(aten.take)
def take(call: Call, x: Term, index: Term) -> Term:
    return x.reshape([math.prod(x.shape)]).gather(0, index)


@lowers(aten.gather.default)
def gather(call: Call, x: Term, dim: int, index: Term, sparse_grad: bool = False) -> Term:
    index = at_least_a_vector(index)
    return call.emitter.emit("indirect_load", [at_least_a_vector(x), index], (x.dtype, index.shape), axis=x.axis(dim))


def given_indices(indices: Sequence[Term | None]) -> dict[int, Term]:
    """By axis. What a mask selects has a size that depends on data."""
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    if not given or any(index.dtype not in (torch.int32, torch.int64) for index in given.values()):
        raise Declined
    return given


def is_grid(given: dict[int, Term]) -> bool:
    """Whether neighbouring axes have an index each that runs along its own axis of the result, as in `x[i[:, None], j]`."""
    count = len(given)
    shapes = [(1,) * (count - index.rank) + index.shape for index in given.values()]
    runs_alone = all(size == 1 for own, shape in enumerate(shapes) for at, size in enumerate(shape) if at != own)
    return runs_alone and max(given) - min(given) + 1 == count and all(len(shape) == count for shape in shapes)


@lowers(aten.index.Tensor, aten._unsafe_index.Tensor)
def index(call: Call, x: Term, indices: Sequence[Term | None]) -> Term:
    """For `x[:, i, j]`, the indexed axes are merged, and one gather reads them at `i * columns + j`."""
    given = given_indices(indices)
    axes = list(given)
    if len(axes) == 1:
        return x.gather(axes[0], given[axes[0]])
    if is_grid(given):
        for axis, positions in given.items():
            x = x.gather(axis, positions.reshape([math.prod(positions.shape)]))
        return x

    position = given[axes[0]].wrapped(x.shape[axes[0]])
    for axis in axes[1:]:
        position = position * x.shape[axis] + given[axis].wrapped(x.shape[axis])
    # As in NumPy, the indices' axes come first unless the indexed axes are neighbours.
    first = axes[0] if axes[-1] - axes[0] + 1 == len(axes) else 0
    others = [axis for axis in range(x.rank) if axis not in given]
    x = x.transpose(others[:first] + axes + others[first:])
    end = first + len(axes)
    return x.reshape((*x.shape[:first], math.prod(x.shape[first:end]), *x.shape[end:])).gather(first, position)
