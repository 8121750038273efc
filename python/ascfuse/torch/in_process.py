"""Runs a plan for the CUDA target in this process: on PyTorch's memory, and on its current stream.

For CPU tensors the host emulation stands in for the GPU.
"""

from functools import cached_property, partial

import torch

from .. import _native
from ..compiled import Compiled, Options
from ..errors import InputError
from .launch import Launch
from .layout import Placement


def for_gpu(options: Options, device: torch.device) -> Options:
    target = options.get("target", "cuda")
    if str(target).lower() != "cuda":
        raise InputError(f"code for {target} cannot run on `{device}`; leave out `target`, or pass CPU tensors")
    return {"target": "cuda", "cores": torch.cuda.get_device_properties(device).multi_processor_count, **options}


class InProcess:
    """A plan's model, which is built and loaded at the first run."""

    def __init__(self, compiled: Compiled, device: torch.device, wait: bool) -> None:
        self._compiled = compiled
        self._device = device
        self._wait = wait

    @cached_property
    def _model(self) -> _native.DeviceModel:
        return _native.DeviceModel(self._compiled._native, "cuda" if self._device.type == "cuda" else "sim")

    def run(self, launch: Launch) -> None:
        if self._device.type == "cpu":
            self._enqueue(launch, stream=0, wait=True)
            return
        with torch.cuda.device(self._device):
            self._enqueue(launch, torch.cuda.current_stream().cuda_stream, self._wait)

    def _enqueue(self, launch: Launch, stream: int, wait: bool) -> None:
        plan = self._compiled.plan
        dims = [launch.dims[name] for name in plan["dims"]]
        inputs = [launch.inputs[name].data_ptr() for name in plan["inputs"]]
        outputs = [launch.outputs[name].data_ptr() for name in plan["outputs"]]
        # The allocator gives this memory out again only to work that comes later on the same stream.
        workspace = torch.empty(self._model.workspace_bytes(dims), dtype=torch.uint8, device=self._device)
        self._model.launch(stream, dims, inputs, outputs, workspace.data_ptr(), partial(self._serve, launch))
        if wait:
            self._model.wait(stream, workspace.data_ptr())

    def _serve(self, launch: Launch, position: int, inputs: list[int], outputs: list[int]) -> None:
        call = launch.calls[position]
        place = launch.frame.sizes.place
        # Tokens follow the operands, and one precedes the results.
        operands = [self._lent(at, place(it.layout)) for it, at in zip(call.needs.generated, inputs, strict=False)]
        results = [
            self._lent(at, place(it.layout)) if at else None for it, at in zip(call.results, outputs[1:], strict=True)
        ]
        launch.frame.serve(call, operands, results)

    def _lent(self, address: int, placement: Placement) -> torch.Tensor:
        """A tensor over memory that it does not own."""
        if not placement.stored_bytes:
            return placement.allocate(self._device)
        storage = torch._C._construct_storage_from_data_pointer(address, self._device, placement.stored_bytes)
        tensor = torch.empty(0, dtype=placement.dtype, device=self._device)
        return tensor.set_(storage, 0, placement.shape, placement.stored_strides)
