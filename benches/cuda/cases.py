"""Prints the arguments of one `ascfuse` run a line: `cases.py small|full|schedules|trees`."""

import json
import os
import sys
from pathlib import Path

DATA = Path(os.path.relpath(Path(__file__).resolve().parents[2] / "tests" / "data"))
# Graphs that one loop cannot hold, at sizes for timing.
TREES = {
    "norm_backward": [
        {"T": 512, "H": 768},
        {"T": 16384, "H": 1024},
        {"T": 8192, "H": 4096},
        {"T": 4096, "H": 16384},
        {"T": 500000, "H": 96},
    ],
    "sums_both_ways": [{"R": 16384, "C": 2048}],
    "softmax_then_slice": [{"R": 32768, "C": 1024}, {"R": 1024, "C": 32000}, {"R": 8, "C": 250000}],
    "softmax_then_gather": [{"R": 16384, "C": 4096}, {"R": 2048, "C": 32000}],
    "pooled_softmax": [{"R": 16384, "C": 1024}],
}


def show(model: Path, dims: dict[str, int], *more: str) -> None:
    print(model, *(f"--dim {name}={size}" for name, size in dims.items()), *more)


def main(kind: str) -> None:
    if kind == "schedules":
        for model, cases in json.loads((DATA / "cuda" / "schedules.json").read_text()).items():
            for case in cases:
                show(DATA / "cuda" / model, case["dims"], f"--cores {case.get('cores', 1)}")
    elif kind == "trees":
        for model, sizes in TREES.items():
            for dims in sizes:
                show(DATA / "cuda" / f"{model}.json", dims)
    else:
        for name, spec in json.loads((DATA / "workloads" / "workloads.json").read_text()).items():
            show(DATA / "workloads" / f"{name}.onnx", spec[kind])


if __name__ == "__main__":
    main(sys.argv[1])
