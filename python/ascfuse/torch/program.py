"""One ATen graph, compiled and callable."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, TypeAlias

import sympy
import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves

from ..compiled import Compiled, Options
from ..errors import InputError
from .devices import Device, Gpu, is_cuda
from .frame import Frame, Sizes
from .in_process import InProcess
from .launch import Launch
from .layout import Placement
from .nodes import example_of, label
from .passes import prepare_for_cuda, split_complex
from .recipes import Recipe
from .simulator import Simulator
from .translate import DOMAIN, Translation, Wishes

TOKEN = Placement(torch.uint8, (1,), (1,), (1,))

Pass: TypeAlias = Literal["inference", "forward", "backward"]


@dataclass(frozen=True)
class Settings:
    """The options of `torch.compile`: the compiler's, and the back end's own."""

    options: Options
    wait: bool
    eager_random: bool
    replay: bool


@dataclass(frozen=True)
class Prepared:
    """What is the same in all calls with the same sizes. The lists are in the plan's order."""

    sizes: Sizes
    dims: list[int]
    inputs: Sequence[tuple[Node | None, Placement]]
    """The seed has no node."""
    outputs: Sequence[tuple[Node | None, Placement]]
    """Nor has a token."""


class Program:
    """Takes a list of the graph's arguments, and gives its results."""

    def __init__(self, module: GraphModule, settings: Settings) -> None:
        # AOTAutograd then passes the arguments as one list. Its wrappers copy only an instance's attributes.
        self._boxed_call = True
        self._device = device_of(module)
        options = self._device.options(settings.options)
        wishes = Wishes(self._device.device, is_cuda(options.get("target")), settings.eager_random)
        self._translation, self.compiled = compile_module(module, wishes, options)
        self._prepared = lru_cache(maxsize=256)(self._prepare)
        listed = self.compiled.plan["library_calls"] if self.compiled else []
        self._calls = [self._translation.calls[call["attributes"]["name"]] for call in listed]
        all_needs = [self._translation.needs, *(call.needs for call in self._calls)]
        self._readers = dict(Counter(call.node for needs in all_needs for call in needs.calls))
        self._recipes: dict[Node, Recipe] = {}
        self._runner = self._new_runner(settings.wait)

    def _new_runner(self, wait: bool) -> InProcess | Simulator | None:
        """A plan that holds only operators of PyTorch's needs none, since there is nothing to build."""
        if not self.compiled:
            return None
        # An empty output has no kernel, but is ours to make.
        has_outputs = any(self._translation.outputs.values())
        has_operands = any(it.needs.generated or it.results for it in self._calls)
        if not (self.compiled.plan["kernels"] or has_outputs or has_operands):
            return None
        if self._device.place == "sim" and self.compiled.plan["target"] != "cuda":
            return Simulator(self.compiled, self._calls, self._translation.inputs)
        return InProcess(self.compiled, self._calls, self._device, wait)

    @property
    def builds_meanwhile(self) -> bool:
        """Whether its kernels are built on other threads, until its first call needs them."""
        return isinstance(self._runner, InProcess)

    def _prepare(self, values: tuple[int, ...]) -> Prepared:
        translation = self._translation
        sizes = Sizes(dict(zip(translation.symbols.sources, map(sympy.Integer, values), strict=True)))
        names = self.compiled.plan["dims"] if self.compiled else []
        inputs, outputs = (
            [(it.node, sizes.place(it.layout)) if it else (None, TOKEN) for it in tensors.values()]
            for tensors in (translation.inputs, translation.outputs)
        )
        return Prepared(sizes, [sizes.number(translation.symbols.dims[name]) for name in names], inputs, outputs)

    def __call__(self, arguments: list[Any]) -> Sequence[Any]:
        translation = self._translation
        prepared = self._prepared(tuple([source.read(arguments) for source in translation.symbols.sources.values()]))
        frame = Frame(translation, prepared.sizes, arguments, self._readers, self._recipes)
        # The list is ours to empty, and a recorded graph relies on that.
        arguments.clear()
        if self._runner:
            self._launch(self._runner, prepared, frame)
        elif self.compiled:
            for step in self.compiled.plan["steps"]:
                call = self._calls[step["library_call"]]
                frame.serve(call, frame.loan(call, [], []))
        for update in translation.late_updates:
            frame.run(update.node)
        results: Sequence[Any] = map_arg(translation.returned, frame.value)
        return list(results)

    def _launch(self, runner: InProcess | Simulator, prepared: Prepared, frame: Frame) -> None:
        device = self._device.device
        readable = self._device.readable
        values = frame.values
        inputs = {
            node: placement.conform(readable(frame.value(node))) if node else new_seed(device)
            for node, placement in prepared.inputs
        }
        updated = self._translation.updated
        outputs = []
        for node, placement in prepared.outputs:
            argument = updated.get(node) if node else None
            if argument is None:
                tensor = placement.allocate(device)
            else:
                tensor = inputs[argument] if argument in inputs else placement.conform(readable(values[argument]))
            outputs.append(tensor)
            if node:
                frame.outputs[node] = tensor

        runner.run(Launch(prepared.dims, list(inputs.values()), outputs, frame))

        for (node, placement), tensor in zip(prepared.outputs, outputs, strict=True):
            if node in updated:
                given = values[updated[node]]
                values[node] = given if tensor is given else given.copy_(tensor)
            elif node:
                values[node] = placement.conform(tensor)


def prepare(module: GraphModule, settings: Settings, is_training: bool) -> None:
    """Changes an ATen graph to suit the kernels and the libraries of the device that it will run on."""
    device = device_of(module)
    options = device.options(settings.options)
    is_for_cuda = is_cuda(options.get("target"))
    split_complex(module, device.device, [torch.complex64, torch.complex128] if is_for_cuda else [torch.complex64])
    if is_for_cuda and options.get("fuse", True):
        prepare_for_cuda(module, is_training, is_strict=bool(options.get("strict_rounding")))


def new_seed(device: torch.device) -> torch.Tensor:
    """It is drawn on the device, so that a captured graph gets another at each replay."""
    return torch.empty(1, dtype=torch.int64, device=device).random_()


def device_of(module: GraphModule) -> Device:
    """Where the kernels run: on the graph's accelerator, if it has one."""
    examples = tree_leaves([example_of(node) for node in module.graph.nodes])
    devices = [example.device for example in examples if isinstance(example, torch.Tensor)]
    device = next((it for it in devices if it.type not in ("cpu", "meta")), torch.device("cpu"))
    if device.type == "npu":
        # It imports torch_npu, which is there if such a tensor is.
        from .npu import Npu

        return Npu(device)
    if device.type not in ("cpu", "cuda"):
        raise InputError(
            f"tensors on `{device}` are not supported; use NPU or CUDA ones, or CPU ones for the simulator"
        )
    return Gpu(device) if device.type == "cuda" else Device(device)


def compile_module(module: GraphModule, wishes: Wishes, options: Options) -> tuple[Translation, Compiled | None]:
    """There is nothing to compile in a graph that only makes views."""
    withheld: set[str] = set()
    while True:
        translation = Translation(module, wishes, withheld)
        if not translation.outputs:
            return translation, None
        graph = translation.builder.finish()
        try:
            # PyTorch does the products and convolutions that are not generated better from their own operands.
            ours = {label(call.node) for call in translation.calls.values()}
            left = [node for node in graph._native.library_calls(options) if node not in ours]
            if not left:
                compiled = Compiled(graph, options)
                left = [call["node"] for call in compiled.plan["library_calls"] if call["domain"] != DOMAIN]
        except InputError as error:
            # Only planning shows whether all that reads an argument can come before its update.
            refused = [node.name for node in translation.updated if f"the alias {node.name}=" in str(error)]
            if not refused:
                raise
            withheld.update(refused)
            continue
        if not left:
            return translation, compiled
        withheld.update(translation.nodes_by_label[node].name for node in left)
