"""Looks for sizes at which one dynamic build falls far behind a build for that size, by the planner's estimates.

Each everyday graph and workload is tried at random sizes from an eighth to four times its own, half of them powers of
two. Sizes that a graph refuses are skipped. --drawn takes random graphs instead, each at one size.
A ratio adds 2 µs to both of its sides.
"""

import argparse
import math
import random
import statistics
import subprocess
import tempfile
from pathlib import Path

from cliffs import SLACK_US, Case, all_cases, drawn_cases
from estimate import report
from everyday import Json

CLIFF = 1.6


def varied(case: Case, rng: random.Random) -> Case:
    while True:
        factors = {dim: 2 ** rng.uniform(-3, 2) for dim in case.sizes}
        if math.prod(factors.values()) < 1.2:
            break
    sizes = {dim: max(1, round(size * factors[dim])) for dim, size in case.sizes.items()}
    if rng.random() < 0.5:
        sizes = {dim: 1 << round(math.log2(size)) for dim, size in sizes.items()}
    return Case(case.model, sizes)


def planned_us(plan: Json) -> float:
    total = 0.0
    for kernel in plan["kernels"]:
        serving = [variant["serves"] for variant in kernel["variants"] if "serves" in variant]
        total += (serving or kernel["variants"])[0]["estimated_us"]
    return total


def ratio(ascfuse: str, target: str, case: Case) -> float | None:
    arguments = ["explain", str(case.model), "--target", target]
    arguments += [f"--dim={dim}={size}" for dim, size in case.sizes.items()]
    try:
        fixed = planned_us(report(ascfuse, *arguments))
    except subprocess.CalledProcessError:
        return None
    return (planned_us(report(ascfuse, *arguments, "--dynamic")) + SLACK_US) / (fixed + SLACK_US)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ascfuse")
    parser.add_argument("--target", default="ascend950")
    parser.add_argument("--draws", type=int, default=10, help="for each graph at each of its sizes")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--drawn", type=int, nargs=2, metavar=("FIRST", "END"), help="the seeds of random graphs")
    arguments = parser.parse_args()
    rng = random.Random(arguments.seed)
    found = []
    with tempfile.TemporaryDirectory() as folder:
        if arguments.drawn:
            cases = drawn_cases(Path(folder), *arguments.drawn)
        else:
            given = all_cases(Path(folder), with_workloads=True)
            cases = [varied(case, rng) for case in given for _ in range(arguments.draws)]
        for case in cases:
            if slower := ratio(arguments.ascfuse, arguments.target, case):
                found.append((slower, str(case)))
    for slower, name in sorted(found, reverse=True)[:10]:
        print(f"{slower:5.2f} {name}")
    ratios = [slower for slower, _ in found]
    over = sum(slower > CLIFF for slower in ratios)
    print(f"{len(ratios)} sizes: geometric mean {statistics.geometric_mean(ratios):.2f}, {over} over {CLIFF}")


if __name__ == "__main__":
    main()
