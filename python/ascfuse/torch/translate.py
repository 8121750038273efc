"""Turns an ATen graph into one of ours, in which what we do not generate is a library call.

PyTorch runs such a call, and makes its views: for `x @ w.t()` it gets `w` as it lies, and transposes it for free. A
value that passes from one such call to the next, or to the caller, never enters our graph, so it may be of any kind:
sparse, complex, or of a size that depends on data. A token of one byte stands in for it and keeps the order.
"""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from ..builder import Builder, Value
from ..errors import Error, InternalError
from .layout import DTYPES, Layout
from .lowering import SEED, Call, Declined, Emitter, Term, lowering_of
from .nodes import (
    WRITING_IN_PLACE,
    example_of,
    has_effects,
    is_first_operand_fresh,
    is_given,
    is_item,
    is_view,
    label,
    operator_name,
    position_of,
    producer,
)
from .passes import FOR_LIBRARY
from .sizes import SYMBOLIC, Symbols, size_of
from .updates import Update, is_update

DOMAIN = "pytorch"
# Stands for a result that nothing reads, and that our kernels could not hold.
UNREAD = Layout(torch.uint8, (), (), ())


@dataclass(frozen=True)
class Stored:
    """A node's value, in memory that our graph reads or writes."""

    node: Node
    layout: Layout
    is_adopted: bool = False
    """Whether it is a result of PyTorch's that our kernels read where PyTorch has put it."""


@dataclass(frozen=True)
class Wishes:
    """What a translation depends on, beside the graph."""

    device: torch.device
    is_for_cuda: bool
    eager_random: bool


@dataclass
class Needs:
    """What PyTorch needs in order to work out some nodes."""

    given: set[Node] = field(default_factory=set)
    generated: list[Stored] = field(default_factory=list)
    calls: list["ForeignCall"] = field(default_factory=list)


@dataclass(eq=False)
class ForeignCall:
    """An operator that runs in PyTorch. Its operands are `needs.generated` and then tokens."""

    node: Node
    needs: Needs
    token: Value
    declared: list[dict[str, Any]]
    """The dtypes and shapes of its results in our graph. The list grows as generated operators ask for them."""
    results: list[Stored] = field(default_factory=list)
    """Those after the token."""

    def adopted_names(self) -> list[str]:
        return [result_name(result.node) for result in self.results if result.is_adopted]


class Translation:
    """One ATen graph as ours. The nodes in `withheld` run in PyTorch, though they could be generated."""

    def __init__(self, module: GraphModule, wishes: Wishes, withheld: Collection[str]):
        nodes = list(module.graph.nodes)
        self.device = wishes.device
        self.arguments = [node for node in nodes if node.op == "placeholder"]
        self.returned = nodes[-1].args[0]
        self.symbols = Symbols([example_of(node) for node in self.arguments])
        self.views = {node for node in nodes if is_view(node) or is_item(node) and not self.is_size(node)}
        """With the picks of one result. PyTorch makes each where it is needed."""
        self.builder = Builder()
        self.inputs: dict[str, Stored | None] = {}
        """`None` is the seed of the random numbers."""
        self.outputs: dict[str, Stored | None] = {}
        """`None` is a token. In the plan, the adopted results follow these."""
        self.updated: dict[Node, Node] = {}
        """For each output that is written straight into an argument, that argument."""
        self.late_updates: list[Update] = []
        """PyTorch does these after the plan."""
        self.calls: dict[str, ForeignCall] = {}
        self.nodes_by_label: dict[str, Node] = {}

        self._emitter = Emitter(self.builder, self.symbols, wishes.eager_random, wishes.is_for_cuda)
        self._adopts = wishes.is_for_cuda
        self._withheld = withheld
        self._terms: dict[Node, dict[int, Term]] = {}
        self._generated: set[Node] = set()
        self._viewed: set[Node] = set()
        self._last_effect: ForeignCall | None = None
        updates = [Update(node) for node in nodes if is_update(node)]
        self._in_place = {node for update in updates for node in update.slice_scatters()}
        for node in nodes[:-1]:
            self._add(node)
        self._add_updates(updates)
        late_sources = [source for update in self.late_updates for source in update.sources]
        self.needs = self._needs([*nodes[-1].all_input_nodes, *late_sources])
        self._add_outputs()

    def _add(self, node: Node) -> None:
        """Inputs and views wait until a generated operator asks for them, since PyTorch may be their only user."""
        if is_item(node) and node.args[0] in self._generated:
            self._generated.add(node)
        if is_given(node) or is_item(node) or is_view(node) or is_update(node) or self.is_size(node):
            return
        if self._lower(node):
            self._generated.add(node)
        else:
            self._leave_to_pytorch(node)

    def is_size(self, node: Node) -> bool:
        """Whether it is a number that follows from the arguments' sizes."""
        example = example_of(node)
        if isinstance(example, SYMBOLIC):
            return self.symbols.settle(size_of(example))
        return isinstance(example, int | float)

    def _held(self, example: Any) -> Layout | None:
        """`None` for what our kernels cannot hold."""
        layout = Layout.of(example, self.symbols, self.device)
        return layout if layout and self._emitter.holds(layout.dtype) else None

    def _layout(self, example: Any) -> Layout:
        layout = self._held(example)
        if layout is None:
            raise Declined
        return layout

    def _unread(self, example: Any) -> Layout:
        return self._held(example) or UNREAD

    def _label(self, node: Node) -> str:
        text = label(node)
        self.nodes_by_label[text] = node
        return text

    def _lower(self, node: Node) -> bool:
        lowering = lowering_of(node.target)
        if lowering is None or node.name in self._withheld or node.meta.get(FOR_LIBRARY):
            return False
        example = example_of(node)
        examples = example if isinstance(example, list | tuple) else [example]
        read = set(map(position_of, node.users))
        try:
            layouts = [
                self._layout(it) if position in read or position == 0 and it is not None else self._unread(it)
                for position, it in enumerate(examples)
            ]
            arguments, named = map_arg((node.args, node.kwargs), self._argument)
            traced = map_arg(node.args, example_of)
            call = Call(self._emitter, layouts, traced, read, node in self._in_place, is_first_operand_fresh(node))
            with self.builder.named(self._label(node)):
                if all(0 in layouts[position].shape for position in read):
                    terms = [self._emitter.term(0, layout.dtype).broadcast(layout.shape) for layout in layouts]
                else:
                    result = lowering(call, *arguments, **named)
                    terms = [result] if isinstance(result, Term) else list(result)
                self._terms[node] = {at: terms[at].cast(layouts[at].dtype).reshape(layouts[at].shape) for at in read}
        except Declined:
            return False
        except Error:
            raise
        except Exception as error:
            raise InternalError(f"node `{label(node)}`: the lowering of {node.target} failed: {error!r}") from error
        finally:
            # The graph keeps the input even if the lowering declined after its draw.
            if self._emitter.seed:
                self.inputs.setdefault(SEED, None)
        return True

    def _argument(self, node: Node) -> Any:
        return size_of(example_of(node)) if self.is_size(node) else self._term(node)

    def _term(self, node: Node) -> Term:
        if node not in self._terms:
            self._terms[node] = {0: self._new_term(node)}
        return self._terms[node][0]

    def _new_term(self, node: Node) -> Term:
        example = example_of(node)
        if self._is_host_scalar(example):
            return self._foreign_result(Stored(node, Layout(example.dtype, (), (), ())))
        stored = Stored(node, self._layout(example))
        if is_given(node):
            return self._input(stored)
        source = producer(node)
        if is_view(source) and source not in self._terms and source.name not in self.calls:
            self._lower(source)
        if source in self._terms and source.name not in self.calls:
            return self._terms[source][position_of(node)]
        needs = self._needs([node])
        if needs.generated or needs.calls:
            return self._foreign_result(stored)
        # A view of an argument that we cannot follow, as to another dtype. PyTorch makes it, and we read it as it lies.
        self._viewed.update(needs.given)
        return self._input(stored)

    def _is_host_scalar(self, example: Any) -> bool:
        """PyTorch lets a CPU tensor of rank 0 stand beside a GPU's tensors. A library call brings it over."""
        is_scalar = isinstance(example, torch.Tensor) and example.dim() == 0 and self._emitter.holds(example.dtype)
        return is_scalar and example.device.type == "cpu" and self.device.type != "cpu"

    def _input(self, stored: Stored) -> Term:
        name = stored.node.name
        layout = stored.layout
        formulas = self.symbols.formulas
        self.inputs[name] = stored
        if not layout.is_dense():
            value = self.builder.input(name, DTYPES[layout.dtype], formulas(layout.shape), formulas(layout.strides))
            return Term(self._emitter, value, layout.dtype, layout.shape)
        value = self.builder.input(name, DTYPES[layout.dtype], formulas(layout.stored_shape))
        with self.builder.named(f"{name}.layout"):
            return self._loaded(value, layout)

    def _loaded(self, value: Value, layout: Layout) -> Term:
        return Term(self._emitter, value, layout.dtype, layout.stored_shape).transpose(layout.inverse_order)

    def _stored(self, stored: Stored) -> Value:
        with self.builder.named(self._label(producer(stored.node))):
            return self._term(stored.node).transpose(stored.layout.order).value

    def _needs(self, wanted: Iterable[Node]) -> Needs:
        needs = Needs()
        pending = list(dict.fromkeys(wanted))
        seen = set(pending)
        for node in pending:
            if is_update(node) or self.is_size(node):
                continue
            if is_given(node):
                needs.given.add(node)
            elif node in self._generated:
                needs.generated.append(Stored(node, self._layout(example_of(node))))
            elif is_item(node) or is_view(node):
                pending.extend(source for source in node.all_input_nodes if source not in seen)
                seen.update(node.all_input_nodes)
            else:
                needs.calls.append(self.calls[node.name])
        return needs

    def _leave_to_pytorch(self, node: Node) -> ForeignCall:
        needs = self._needs(node.all_input_nodes)
        earlier = list(needs.calls)
        if has_effects(node) and self._last_effect:
            earlier.append(self._last_effect)
        operands = [*map(self._stored, needs.generated), *(call.token for call in earlier)]
        declared = [{"dtype": "u8", "shape": [1]}]
        about = {"op": operator_name(node), "domain": DOMAIN, "attributes": {"name": node.name}, "results": declared}
        with self.builder.named(self._label(node)):
            token = self.builder.op("library", *operands, name=f"{node.name}.done", call=about)
        call = self.calls[node.name] = ForeignCall(node, needs, token, declared)
        if has_effects(node):
            self._last_effect = call
        return call

    def _foreign_result(self, stored: Stored) -> Term:
        source = producer(stored.node)
        call = self.calls.get(source.name) or self._leave_to_pytorch(source)
        layout = stored.layout
        is_made_here = source.target not in WRITING_IN_PLACE and example_of(stored.node).device == self.device
        call.results.append(replace(stored, is_adopted=self._adopts and is_made_here))
        call.declared.append({"dtype": DTYPES[layout.dtype], "shape": self.symbols.formulas(layout.stored_shape)})
        with self.builder.named(self._label(source)):
            name = result_name(stored.node)
            value = self.builder.op("library_result", call.token, name=name, index=len(call.results))
            return self._loaded(value, layout)

    def _add_updates(self, updates: list[Update]) -> None:
        values = {update: self._new_value(update) for update in updates}
        # The plan cannot order a write against what PyTorch reads of the arguments, or what it reads by another name.
        read = self._needs(source for update in updates for source in update.sources).given | self._viewed
        read.update(*(call.needs.given for call in self.calls.values()))
        counts = Counter(update.argument for update in updates)
        for update, value in values.items():
            argument = update.argument
            if value is None or argument in read or counts[argument] > 1:
                self.late_updates.append(update)
                continue
            name = update.node.name
            self.builder.output(name, value)
            self.outputs[name] = Stored(update.node, self._layout(example_of(argument)))
            self.updated[update.node] = argument
            if argument.name in self.inputs:
                self.builder.alias(name, Value(argument.name))

    def _new_value(self, update: Update) -> Value | None:
        """The argument's new elements as they are to lie in its memory, if our kernels can write them there."""
        source = update.new_value
        layout = self._held(example_of(update.argument))
        if source is None or layout is None or not layout.is_dense() or update.node.name in self._withheld:
            return None
        is_alike = (own := self._held(example_of(source))) and own.dtype == layout.dtype
        if not is_alike or not self._needs([source]).generated:
            return None
        with self.builder.named(self._label(producer(source))):
            return self._term(source).broadcast(layout.shape).transpose(layout.order).value

    def _add_outputs(self) -> None:
        for stored in self.needs.generated:
            self.builder.output(stored.node.name, self._stored(stored))
            self.outputs[stored.node.name] = stored
        # In the workspace, a product that the caller needs too would have to be copied out.
        for product in self.needs.calls:
            if product.node.target in WRITING_IN_PLACE and product.results:
                self.builder.output(product.node.name, Value(result_name(product.node)))
                self.outputs[product.node.name] = product.results[0]
        for call in [*self.needs.calls, self._last_effect]:
            if call and call.token.name not in self.outputs:
                self.builder.output(call.token.name, call.token)
                self.outputs[call.token.name] = None
        for call in self.calls.values():
            for name in call.adopted_names():
                self.builder.output(name, Value(name))


def result_name(node: Node) -> str:
    """Of a result of a library call, in our graph."""
    return f"{node.name}.result"
