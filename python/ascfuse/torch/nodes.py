"""What the nodes of an ATen graph are, and where they came from."""

import operator
import re
from collections.abc import Callable
from functools import lru_cache
from pathlib import PurePath
from typing import Any, cast

import torch
from torch.fx import Node

from .sizes import size_of

aten = torch.ops.aten

# With `out`, these functions write straight into the plan's memory, which saves a copy.
WRITING_IN_PLACE: dict[Any, Callable[..., Any]] = {
    aten.mm.default: torch.mm,
    aten.bmm.default: torch.bmm,
    aten.addmm.default: torch.addmm,
    aten.baddbmm.default: torch.baddbmm,
}

FRAME = re.compile(r'File "(.+)", line (\d+)')
TORCH_FOLDER = PurePath(torch.__file__).parent


def example_of(node: Node) -> Any:
    """The node's value as PyTorch traced it: a tensor without data, a symbolic number, or a list of such."""
    if node.op == "get_attr":
        return operator.attrgetter(str(node.target))(node.graph.owning_module)
    return node.meta.get("val")


def is_given(node: Node) -> bool:
    """Whether it is an argument or a constant."""
    return node.op in ("placeholder", "get_attr")


def is_item(node: Node) -> bool:
    """Whether it picks one of an operator's results."""
    return node.target is operator.getitem


def position_of(node: Node) -> int:
    """Which of its operator's results it is."""
    return cast(int, node.args[1]) if is_item(node) else 0


def producer(node: Node) -> Node:
    """The operator whose result it is."""
    while is_item(node):
        node = node.all_input_nodes[0]
    return node


def is_view(node: Node) -> bool:
    target = node.target
    return isinstance(target, torch._ops.OpOverload) and (target.is_view or target._opname == "_unsafe_view")


def users_beyond_views(node: Node) -> list[Node]:
    return [it for user in node.users for it in (users_beyond_views(user) if is_view(user) else [user])]


def is_first_operand_fresh(node: Node) -> bool:
    """Whether its first operand is an operator's new result, which starts where its storage does in every call."""
    if not node.all_input_nodes:
        return False
    operand = node.all_input_nodes[0]
    example = example_of(operand)
    is_strided = isinstance(example, torch.Tensor) and example.layout == torch.strided
    source = producer(operand)
    return is_strided and not is_given(source) and not is_view(source) and size_of(example.storage_offset()) == 0


def has_effects(node: Node) -> bool:
    """Whether it must run even if nothing reads its result, and in the program's order."""
    target = node.target
    if is_given(node):
        return False
    if isinstance(target, torch._ops.OpOverload):
        return torch.Tag.nondeterministic_seeded in target.tags or node.is_impure()
    return isinstance(target, torch._ops.HigherOrderOperator) or node.is_impure()


def operator_name(node: Node) -> str:
    target = node.target
    if is_given(node):
        # It is a scalar on the host, which this writes to the device.
        return "aten.fill_.Tensor"
    return str(target) if isinstance(target, torch._ops.OpOverload) else getattr(target, "__name__", str(target))


def label(node: Node) -> str:
    """The node as plans and messages name it: `layers.0.mlp.silu_1 (model.py:42)`."""
    modules = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack")
    path = next(reversed(modules.values()))[0] if modules else ""
    return module_prefix(path) + node.name + line_suffix(node.meta.get("stack_trace") or "")


# Many nodes have one module and one trace, and reading those afresh would be half of a translation's time.
@lru_cache(maxsize=1024)
def module_prefix(path: str) -> str:
    """The path is an expression such as `L['self']._modules['layers'][0].mlp`."""
    return "".join(f"{word}." for word in re.findall(r"\w+", path) if word not in ("L", "G", "self", "_modules"))


@lru_cache(maxsize=1024)
def line_suffix(trace: str) -> str:
    """Names the innermost line that is not PyTorch's."""
    for file, line in reversed(FRAME.findall(trace)):
        if not PurePath(file).is_relative_to(TORCH_FOLDER):
            return f" ({PurePath(file).name}:{line})"
    return ""
