"""Runs a plan in this process: on PyTorch's memory, and on its current stream.

For CPU tensors the host emulation of CUDA stands in for the GPU.
"""

from collections.abc import Hashable, Sequence
from functools import cached_property, partial
from typing import Any

import torch

from .. import _native
from ..compiled import Compiled
from .ahead import start_building
from .devices import Device
from .frame import Frame, Loan
from .launch import Launch
from .translate import ForeignCall, Stored

LOANS_PER_CALL = 8


class InProcess:
    """A plan's model, which is built from now on and loaded at the first run. `calls` are in the plan's order."""

    def __init__(self, compiled: Compiled, calls: Sequence[ForeignCall], device: Device, wait: bool) -> None:
        start_building(compiled, device.place)
        self._compiled = compiled
        self._calls = calls
        self._device = device
        # The emulation has no stream, so waiting costs nothing there.
        self._wait = wait or device.place == "sim"
        positions = {name: position for position, name in enumerate(compiled.plan["outputs"])}
        self._adopted = [[positions[name] for name in call.adopted_names()] for call in calls]
        self._unplaced = [0] * sum(map(len, self._adopted))
        self._released = last_read_before_each_call(compiled.plan, positions)
        self._loans: dict[Hashable, Loan] = {}

    @cached_property
    def _model(self) -> _native.DeviceModel:
        return _native.DeviceModel(self._compiled._native, self._device.place)

    def run(self, launch: Launch) -> None:
        device = self._device
        with device.selected():
            model = self._model
            inputs = [tensor.data_ptr() for tensor in launch.inputs]
            outputs = [tensor.data_ptr() for tensor in launch.outputs] + self._unplaced
            # The allocator gives this memory out again only to work that comes later on the same stream.
            room = model.workspace_bytes(launch.dims)
            workspace = torch.empty(room, dtype=torch.uint8, device=device.device) if room else None
            address = 0 if workspace is None else workspace.data_ptr()
            stream = device.stream()
            model.launch(stream, launch.dims, inputs, outputs, address, partial(self._serve, launch.frame, {}))
            if self._wait:
                model.wait(stream, address)

    def _serve(
        self, frame: Frame, held: dict[int, torch.Tensor], position: int, inputs: list[int], outputs: list[int]
    ) -> list[tuple[int, int]]:
        """`held` keeps the adopted results alive, by their positions among the outputs."""
        for output in self._released[position]:
            held.pop(output, None)
        call = self._calls[position]
        key = (position, frame.sizes, *inputs, *outputs)
        loan = self._loans.get(key)
        if loan is None:
            loan = self._new_loan(frame, call, inputs, outputs)
            self._keep(key, loan)
        adopted = frame.serve(call, loan)
        # The next kernel must not overtake the operator.
        self._device.stream()
        if not adopted:
            return []
        placed = dict(zip(self._adopted[position], adopted, strict=True))
        held.update(placed)
        return [(output, tensor.data_ptr()) for output, tensor in placed.items()]

    def _new_loan(self, frame: Frame, call: ForeignCall, inputs: list[int], outputs: list[int]) -> Loan:
        def borrowed(stored: Stored, address: int) -> torch.Tensor:
            placement = frame.sizes.place(stored.layout)
            if not placement.stored_bytes:
                return placement.allocate(self._device.device)
            return self._device.borrow(address, placement)

        # A later call, which may be outside inference mode, writes to them too.
        with torch.inference_mode(False):
            # Tokens follow the operands, and one precedes the results.
            operands = list(map(borrowed, call.needs.generated, inputs))
            results = [borrowed(it, at) if at else None for it, at in zip(call.results, outputs[1:], strict=True)]
            return frame.loan(call, operands, results)

    def _keep(self, key: Hashable, loan: Loan) -> None:
        """The allocator mostly gives a call the memory that an earlier call had."""
        if len(self._loans) >= LOANS_PER_CALL * len(self._calls):
            self._loans.clear()
        if loan.is_lasting:
            self._loans[key] = loan


def last_read_before_each_call(plan: dict[str, Any], positions: dict[str, int]) -> list[list[int]]:
    """For each library call, the outputs that no step needs any more, but that one did at the call before."""
    last_needed = {}
    calls_so_far = 0
    for step in plan["steps"]:
        is_call = "library_call" in step
        work = plan["library_calls"][step["library_call"]] if is_call else plan["kernels"][step["kernel"]]
        calls_so_far += is_call
        last_needed.update(dict.fromkeys(work["reads"] + work["writes"], calls_so_far))
    released: list[list[int]] = [[] for _ in range(calls_so_far + 1)]
    for name, position in positions.items():
        released[last_needed.get(name, 0)].append(position)
    return released
