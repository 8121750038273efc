"""Regions that `torch.compiler.nested_compile_region` marks. Left as they are, each would be one library call."""

from typing import Any

import torch
from torch.fx import GraphModule, Interpreter


def inline_regions(module: GraphModule) -> None:
    """Has AOTAutograd trace through each region of a graph that Dynamo has captured."""
    for part in module.modules():
        if not isinstance(part, GraphModule):
            continue
        regions = part.graph.find_nodes(op="call_function", target=torch.ops.higher_order.invoke_subgraph)
        for node in regions:
            node.target = run_region
        if regions:
            part.recompile()


def run_region(region: GraphModule, _: str, *arguments: Any) -> Any:
    # The interpreter keeps each node's module and source line.
    return Interpreter(region).run(*arguments)
