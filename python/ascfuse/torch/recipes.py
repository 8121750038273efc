"""How PyTorch runs each node. It is worked out once, since a call's time on the host goes mostly to such details."""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from .nodes import WRITING_IN_PLACE

aten = torch.ops.aten

# These take the same arguments as the operators, and read them in a part of the time.
BINDINGS: dict[Any, Callable[..., Any]] = {
    aten.view.default: torch.Tensor.view,
    aten.permute.default: torch.permute,
    aten.t.default: torch.t,
    **WRITING_IN_PLACE,
}


class Recipe:
    """One node's function and arguments."""

    def __init__(self, node: Node) -> None:
        target: Any = node.target
        self._function = BINDINGS.get(target, target)
        self._arguments = node.args
        self._named = node.kwargs
        self._holes = [(position, it) for position, it in enumerate(node.args) if isinstance(it, Node)]
        operands: list[Node] = []
        map_arg((node.args, node.kwargs), operands.append)
        self._has_nested_operands = len(operands) > len(self._holes)

    def result(self, value_of: Callable[[Node], Any], **more: Any) -> Any:
        if self._has_nested_operands:
            nested, named = map_arg((self._arguments, self._named), value_of)
            return self._function(*nested, **named, **more)
        arguments = list(self._arguments)
        for position, operand in self._holes:
            arguments[position] = value_of(operand)
        return self._function(*arguments, **self._named, **more)
