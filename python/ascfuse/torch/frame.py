"""PyTorch's part of one call of a compiled graph: the library calls, and the views around them."""

from collections.abc import Sequence
from typing import Any

import sympy
import torch
from torch.fx import Node
from torch.fx.node import map_arg
from torch.utils._pytree import tree_map_only

from .layout import Layout, Placement
from .nodes import WRITING_IN_PLACE, example_of, is_given, is_item, is_view, label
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


class Frame:
    """The values that PyTorch holds during one call."""

    def __init__(self, translation: Translation, sizes: Sizes, arguments: Sequence[Any], readers: dict[Node, int]):
        self.sizes = sizes
        self.values: dict[Node, Any] = dict(zip(translation.arguments, arguments, strict=True))
        self.outputs: dict[Node, torch.Tensor] = {}
        """The plan's outputs, whose memory outlasts the call."""
        self._translation = translation
        self._readers = readers.copy()

    def value(self, node: Node) -> Any:
        if node in self.values:
            return self.values[node]
        if node.op == "get_attr":
            return example_of(node)
        if not is_view(node) and self._translation.is_size(node):
            example = example_of(node)
            return example if isinstance(example, int | float) else self.sizes.number(size_of(example))
        assert is_view(node) or is_item(node), f"`{node}` is needed before it has run"
        return self._result(node, node.target)

    def run(self, node: Node) -> None:
        """Runs an operator on the values that PyTorch holds."""
        self.values[node] = self._result(node, node.target)

    def _result(self, node: Node, operator: Any, **more: Any) -> Any:
        arguments, named = map_arg((node.args, node.kwargs), self.value)
        return operator(*arguments, **named, **more)

    def serve(
        self, call: ForeignCall, operands: Sequence[torch.Tensor], results: Sequence[torch.Tensor | None]
    ) -> list[torch.Tensor]:
        """Runs `call`, and gives its adopted results.

        The tensors are the plan's memory, which is only lent. A result that is adopted, or that nothing reads, is `None`.
        """
        for stored, operand in zip(call.needs.generated, operands, strict=True):
            self.values[stored.node] = self.sizes.place(stored.layout).conform(operand)
        try:
            self._compute(call, results)
        except Exception as error:
            if hasattr(error, "add_note"):
                error.add_note(f"ascfuse ran this operator in PyTorch, for the node `{label(call.node)}`")
            raise

        lent = [tensor for tensor in (*operands, *results) if tensor is not None]
        adopted = [self._adopted(result, lent) for result in call.results if result.is_adopted]
        output = self.outputs.get(call.node)
        if output is not None and memory_of(output) == memory_of(self.values[call.node]):
            self.values[call.node] = output
        elif call.node in self._readers:
            if lent:
                self.values[call.node] = tree_map_only(
                    torch.Tensor, lambda it: it.clone() if shares_memory(it, lent) else it, self.values[call.node]
                )
        elif not is_given(call.node):
            del self.values[call.node]
        for stored in call.needs.generated:
            del self.values[stored.node]
        for earlier in call.needs.calls:
            self._readers[earlier.node] -= 1
            if not self._readers[earlier.node]:
                del self.values[earlier.node]
        return adopted

    def _adopted(self, result: Stored, lent: Sequence[torch.Tensor]) -> torch.Tensor:
        """The result as our kernels expect it, in memory that stays as it is."""
        value: torch.Tensor = self.value(result.node)
        placement = self.sizes.place(result.layout)
        if placement.has_strides(value, placement.stored_strides) and not shares_memory(value, lent):
            return value
        return placement.allocate(value.device).copy_(value)

    def _compute(self, call: ForeignCall, results: Sequence[torch.Tensor | None]) -> None:
        node = call.node
        if node.target in WRITING_IN_PLACE and results and results[0] is not None:
            self.values[node] = self._result(node, WRITING_IN_PLACE[node.target], out=results[0])
            return
        if not is_given(node):
            self.run(node)
        for stored, result in zip(call.results, results, strict=True):
            if result is None:
                continue
            value = self.value(stored.node)
            # A copy of a scalar from the host would wait for the stream.
            write = result.copy_ if value.device == result.device else result.fill_
            write(value)


def memory_of(tensor: torch.Tensor) -> int | None:
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else None


def shares_memory(tensor: torch.Tensor, others: Sequence[torch.Tensor]) -> bool:
    return memory_of(tensor) in map(memory_of, others)
