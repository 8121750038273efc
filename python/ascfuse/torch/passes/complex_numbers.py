"""Turns complex arithmetic into arithmetic on pairs of reals, which fuses.

The pairs are what `view_as_real` sees: a last axis of 2. A complex result becomes `view_as_complex` of its pairs, and a
view of it has the same view of those. So wherever PyTorch still has a part, as in an FFT, nothing is copied for it.
"""

from collections.abc import Callable, Collection
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from ..nodes import example_of, is_item, is_view, position_of, producer
from .complex_parts import ELEMENTWISE, Part, Parts, where
from .editor import Editor
from .recomputing import hint, is_tensor, tensors_of

aten = torch.ops.aten

# Operators that treat both parts alike, and the position of their axis or axes.
ALONG_AXES: dict[Any, int] = {
    aten.cat.default: 1,
    aten.flip.default: 1,
    aten.index_select.default: 1,
    aten.mean.dim: 1,
    aten.select.int: 1,
    aten.select_scatter.default: 2,
    aten.slice.Tensor: 1,
    aten.slice_scatter.default: 2,
    aten.split.Tensor: 2,
    aten.split_with_sizes.default: 2,
    aten.squeeze.dim: 1,
    aten.squeeze.dims: 1,
    aten.sum.dim_IntList: 1,
    aten.unsqueeze.default: 1,
}
# For more of that kind, what their second argument is for the pairs.
WITH_LAST_AXIS: dict[Any, Callable[[Any], Any]] = {
    aten._unsafe_view.default: lambda shape: [*shape, 2],
    aten.constant_pad_nd.default: lambda padding: [0, 0, *padding],
    aten.expand.default: lambda shape: [*shape, 2],
    aten.index.Tensor: lambda indices: indices,
    aten.permute.default: lambda order: [*(axis % len(order) for axis in order), len(order)],
    aten.repeat.default: lambda repeats: [*repeats, 1],
    aten.view.default: lambda shape: [*shape, 2],
}
# What does the same over given axes.
OVER_ALL_AXES: dict[Any, Any] = {aten.mean.default: aten.mean.dim, aten.sum.default: aten.sum.dim_IntList}
CONVERSIONS = (aten._to_copy.default, aten.clone.default, torch.ops.prims.convert_element_type.default)


def split_complex(module: GraphModule, device: torch.device, dtypes: Collection[torch.dtype]) -> None:
    """`dtypes` are the complex types whose parts the kernels on `device` can hold."""
    complex_nodes = set(filter(is_complex, module.graph.nodes))
    if not complex_nodes:
        return
    splitter = Splitter(module)
    fold_conjugated_numbers(splitter)
    concerned = complex_nodes.union(*(node.users for node in complex_nodes))
    for node in [node for node in module.graph.nodes if node in concerned and can_split(node, device, dtypes)]:
        with splitter.before(node, node):
            splitter.split(node)
    for node in reversed(module.graph.nodes):
        if not node.users and (node in splitter.added or is_view(producer(node))):
            module.graph.erase_node(node)


def fold_conjugated_numbers(editor: Editor) -> None:
    """For the gradient of `z * 2j`, PyTorch conjugates the bare number, and gets a tensor on the host."""
    for node in editor.find(aten._conj.default):
        number = node.args[0]
        if not isinstance(number, complex):
            continue
        for user in list(node.users):
            if user.target in (aten.mul.Tensor, aten.div.Tensor) and user.args[0] is not node:
                user.update_arg(1, number.conjugate())


def is_complex(operand: Any) -> bool:
    return isinstance(operand, Node) and is_tensor(operand) and example_of(operand).is_complex()


def can_split(node: Node, device: torch.device, dtypes: Collection[torch.dtype]) -> bool:
    """Whether the kernels can hold all its tensors, once the complex ones are pairs."""
    tensors = [tensor for it in [node, *node.all_input_nodes] for tensor in tensors_of(it)]
    is_plain = all(it.layout == torch.strided and None not in map(hint, it.shape) for it in tensors)
    is_held = all(it.device == device and (not it.is_complex() or it.dtype in dtypes) for it in tensors)
    is_bare_number = is_view(node) and not node.all_input_nodes
    return node.op == "call_function" and is_plain and is_held and not is_bare_number


def arguments_for_pairs(node: Node) -> list[Any] | None:
    """Those with which its operator does the same to pairs, if there are any."""
    arguments: list[Any] = list(node.args)
    results = tensors_of(node)
    operands = [tensor for it in node.all_input_nodes for tensor in tensors_of(it)]
    is_indexed = node.target in (aten.index.Tensor, aten.index_select.default)
    values = operands[:1] if is_indexed else operands
    if node.kwargs or not results or any(it.dtype != results[0].dtype for it in values):
        return None
    if node.target is aten.alias.default:
        return arguments
    if node.target in WITH_LAST_AXIS:
        is_filled = node.target is aten.constant_pad_nd.default and any(value != 0 for value in arguments[2:])
        return None if is_filled else [arguments[0], WITH_LAST_AXIS[node.target](arguments[1]), *arguments[2:]]
    # PyTorch lets a tensor of rank 0 have an axis, and an empty vector be joined to any other tensor.
    ranks = {it.dim() for it in values}
    if node.target not in ALONG_AXES or 0 in ranks or node.target is aten.cat.default and len(ranks) > 1:
        return None
    position = ALONG_AXES[node.target]
    rank = max(values[0].dim(), results[0].dim())
    axes = arguments[position] if position < len(arguments) else 0
    if not axes and node.target in (aten.mean.dim, aten.sum.dim_IntList) and axes != 0:
        axes = range(rank)
    arguments[position : position + 1] = [axes % rank if isinstance(axes, int) else [axis % rank for axis in axes]]
    return arguments


class Splitter(Editor):
    def __init__(self, module: GraphModule) -> None:
        super().__init__(module)
        self.added: set[Node] = set()
        self._pairs: dict[Node, Node] = {}
        """As they lie in memory, which for a conjugated view is before the conjugation."""
        self._parts: dict[Node, Parts] = {}

    def add_with(self, example: Any, operator: Any, *arguments: Any, **named: Any) -> Node:
        node = super().add_with(example, operator, *arguments, **named)
        self.added.add(node)
        return node

    def split(self, node: Node) -> None:
        if node.target is aten.view_as_real.default:
            node.replace_all_uses_with(self._pairs_in_memory(node.all_input_nodes[0]))
        elif is_view(producer(node)):
            self._follow_view(node)
        elif node.target in OVER_ALL_AXES and not node.kwargs and (rank := example_of(node.all_input_nodes[0]).dim()):
            self._replace(node, OVER_ALL_AXES[node.target], self._pairs_of(node.all_input_nodes[0]), list(range(rank)))
        elif arguments := arguments_for_pairs(node):
            operands = map_arg(arguments, lambda it: self._pairs_of(it) if is_complex(it) else it)
            self._replace(node, node.target, *operands)
        elif result := self._elementwise(node):
            self._replace_with_parts(node, result)

    def _follow_view(self, node: Node) -> None:
        """The view itself stays, for as long as PyTorch reads it."""
        source = node.all_input_nodes[0]
        if node.target is aten.view_as_complex.default:
            self._pairs[node] = source
        elif node.target is aten._conj.default:
            self._pairs[node] = self._pairs_in_memory(source)
        elif is_item(node):
            if source in self._pairs:
                self._pairs[node] = self.add(node.target, self._pairs[source], position_of(node))
        elif arguments := arguments_for_pairs(node):
            self._pairs[node] = self.add(node.target, self._pairs_in_memory(source), *arguments[1:])

    def _elementwise(self, node: Node) -> Parts | Part | None:
        """`None` if there is no rule for it."""
        target: Any = node.target
        arguments: Any = node.args
        if not is_tensor(node) or not isinstance(target, torch._ops.OpOverload) or target._schema.is_mutable:
            return None
        example = example_of(node)
        if not (example.is_complex() or example.is_floating_point()):
            return None

        def parts(operand: Any) -> Parts:
            return self._parts_of(operand, example.dtype.to_real(), example.device)

        if target in CONVERSIONS:
            return parts(arguments[0]) if example.is_complex() else self._real_part(arguments[0])
        if target is aten.where.self:
            return where(Part(self, arguments[0]), parts(arguments[1]), parts(arguments[2]))
        if target in (aten.full.default, aten.full_like.default, aten.fill.Scalar) and example.is_complex():
            shape = arguments[0] if target is aten.full.default else self.sizes_of(arguments[0])
            return parts(arguments[1]).expanded(shape)
        if target.overloadpacket is aten.masked_fill and example.is_complex():
            return where(Part(self, arguments[1]), parts(arguments[2]), parts(arguments[0]))
        if target is aten.scalar_tensor.default:
            return parts(arguments[0])
        if target is aten.pow.Tensor_Scalar and arguments[1] in (1, 2):
            return parts(arguments[0]) * parts(arguments[0]) if arguments[1] == 2 else parts(arguments[0])
        if target is aten.reciprocal.default:
            return parts(1) / parts(arguments[0])
        if target is aten.copy.default and example.is_complex():
            return parts(arguments[1]).expanded(self.sizes_of(arguments[0]))
        rule = ELEMENTWISE.get(target) or ELEMENTWISE.get(target.overloadpacket)
        return rule and rule(*map(parts, arguments), **{name: parts(it) for name, it in node.kwargs.items()})

    def _real_part(self, node: Node) -> Part:
        return Part(self, self._pairs_in_memory(node)).op(aten.select.int, -1, 0)

    def _replace_with_parts(self, node: Node, result: Parts | Part) -> None:
        if isinstance(result, Part):
            self._replace(node, aten.clone.default, self.cast(result.node, example_of(node).dtype))
            return
        is_first = self.add(aten.eq.Scalar, self.add(aten.arange.default, 2, device=example_of(node).device), 0)
        columns = [self.add(aten.unsqueeze.default, it.node, -1) for it in (result.real, result.imaginary)]
        self._parts[self._replace(node, aten.where.self, is_first, *columns)] = result

    def _replace(self, node: Node, operator: Any, *arguments: Any) -> Node:
        """The operator gives the result, or its pairs, which get the strides that were traced."""
        example = example_of(node)
        if example.is_complex():
            with self._mode:
                pairs = self.add_with(torch.view_as_real(example), operator, *arguments)
            result = self.add_with(example, aten.view_as_complex.default, pairs)
            self._pairs[result] = pairs
        else:
            result = self.add_with(example, operator, *arguments)
        node.replace_all_uses_with(result)
        self.graph.erase_node(node)
        return result

    def _parts_of(self, operand: Any, dtype: torch.dtype, device: torch.device) -> Parts:
        """Of a tensor or a number, be it complex or real."""

        def part(value: Any) -> Part:
            if not isinstance(value, Node) or not is_tensor(value):
                return Part(self, self.add(aten.scalar_tensor.default, value, dtype=dtype, device=device))
            return Part(self, value if example_of(value).dtype == dtype else self.cast(value, dtype))

        if isinstance(operand, complex):
            return Parts(part(operand.real), part(operand.imag))
        if not is_complex(operand):
            return Parts(part(operand), part(0), is_real=True)
        if operand not in self._parts:
            pairs = self._pairs_in_memory(operand)
            real, imaginary = (Part(self, pairs).op(aten.select.int, -1, which) for which in (0, 1))
            stored = Parts(real, imaginary)
            self._parts[operand] = stored.conjugated() if example_of(operand).is_conj() else stored
        known = self._parts[operand]
        return Parts(part(known.real.node), part(known.imaginary.node), known.is_real)

    def _pairs_in_memory(self, node: Node) -> Node:
        if node not in self._pairs:
            plain = self.add(aten._conj.default, node) if example_of(node).is_conj() else node
            self._pairs[node] = self.add(aten.view_as_real.default, plain)
        return self._pairs[node]

    def _pairs_of(self, node: Node) -> Node:
        pairs = self._pairs_in_memory(node)
        if not example_of(node).is_conj():
            return pairs
        signs = self.add(aten.arange.start_step, 1, -2, -2, device=example_of(node).device)
        return self.add(aten.mul.Tensor, pairs, signs)
