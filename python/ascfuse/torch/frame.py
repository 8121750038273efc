"""PyTorch's part of one call of a compiled graph: the library calls, and the views around them."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import sympy
import torch
from torch.fx import Node
from torch.utils._pytree import tree_map

from ..errors import InputError
from .layout import Layout, Placement
from .nodes import WRITING_IN_PLACE, example_of, is_given, label
from .recipes import Recipe
from .sizes import Size, evaluate, size_of
from .translate import ForeignCall, Stored, Translation


class Sizes:
    """All that follows from the symbols' values. It is worked out once, and serves every call with those values."""

    def __init__(self, values: dict[sympy.Symbol, sympy.Integer]) -> None:
        self._values = values
        self._numbers: dict[Size, Any] = {}
        self._placements: dict[Layout, Placement] = {}

    def number(self, size: Size) -> Any:
        if size not in self._numbers:
            self._numbers[size] = evaluate(size, self._values)
        return self._numbers[size]

    def place(self, layout: Layout) -> Placement:
        if layout not in self._placements:
            self._placements[layout] = layout.at(self._values)
        return self._placements[layout]


class Loan(NamedTuple):
    """The plan's memory, as it is lent to one library call."""

    values: dict[Node, Any]
    """The operands, and the views of them that the operator takes."""
    results: Sequence[torch.Tensor | None]
    """A result that is adopted, or that nothing reads, is `None`."""
    memories: set[int | None]
    is_lasting: bool
    """Whether it holds no copy, and so serves every call that lends the same addresses."""


class Frame:
    """The values that PyTorch holds during one call. `recipes` outlasts it."""

    def __init__(
        self,
        translation: Translation,
        sizes: Sizes,
        arguments: Sequence[Any],
        readers: dict[Node, int],
        recipes: dict[Node, Recipe],
    ) -> None:
        self.sizes = sizes
        self.values: dict[Node, Any] = dict(zip(translation.arguments, arguments, strict=True))
        self.outputs: dict[Node, torch.Tensor] = {}
        """The plan's outputs, whose memory outlasts the call."""
        self._translation = translation
        self._readers = readers.copy()
        self._recipes = recipes

    def value(self, node: Node) -> Any:
        if node in self.values:
            return self.values[node]
        if node in self._translation.views:
            return self._recipe(node).result(self.value)
        if node.op == "get_attr":
            return example_of(node)
        assert self._translation.is_size(node), f"`{node}` is needed before it has run"
        example = example_of(node)
        return example if isinstance(example, int | float) else self.sizes.number(size_of(example))

    def run(self, node: Node) -> None:
        """Runs an operator on the values that PyTorch holds."""
        self.values[node] = self._recipe(node).result(self.value)

    def _recipe(self, node: Node) -> Recipe:
        if node not in self._recipes:
            self._recipes[node] = Recipe(node)
        return self._recipes[node]

    def loan(self, call: ForeignCall, operands: Sequence[torch.Tensor], results: Sequence[torch.Tensor | None]) -> Loan:
        pairs = zip(call.needs.generated, operands, strict=True)
        values = {stored.node: self.sizes.place(stored.layout).conform(operand) for stored, operand in pairs}
        is_lasting = all(map(operator.is_, values.values(), operands))
        memories = {memory_of(tensor) for tensor in (*operands, *results) if tensor is not None}
        for operand in call.node.all_input_nodes:
            self._add_view(operand, values, memories)
        return Loan(values, results, memories, is_lasting)

    def _add_view(self, node: Node, values: dict[Node, Any], memories: set[int | None]) -> bool:
        """Adds it to `values` if it follows from those alone. Returns whether they hold it."""
        if node in values or node not in self._translation.views:
            return node in values
        if not all(self._add_view(source, values, memories) for source in node.all_input_nodes):
            return False
        view = self._recipe(node).result(values.__getitem__)
        # Some operators give a view only where they can, and else a copy.
        if isinstance(view, torch.Tensor) and memory_of(view) in memories:
            values[node] = view
        return node in values

    def serve(self, call: ForeignCall, loan: Loan) -> list[torch.Tensor]:
        """Runs `call`, and gives its adopted results."""
        node = call.node
        values = self.values
        values.update(loan.values)
        try:
            self._compute(call, loan.results)
        except Exception as error:
            if hasattr(error, "add_note"):
                error.add_note(f"ascfuse ran this operator in PyTorch, for the node `{label(node)}`")
            raise

        adopted = [self._adopted(result, loan) for result in call.results if result.is_adopted]
        output = self.outputs.get(node)
        if output is not None and memory_of(output) == memory_of(values[node]):
            values[node] = output
        elif node in self._readers:
            if is_lent(values[node], loan):
                values[node] = tree_map(lambda it: it.clone() if is_lent(it, loan) else it, values[node])
        elif not is_given(node):
            del values[node]
        for lent in loan.values:
            del values[lent]
        for earlier in call.needs.calls:
            self._readers[earlier.node] -= 1
            if not self._readers[earlier.node]:
                del values[earlier.node]
        return adopted

    def _adopted(self, result: Stored, loan: Loan) -> torch.Tensor:
        """The result as our kernels expect it, in memory that stays as it is."""
        value = self._as_traced(result)
        placement = self.sizes.place(result.layout)
        if placement.has_strides(value, placement.stored_strides) and not is_lent(value, loan):
            return value
        return placement.allocate(value.device).copy_(value)

    def _as_traced(self, result: Stored) -> torch.Tensor:
        """A result of PyTorch's, which our kernels are about to read at the shape that it was traced with."""
        value: torch.Tensor = self.value(result.node)
        traced = self.sizes.place(result.layout).shape
        if value.shape != traced:
            raise InputError(
                f"node `{label(result.node)}`: PyTorch traced the shape {list(traced)}, but it gave {list(value.shape)};"
                " keep the operator out of the compiled code with `torch.compiler.disable`"
            )
        return value

    def _compute(self, call: ForeignCall, results: Sequence[torch.Tensor | None]) -> None:
        node = call.node
        if results and results[0] is not None and node.target in WRITING_IN_PLACE:
            self.values[node] = self._recipe(node).result(self.value, out=results[0])
            return
        if not is_given(node):
            self.run(node)
        for stored, result in zip(call.results, results, strict=True):
            if result is None:
                continue
            value = self._as_traced(stored)
            # A copy of a scalar from the host would wait for the stream.
            write = result.copy_ if value.device == result.device else result.fill_
            write(value)


def memory_of(tensor: torch.Tensor) -> int | None:
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else None


def is_lent(value: Any, loan: Loan) -> bool:
    """Whether an operator's result lies, wholly or in part, in the plan's memory."""
    if not loan.memories:
        return False
    if isinstance(value, torch.Tensor):
        return memory_of(value) in loan.memories
    return isinstance(value, list | tuple) and any(is_lent(part, loan) for part in value)
