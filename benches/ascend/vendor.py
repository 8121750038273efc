"""Sets the estimates of our A2 kernels beside the measured times of the vendor's.

vendor.csv holds the medians of the vendor's kernels inside running models, from the profiles that come with
MindStudio's msopmodeling 1.0.9 (MulanPSL-2.0). It does not say which axes the transpose swaps, so the slowest counts.
"""

import argparse
import csv
import json
import statistics
import tempfile
from pathlib import Path

from estimate import report
from everyday import Json, everyday, node, tensor

TABLE = Path(__file__).with_name("vendor.csv")
QUANTISATION = [
    node("wide", "cast", "a", dtype="f32"),
    node("size", "abs", "wide"),
    node("largest", "reduce_max", "size", axes=[-1], keep_dims=True),
    node("scale", "div", "largest", 127),
    node("steps", "div", "wide", "scale"),
    node("rounded", "round", "steps"),
    node("y", "cast", "rounded", dtype="i8"),
]
# For each operator, the graphs that it may stand for: their nodes and their outputs.
READINGS: dict[str, list[tuple[list[Json], str]]] = {
    "add_rms_norm": [([node("total", "add", "a", "b"), node("y", "rms_norm", "total", "c")], "y total")],
    "dynamic_quant": [(QUANTISATION, "y scale")],
    "layer_norm": [([node("y", "layer_norm", "a", "b", "c")], "y")],
    "rms_norm": [([node("y", "rms_norm", "a", "b")], "y")],
    "softmax": [([node("y", "softmax", "a")], "y")],
    "transpose": [([node("y", "transpose", "a", perm=perm)], "y") for perm in ([1, 0, 2], [0, 2, 1])],
}


def estimate(ascfuse: str, row: dict[str, str], model: Path) -> float:
    shapes = [[int(size) for size in shape.split("x")] for shape in row["inputs"].split()]
    inputs = [tensor(name, row["dtype"], *shape) for name, shape in zip("abc", shapes, strict=False)]
    times: list[float] = []
    for nodes, outputs in READINGS[row["operator"]]:
        model.write_text(json.dumps(everyday(inputs, nodes, outputs=outputs).graph))
        times.append(report(ascfuse, "bench", model, "--target", row["soc"])["total_microseconds"])
    return max(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ascfuse")
    ascfuse = parser.parse_args().ascfuse
    print("| Operator | First input | Vendor's, measured, µs | Ours, estimated, µs | Ratio |")
    print("|---|---|--:|--:|--:|")
    ratios = []
    with TABLE.open() as table, tempfile.TemporaryDirectory() as folder:
        for row in csv.DictReader(table):
            ours = estimate(ascfuse, row, Path(folder, "graph.json"))
            ratios.append(ours / float(row["microseconds"]))
            shape = row["inputs"].split()[0].replace("x", " × ")
            times = f"{row['microseconds']} | {ours:.1f}"
            print(f"| {row['operator']} | {row['dtype']}, {shape} | {times} | {ratios[-1]:.2f} |", flush=True)
    print(f"ours over the vendor's: geometric mean {statistics.geometric_mean(ratios):.2f}, worst {max(ratios):.2f}")


if __name__ == "__main__":
    main()
