"""Compares the cost model's choice with the best that `ascfuse tune` finds, on the simulator's estimates.

    python3 benches/ascend/untuned.py ASCFUSE [--target TARGET] [--shapes N] [--seed N] [--workloads]

The sweep draws gathers, transposes and broadcasts of 10 thousand to 4 million elements.
"""

import argparse
import json
import math
import random
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

Json = dict[str, Any]
WORKLOADS = Path(__file__).resolve().parents[2] / "tests/data/workloads"
SHAPES_IN_A_BUILD = 20


def draw_shape(rng: random.Random, rank: int) -> list[int]:
    weights = [rng.random() ** 2 + 0.05 for _ in range(rank)]
    elements = 10 ** rng.uniform(4, 6.6)
    sizes = [max(2, round(elements ** (weight / sum(weights)))) for weight in weights]
    return [1 << round(math.log2(size)) if rng.random() < 0.4 else size for size in sizes]


def draw_case(rng: random.Random, number: int) -> tuple[list[Json], Json]:
    """The inputs and the one node of a case."""
    shape, x, index = draw_shape(rng, rng.randint(2, 4)), f"x{number}", f"i{number}"
    data: Json = {"name": x, "dtype": rng.choice(["f16", "f32"]), "shape": shape}
    node: Json = {"name": f"y{number}", "inputs": [x]}
    axes = range(len(shape))
    if number % 3 == 0:
        perm = list(axes)
        while perm == list(axes):
            rng.shuffle(perm)
        return [data], {**node, "op": "transpose", "perm": perm}
    if number % 3 == 1:
        repeated = rng.sample(axes, rng.randint(1, len(shape) - 1))
        data["shape"] = [1 if axis in repeated else shape[axis] for axis in axes]
        return [data], {**node, "op": "broadcast", "shape": shape}
    axis, whole_rows = rng.choice(axes), rng.random() < 0.5
    data["shape"] = [*shape[:axis], max(2, round(shape[axis] * 2 ** rng.uniform(-3, 2))), *shape[axis + 1 :]]
    ids: Json = {"name": index, "dtype": rng.choice(["i32", "i64"]), "shape": [shape[axis]] if whole_rows else shape}
    return [data, ids], {**node, "op": "gather" if whole_rows else "indirect_load", "inputs": [x, index], "axis": axis}


def ratios(command: list[str], model: Path, flags: list[str], labels: list[str]) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        arguments = [*command, str(model), *flags, "--json", "-o", f"{folder}/tuning.json"]
        kernels = json.loads(subprocess.run(arguments, check=True, stdout=subprocess.PIPE).stdout)["kernels"]
    found = []
    for kernel in kernels:
        untuned, tuned = kernel["untuned_microseconds"], kernel["microseconds"]
        label = labels[int(kernel["name"][1:].split("_")[0])]
        print(f"{untuned / tuned:5.2f} {untuned:8.1f} us  {label}  {json.dumps(kernel['settings'])}", flush=True)
        found.append(untuned / tuned)
    return found


def sweep(command: list[str], shapes: int, rng: random.Random) -> list[float]:
    found = []
    for first in range(0, shapes, SHAPES_IN_A_BUILD):
        cases = [draw_case(rng, number) for number in range(first, min(shapes, first + SHAPES_IN_A_BUILD))]
        nodes = [node for _, node in cases]
        graph = {
            "version": 1,
            "inputs": [tensor for inputs, _ in cases for tensor in inputs],
            "nodes": nodes,
            "outputs": [node["name"] for node in nodes],
        }
        with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
            json.dump(graph, file)
            file.flush()
            found += ratios(command, Path(file.name), ["--no-fuse"], [json.dumps(case) for case in cases])
    return found


def workloads(command: list[str]) -> list[float]:
    found = []
    for name, sizes in json.loads((WORKLOADS / "workloads.json").read_text()).items():
        flags = [f"--dim={dim}={size}" for dim, size in sizes["full"].items()]
        found += ratios(command, WORKLOADS / f"{name}.onnx", flags, [name])
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("ascfuse")
    parser.add_argument("--target", default="ascend950")
    parser.add_argument("--shapes", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workloads", action="store_true", help="the 20 workloads at full size, instead of the sweep")
    args = parser.parse_args()
    command = [args.ascfuse, "tune", "--target", args.target]
    found = workloads(command) if args.workloads else sweep(command, args.shapes, random.Random(args.seed))
    over = sum(ratio > 1.3 for ratio in found)
    mean = statistics.geometric_mean(found)
    print(
        f"{len(found)} kernels: untuned / best has geometric mean {mean:.3f}, worst {max(found):.2f}, {over} over 1.3"
    )


if __name__ == "__main__":
    main()
