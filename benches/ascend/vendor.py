"""Sets the estimates of our kernels beside the measured times of the vendor's.

vendor.csv holds the medians of the vendor's kernels inside running models, from the profiles that come with
MindStudio's msopmodeling 1.0.9 (MulanPSL-2.0). It does not say which axes the transpose swaps, so the slowest counts.
vendor_products.csv holds the matrix products from the same profiles, and for the 950 the best times that are published
with the devkit's examples `matmul_high_performance` and `matmul_gelu_high_performance`.
"""

import argparse
import csv
import json
import statistics
import tempfile
from pathlib import Path

from estimate import report
from everyday import Json, everyday, node, tensor

QUANTISATION = [
    node("wide", "cast", "a", dtype="f32"),
    node("size", "abs", "wide"),
    node("largest", "reduce_max", "size", axes=[-1], keep_dims=True),
    node("scale", "div", "largest", 127),
    node("steps", "div", "wide", "scale"),
    node("rounded", "round", "steps"),
    node("y", "cast", "rounded", dtype="i8"),
]
LINEAR = [node("weights", "transpose", "b", perm=[1, 0]), node("product", "matmul", "a", "weights")]
WIDE_GELU = [
    node("left", "cast", "a", dtype="f32"),
    node("right", "cast", "b", dtype="f32"),
    node("product", "matmul", "left", "right"),
    node("y", "gelu_tanh", "product"),
]
# For each operator, the graphs that it may stand for: their nodes and their outputs.
READINGS: dict[str, list[tuple[list[Json], str]]] = {
    "add_rms_norm": [([node("total", "add", "a", "b"), node("y", "rms_norm", "total", "c")], "y total")],
    "dynamic_quant": [(QUANTISATION, "y scale")],
    "layer_norm": [([node("y", "layer_norm", "a", "b", "c")], "y")],
    "linear": [(LINEAR, "product")],
    "linear_bias": [([*LINEAR, node("y", "add", "product", "c")], "y")],
    "matmul": [([node("y", "matmul", "a", "b")], "y")],
    "matmul_gelu": [(WIDE_GELU, "y")],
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
    parser.add_argument("--products", action="store_true", help="take the matrix products")
    arguments = parser.parse_args()
    ascfuse = arguments.ascfuse
    path = Path(__file__).with_name("vendor_products.csv" if arguments.products else "vendor.csv")
    print("| Operator | Inputs | Vendor's, measured, µs | Ours, estimated, µs | Ratio |")
    print("|---|---|--:|--:|--:|")
    ratios = []
    with path.open() as table, tempfile.TemporaryDirectory() as folder:
        for row in csv.DictReader(table):
            ours = estimate(ascfuse, row, Path(folder, "graph.json"))
            ratios.append(ours / float(row["microseconds"]))
            shape = ", ".join(row["inputs"].split()[: 2 if arguments.products else 1]).replace("x", " × ")
            times = f"{row['microseconds']} | {ours:.1f}"
            print(f"| {row['operator']} | {row['dtype']}, {shape} | {times} | {ratios[-1]:.2f} |", flush=True)
    print(f"ours over the vendor's: geometric mean {statistics.geometric_mean(ratios):.2f}, worst {max(ratios):.2f}")


if __name__ == "__main__":
    main()
