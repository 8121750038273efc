"""Times each workload on an NVIDIA GPU under eager PyTorch, torch.compile and XLA.

    python peers.py FOLDER OUT.csv [NAME ...] [--ours DIR] [--dynamic DIR]

FOLDER holds NAME.onnx and workloads.json. With --ours, DIR/NAME holds the output of
`ascfuse compile --target cuda`, which is built, checked and timed beside them; --dynamic names
the same for sources compiled with no dimension bound. A time is the sum
of the device durations of one call's kernels (so no launch cost), the median of 15 calls, with the
L2 cache overwritten before each. The floor is the least traffic (every output, every input element
that is used) over the bandwidth of a large device copy. `moving` is the time of a kernel that only moves those bytes.
"""

import argparse
import csv
import json
import os
import statistics
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("JAX_ENABLE_X64", "1")

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import torch
import torch.nn.functional as F  # noqa: F401 - the generated code uses it
from onnx import helper, numpy_helper
from timing import build, device_time, load_ours, relative_error, timed
from traffic import moving_time

# The frameworks' tensors, graphs and nodes.
Tensor = Any
Graph = Any
Node = Any
Tensors = dict[str, Any]

TORCH_TYPE = {1: torch.float32, 10: torch.float16, 3: torch.int8}
JAX_TYPE = {1: jnp.float32, 10: jnp.float16, 3: jnp.int8}


def make_inputs(graph: Graph, spec: dict[str, Any], dims: dict[str, int], seed: int = 0) -> Tensors:
    rng, inputs = np.random.default_rng(seed), {}
    for value in graph.input:
        tensor = value.type.tensor_type
        shape = [dims[d.dim_param] if d.dim_param else d.dim_value for d in tensor.shape.dim]
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        data: Tensor
        if value.name in spec.get("ranges", {}):
            top = spec["ranges"][value.name]
            data = rng.integers(0, dims.get(top, top), shape)
        elif dtype == bool:
            data = rng.random(shape) < 0.8
        else:
            data = rng.standard_normal(shape, dtype=np.float32)
        inputs[value.name] = (np.abs(data) if value.name in spec.get("positive", ()) else data).astype(dtype)
    return inputs


def expression(node: Node, use_jax: bool) -> str:
    """One ONNX node as the Python expression a user of that framework would write."""
    attrs = {a.name: helper.get_attribute_value(a) for a in node.attribute}
    a, b, c, d = (["v_" + name for name in node.input] + [None] * 4)[:4]
    op, axis, keep = node.op_type, attrs.get("axis", 0), bool(attrs.get("keepdims", 1))
    lib = "jnp" if use_jax else "torch"
    infix = {"Add": "+", "Sub": "-", "Mul": "*", "Div": "/", "Greater": ">"}
    if op in infix:
        return f"{a} {infix[op]} {b}"
    if op in ("Abs", "Sqrt", "Exp", "Tanh", "Round"):
        return f"{lib}.{op.lower()}({a})"
    if op.startswith("Reduce"):
        name = {"ReduceSum": "sum", "ReduceMean": "mean", "ReduceMax": "amax"}[op]
        return f"{lib}.{name}({a}, {b}[0], keepdim{'s' * use_jax}={keep})" if b else f"{a}.{name}()"
    every = ", ".join("v_" + name for name in node.input)
    skip, tanh = ":, " * axis, attrs.get("approximate") == b"tanh"
    for_torch, for_jax = {
        "Neg": (f"-{a}",) * 2,
        "Shape": (f"{a}.shape",) * 2,
        "Reshape": (f"{a}.reshape([{a}.shape[i] if n == 0 else n for i, n in enumerate({b})])",) * 2,
        "Slice": (f"{a}[(slice(None),) * {d}[0] + (slice({b}[0], {c}[0]),)]",) * 2,
        "Where": (f"{lib}.where({every})",) * 2,
        "Gather": (f"{a}[{skip}{b}]",) * 2,
        "GatherElements": (f"torch.gather({a}, {axis}, {b}.long())", f"jnp.take_along_axis({a}, {b}, {axis})"),
        "Concat": (f"torch.cat([{every}], {axis})", f"jnp.concatenate([{every}], {axis})"),
        "Split": (f"{a}.chunk({len(node.output)}, {axis})", f"jnp.split({a}, {len(node.output)}, {axis})"),
        "Transpose": (f"{a}.permute({attrs.get('perm')})", f"{a}.transpose({attrs.get('perm')})"),
        "Cast": (f"{a}.to(TORCH_TYPE[{attrs.get('to')}])", f"{a}.astype(JAX_TYPE[{attrs.get('to')}])"),
        "Relu": (f"F.relu({a})", f"jax.nn.relu({a})"),
        "LeakyRelu": (f"F.leaky_relu({a}, {attrs.get('alpha')})", f"jax.nn.leaky_relu({a}, {attrs.get('alpha')})"),
        "Sigmoid": (f"torch.sigmoid({a})", f"jax.nn.sigmoid({a})"),
        "Gelu": (f"F.gelu({a}, approximate='{'tanh' if tanh else 'none'}')", f"jax.nn.gelu({a}, approximate={tanh})"),
        "Softmax": (f"F.softmax({a}, {axis})", f"jax.nn.softmax({a}, {axis})"),
        "LogSoftmax": (f"F.log_softmax({a}, {axis})", f"jax.nn.log_softmax({a}, {axis})"),
        "LayerNormalization": (f"F.layer_norm({a}, {a}.shape[-1:], {b}, {c})", f"jax_layer_norm({every})"),
    }[op]
    return for_jax if use_jax else for_torch


def jax_layer_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return (jax.nn.standardize(x.astype(jnp.float32), -1) * weight + bias).astype(x.dtype)


def as_function(graph: Graph, use_jax: bool) -> Any:
    lines = [f"v_{t.name} = {numpy_helper.to_array(t).tolist()}" for t in graph.initializer]
    lines += [f"{', '.join('v_' + o for o in n.output)} = {expression(n, use_jax)}" for n in graph.node]
    lines += ["return " + "".join(f"v_{o.name}{'' if use_jax else '.contiguous()'}, " for o in graph.output)]
    scope = dict(globals())
    exec(f"def run({', '.join('v_' + i.name for i in graph.input)}):\n    " + "\n    ".join(lines), scope)  # noqa: S102
    return scope["run"]


def least_bytes(graph: Graph, inputs: Tensors, outputs: list[Tensor]) -> int:
    """Every output once, every input once; of a gathered input, only the rows or elements named."""
    used = {name: data.nbytes for name, data in inputs.items()}
    for node in graph.node:
        if node.op_type == "Gather" and node.input[0] in inputs:
            table, axis = inputs[node.input[0]], next((a.i for a in node.attribute if a.name == "axis"), 0)
            if node.input[1] in inputs:
                index = inputs[node.input[1]]
            else:  # embedding_slice
                index, used["ids"] = inputs["ids"][:, 13:], inputs["ids"][:, 13:].nbytes
            used[node.input[0]] = table.nbytes // table.shape[axis] * len(np.unique(index))
    return int(sum(used.values()) + sum(o.numel() * o.element_size() for o in outputs))


def measure(
    folder: Path, name: str, spec: dict[str, Any], bytes_per_us: float, ours: dict[str, Path]
) -> dict[str, Any]:
    graph = onnx.load(folder / f"{name}.onnx").graph
    inputs = make_inputs(graph, spec, spec["full"])
    on_torch = [torch.from_numpy(x).cuda() for x in inputs.values()]
    on_jax = [jnp.asarray(x) for x in inputs.values()]
    torch.compiler.reset()
    eager = as_function(graph, use_jax=False)
    inductor, xla = torch.compile(eager, dynamic=False), jax.jit(as_function(graph, use_jax=True))
    want = eager(*on_torch)
    floor = least_bytes(graph, inputs, want)
    row: dict[str, Any] = {"workload": name, "least_bytes": floor, "floor_us": round(floor / bytes_per_us, 1)}
    written = sum(output.nbytes for output in want)
    row["moving_us"] = moving_time(floor - written, written)
    row["eager_us"], row["eager_kernels"] = device_time(lambda: eager(*on_torch))
    peers: dict[str, Callable[[], Any]] = {
        "inductor": lambda: inductor(*on_torch),
        "xla": lambda: jax.block_until_ready(xla(*on_jax)),
    }
    for peer, call in peers.items():
        got, row[f"{peer}_compile_s"] = timed(call)
        error = max(relative_error(np.array(g) if peer == "xla" else g, w) for g, w in zip(got, want))
        assert error < 5e-3, f"{name}: {peer} differs from eager by {error}"
        row[f"{peer}_us"], row[f"{peer}_kernels"] = device_time(call)
    named = dict(zip(inputs, on_torch)), dict(zip((o.name for o in graph.output), want))
    for kind, sources in ours.items():
        launch = load_ours(sources / name, spec["full"], *named)
        row[f"{kind}_us"], row[f"{kind}_kernels"] = device_time(launch)
        error = max(map(relative_error, launch(), want))
        assert error < 5e-3, f"{name}: {kind} differs from eager by {error}"
    if "ours" in ours:
        row["speedup"] = round(min(row["inductor_us"], row["xla_us"]) / row["ours_us"], 3)
    return row


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("out")
    parser.add_argument("only", nargs="*")
    parser.add_argument("--ours", type=Path)
    parser.add_argument("--dynamic", type=Path)
    args = parser.parse_args()
    ours = {kind: sources for kind, sources in (("ours", args.ours), ("dynamic", args.dynamic)) if sources}
    folder, out, only = args.folder, args.out, args.only
    with ThreadPoolExecutor(max((os.cpu_count() or 1) // 2, 1)) as pool:
        folders = [model for sources in ours.values() for model in sources.iterdir() if not only or model.name in only]
        nvcc_seconds = dict(zip(folders, pool.map(build, folders)))
    source = torch.randn(1 << 28, device="cuda")
    target = torch.empty_like(source)
    bytes_per_us = 2 * source.nbytes / device_time(lambda: torch.neg(source, out=target))[0]
    print(torch.cuda.get_device_name(), f"copy {bytes_per_us / 1e3:.0f} GB/s", torch.__version__, jax.__version__)
    rows = []
    for name, spec in json.loads((folder / "workloads.json").read_text()).items():
        if not only or name in only:
            try:
                rows.append(measure(folder, name, spec, bytes_per_us, ours))
                rows[-1].update({f"{kind}_nvcc_s": nvcc_seconds[sources / name] for kind, sources in ours.items()})
                print(*rows[-1].values(), flush=True)
            except Exception as error:  # noqa: BLE001 - one peer's failure must not cost the other rows
                print(name, "FAILED", repr(error)[:300], flush=True)
    with open(out, "w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    if args.ours:
        speedups = [row["speedup"] for row in rows]
        print(f"{len(rows)} workloads: geometric mean {statistics.geometric_mean(speedups):.3f}, worst {min(speedups)}")


if __name__ == "__main__":
    main()
