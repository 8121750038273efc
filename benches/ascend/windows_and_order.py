"""Prints a table of docs/performance.md: routers, pooling, depthwise convolutions and scans against a copy.

Usage: windows_and_order.py ASCFUSE [--target TARGET] [--dynamic] [--save FOLDER] [WORD...]

All figures are the simulator's estimates. The copy is the fastest plain one that reads as many bytes as the inputs
hold, and writes as many as the outputs. With --dynamic the first axis is left unbound. Words pick cases by their titles.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from estimate import CLOCK_MHZ, HERE, copy_cycles, report, tensor_bytes
from everyday import Json, node, tensor


class Case(NamedTuple):
    """A graph whose first axis is the dimension N."""

    title: str
    first_size: int
    inputs: list[Json]
    nodes: list[Json]
    outputs: str = "y"


def call(name: str, op: str, *inputs: str, results: list[Json] | None = None, **attributes: Any) -> Json:
    declared = {"results": results} if results else {}
    return node(name, "library", *inputs, call={"op": op, "attributes": attributes, **declared})


def router(dtype: str, tokens: int, experts: int, count: int) -> Case:
    results = [{"dtype": of, "shape": ["N", count]} for of in (dtype, "i64")]
    nodes = [
        node("shares", "softmax", "x"),
        node("k", "constant", dtype="i64", values=[count]),
        call("best", "TopK", "shares", "k", results=results, axis=-1),
        node("chosen", "library_result", "best", index=1),
        node("total", "reduce_sum", "best", axes=[1], keep_dims=True),
        node("y", "div", "best", "total"),
    ]
    title = f"Router, top {count}, {dtype} `{[tokens, experts]}`"
    return Case(title, tokens, [tensor("x", dtype, "N", experts)], nodes, "y chosen")


def pooling(op: str, dtype: str, shape: list[int], size: int, stride: int) -> Case:
    pads = [(size - 1) // 2] * 4
    nodes = [
        node("active", "relu", "x"),
        call("pooled", op, "active", kernel_shape=[size, size], strides=[stride, stride], pads=pads),
        node("y", "relu", "pooled"),
    ]
    title = f"{op} {size} × {size}, stride {stride}, {dtype} `{shape}`"
    return Case(title, shape[0], [tensor("x", dtype, "N", *shape[1:])], nodes)


def depthwise(dtype: str, shape: list[int], window: list[int], stride: int, activation: str) -> Case:
    channels = shape[1]
    is_causal = len(window) == 1
    pads = [window[0] - 1, 0] if is_causal else [size // 2 for size in window] * 2
    inputs = [
        tensor("x", dtype, "N", *shape[1:]),
        tensor("weights", dtype, channels, 1, *window),
        tensor("bias", dtype, channels),
    ]
    nodes = [
        call("sums", "Conv", "x", "weights", "bias", group=channels, pads=pads, strides=[stride] * len(window)),
        node("y", activation, "sums"),
    ]
    title = f"Depthwise {' × '.join(map(str, window))}, stride {stride}, {activation}, {dtype} `{shape}`"
    return Case(title, shape[0], inputs, nodes)


def scan(dtype: str, shape: list[int], axis: int) -> Case:
    nodes = [
        node("terms", "exp", "x"),
        node("axis", "constant", dtype="i64", values=[axis], shape=[]),
        call("sums", "CumSum", "terms", "axis"),
        node("y", "mul", "sums", 0.5),
    ]
    return Case(f"CumSum along axis {axis}, {dtype} `{shape}`", shape[0], [tensor("x", dtype, "N", *shape[1:])], nodes)


CASES = [
    router("f32", 4096, 8, 2),
    router("f32", 4096, 64, 6),
    router("f32", 4096, 128, 8),
    router("bf16", 8192, 128, 8),
    router("f32", 16384, 256, 8),
    router("bf16", 16384, 256, 8),
    router("f32", 8192, 768, 12),
    router("bf16", 6144, 768, 12),
    pooling("MaxPool", "f16", [32, 64, 112, 112], 3, 2),
    pooling("MaxPool", "f32", [32, 128, 56, 56], 2, 2),
    pooling("AveragePool", "f16", [32, 256, 35, 35], 3, 1),
    pooling("MaxPool", "f16", [16, 256, 20, 20], 13, 1),
    pooling("MaxPool", "f16", [8, 512, 76, 76], 13, 1),
    pooling("AveragePool", "f16", [8, 256, 76, 76], 13, 1),
    depthwise("f16", [32, 128, 56, 56], [3, 3], 1, "relu"),
    depthwise("f32", [32, 128, 56, 56], [3, 3], 1, "relu"),
    depthwise("f16", [32, 96, 112, 112], [3, 3], 2, "relu"),
    depthwise("f16", [32, 512, 14, 14], [3, 3], 1, "relu"),
    depthwise("f16", [32, 240, 28, 28], [5, 5], 1, "silu"),
    depthwise("f16", [32, 96, 56, 56], [7, 7], 1, "relu"),
    depthwise("f16", [64, 768, 7, 7], [7, 7], 1, "relu"),
    depthwise("f16", [64, 192, 28, 28], [7, 7], 1, "gelu"),
    depthwise("f16", [32, 768, 32, 32], [9, 9], 1, "relu"),
    depthwise("f16", [64, 768, 32, 32], [9, 9], 1, "gelu"),
    depthwise("f16", [8, 2048, 2048], [4], 1, "silu"),
    depthwise("bf16", [32, 512, 750], [31], 1, "silu"),
    scan("f32", [65536, 64], 1),
    scan("f32", [8192, 256], 1),
    scan("f16", [4096, 2048], 1),
    scan("f32", [64, 32000], 1),
    scan("f32", [8, 1024, 512], 1),
    scan("bf16", [16, 151936], 1),
    scan("f32", [16384, 64], 0),
]


def row(case: Case, options: argparse.Namespace, model: Path, copier: Path) -> str:
    graph = {"version": 1, "inputs": case.inputs, "nodes": case.nodes, "outputs": case.outputs.split()}
    model.write_text(json.dumps(graph))
    flags: list[str | Path] = [model, "--target", options.target, f"--dim=N={case.first_size}"]
    plan = report(options.ascfuse, "explain", *flags)
    if plan["library_calls"]:
        return f"| {case.title} | A library call | | | |"
    kernels = report(options.ascfuse, "bench", *flags, *["--dynamic"] * options.dynamic)["kernels"]
    tensors = {tensor["name"]: tensor for tensor in plan["tensors"]}
    read, written = (sum(tensor_bytes(tensors[name]) for name in plan[side]) for side in ("inputs", "outputs"))
    copy = copy_cycles(copier, read, written) / CLOCK_MHZ[options.target]
    estimate = sum(kernel["microseconds"] for kernel in kernels)
    return f"| {case.title} | {len(kernels)} | {estimate:.1f} | {copy:.1f} | {estimate / copy:.1f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("ascfuse")
    parser.add_argument("words", nargs="*")
    parser.add_argument("--target", choices=CLOCK_MHZ, default="ascend950")
    parser.add_argument("--dynamic", action="store_true")
    parser.add_argument("--save", type=Path, help="keep the graphs in this folder")
    options = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as folder:
        copier = Path(folder) / "copy"
        build = [options.ascfuse, "build-sim", "-o", copier, "--target", options.target, HERE / "copy.asc"]
        subprocess.run(build, check=True)
        print("| Case | Kernels | Estimate, µs | A copy, µs | Ratio |\n|---|--:|--:|--:|--:|")
        for number, case in enumerate(CASES):
            if not options.words or any(word in case.title for word in options.words):
                print(row(case, options, (options.save or Path(folder)) / f"{number}.json", copier), flush=True)


if __name__ == "__main__":
    main()
