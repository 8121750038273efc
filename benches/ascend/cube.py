"""Estimates the Cube's kernels on the simulator: attention against its unfused form, and the planner's own error."""

import argparse
import json
import random
import statistics
import tempfile
from pathlib import Path

from estimate import HERE, report
from everyday import everyday, node, tensor

TARGETS = ("ascend950", "ascend910b")
ATTENTION = HERE / "attention.onnx"
TOKENS = (128, 512, 2048)
ROWS = (1, 8, 30, 128, 197, 512, 1000, 2048)
SIDES = (64, 100, 256, 333, 768, 1024, 2304, 4096)


def attention(ascfuse: str) -> None:
    print("| Tokens | 950: fused, µs | `--no-fuse` | A2/A3: fused | `--no-fuse` |")
    print("|--:|--:|--:|--:|--:|")
    for tokens in TOKENS:
        runs = [
            ["--target", target, "--dim=B=1", f"--dim=S={tokens}", *flags]
            for target in TARGETS
            for flags in ([], ["--no-fuse"])
        ]
        times = [report(ascfuse, "bench", ATTENTION, *run)["total_microseconds"] for run in runs]
        print(f"| {tokens:,} | " + " | ".join(f"{time:,.0f}" for time in times) + " |", flush=True)


def draw_product(draw: random.Random, model: Path) -> str:
    dtype = draw.choice(["f16", "f16", "bf16", "f32"])
    rows, depth, columns = draw.choice(ROWS), draw.choice(SIDES), draw.choice(SIDES)
    is_linear = draw.random() < 0.5
    activation = draw.choice(["relu", "relu", "gelu"])
    weights = tensor("b", dtype, *((columns, depth) if is_linear else (depth, columns)))
    nodes = [
        node("weights", "transpose", "b", perm=[1, 0] if is_linear else [0, 1]),
        node("product", "matmul", "a", "weights"),
        node("y", activation, "product"),
    ]
    model.write_text(json.dumps(everyday([tensor("a", dtype, rows, depth), weights], nodes).graph))
    return f"{dtype} {rows} x {depth} @ {'transposed ' * is_linear}{depth} x {columns}, {activation}"


def planner(ascfuse: str, count: int) -> None:
    draw = random.Random(0)
    for target in TARGETS:
        ratios = []
        with tempfile.TemporaryDirectory() as folder:
            model = Path(folder, "graph.json")
            for _ in range(count):
                name = draw_product(draw, model)
                kernels = report(ascfuse, "explain", model, "--target", target)["kernels"]
                planned = sum(kernel["variants"][0]["estimated_us"] for kernel in kernels)
                simulated = report(ascfuse, "bench", model, "--target", target)["total_microseconds"]
                ratios.append(planned / simulated)
                print(
                    f"{target}, {name}: planned {planned:.1f} µs, simulated {simulated:.1f}, {ratios[-1]:.2f}",
                    flush=True,
                )
        near = sum(abs(ratio - 1) <= 0.25 for ratio in ratios)
        print(f"{target}: {near} of {count} within 25%; geometric mean {statistics.geometric_mean(ratios):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ascfuse")
    parser.add_argument("--planner", type=int, metavar="N", help="take N random products on each target instead")
    arguments = parser.parse_args()
    if arguments.planner:
        planner(arguments.ascfuse, arguments.planner)
    else:
        attention(arguments.ascfuse)


if __name__ == "__main__":
    main()
