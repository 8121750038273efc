"""Runs whole models on an NVIDIA GPU with no callback of ours, and replays each from a captured graph.

Usage: whole_models.py MODEL.onnx...  Beside each lie MODEL.inputs.npz and MODEL.outputs.npz, as in tests/data/models.
It needs nvcc, PyTorch (for device memory and the capture), cuBLASLt and cuDNN. ASCFUSE names the binary.
"""

import ctypes
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

Pointer = ctypes.c_void_p


def pointers(addresses: Sequence[int]) -> ctypes.Array[Pointer]:
    return (Pointer * len(addresses))(*addresses)


def build(model: Path, inputs: Path, folder: Path) -> ctypes.CDLL:
    ascfuse = os.environ.get("ASCFUSE", "ascfuse")
    compiling = [ascfuse, "compile", str(model), "--target", "cuda", "--inputs", str(inputs), "-o", str(folder)]
    # Products that could be generated test the libraries too.
    compiling += [f"--library-call={op}" for op in ("MatMul", "Gemm", "Conv", "MaxPool")]
    subprocess.run(compiling, check=True, capture_output=True)
    library = str(folder / "libmodel.so")
    sources = [str(path) for path in folder.glob("*.cu")]
    subprocess.run(
        ["nvcc", "-O3", "-arch=native", "-shared", "-Xcompiler", "-fPIC", *sources, "-o", library], check=True
    )
    code = ctypes.CDLL(library)
    code.ascfuse_workspace_bytes.restype = ctypes.c_int64
    code.ascfuse_error.restype = ctypes.c_char_p
    code.ascfuse_vendor_error.restype = ctypes.c_char_p
    return code


def read_constant(folder: Path, constant: dict[str, Any]) -> Any:
    return np.fromfile(folder / constant["file"], np.uint8, constant["bytes"], offset=constant["offset"])


def check(model: Path, folder: Path) -> None:
    given = np.load(model.with_suffix(".inputs.npz"))
    recorded = np.load(model.with_suffix(".outputs.npz"))
    code = build(model, model.with_suffix(".inputs.npz"), folder)
    plan = json.loads((folder / "plan.json").read_text())

    def succeed(status: int) -> None:
        if status != 0:
            sys.exit(f"{model.name}: {code.ascfuse_error().decode()}; {code.ascfuse_vendor_error().decode()}")

    shapes = {tensor["name"]: tensor["shape"] for tensor in plan["tensors"]}
    sizes = {dim: size for name in plan["inputs"] for dim, size in zip(shapes[name], given[name].shape, strict=True)}
    dims = (ctypes.c_int64 * len(plan["dims"]))(*(sizes[dim] for dim in plan["dims"]))
    values = [torch.from_numpy(given[name]).cuda() for name in plan["inputs"]]
    expected = [torch.from_numpy(recorded[name]).cuda() for name in plan["outputs"]]
    inputs = [torch.zeros_like(value) for value in values]
    outputs = [torch.empty_like(value) for value in expected]
    workspace = torch.empty(code.ascfuse_workspace_bytes(dims), dtype=torch.uint8, device="cuda")
    stream = torch.cuda.Stream()

    constants = [read_constant(folder, constant) for constant in plan["constants"]]
    loaded = Pointer()
    library = pointers([0, 0])
    succeed(code.ascfuse_load_constants(pointers([it.ctypes.data for it in constants]), ctypes.byref(loaded)))
    succeed(code.ascfuse_vendor_open(library))
    succeed(code.ascfuse_vendor_prepare(library, Pointer(stream.cuda_stream), dims))

    def run() -> None:
        sources = pointers([tensor.data_ptr() for tensor in inputs])
        results = pointers([tensor.data_ptr() for tensor in outputs])
        room = Pointer(workspace.data_ptr())
        succeed(code.ascfuse_run(loaded, Pointer(stream.cuda_stream), dims, sources, results, room, library))

    def poison() -> None:
        workspace.fill_(0xFF)
        for output in outputs:
            output.fill_(float("nan"))

    # The very first launch is captured, on zeros. A capture fails at any allocation or wait.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        run()
    with torch.cuda.stream(stream):
        for tensor, value in zip(inputs, values, strict=True):
            tensor.copy_(value)
        poison()
        run()
        succeed(code.ascfuse_wait(Pointer(stream.cuda_stream), Pointer(workspace.data_ptr())))
        torch.testing.assert_close(outputs, expected, rtol=1e-4, atol=1e-5)
        direct = [output.clone() for output in outputs]
        for _ in range(3):
            poison()
            graph.replay()
            torch.testing.assert_close(outputs, direct, rtol=0, atol=0)
        difference = max(float((ours - theirs).abs().max()) for ours, theirs in zip(outputs, expected, strict=True))
    succeed(code.ascfuse_vendor_close(library))
    succeed(code.ascfuse_free(loaded))
    calls = len(plan["library_calls"])
    print(
        f"{model.stem}: {calls} library calls on the device, within {difference:.1e} of the record; replays are equal"
    )


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as scratch:
            check(Path(argument), Path(scratch) / "out")
