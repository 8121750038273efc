"""Adds nodes to an ATen graph, each with the example that a traced one would have."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch._guards import detect_fake_mode
from torch._prims_common import is_contiguous_for_memory_format_or_false
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves

from ..nodes import example_of

aten = torch.ops.aten

# Keys of a node's `meta`. The first marks a node that is not to be generated.
FOR_LIBRARY = "ascfuse.for_library"
# This one marks a copy that only gives a result the strides which its users were traced with.
RESTORES = "ascfuse.restores"


def is_channels_last(node: Node) -> bool:
    return is_contiguous_for_memory_format_or_false(example_of(node), memory_format=torch.channels_last)


class Editor:
    def __init__(self, module: GraphModule) -> None:
        self.graph = module.graph
        self._mode: Any = detect_fake_mode(tree_leaves([node.meta.get("val") for node in self.graph.nodes]))
        self._origin: dict[str, Any] = {}

    def find(self, *operators: Any) -> list[Node]:
        return sorted(node for it in operators for node in self.graph.find_nodes(op="call_function", target=it))

    @contextmanager
    def before(self, place: Node, origin: Node) -> Iterator[None]:
        """New nodes go before `place`, and count as parts of `origin`."""
        outer = self._origin
        self._origin = {key: value for key, value in origin.meta.items() if key not in (FOR_LIBRARY, RESTORES)}
        with self.graph.inserting_before(place):
            yield
        self._origin = outer

    def add(self, operator: Any, *arguments: Any, **named: Any) -> Node:
        with self._mode:
            example = operator(*map_arg(arguments, example_of), **named)
        return self.add_with(example, operator, *arguments, **named)

    def add_with(self, example: Any, operator: Any, *arguments: Any, **named: Any) -> Node:
        node = self.graph.call_function(operator, arguments, named)
        node.meta = {**self._origin, "val": example}
        return node

    def sizes_of(self, node: Node) -> list[int | Node]:
        sizes = enumerate(example_of(node).shape)
        return [it if isinstance(it, int) else self.add_with(it, aten.sym_size.int, node, axis) for axis, it in sizes]

    def cast(self, node: Node, dtype: torch.dtype) -> Node:
        return self.add(aten._to_copy.default, node, dtype=dtype)

    def contiguous(self, node: Node) -> Node:
        return self.add(aten.clone.default, node, memory_format=torch.contiguous_format)

    def channels_last_like(self, example: torch.Tensor) -> torch.Tensor:
        with self._mode:
            return torch.empty_like(example, memory_format=torch.channels_last)

    def restored(self, node: Node, example: torch.Tensor) -> Node:
        """A copy with the strides of `example`. It costs nothing unless PyTorch reads it."""
        copy = self.add_with(example, aten.clone.default, node)
        copy.meta[RESTORES] = True
        return copy

    def restore_for_users(self, node: Node, example: torch.Tensor) -> None:
        """Has the users of `node` read such a copy of it."""
        users = list(node.users)
        if not users:
            return
        with self.before(node.next, node):
            copy = self.restored(node, example)
        for user in users:
            user.replace_input_with(node, copy)

    def erase_unused_copies(self) -> None:
        for node in reversed(self.find(aten.clone.default)):
            if not node.users:
                self.graph.erase_node(node)
