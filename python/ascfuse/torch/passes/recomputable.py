"""Rewrites a graph of both passes so that the backward one depends on less, or on what it can compute again."""

from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ..nodes import example_of
from .editor import Editor
from .recomputing import hint, is_generated

aten = torch.ops.aten

# The position of an operand of which the operator reads only the shape.
SHAPE_OPERANDS: dict[Any, int] = {
    aten.adaptive_max_pool2d_backward.default: 1,
    aten.avg_pool2d_backward.default: 1,
    aten.avg_pool3d_backward.default: 1,
    aten.full_like.default: 0,
    aten.max_pool2d_with_indices_backward.default: 1,
    aten.max_pool3d_with_indices_backward.default: 1,
    aten.reflection_pad1d_backward.default: 1,
    aten.reflection_pad2d_backward.default: 1,
    aten.reflection_pad3d_backward.default: 1,
    aten.replication_pad1d_backward.default: 1,
    aten.replication_pad2d_backward.default: 1,
    aten.replication_pad3d_backward.default: 1,
}


def detach_shapes(module: GraphModule) -> None:
    """Such an operand becomes an empty tensor, or else it would be saved for the sake of its shape."""
    editor = Editor(module)
    for node in editor.find(*SHAPE_OPERANDS):
        position = SHAPE_OPERANDS[node.target]
        operand: Any = node.args[position]
        if is_generated(node):
            with editor.before(node, node):
                node.update_arg(position, empty_like(editor, operand))


def empty_like(editor: Editor, node: Node) -> Node:
    example = example_of(node)
    sizes = editor.sizes_of(node)
    order = sorted(range(example.dim()), key=lambda axis: -(hint(example.stride(axis)) or 0))
    return editor.add(aten.empty_permuted.default, sizes, order, dtype=example.dtype, device=example.device)


def split_softmaxes(module: GraphModule) -> None:
    """In these steps, which are the compiler's own, a softmax follows from its operand and two numbers for each row."""
    editor = Editor(module)
    for node in editor.find(aten._softmax.default):
        x = node.all_input_nodes[0]
        dim = node.args[1]
        result = example_of(node)
        if not is_generated(node) or result.dim() == 0 or not statically_known_true(result.numel() > 0):
            continue
        with editor.before(node, node):
            x = editor.cast(x, torch.promote_types(result.dtype, torch.float32))
            shifted = editor.add(aten.sub.Tensor, x, editor.add(aten.amax.default, x, [dim], True))
            powers = editor.add(aten.exp.default, shifted)
            factor = editor.add(aten.reciprocal.default, editor.add(aten.sum.dim_IntList, powers, [dim], True))
            weights = editor.add(aten.mul.Tensor, powers, factor)
            node.replace_all_uses_with(editor.contiguous(editor.cast(weights, result.dtype)))
        editor.graph.erase_node(node)
