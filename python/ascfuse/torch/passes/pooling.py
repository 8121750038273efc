"""Lets the backward pass of max pooling keep its positions in a narrow type."""

import math

import torch
from torch.fx import GraphModule, Node

from ..nodes import example_of
from .editor import Editor

aten = torch.ops.aten


def narrow_positions(module: GraphModule) -> None:
    """The positions are cast down and up again, and the partitioner keeps the smallest tensor on the way."""
    editor = Editor(module)
    for node in editor.find(aten.max_pool2d_with_indices_backward.default):
        _, image, *_, positions = node.args
        assert isinstance(image, Node) and isinstance(positions, Node)
        area = math.prod(example_of(image).shape[-2:])
        if not isinstance(area, int) or area > torch.iinfo(torch.int32).max:
            continue
        with editor.before(positions.next, positions):
            narrow = editor.cast(positions, torch.int16 if area <= torch.iinfo(torch.int16).max else torch.int32)
        with editor.before(node, node):
            node.replace_input_with(positions, editor.cast(narrow, torch.int64))
