"""Times generated attention and skinny products on an NVIDIA GPU, beside PyTorch's own kernels.

    python products.py OUT.csv

ASCFUSE names the binary. Times are taken as in peers.py. An error is the relative distance from the same formula in
f64, for attention over the last 64 queries. PyTorch chooses among its attention kernels itself, and multiplies f32
without TF32.
"""

import csv
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from timing import Tensor, Tensors, build, device_time, load_ours, relative_error

TYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "i8": torch.int8}
CHECKED_QUERIES = 64

Node = dict[str, Any]


def node(name: str, op: str, *inputs: str | float, **attributes: Any) -> Node:
    return {"name": name, "op": op, "inputs": inputs, **attributes}


@dataclass
class Attention:
    dtype: str
    batch: int
    heads: int
    key_heads: int
    queries: int
    keys: int
    size: int
    causal: bool = False

    def name(self) -> str:
        sizes = f"{self.batch}x{self.heads}/{self.key_heads} heads of {self.size}; {self.queries} on {self.keys}"
        return f"attention {self.dtype} {sizes}{'; causal' * self.causal}"

    def shapes(self) -> dict[str, list[int]]:
        keys = [self.batch, self.key_heads, 1, self.keys, self.size]
        return {"q": [*keys[:2], self.heads // self.key_heads, self.queries, self.size], "k": keys, "v": keys}

    def nodes(self) -> list[Node]:
        sides = [self.queries, self.keys]
        mask = [
            node("query", "iota", shape=sides, axis=0),
            node("key", "iota", shape=sides, axis=1),
            node("is_seen", "le", "key", "query"),
            node("hidden", "fill", dtype=self.dtype, value="-inf"),
            node("masked", "select", "is_seen", "scaled", "hidden"),
        ]
        return [
            node("turned", "transpose", "k", perm=[0, 1, 2, 4, 3]),
            node("scores", "matmul", "q", "turned"),
            node("scaled", "mul", "scores", 0.125),
            *(mask if self.causal else []),
            node("weights", "softmax", "masked" if self.causal else "scaled"),
            node("y", "matmul", "weights", "v"),
        ]

    def theirs(self, inputs: Tensors) -> Tensor:
        q, k, v = (tensor.flatten(1, 2) for tensor in inputs.values())
        grouped = self.heads != self.key_heads
        y = F.scaled_dot_product_attention(q, k, v, is_causal=self.causal, scale=0.125, enable_gqa=grouped)
        return y.reshape(inputs["q"].shape)

    def error(self, inputs: Tensors, y: Tensor) -> float:
        q, k, v = (tensor[-1].double() for tensor in inputs.values())
        scores = q[..., -CHECKED_QUERIES:, :] @ k.mT * 0.125
        if self.causal:
            is_seen = torch.ones(self.queries, self.keys, dtype=torch.bool, device="cuda").tril()
            scores = scores.masked_fill(~is_seen[-CHECKED_QUERIES:], -torch.inf)
        return relative_error(y[-1, ..., -CHECKED_QUERIES:, :], scores.softmax(-1) @ v)


@dataclass
class Product:
    dtype: str
    rows: int
    depth: int
    columns: int
    # Whether the weights lie as those of `torch.nn.Linear`.
    transposed: bool

    def name(self) -> str:
        return f"product {self.dtype} {self.rows}x{self.depth}x{self.columns}{'; transposed' * self.transposed}"

    def shapes(self) -> dict[str, list[int]]:
        return {"x": [self.rows, self.depth], "w": [self.depth, self.columns][:: -1 if self.transposed else 1]}

    def nodes(self) -> list[Node]:
        wide = "i32" if self.dtype == "i8" else self.dtype
        return [
            node("turned", "transpose", "w", perm=[1, 0] if self.transposed else [0, 1]),
            node("left", "cast", "x", dtype=wide),
            node("right", "cast", "turned", dtype=wide),
            node("y", "matmul", "left", "right"),
        ]

    def weights(self, inputs: Tensors) -> Tensor:
        return inputs["w"].T if self.transposed else inputs["w"]

    def theirs(self, inputs: Tensors) -> Tensor:
        if self.dtype != "i8":
            return inputs["x"] @ self.weights(inputs)
        # PyTorch multiplies bytes only in more than 16 rows. The time includes the padding.
        return torch._int_mm(F.pad(inputs["x"], (0, 0, 0, 32 - self.rows)), self.weights(inputs))[: self.rows]

    def error(self, inputs: Tensors, y: Tensor) -> float:
        return relative_error(y, inputs["x"].double() @ self.weights(inputs).double())


Case = Attention | Product
CASES: list[Case] = [
    Attention("f16", 1, 32, 8, 8192, 8192, 128, causal=True),
    Attention("bf16", 4, 32, 8, 1024, 1024, 128, causal=True),
    Attention("f16", 4, 16, 16, 4096, 4096, 128),
    Attention("f16", 4, 32, 32, 4096, 4096, 64),
    Attention("f16", 2, 8, 8, 4096, 4096, 256),
    Attention("f16", 32, 12, 12, 128, 128, 64),
    Attention("f16", 64, 12, 12, 197, 197, 64),
    Attention("f32", 8, 12, 12, 512, 512, 64),
    Attention("f32", 1, 16, 16, 4096, 4096, 128, causal=True),
    Attention("f16", 1, 32, 8, 1, 4096, 128),
    Attention("f16", 1, 32, 8, 1, 65536, 128),
    Attention("bf16", 64, 32, 8, 1, 2048, 128),
    *(
        Product(dtype, rows, depth, columns, transposed)
        for dtype, rows, depth, columns in [
            ("f16", 1, 4096, 4096),
            ("f16", 16, 4096, 4096),
            ("bf16", 1, 4096, 14336),
            ("bf16", 16, 14336, 4096),
            ("bf16", 4, 4096, 128256),
            ("f16", 8, 768, 768),
            ("f16", 8, 32768, 256),
            ("f32", 8, 4096, 4096),
            ("i8", 8, 8192, 8192),
        ]
        for transposed in (False, True)
    ),
]


def compile_case(case: Case, folder: Path) -> Path:
    inputs = [{"name": name, "dtype": case.dtype, "shape": shape} for name, shape in case.shapes().items()]
    model = folder.with_suffix(".json")
    model.write_text(json.dumps({"version": 1, "inputs": inputs, "nodes": case.nodes(), "outputs": ["y"]}))
    command = [os.environ.get("ASCFUSE", "ascfuse"), "compile", str(model), "--target", "cuda", "-o", str(folder)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    build(folder)
    return folder


def make_inputs(case: Case) -> Tensors:
    spread = 30 if case.dtype == "i8" else 1
    drawn = {name: torch.randn(shape, device="cuda") * spread for name, shape in case.shapes().items()}
    return {name: values.to(TYPES[case.dtype]) for name, values in drawn.items()}


def measure(case: Case, folder: Path) -> dict[str, Any]:
    inputs = make_inputs(case)
    theirs = case.theirs(inputs).contiguous()
    ours = load_ours(folder, {}, inputs, {"y": theirs})
    return {
        "case": case.name(),
        "bytes": sum(tensor.nbytes for tensor in [*inputs.values(), theirs]),
        "ours_us": device_time(ours)[0],
        "torch_us": device_time(lambda: case.theirs(inputs))[0],
        "ours_error": f"{case.error(inputs, ours()[0]):.1e}",
        "torch_error": f"{case.error(inputs, theirs):.1e}",
    }


def main(table: Path) -> None:
    with tempfile.TemporaryDirectory() as sources, ThreadPoolExecutor(os.cpu_count()) as pool:
        folders = list(pool.map(compile_case, CASES, [Path(sources, str(at)) for at in range(len(CASES))]))
        rows = [measure(case, folder) for case, folder in zip(CASES, folders, strict=True)]
    with table.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
