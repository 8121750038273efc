"""One ATen graph, compiled and callable."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import sympy
import torch
from torch.fx import GraphModule
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves

from ..compiled import Compiled, Options
from ..errors import InputError
from .frame import Frame, Sizes
from .in_process import InProcess, for_gpu
from .launch import Launch
from .nodes import example_of
from .simulator import Simulator
from .translate import DOMAIN, Translation


class Program:
    """Takes a list of the graph's arguments, and gives its results."""

    def __init__(self, module: GraphModule, options: Options, wait: bool) -> None:
        # AOTAutograd then passes the arguments as one list. Its wrappers copy only an instance's attributes.
        self._boxed_call = True
        self._device = device_of(module)
        if self._device.type == "cuda":
            options = for_gpu(options, self._device)
        self._translation, self.compiled = compile_module(module, self._device, options)
        self._sizes = lru_cache(maxsize=256)(self._sizes_for)
        listed = self.compiled.plan["library_calls"] if self.compiled else []
        self._calls = [self._translation.calls[call["attributes"]["name"]] for call in listed]
        all_needs = [self._translation.needs, *(call.needs for call in self._calls)]
        self._readers = Counter(call.node for needs in all_needs for call in needs.calls)
        self._runner: InProcess | Simulator | None = None
        if self.compiled and self.compiled.plan["target"] == "cuda":
            self._runner = InProcess(self.compiled, self._device, wait)
        elif self.compiled:
            self._runner = Simulator(self.compiled)

    def _sizes_for(self, values: tuple[int, ...]) -> Sizes:
        return Sizes(dict(zip(self._translation.symbols.sources, map(sympy.Integer, values), strict=True)))

    def __call__(self, arguments: list[Any]) -> Sequence[Any]:
        translation = self._translation
        sizes = self._sizes(tuple(source.read(arguments) for source in translation.symbols.sources.values()))
        frame = Frame(translation, sizes, arguments, self._readers)
        if self.compiled and self._runner:
            launch = self._launch(frame, self.compiled.plan)
            if self.compiled.plan["kernels"] or any(call.needs.generated or call.results for call in self._calls):
                self._runner.run(launch)
            else:
                # The plan holds only operators of PyTorch's, so there is nothing to build.
                for step in self.compiled.plan["steps"]:
                    frame.serve(self._calls[step["library_call"]], [], [])
            for name, stored in translation.outputs.items():
                if stored:
                    frame.values[stored.node] = sizes.place(stored.layout).conform(launch.outputs[name])
        results: Sequence[Any] = map_arg(translation.returned, frame.value)
        return list(results)

    def _launch(self, frame: Frame, plan: dict[str, Any]) -> Launch:
        translation = self._translation
        place = frame.sizes.place
        dims = {name: frame.sizes.number(translation.symbols.dims[name]) for name in plan["dims"]}
        inputs = {name: place(it.layout).conform(frame.value(it.node)) for name, it in translation.inputs.items()}
        outputs = {
            name: place(it.layout).allocate(self._device)
            if it
            else torch.empty(1, dtype=torch.uint8, device=self._device)
            for name, it in translation.outputs.items()
        }
        return Launch(dims, inputs, outputs, translation.inputs, self._calls, frame)


def device_of(module: GraphModule) -> torch.device:
    """Where the kernels run: on the graph's accelerator, if it has one."""
    examples = tree_leaves([example_of(node) for node in module.graph.nodes])
    devices = [example.device for example in examples if isinstance(example, torch.Tensor)]
    device = next((it for it in devices if it.type not in ("cpu", "meta")), torch.device("cpu"))
    if device.type not in ("cpu", "cuda"):
        raise InputError(f"tensors on `{device}` are not supported; use CUDA tensors, or CPU tensors for the simulator")
    return device


def compile_module(module: GraphModule, device: torch.device, options: Options) -> tuple[Translation, Compiled | None]:
    """There is nothing to compile in a graph that only makes views."""
    withheld: set[str] = set()
    while True:
        translation = Translation(module, device, withheld)
        if not translation.outputs:
            return translation, None
        compiled = Compiled(translation.builder.finish(), options)
        # Only the plan shows which products were not generated. PyTorch does those better from their own operands.
        left = [call["node"] for call in compiled.plan["library_calls"] if call["domain"] != DOMAIN]
        if not left:
            return translation, compiled
        withheld.update(translation.nodes_by_label[node].name for node in left)
