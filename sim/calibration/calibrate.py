"""Compares the simulator's timing model with the vendor's published timings, and can fit its constants to them.

Usage: calibrate.py ASCFUSE [--cube] [--fit TARGET NAME=START...]

Rows of timings.csv alternate between `fit` and `held-out`; only the former are used by --fit, which prints new values
for src/target/ascend/costs.rs. `part` says whether a row times the whole kernel or the vector pipe, and `scale` how
many times more work the vendor's kernel did than ours does. Each was timed alone, so they are estimated for an idle card.

in_models.csv holds the medians of the vendor's sums and products inside running models, from the profiles that come with
MindStudio's msopmodeling 1.0.9 (MulanPSL-2.0). They are never fitted, and are estimated by `ascfuse bench`.

--cube takes cube_timings.csv instead. Its `in-model` rows are products from those same profiles, and are never fitted.
The vendor's tiles for them are not known, so they are estimated with its usual ones.
"""

import argparse
import csv
import json
import os
import statistics
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

HERE = Path(__file__).parent
CLOCK_MHZ = {"dav-3510": 1650, "dav-2201": 1850, "Ascend910B4-1": 1500}
Row = dict[str, str]
Vector = NDArray[np.float64]


def estimate(programs: Path, row: Row, constants: dict[str, float]) -> float:
    stats = programs / "stats"
    stats.write_text("")
    switches = {
        "ASCFUSE_SIM_ESTIMATE": "1",
        "ASCFUSE_SIM_IDLE": "" if row["use"] == "in-model" else "1",
        "ASCFUSE_SIM_STATS": str(stats),
        "ASCFUSE_SIM_DEVICE": ",".join(f"{name}={value}" for name, value in constants.items()),
    }
    subprocess.run([programs / row["target"], *row["arguments"].split()], env=os.environ | switches, check=True)
    cycles = json.loads(stats.read_text())["vector_cycles" if row["part"] == "vector" else "estimated_cycles"]
    return float(cycles) * float(row["scale"]) / CLOCK_MHZ[row["target"]]


def fit(programs: Path, rows: list[Row], start: dict[str, float]) -> dict[str, float]:
    """Gauss-Newton on logarithms, with outliers weighted down and a weak pull towards the starting values."""
    step, pull, rounds = 0.1, 0.01, 3
    first = np.log(np.array(list(start.values())))

    def constants(point: Vector) -> dict[str, float]:
        return dict(zip(start, map(float, np.exp(point)), strict=True))

    def errors(point: Vector) -> Vector:
        return np.log([estimate(programs, row, constants(point)) / float(row["microseconds"]) for row in rows])

    point = first.copy()
    for _ in range(rounds):
        here = errors(point)
        slopes = np.array([(errors(point + step * unit) - here) / step for unit in np.eye(len(point))])
        weighted = slopes / np.maximum(np.abs(here) / 0.1, 1)
        change = np.linalg.solve(
            weighted @ slopes.T + pull * np.eye(len(point)), weighted @ here + pull * (point - first)
        )
        point -= np.clip(change, -0.5, 0.5)
    return constants(point)


def report(programs: Path, rows: list[Row], constants: dict[str, float]) -> None:
    errors: dict[str, list[float]] = {}
    for row in rows:
        published, estimated = float(row["microseconds"]), estimate(programs, row, constants)
        errors.setdefault(row["use"], []).append(abs(estimated / published - 1))
        label = f"{row['use']:8} {row['target']} {row['part']:6} {row['case'][:48]:48}"
        print(f"{label} {published:10.2f} {estimated:10.2f} {estimated / published - 1:+6.0%}")
    for use, found in errors.items():
        median, ninth = statistics.median(found), statistics.quantiles(found, n=10)[-1]
        print(
            f"{use}: {len(found)} timings, median error {median:.1%}, 90th percentile {ninth:.1%}, worst {max(found):.1%}"
        )


def report_in_models(ascfuse: str, folder: Path) -> None:
    with (HERE / "in_models.csv").open() as table:
        rows = list(csv.DictReader(table))
    errors = []
    for row in rows:
        shapes = [[int(size) for size in shape.split("x")] for shape in row["inputs"].split()]
        inputs = [
            {"name": name, "dtype": row["dtype"], "shape": shape} for name, shape in zip("ab", shapes, strict=True)
        ]
        nodes = [{"name": "y", "op": row["operator"], "inputs": ["a", "b"]}]
        graph = folder / "graph.json"
        graph.write_text(json.dumps({"version": 1, "inputs": inputs, "nodes": nodes, "outputs": ["y"]}))
        bench = [ascfuse, "bench", str(graph), "--target", row["soc"], "--json"]
        estimated = json.loads(subprocess.run(bench, check=True, stdout=subprocess.PIPE).stdout)["total_microseconds"]
        measured = float(row["microseconds"])
        errors.append(abs(estimated / measured - 1))
        label = f"{row['soc']} {row['operator']} {row['inputs']}"
        print(f"{label:73} {measured:10.2f} {estimated:10.2f} {estimated / measured - 1:+6.0%}")
    print(f"in models: {len(errors)} timings, median error {statistics.median(errors):.1%}, worst {max(errors):.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ascfuse")
    parser.add_argument("--cube", action="store_true")
    parser.add_argument("--fit", nargs="+", metavar="WORD")
    arguments = parser.parse_args()
    timings, kernels = ("cube_timings.csv", "cube.asc") if arguments.cube else ("timings.csv", "kernels.asc")
    with (HERE / timings).open() as table:
        rows = list(csv.DictReader(table))
    with tempfile.TemporaryDirectory() as folder:
        programs, constants = Path(folder), {}
        for target in {row["target"] for row in rows}:
            build = [arguments.ascfuse, "build-sim", "-o", programs / target, "--target", target, HERE / kernels]
            subprocess.run(build, check=True)
        if arguments.fit:
            rows = [row for row in rows if row["target"] == arguments.fit[0]]
            start = {name: float(value) for name, value in (word.split("=") for word in arguments.fit[1:])}
            constants = fit(programs, [row for row in rows if row["use"] == "fit"], start)
            print("".join(f"{name}: {value:.3g},\n" for name, value in constants.items()))
        report(programs, rows, constants)
        if not arguments.fit and not arguments.cube:
            report_in_models(arguments.ascfuse, programs)


if __name__ == "__main__":
    main()
