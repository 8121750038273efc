"""Finds the work after a convolution that a library could do with it: a scale and a shift, a residual, and a ReLU."""

from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node

from ..nodes import example_of

aten = torch.ops.aten

CASTS = (aten._to_copy.default, torch.ops.prims.convert_element_type.default)
SCALES = (aten.mul.Tensor, aten.div.Tensor)
SHIFTS = (aten.add.Tensor, aten.sub.Tensor)
COMMUTATIVE = (aten.mul.Tensor, aten.add.Tensor)


@dataclass(frozen=True)
class Affine:
    """A convolution, and the nodes that then scale or shift each of its channels, as a batch norm does in inference."""

    nodes: list[Node]

    @staticmethod
    def after(convolution: Node) -> "Affine":
        nodes = [convolution]
        while (user := only_user(nodes[-1])) and is_affine(user, nodes[-1]):
            nodes.append(user)
        while example_of(nodes[-1]).dtype != example_of(convolution).dtype:
            nodes.pop()
        return Affine(nodes)

    @property
    def result(self) -> Node:
        return self.nodes[-1]

    def steps(self) -> list[tuple[Any, Any]]:
        """Each operator that is no cast, with its other operand."""
        pairs = zip(self.nodes, self.nodes[1:], strict=False)
        return [(node.target, other_operand(node, source)) for source, node in pairs if node.target not in CASTS]


@dataclass(frozen=True)
class Activation:
    """A ReLU, perhaps after the sum with a residual."""

    nodes: list[Node]
    residual: Node | None

    @staticmethod
    def after(source: Node) -> "Activation | None":
        user = only_user(source)
        if user and user.target is aten.relu.default:
            return Activation([user], None)
        if not user or user.target is not aten.add.Tensor or user.kwargs:
            return None
        residual = other_operand(user, source)
        relu = only_user(user)
        if not isinstance(residual, Node) or residual is source or not is_alike(residual, source):
            return None
        return Activation([user, relu], residual) if relu and relu.target is aten.relu.default else None


def only_user(node: Node) -> Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def other_operand(node: Node, source: Node) -> Any:
    return node.args[1] if node.args[0] is source else node.args[0]


def sizes_of(node: Node) -> list[str]:
    """As text, since comparing symbolic sizes would add guards."""
    return [str(size) for size in example_of(node).shape]


def is_alike(node: Node, other: Node) -> bool:
    example = example_of(node)
    is_tensor = isinstance(example, torch.Tensor)
    return is_tensor and example.dtype == example_of(other).dtype and sizes_of(node) == sizes_of(other)


def is_affine(node: Node, source: Node) -> bool:
    if node.target in CASTS:
        result = example_of(node)
        return result.dtype in (torch.float32, torch.float16, torch.bfloat16) and set(node.kwargs) <= {"dtype"}
    if node.target not in SCALES + SHIFTS or node.kwargs or example_of(node).dtype == torch.float64:
        return False
    operand = other_operand(node, source)
    is_in_order = node.args[0] is source or node.target in COMMUTATIVE
    if not isinstance(operand, Node):
        return is_in_order and isinstance(operand, int | float)
    example = example_of(operand)
    if not isinstance(example, torch.Tensor) or example.dim() > 4 or example.is_complex() or operand is source:
        return False
    batch, _, height, width = ["1"] * (4 - example.dim()) + sizes_of(operand)
    return is_in_order and batch == height == width == "1" and sizes_of(node) == sizes_of(source)
