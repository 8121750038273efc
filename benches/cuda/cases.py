"""Prints the arguments of one `ascfuse` run a line: `cases.py small|full|schedules`."""

import json
import os
import sys
from pathlib import Path

DATA = Path(os.path.relpath(Path(__file__).resolve().parents[2] / "tests" / "data"))


def show(model: Path, dims: dict[str, int], *more: str) -> None:
    print(model, *(f"--dim {name}={size}" for name, size in dims.items()), *more)


def main(kind: str) -> None:
    if kind == "schedules":
        for model, cases in json.loads((DATA / "cuda" / "schedules.json").read_text()).items():
            for case in cases:
                show(DATA / "cuda" / model, case["dims"], "--cores 1")
    else:
        for name, spec in json.loads((DATA / "workloads" / "workloads.json").read_text()).items():
            show(DATA / "workloads" / f"{name}.onnx", spec[kind])


if __name__ == "__main__":
    main(sys.argv[1])
