"""Looks for speed cliffs on an Ascend target, and holds the planner's estimates to the simulator's.

Each everyday graph, and with --workloads each workload, is estimated with fixed shapes, from one dynamic build and
with --no-fuse. --drawn takes random graphs instead. The copy is a plain kernel that moves as many bytes as the
inputs and outputs hold. A ratio adds 2 µs to both of its sides, so that the smallest kernels do not dominate.
"""

import argparse
import json
import statistics
import tempfile
from dataclasses import dataclass
from pathlib import Path

from drawn import draw
from estimate import WORKLOADS, report, tensor_bytes
from everyday import GRAPHS, everyday, node, tensor

SLACK_US = 2
CLOSE = 0.25
RATIOS = [("dynamic", "fixed"), ("fixed", "unfused"), ("fixed", "copy")]


@dataclass
class Case:
    model: Path
    sizes: dict[str, int]

    def __str__(self) -> str:
        return " ".join([self.model.stem, *(f"{dim}={size}" for dim, size in self.sizes.items())])


@dataclass
class Result:
    times: dict[str, float]
    errors: list[float]
    """For each fixed kernel, how far the planner's estimate is from the simulator's."""


def measure(ascfuse: str, target: str, case: Case, folder: Path) -> Result:
    def bench(*arguments: str | Path) -> list[float]:
        kernels = report(ascfuse, "bench", *arguments, "--target", target)["kernels"]
        return [kernel["microseconds"] for kernel in kernels]

    model: list[str | Path] = [case.model, *(f"--dim={dim}={size}" for dim, size in case.sizes.items())]
    plan = report(ascfuse, "explain", *model, "--target", target)
    moved = sum(tensor_bytes(it) for it in plan["tensors"] if it["name"] in plan["inputs"] + plan["outputs"])
    copy = folder / "copy.json"
    copy.write_text(json.dumps(everyday([tensor("x", "f32", moved // 8 + 1)], [node("y", "abs", "x")]).graph))

    fixed = bench(*model)
    times = {
        "fixed": sum(fixed),
        "dynamic": sum(bench(*model, "--dynamic")),
        "unfused": sum(bench(*model, "--no-fuse")),
        "copy": sum(bench(copy)),
    }
    planned = [kernel["variants"][0]["estimated_us"] for kernel in plan["kernels"]]
    return Result(times, [ours / simulated - 1 for ours, simulated in zip(planned, fixed, strict=True)])


def all_cases(folder: Path, with_workloads: bool) -> list[Case]:
    cases = []
    for name, described in GRAPHS.items():
        model = folder / f"{name}.json"
        model.write_text(json.dumps(described.graph))
        cases += [Case(model, sizes) for sizes in described.sizes]
    if with_workloads:
        workloads = json.loads((WORKLOADS / "workloads.json").read_text())
        cases += [Case(WORKLOADS / f"{name}.onnx", sizes["full"]) for name, sizes in workloads.items()]
    return cases


def drawn_cases(folder: Path, first: int, end: int) -> list[Case]:
    cases = []
    for seed in range(first, end):
        described = draw(seed)
        model = folder / f"drawn_{seed}.json"
        model.write_text(json.dumps(described.graph))
        cases += [Case(model, sizes) for sizes in described.sizes]
    return cases


def summarise(results: list[Result]) -> None:
    for top, bottom in RATIOS:
        ratios = [(result.times[top] + SLACK_US) / (result.times[bottom] + SLACK_US) for result in results]
        print(f"{top} over {bottom}: geometric mean {statistics.geometric_mean(ratios):.2f}, worst {max(ratios):.2f}")
    errors = [abs(error) for result in results for error in result.errors]
    close = sum(error <= CLOSE for error in errors)
    print(f"the planner is within {CLOSE:.0%} of the simulator for {close} of {len(errors)} kernels", end="; ")
    print(f"median error {statistics.median(errors):.1%}, worst {max(errors):.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ascfuse")
    parser.add_argument("names", nargs="*", help="only these graphs")
    parser.add_argument("--target", default="ascend950")
    parser.add_argument("--workloads", action="store_true")
    parser.add_argument("--drawn", type=int, nargs=2, metavar=("FIRST", "END"), help="the seeds of random graphs")
    arguments = parser.parse_args()
    print("| Graph | Fixed, µs | Dynamic, µs | `--no-fuse`, µs | Copy, µs | Planner's error |")
    print("|---|--:|--:|--:|--:|--:|")
    results = []
    with tempfile.TemporaryDirectory() as folder:
        place = Path(folder)
        for case in drawn_cases(place, *arguments.drawn) if arguments.drawn else all_cases(place, arguments.workloads):
            if arguments.names and case.model.stem not in arguments.names:
                continue
            result = measure(arguments.ascfuse, arguments.target, case, place)
            results.append(result)
            times = " | ".join(f"{time:.1f}" for time in result.times.values())
            errors = ", ".join(f"{error:+.0%}" for error in result.errors)
            print(f"| {case} | {times} | {errors} |", flush=True)
    summarise(results)


if __name__ == "__main__":
    main()
