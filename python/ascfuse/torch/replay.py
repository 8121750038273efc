"""Replays programs from CUDA graphs, for `mode="reduce-overhead"`.

PyTorch's trees of graphs do the recording and own the memory, as they do for Inductor. So the same rules hold for both.
"""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.backends.cudagraphs import find_input_mutations, get_device_node_mapping, get_stack_traces
from torch._inductor import cudagraph_trees
from torch._inductor.cudagraph_utils import get_placeholder_info
from torch._inductor.utils import count_tangents, get_first_incompatible_cudagraph_node
from torch.fx import GraphModule

from .program import Pass, Program


class Replays:
    """Serves the passes of one captured graph."""

    def __init__(self) -> None:
        self._forward_device: int | None = None

    def wrap(self, program: Program, module: GraphModule, examples: Sequence[Any], which: Pass) -> Callable[..., Any]:
        devices = list(get_device_node_mapping(module))
        if not any(device.type == "cuda" for device in devices):
            return program
        if which == "backward" and self._forward_device is None:
            return program
        if obstacle := obstacle_to_recording(module, devices):
            warnings.warn(f"ascfuse: a graph is not replayed, since {obstacle}", stacklevel=1)
            return self._unrecorded_backward(program) if which == "backward" else program

        self._forward_device = devices[0].index
        replay: Any = cudagraph_trees.cudagraphify_impl(
            program,  # type: ignore[arg-type]
            [example.node.hint if isinstance(example, torch.SymInt) else example for example in examples],
            range(count_tangents(module)) if which == "backward" else parameter_positions(),
            device_index=devices[0].index,
            is_backward=which == "backward",
            is_inference=which == "inference",
            stack_traces=get_stack_traces(module),
            placeholders=tuple(get_placeholder_info(module.graph)),
            mutated_input_idxs=tuple(find_input_mutations(module.graph)),
        )
        return boxed(replay)

    def _unrecorded_backward(self, program: Program) -> Callable[..., Any]:
        """The trees must still hear of it, or they would keep the forward pass's memory."""

        def run(arguments: list[Any]) -> Any:
            manager = cudagraph_trees.get_manager(self._forward_device or 0, create_if_none_exists=False)
            if manager:
                manager.set_to_running_backward()
            return program(arguments)

        return boxed(run)


def boxed(function: Any) -> Callable[..., Any]:
    """AOTAutograd then passes the arguments as one list."""
    function._boxed_call = True
    return function  # type: ignore[no-any-return]


def obstacle_to_recording(module: GraphModule, devices: Sequence[torch.device]) -> str | None:
    if len(devices) > 1:
        return f"it has tensors on {' and '.join(map(str, devices))}"
    node = get_first_incompatible_cudagraph_node(module)
    return f"`{node}` waits for the device" if node else None


def parameter_positions() -> list[int]:
    """Those arguments stay where they are from call to call, so they need no copy."""
    context = torch._guards.TracingContext.try_get()
    return context.fw_metadata.static_input_indices if context and context.fw_metadata else []
