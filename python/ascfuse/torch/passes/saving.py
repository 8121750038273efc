"""Chooses what the forward pass saves for the backward one, so that the two together move the fewest bytes.

It is a minimum cut between the arguments and the gradients. PyTorch's partitioner makes such a cut too, but at the prices
of Inductor's kernels. It still splits the graph, and follows the marks left here as it would those of a checkpoint.
"""

import math
from collections.abc import Iterable
from typing import Any

from torch._functorch import config
from torch._functorch.compile_utils import fx_graph_cse
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import GraphModule, Node
from torch.utils.checkpoint import CheckpointPolicy

from ..nodes import is_view, producer
from ..updates import is_update
from .recomputable import detach_shapes, split_softmaxes
from .recomputing import bytes_of, count_of, fuses, has_tensors, instructions, is_tensor

# An H100 does 11 instructions in the time that it moves a byte, and a kernel hides about half of them behind its loads.
INSTRUCTIONS_PER_BYTE = 22
# A backward pass with reductions reads some of its inputs twice.
READS = 1.25
# Saving an argument that is overwritten is the last resort.
OVERWRITTEN_READS = 1 << 20
# The key of a node's `meta` that holds its `CheckpointPolicy`.
POLICY = "recompute"
# The key of a module's `meta` which says that the choice is made.
IS_CHOSEN = "ascfuse.is_chosen"
# What PyTorch's partitioner then need not spend time on.
SETTLED = {"cse": False, "ban_recompute_used_far_apart": False, "ban_recompute_long_fusible_chains": False}

# No node can have these names.
SOURCE = "the arguments"
SINK = "the gradients"


def choose_saved(module: GraphModule) -> None:
    detach_shapes(module)
    if is_chosen_by_user(module):
        return
    split_softmaxes(module)
    module.graph.eliminate_dead_code()
    if config.cse:
        module.graph = fx_graph_cse(module.graph)
    Choice(module).mark()
    module.meta[IS_CHOSEN] = True


def split_passes(module: GraphModule, *arguments: Any, **named: Any) -> tuple[GraphModule, GraphModule]:
    """The forward and the backward graph. Without a choice of ours, PyTorch makes its own."""
    with config.patch(SETTLED if module.meta.get(IS_CHOSEN) else {}):
        return min_cut_rematerialization_partition(module, *arguments, **named)


def is_chosen_by_user(module: GraphModule) -> bool:
    """With checkpoints or a budget, memory counts for more than time."""
    keys = {key for node in module.graph.nodes for key in [*node.meta, *node.meta.get("custom", ())]}
    has_budget = config.activation_memory_budget != 1 or any("memory_budget" in str(key) for key in keys)
    return has_budget or config.aggressive_recomputation or POLICY in keys


def base_of(node: Node) -> Node:
    """The node whose memory it is."""
    while is_view(producer(node)):
        node = producer(node).all_input_nodes[0]
    return node


def gradients_of(nodes: list[Node]) -> set[Node]:
    """All that depends on the gradients of the results."""
    found = {node for node in nodes if node.op == "placeholder" and "tangents" in node.name}
    for node in nodes:
        if not found.isdisjoint(node.all_input_nodes):
            found.add(node)
    return found


def overwritten(nodes: list[Node], output: Node) -> set[Node]:
    """The arguments that the graph changes, or that PyTorch changes after it."""
    afterwards = [getattr(it, "mutated_input", None) for it in output.meta.get("desc", ())]
    late = {node for node in nodes if node.op == "placeholder" and node.meta.get("desc", node) in afterwards}
    return late | {node.all_input_nodes[0] for node in nodes if is_update(node)}


class Choice:
    """Its prices are in bytes. Sizes and other numbers are left to PyTorch."""

    def __init__(self, module: GraphModule) -> None:
        *nodes, output = module.graph.nodes
        self._operands: dict[Node, list[Node]] = {}
        for node in filter(has_tensors, nodes):
            self._operands[node] = [it for it in node.all_input_nodes if it in self._operands]
        self._nodes = list(self._operands)
        self._instructions = {node: instructions(node) for node in self._nodes}
        self._fusing = {node for node in self._nodes if self._instructions[node] is not None or fuses(node)}
        self._overwritten = overwritten(nodes, output)

        self._gradients = gradients_of(nodes)
        results = {*output.all_input_nodes, *filter(is_update, nodes)} - self._gradients
        self._needed = self._ancestors(self._gradients)
        self._stages = self._stages_of(self._ancestors(results))
        self._stored = set(map(base_of, results)) | self._stored_between_kernels()
        self._extents = self._extents_of_consumers()

    def mark(self) -> None:
        saved = self._saved()
        for node in self._ancestors(self._gradients, but=saved) - self._gradients:
            if self._instructions[node] is not None:
                node.meta[POLICY] = CheckpointPolicy.PREFER_RECOMPUTE
        for node in saved:
            node.meta[POLICY] = CheckpointPolicy.MUST_SAVE

    def _saved(self) -> set[Node]:
        """Each node is two vertices, its operator and its value. Those on the side of the sink are in the backward pass."""
        # It is slow to import, and inference has no use for it.
        import networkx  # type: ignore[import-untyped]

        network = networkx.DiGraph()
        network.add_nodes_from([SOURCE, SINK])
        choices = [node for node in self._nodes if node in self._needed and node not in self._gradients]
        for node in choices:
            value = (node.name, "value")
            network.add_edge(SOURCE, node.name, capacity=self._price_of_recomputing(node))
            network.add_edge(node.name, value, capacity=self._price_of_saving(node))
            for user in filter(self._needed.__contains__, node.users):
                network.add_edge(value, SINK if user in self._gradients else user.name)
        _, (_, backward) = networkx.minimum_cut(network, SOURCE, SINK, flow_func=networkx.flow.boykov_kolmogorov)
        return {base_of(node) for node in choices if node.name not in backward and (node.name, "value") in backward}

    def _price_of_saving(self, node: Node) -> float:
        base = base_of(node)
        if not (is_tensor(node) and is_tensor(base)):
            return math.inf
        reads = OVERWRITTEN_READS if base in self._overwritten else READS
        written = 0 if base in self._stored else bytes_of(base)
        return written + math.ceil(reads * min(bytes_of(node), bytes_of(base))) + 1

    def _price_of_recomputing(self, node: Node) -> float:
        """It is nothing for what only the backward pass needs, since either pass would compute that once."""
        if node.op == "placeholder":
            return math.inf
        if node not in self._stages or node.op == "get_attr" or is_view(producer(node)):
            return 0
        count = self._instructions[node]
        if count is None:
            return math.inf
        repeats = self._extents[node] / count_of(node) if count_of(node) > 1 else 1
        moved = (1 + READS) * bytes_of(node) if self._is_read_by_library(node) else 0
        # Otherwise a residual stream could be summed again from the first layer on.
        streams = [it for it in map(base_of, self._from_earlier_stages(node)) if it in self._fusing]
        return math.ceil(count * repeats / INSTRUCTIONS_PER_BYTE + moved + sum(map(bytes_of, streams)))

    def _is_read_by_library(self, node: Node) -> bool:
        """In the backward pass, which must then write it."""
        users = [user for user in node.users if user in self._needed]
        if any(user not in self._stages and user not in self._fusing for user in users):
            return True
        return any(self._is_read_by_library(user) for user in users if is_view(producer(user)))

    def _ancestors(self, last: Iterable[Node], but: Iterable[Node] = ()) -> set[Node]:
        found = set(last)
        left_out = set(but)
        for node in reversed(self._nodes):
            if node in found:
                found.update(it for it in self._operands[node] if it not in left_out)
        return found

    def _stages_of(self, forward: set[Node]) -> dict[Node, int]:
        """How many library calls lie in a row before each node of the forward pass. No kernel spans two stages."""
        stages: dict[Node, int] = {}
        for node in filter(forward.__contains__, self._nodes):
            step = node not in self._fusing
            stages[node] = max((stages[it] + step for it in self._operands[node]), default=0)
        return stages

    def _from_earlier_stages(self, node: Node) -> list[Node]:
        return [it for it in self._operands[node] if self._stages[it] < self._stages[node]]

    def _stored_between_kernels(self) -> set[Node]:
        """What the forward pass has in memory, whether or not it is saved."""
        crossing = {base_of(it) for node in self._stages for it in self._from_earlier_stages(node)}
        return crossing | (self._stages.keys() - self._fusing)

    def _extents_of_consumers(self) -> dict[Node, int]:
        """The elements of the largest result that each tensor is broadcast to, for each of which it may be computed."""
        extents = {node: count_of(node) for node in self._nodes if is_tensor(node)}
        for node in reversed(extents):
            if node not in self._needed or node not in self._fusing:
                continue
            reach = count_of(node) if self._instructions[node] is None else extents[node]
            for operand in filter(extents.__contains__, self._operands[node]):
                extents[operand] = max(extents[operand], reach)
        return extents
