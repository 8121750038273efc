"""PyTorch's symbolic sizes: as the graph's formulas when it is compiled, and as numbers when it runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import sympy
import torch
from torch.utils._sympy.functions import FloorDiv, Mod

Size: TypeAlias = int | sympy.Expr
Shape: TypeAlias = tuple[Size, ...]

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

# By the name of the class, since PyTorch has its own beside SymPy's.
DIVISIONS = {"FloorDiv": "/", "CleanDiv": "/", "Mod": "%", "PythonMod": "%"}
EXTREMES = {"Min": "min", "Max": "max"}


def size_of(size: Any) -> Size:
    """A number or a symbolic number of PyTorch's, as an int or a SymPy expression."""
    if type(size) is int:
        return size
    expression = size.node.expr if isinstance(size, SYMBOLIC) else size
    return int(expression) if isinstance(expression, sympy.Integer) else expression


def shape_of(sizes: Sequence[Any]) -> Shape:
    return tuple(map(size_of, sizes))


def quotient(size: Size, divisor: Size) -> Size:
    """Rounded down. SymPy's own `//` gives a function that PyTorch cannot bound."""
    return size_of(FloorDiv(size, divisor))


def rank_of(example: Any) -> int:
    """How many sizes and strides it has."""
    return example.dim() if isinstance(example, torch.Tensor) and example.layout == torch.strided else 0


def evaluate(size: Size, values: dict[sympy.Symbol, sympy.Integer]) -> Any:
    if isinstance(size, int):
        return size
    value = size.xreplace(values)
    if isinstance(value, bool | sympy.logic.boolalg.BooleanAtom):
        return bool(value)
    return int(value) if value.is_Integer else float(value)


@dataclass(frozen=True)
class Source:
    """Where a call's arguments hold a symbol's value: in an int, or in a tensor's size or stride on an axis."""

    argument: int
    axis: int | None = None
    is_stride: bool = False

    def read(self, arguments: Sequence[Any]) -> Any:
        argument = arguments[self.argument]
        if self.axis is None:
            return argument
        return argument.stride(self.axis) if self.is_stride else argument.size(self.axis)


class Symbols:
    """The symbols that a graph's arguments settle. Any other depends on data, and only PyTorch can follow it."""

    def __init__(self, examples: Sequence[Any]) -> None:
        self.sources: dict[sympy.Symbol, Source] = {}
        self.dims: dict[str, Size] = {}
        """The graph's dimensions so far, and what each stands for."""
        self._examples: dict[sympy.Symbol, sympy.Integer] = {}
        self._environment: Any = None
        numbers = [Source(position) for position, it in enumerate(examples) if isinstance(it, torch.SymInt)]
        axes = [(position, axis) for position, it in enumerate(examples) for axis in range(rank_of(it))]
        sizes = [Source(position, axis) for position, axis in axes]
        # Strides come last, since that of an axis of size 1 may be anything.
        strides = [Source(position, axis, is_stride=True) for position, axis in axes]
        for source in [*numbers, *sizes, *strides]:
            self._add(source, examples)

    def _add(self, source: Source, examples: Sequence[Any]) -> None:
        size = source.read(examples)
        symbol = size_of(size)
        # The hint is no number if the size depends on data, or is a nested tensor's ragged one.
        if isinstance(symbol, sympy.Symbol) and symbol not in self.sources and isinstance(size.node.hint, int):
            self.sources[symbol] = source
            self._examples[symbol] = sympy.Integer(size.node.hint)
            self._environment = size.node.shape_env

    def settle(self, size: Size) -> bool:
        """Whether the arguments settle `size`."""
        return isinstance(size, int) or size.free_symbols <= self.sources.keys()

    def example(self, size: Size) -> Any:
        """The value in the call that is being compiled. Rely on it only for what PyTorch guards."""
        return evaluate(size, self._examples)

    def is_at_least(self, size: Size, least: int) -> bool:
        """Whether that holds in every call."""
        if isinstance(size, int):
            return size >= least
        return bool(self._environment.bound_sympy(size).lower >= least)

    def are_equal(self, first: Size, second: Size) -> bool:
        """Whether they are in every call, given what PyTorch guards to be divisible."""
        difference = sympy.sympify(first - second)
        for division in difference.atoms(FloorDiv):
            if Mod(*division.args) in self._environment.divisible:
                difference = difference.xreplace({division: division.args[0] / division.args[1]})
        return bool(difference.expand() == 0)

    def formula(self, size: Size) -> int | str:
        """`size` as graph files write it."""
        if isinstance(size, (int, sympy.Integer)):
            return int(size)
        kind = type(size).__name__
        parts = size.args
        if size.is_Add and all(part.is_integer for part in parts):
            return "(" + " + ".join(map(self._operand, parts)) + ")"
        if size.is_Mul and all(part.is_integer for part in parts):
            return "(" + " * ".join(map(self._operand, parts)) + ")"
        if size.is_Pow and parts[1].is_Integer and parts[1] > 0:
            return "(" + " * ".join([self._operand(parts[0])] * int(parts[1])) + ")"
        if kind == "FloorDiv" and parts[1].is_Integer and parts[1] > 0 and parts[0].as_coeff_Add()[0] < 0:
            # Of a window's count, `(s - 1) / 2 + 1`, the compiler cannot tell the sign. Of `(s + 1) / 2` it can.
            whole = parts[0].as_coeff_Add()[0] // parts[1]
            return f"({self._operand(parts[0] - whole * parts[1])} / {parts[1]} - {-whole})"
        if kind in DIVISIONS and self.is_at_least(size_of(parts[1]), 1):
            return f"({self._operand(parts[0])} {DIVISIONS[kind]} {self._operand(parts[1])})"
        if kind in EXTREMES:
            text = self._operand(parts[0])
            for part in parts[1:]:
                text = f"{EXTREMES[kind]}({text}, {self._operand(part)})"
            return text
        # A symbol, or a function that formulas lack: the caller works it out. Dimensions cannot be negative.
        if self.is_at_least(size, 0):
            return self._dim(size)
        return f"({self._dim(sympy.Max(size, 0))} - {self._dim(sympy.Max(-size, 0))})"

    def formulas(self, sizes: Sequence[Size]) -> list[int | str]:
        return [self.formula(size) for size in sizes]

    def _operand(self, size: Size) -> str:
        text = str(self.formula(size))
        return f"({text})" if text.startswith("-") else text

    def _dim(self, size: sympy.Expr) -> str:
        for name, known in self.dims.items():
            if known == size:
                return name
        name = size.name if size.is_Symbol else f"d{len(self.dims)}"
        self.dims[name] = size
        return name
