"""Prints the Ascend tables of docs/performance.md: each workload fused, unfused, and against a plain copy.

Usage: estimate.py ASCFUSE [WORKLOAD...]

All figures are the simulator's estimates. The copy is the fastest plain one that reads and writes as many bytes as
the workload must.
"""

import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
WORKLOADS = HERE.parent.parent / "tests" / "data" / "workloads"
CLOCK_MHZ = {"ascend950": 1650, "ascend910b": 1850}
COPY_TILES = (8 << 10, 16 << 10, 48 << 10)


def report(ascfuse: str, *arguments: str | Path) -> Any:
    return json.loads(subprocess.run([ascfuse, *arguments, "--json"], check=True, stdout=subprocess.PIPE).stdout)


def tensor_bytes(tensor: dict[str, Any]) -> int:
    bits = 8 if tensor["dtype"] == "bool" else int(tensor["dtype"].lstrip("bfiu"))
    return bits // 8 * int(math.prod(tensor["shape"]))


def copy_cycles(copier: Path, read: int, written: int) -> int:
    stats = copier.with_suffix(".stats")
    stats.write_text("")
    switches = {"ASCFUSE_SIM_ESTIMATE": "1", "ASCFUSE_SIM_STATS": str(stats)}
    for tile in COPY_TILES:
        for bypass_l2 in "01":
            subprocess.run(
                [copier, str(read), str(written), str(tile), bypass_l2], env=os.environ | switches, check=True
            )
    return min(int(json.loads(line)["estimated_cycles"]) for line in stats.read_text().splitlines())


def table(ascfuse: str, target: str, copier: Path, workloads: dict[str, Any]) -> None:
    print(f"\n| `{target}` | Fused, µs | `--no-fuse`, µs | Speed-up | Copy, µs | Vector, µs | Fused / copy |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    gains, ratios = [], []
    for name, sizes in workloads.items():
        model: list[str | Path] = [WORKLOADS / f"{name}.onnx", "--target", target]
        model += [f"--dim={dim}={size}" for dim, size in sizes["full"].items()]
        plan, kernels = report(ascfuse, "explain", *model), report(ascfuse, "bench", *model)["kernels"]
        fused = sum(kernel["microseconds"] for kernel in kernels)
        unfused = sum(kernel["microseconds"] for kernel in report(ascfuse, "bench", *model, "--no-fuse")["kernels"])
        tensors = {tensor["name"]: tensor for tensor in plan["tensors"]}
        written = sum(tensor_bytes(tensors[output]) for output in plan["outputs"])
        read = sum(kernel["bytes"] for kernel in kernels) - written
        copy = copy_cycles(copier, read, written) / CLOCK_MHZ[target]
        vector = sum(launch["vector_cycles"] for kernel in kernels for launch in kernel["launches"]) / CLOCK_MHZ[target]
        # A gather's bytes do not come in long runs, so a plain copy is no limit that it could reach.
        gathers = any(tensors[name]["dtype"] in ("i32", "i64") for name in plan["inputs"])
        gains.append(unfused / fused)
        ratios += [] if gathers else [fused / copy]
        ratio = "gather" if gathers else f"{ratios[-1]:.2f}"
        print(
            f"| {name} | {fused:.0f} | {unfused:.0f} | {gains[-1]:.1f} | {copy:.0f} | {vector:.0f} | {ratio} |",
            flush=True,
        )
    mean_ratio = f"{statistics.geometric_mean(ratios):.2f}" if ratios else ""
    print(f"| Geometric mean | | | {statistics.geometric_mean(gains):.1f} | | | {mean_ratio} |")


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    ascfuse, chosen = sys.argv[1], sys.argv[2:]
    workloads = json.loads((WORKLOADS / "workloads.json").read_text())
    with tempfile.TemporaryDirectory() as folder:
        copier = Path(folder) / "copy"
        for target in CLOCK_MHZ:
            subprocess.run([ascfuse, "build-sim", "-o", copier, "--target", target, HERE / "copy.asc"], check=True)
            table(ascfuse, target, copier, {name: workloads[name] for name in chosen or workloads})


if __name__ == "__main__":
    main()
