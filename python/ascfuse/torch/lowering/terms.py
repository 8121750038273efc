"""The vocabulary of the lowerings: tensors of the graph, with their dtypes and shapes, and operators on them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, reduce
from typing import Any, TypeAlias

import sympy
import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily

from ...builder import Builder, Value
from ..layout import DTYPES
from ..sizes import Shape, Size, Symbols, shape_of
from . import float8

Number: TypeAlias = bool | int | float | sympy.Expr
Signature: TypeAlias = tuple[torch.dtype, Sequence[Size]]

# The input that a graph with random numbers has. No ATen node can have this name.
SEED = "random.seed"

FLOAT8 = {torch.float8_e4m3fn: "f8_e4m3", torch.float8_e5m2: "f8_e5m2"}

PREDICATES = {"eq", "ne", "lt", "le", "gt", "ge", "is_nan", "is_inf"}
# What symbolic floats are made of, by the name of the class.
FLOAT_FUNCTIONS = {
    "Add": "add",
    "Mul": "mul",
    "Pow": "pow",
    "FloatPow": "pow",
    "FloatTrueDiv": "div",
    "IntTrueDiv": "div",
    "OpaqueUnaryFn_sqrt": "sqrt",
    "ToFloat": "identity",
}


class Declined(Exception):
    """A lowering does not cover these arguments, so the operator runs in PyTorch."""


def wide(dtype: torch.dtype) -> torch.dtype:
    """The dtype that PyTorch computes in."""
    return torch.float32 if dtype.is_floating_point and dtype != torch.float64 else dtype


def decline_f64(dtype: torch.dtype) -> None:
    if dtype == torch.float64:
        raise Declined


@cache
def saturates(dtype: torch.dtype) -> bool:
    """Whether this version of PyTorch casts a number that is too large to the largest one."""
    with unset_fake_temporarily():
        return bool(torch.tensor(math.inf, device="cpu").to(dtype).float().isfinite())


class Emitter:
    """Adds terms to a graph."""

    def __init__(self, builder: Builder, symbols: Symbols, eager_random: bool, is_for_cuda: bool) -> None:
        self.builder = builder
        self.is_for_cuda = is_for_cuda
        self.symbols = symbols
        self.seed: Term | None = None
        self._eager_random = eager_random
        self._draws = 0

    def holds(self, dtype: torch.dtype) -> bool:
        return dtype in DTYPES and (self.is_for_cuda or dtype != torch.float64)

    def emit(self, op: str, operands: Sequence[Term], result: Signature, **more: Any) -> Term:
        """An operator of graph files, whose result has this dtype and shape."""
        value = self.builder.op(op, *(operand.value for operand in operands), **more)
        return Term(self, value, result[0], shape_of(result[1]))

    def standard(
        self, op: str, operands: Sequence[Term], results: Sequence[Signature], **attributes: Any
    ) -> list[Term]:
        """An operator of ONNX. Where the compiler would leave it to a library, the ATen node runs in PyTorch instead."""
        if any(operand.dtype in FLOAT8 for operand in operands) and not op.startswith("Scatter"):
            raise Declined
        declared = [{"dtype": DTYPES[dtype], "shape": self.symbols.formulas(shape)} for dtype, shape in results]
        call = {"op": op, "attributes": attributes, "results": declared}
        first = self.emit("library", operands, results[0], call=call)
        others = [self.emit("library_result", [first], it, index=index) for index, it in enumerate(results[1:], 1)]
        return [first, *others]

    def random(self, op: str, shape: Shape) -> Term:
        """Random f32, unlike those of any other draw."""
        if self._eager_random:
            raise Declined
        self.seed = self.seed or Term(self, self.builder.input(SEED, "i64", [1]), torch.int64, (1,))
        self._draws += 1
        return self.emit(op, [self.seed], (torch.float32, shape), shape=self.symbols.formulas(shape), seed=self._draws)

    def term(self, operand: Operand, dtype: torch.dtype) -> Term:
        """A term or a number, in `dtype`."""
        if isinstance(operand, Term):
            return operand.cast(dtype)
        if isinstance(operand, sympy.Basic):
            return self._symbolic(operand, dtype if dtype == torch.float64 else torch.float32).cast(dtype)
        if not isinstance(operand, bool | int | float):
            raise Declined
        if dtype in FLOAT8:
            return self.term(operand, torch.float32).cast(dtype)
        number = fitted(operand, dtype)
        return replace(self.emit("fill", [], (dtype, ()), dtype=DTYPES[dtype], value=number), number=number)

    def _symbolic(self, number: sympy.Expr, precision: torch.dtype) -> Term:
        if number.is_integer:
            return self.iota((), (), number)
        if number.is_number:
            return self.term(float(number), precision)
        op = FLOAT_FUNCTIONS.get(type(number).__name__)
        if op is None:
            raise Declined
        parts = [self.term(part, precision) for part in number.args]
        return parts[0].op(op) if len(parts) == 1 else reduce(lambda x, y: x.op(op, y), parts)

    def iota(self, shape: Sequence[Size], steps: Sequence[Size], start: Size = 0) -> Term:
        """The i64 `start + sum(steps[axis] * position[axis])`."""
        sizes = self.symbols
        where = {"shape": sizes.formulas(shape), "steps": sizes.formulas(steps), "start": sizes.formula(start)}
        return self.emit("iota", [], (torch.int64, shape), **where)

    def positions(self, shape: Shape, axis: int) -> Term:
        """Each element's position along `axis`."""
        return self.iota(shape, [int(other == axis) for other in range(len(shape))])

    def aligned(self, terms: Sequence[Term]) -> tuple[list[Term], Shape]:
        """`terms`, ready to be broadcast together, and their common shape."""
        rank = max(term.rank for term in terms)
        shapes = [(1,) * (rank - term.rank) + term.shape for term in terms]
        shape = tuple(
            max(sizes, key=lambda size: self.symbols.example(size) != 1) for sizes in zip(*shapes, strict=True)
        )
        return [term.respelled(shape) for term in terms], shape


def fitted(number: float, dtype: torch.dtype) -> float:
    """`number` as PyTorch converts it to `dtype`."""
    if dtype.is_floating_point:
        return float(number)
    if dtype == torch.bool:
        return bool(number)
    if not math.isfinite(number):
        raise Declined
    limits = torch.iinfo(dtype)
    return (int(number) - limits.min) % (limits.max - limits.min + 1) + limits.min


@dataclass(frozen=True, eq=False)
class Term:
    """A tensor of the graph. A number beside it takes its dtype."""

    emitter: Emitter
    value: Value
    dtype: torch.dtype
    shape: Shape
    number: float | None = None
    """Its value, if it was made from a plain number."""

    @property
    def rank(self) -> int:
        return len(self.shape)

    def axis(self, dim: int) -> int:
        """`dim` counted from the front."""
        return dim % max(self.rank, 1)

    def resized(self, axis: int, *sizes: Size) -> Shape:
        """The shape, with `sizes` in the place of `axis`."""
        return self.shape[:axis] + sizes + self.shape[axis + 1 :]

    def cast(self, dtype: torch.dtype) -> Term:
        if dtype == self.dtype:
            return self
        if self.dtype in FLOAT8 and self.emitter.is_for_cuda:
            return float8.decoded(replace(self, dtype=torch.uint8), self.dtype).cast(dtype)
        if self.dtype in FLOAT8:
            return self.emitter.emit(f"from_{FLOAT8[self.dtype]}", [self], (torch.float32, self.shape)).cast(dtype)
        if dtype in FLOAT8:
            x = self.cast(torch.float32)
            if saturates(dtype):
                x = x.op("max", torch.finfo(dtype).min).op("min", torch.finfo(dtype).max)
            if self.emitter.is_for_cuda:
                return replace(float8.encoded(x, dtype), dtype=dtype)
            return self.emitter.emit(f"to_{FLOAT8[dtype]}", [x], (dtype, self.shape))
        return self.emitter.emit("cast", [self], (dtype, self.shape), dtype=DTYPES[dtype])

    def reinterpreted(self, dtype: torch.dtype) -> Term:
        """The bits of an f32 as an i32, or the other way round."""
        return self.emitter.emit("reinterpret", [self], (dtype, self.shape), dtype=DTYPES[dtype])

    def widened(self) -> Term:
        return self.cast(wide(self.dtype))

    def op(self, op: str, *others: Operand) -> Term:
        """An elementwise operator of graph files."""
        if self.dtype in FLOAT8:
            return self.widened().op(op, *others)
        operands, shape = self.emitter.aligned([self, *(self.emitter.term(other, self.dtype) for other in others)])
        return self.emitter.emit(op, operands, (torch.bool if op in PREDICATES else self.dtype, shape))

    def select(self, if_true: Term, if_false: Operand) -> Term:
        operands, shape = self.emitter.aligned([self, if_true, self.emitter.term(if_false, if_true.dtype)])
        return self.emitter.emit("select", operands, (if_true.dtype, shape))

    def like(self, number: Number) -> Term:
        """`number` in this term's dtype."""
        return self.emitter.term(number, self.dtype)

    def reshape(self, shape: Sequence[Size]) -> Term:
        return self._to_shape("reshape", shape)

    def broadcast(self, shape: Shape) -> Term:
        return self.respelled(shape)._to_shape("broadcast", shape)

    def respelled(self, target: Shape) -> Term:
        """This term with each size written as `target` writes it, or as 1. PyTorch's guards make them equal."""
        example = self.emitter.symbols.example
        pairs = zip(self.shape, target[len(target) - self.rank :], strict=True)
        return self.reshape([wanted if size == wanted or example(size) != 1 else 1 for size, wanted in pairs])

    def _to_shape(self, op: str, shape: Sequence[Size]) -> Term:
        if tuple(shape) == self.shape:
            return self
        return self.emitter.emit(op, [self], (self.dtype, shape), shape=self.emitter.symbols.formulas(shape))

    def transpose(self, order: Sequence[int]) -> Term:
        if list(order) == sorted(order):
            return self
        return self.emitter.emit("transpose", [self], (self.dtype, [self.shape[axis] for axis in order]), perm=order)

    def slice(self, axis: int, start: Size, count: Size, step: int = 1) -> Term:
        """`count` positions of one axis, all of which are in range."""
        symbols = self.emitter.symbols
        shape = self.resized(axis, count)
        starts = [symbols.formula(start) if other == axis else 0 for other in range(self.rank)]
        steps = [step if other == axis else 1 for other in range(self.rank)]
        where = {"starts": starts, "steps": steps, "shape": symbols.formulas(shape)}
        return self.emitter.emit("slice", [self], (self.dtype, shape), **where)

    def pad(self, low: Sequence[Size], high: Sequence[Size], filler: Number = 0, mode: str = "constant") -> Term:
        formulas = self.emitter.symbols.formulas
        shape = [before + size + after for before, size, after in zip(low, self.shape, high, strict=True)]
        operands = [self, self.like(filler)] if mode == "constant" else [self]
        return self.emitter.emit(
            "pad", operands, (self.dtype, shape), low=formulas(low), high=formulas(high), mode=mode
        )

    def gather(self, axis: int, index: Term) -> Term:
        """The axes of `index` take the place of `axis`."""
        return self.emitter.emit("gather", [self, index], (self.dtype, self.resized(axis, *index.shape)), axis=axis)

    def wrapped(self, extent: Size) -> Term:
        """This index as an i64 from 0 to `extent`. One that is out of range is reported."""
        formula = self.emitter.symbols.formula(extent)
        return self.emitter.emit("wrap_index", [self], (torch.int64, self.shape), extent=formula)

    def reduce(self, op: str, axes: Sequence[int]) -> Term:
        """A reduction of graph files. The reduced axes stay, with size 1."""
        if self.dtype in FLOAT8:
            return self.widened().reduce(op, axes)
        shape = [1 if axis in axes else size for axis, size in enumerate(self.shape)]
        dtype = torch.int64 if op.startswith("arg") else self.dtype
        return self.emitter.emit(op, [self], (dtype, shape), axes=axes, keep_dims=True)

    def softmax(self, axis: int) -> Term:
        return self.emitter.emit("softmax", [self], (self.dtype, self.shape), axis=axis)

    def __add__(self, other: Operand) -> Term:
        return self.op("add", other)

    def __sub__(self, other: Operand) -> Term:
        return self.op("sub", other)

    def __mul__(self, other: Operand) -> Term:
        return self.op("mul", other)

    def __truediv__(self, other: Operand) -> Term:
        return self.op("div", other)

    def __floordiv__(self, other: Operand) -> Term:
        """Of integers that are not negative."""
        return self.op("div", other)

    def __and__(self, other: Term) -> Term:
        return self.op("and", other)

    def __or__(self, other: Term) -> Term:
        return self.op("or", other)

    def __lt__(self, other: Operand) -> Term:
        return self.op("lt", other)

    def __gt__(self, other: Operand) -> Term:
        return self.op("gt", other)

    def __ge__(self, other: Operand) -> Term:
        return self.op("ge", other)


Operand: TypeAlias = Term | Number
