"""Builds compiled models, and times calls on an NVIDIA GPU."""

import ctypes
import json
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile

Tensor = Any
Tensors = dict[str, Any]

CALLS = 15


def device_time(call: Callable[[], Any]) -> tuple[float, int]:
    """Median microseconds on the device and the number of kernels, for one call."""
    flush = torch.zeros(128 << 20, dtype=torch.uint8, device="cuda")
    call()
    with profile(activities=[ProfilerActivity.CUDA]) as trace:
        for _ in range(CALLS):
            flush.bitwise_not_()
            torch.cuda.synchronize()
            call()
            torch.cuda.synchronize()
    events = sorted((e for e in trace.events() if e.device_type.name == "CUDA"), key=lambda e: e.time_range.start)
    calls: list[list[float]] = []
    for event in events:
        if "bitwise_not" in event.name:
            calls.append([])
        elif calls:
            calls[-1].append(event.time_range.elapsed_us())
    return round(statistics.median(sum(times) for times in calls), 1), len(calls[-1])


def timed(first_call: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    result = first_call()
    return result, round(time.perf_counter() - start, 2)


def relative_error(got: Tensor, want: Tensor) -> float:
    got, want = torch.as_tensor(got, device="cuda").double(), want.double()
    return float((got - want).norm() / want.norm())


def build(folder: Path) -> float:
    """Builds one compiled model, and returns the seconds that took."""
    nvcc = ["nvcc", "-O3", "-arch=sm_90", "-shared", "-Xcompiler", "-fPIC", "-o", str(folder / "model.so")]
    return timed(lambda: subprocess.run([*nvcc, *folder.glob("*.cu")], check=True))[1]


def load_ours(folder: Path, dims: dict[str, int], inputs: Tensors, like: Tensors) -> Callable[[], list[Tensor]]:
    """Loads one built model; returns a call that launches it and gives its outputs."""
    plan, library = json.loads((folder / "plan.json").read_text()), (folder / "model.so").resolve()
    model = ctypes.CDLL(str(library))
    model.ascfuse_workspace_bytes.restype = ctypes.c_int64
    sizes = (ctypes.c_int64 * len(plan["dims"]))(*(dims[name] for name in plan["dims"]))
    workspace = torch.full((model.ascfuse_workspace_bytes(sizes) + 1,), 0xA5, dtype=torch.uint8, device="cuda")
    outputs = {name: torch.full_like(tensor, 99) for name, tensor in like.items()}

    def pointers(tensors: Tensors, names: list[str]) -> Any:
        return (ctypes.c_void_p * len(names))(*(tensors[name].data_ptr() for name in names))

    def launch() -> list[Tensor]:
        ins, outs = pointers(inputs, plan["inputs"]), pointers(outputs, plan["outputs"])
        code = model.ascfuse_launch(None, sizes, ins, outs, ctypes.c_void_p(workspace.data_ptr()), None)
        assert code == 0, f"ascfuse_launch returned {code}"
        torch.cuda.synchronize()
        return list(outputs.values())

    return launch
