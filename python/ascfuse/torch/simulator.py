"""Runs a plan on CPU tensors: on the Ascend simulator, or for the CUDA target on its emulation."""

import ctypes
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import torch

from .. import _native
from ..compiled import Compiled, Timing, read_timings
from ..errors import RunError
from ..tensors import Packed
from .frame import Frame
from .launch import Launch
from .layout import DTYPES
from .translate import ForeignCall, Stored

CPU = torch.device("cpu")
TOKEN: Packed = ("u8", [1], b"\0")


@dataclass(frozen=True)
class Estimate:
    """The simulator's estimate for one launch of a kernel."""

    kernel: str
    nodes: list[str]
    """The operators that it holds, with their modules and source lines."""
    microseconds: float
    bytes: int
    """The least traffic: each element that is used, once."""


wanted_estimates: ContextVar[list[Estimate] | None] = ContextVar("wanted_estimates", default=None)


@contextmanager
def estimates() -> Iterator[list[Estimate]]:
    """Gives a list, which gets an estimate for each kernel that runs on the Ascend simulator meanwhile."""
    found: list[Estimate] = []
    token = wanted_estimates.set(found)
    try:
        yield found
    finally:
        wanted_estimates.reset(token)


class Library:
    """Serves the library calls of the launch that is under way."""

    def __init__(self, calls: Sequence[ForeignCall]) -> None:
        self._calls = calls
        self.frame: Frame | None = None
        self.failure: BaseException | None = None

    def __call__(self, position: int, operands: list[Packed | None]) -> list[Packed]:
        assert self.frame
        try:
            return serve(self.frame, self._calls[position], operands)
        except BaseException as error:
            # The extension passes on only its text.
            self.failure = error
            raise


class Simulator:
    """A plan's session, which is built and started at the first run. `calls` are in the plan's order."""

    def __init__(self, compiled: Compiled, calls: Sequence[ForeignCall], inputs: Mapping[str, Stored | None]) -> None:
        self._compiled = compiled
        self._inputs = inputs
        self._library = Library(calls)
        self._session: _native.Session | None = None
        self._turn = threading.Lock()

    def run(self, launch: Launch) -> None:
        plan = self._compiled.plan
        dims = dict(zip(plan["dims"], launch.dims, strict=True))
        pairs = zip(self._inputs.items(), launch.inputs, strict=True)
        inputs = {name: pack_input(launch.frame, tensor, stored) for (name, stored), tensor in pairs}
        with self._turn:
            outputs = self._run(launch.frame, inputs, dims)
        for name, tensor in zip(plan["outputs"], launch.outputs, strict=True):
            fill(tensor, outputs[name][2])
        if (found := wanted_estimates.get()) is not None:
            found.extend(self._estimates(inputs, dims))

    def _run(self, frame: Frame, inputs: dict[str, Packed], dims: dict[str, int]) -> dict[str, Packed]:
        if self._session is None:
            self._session = _native.Session(self._compiled._native, "sim", False, self._library)
        self._library.frame = frame
        try:
            return self._session.run(inputs, dims)
        except RunError as error:
            # A kernel's fault ends the session's process.
            self._session = None
            raise self._library.failure or error from None
        finally:
            self._library.frame = None
            self._library.failure = None

    def _estimates(self, inputs: dict[str, Packed], dims: dict[str, int]) -> list[Estimate]:
        # Such a session makes no library call, so no operator's effects are repeated.
        session = _native.Session(self._compiled._native, "sim", True, Library([]))
        timings: list[Timing] = read_timings(session.bench(inputs, dims))
        nodes = {kernel["name"]: kernel["nodes"] for kernel in self._compiled.plan["kernels"]}
        return [Estimate(it.name, nodes[it.name], it.microseconds, it.bytes) for it in timings]


def serve(frame: Frame, call: ForeignCall, operands: list[Packed | None]) -> list[Packed]:
    place = frame.sizes.place
    tensors = [place(stored.layout).allocate(CPU) for stored in call.needs.generated]
    # Tokens follow the operands.
    for tensor, operand in zip(tensors, operands, strict=False):
        fill(tensor, operand[2] if operand else b"")
    results = [place(stored.layout).allocate(CPU) for stored in call.results]
    frame.serve(call, frame.loan(call, tensors, results))
    return [TOKEN, *map(pack_dense, results, call.results)]


def pack_input(frame: Frame, tensor: torch.Tensor, stored: Stored | None) -> Packed:
    if stored is None:
        return pack(tensor, list(tensor.shape))
    if stored.layout.is_dense():
        return pack_dense(tensor, stored)
    return pack(tensor, [frame.sizes.place(stored.layout).span])


def pack_dense(tensor: torch.Tensor, stored: Stored) -> Packed:
    return pack(tensor, [tensor.size(axis) for axis in stored.layout.order])


def pack(tensor: torch.Tensor, shape: list[int]) -> Packed:
    """The memory from the tensor's first element on, as a dense tensor of `shape`."""
    count = torch.Size(shape).numel() * tensor.element_size()
    return DTYPES[tensor.dtype], shape, ctypes.string_at(tensor.data_ptr(), count)


def fill(tensor: torch.Tensor, data: bytes) -> None:
    assert len(data) == tensor.nbytes, f"{len(data)} bytes for a tensor of {tensor.nbytes}"
    ctypes.memmove(tensor.data_ptr(), data, len(data))
