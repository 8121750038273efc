"""Keeps what follows from a channels-last result in that order, so that the backward pass is handed it so.

Inside one graph the compiler does this itself. But a tensor that passes to another has the strides of its example.
"""

from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves, tree_map

from ..lowering import lowering_of
from ..nodes import example_of, is_item, position_of, users_beyond_views
from .editor import RESTORES, Editor, is_channels_last

aten = torch.ops.aten

# Beside pointwise operators, these give the same values for any strides.
INDIFFERENT = {
    aten._to_copy,
    aten.avg_pool2d,
    aten.avg_pool2d_backward,
    aten.cat,
    aten.clone,
    aten.max_pool2d_with_indices,
    aten.max_pool2d_with_indices_backward,
    aten.mean,
    aten.sum,
    aten.var_mean,
    torch.ops.prims.convert_element_type,
}


def keep_channels_last(module: GraphModule) -> None:
    """Moves each copy that restores traced strides past the users that do not mind them."""
    editor = Editor(module)
    for node in list(module.graph.nodes):
        copies = [it for it in node.all_input_nodes if it.meta.get(RESTORES) and is_turned_back(it)]
        if not copies or not is_indifferent(node, example_of(copies[0]).device):
            continue
        for copy in copies:
            node.replace_input_with(copy, copy.all_input_nodes[0])
        # A clone that is returned must keep memory of its own.
        is_returned = any(user.op == "output" for user in users_beyond_views(node))
        if node.target is aten.clone.default and is_channels_last(node) and not is_returned:
            node.replace_all_uses_with(node.all_input_nodes[0])
        else:
            turn_results(editor, node)
    editor.erase_unused_copies()


def is_turned_back(copy: Node) -> bool:
    source = copy.all_input_nodes[0]
    return is_image(example_of(source)) and is_channels_last(source)


def is_image(example: Any) -> bool:
    return isinstance(example, torch.Tensor) and example.dim() == 4


def is_indifferent(node: Node, device: torch.device) -> bool:
    target: Any = node.target
    if lowering_of(target) is None or node.meta.get(RESTORES):
        return False
    results = [it for it in tree_leaves(example_of(node)) if it is not None]
    is_generated = all(not it.is_complex() and it.device == device for it in results)
    return is_generated and (torch.Tag.pointwise in target.tags or target.overloadpacket in INDIFFERENT)


def turn_results(editor: Editor, node: Node) -> None:
    traced = example_of(node)
    turned = node.meta["val"] = tree_map(lambda it: editor.channels_last_like(it) if is_image(it) else it, traced)
    is_single = isinstance(traced, torch.Tensor)
    for result in [node] if is_single else list(filter(is_item, node.users)):
        before = traced if is_single else traced[position_of(result)]
        if not is_image(before):
            continue
        result.meta["val"] = turned if is_single else turned[position_of(result)]
        editor.restore_for_users(result, before)
