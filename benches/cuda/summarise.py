"""Prints the table of docs/performance.md from the results of peers.py, and draws its chart.

python summarise.py RESULTS.csv CHART.svg
"""

import csv
import statistics
import sys
from pathlib import Path

Row = dict[str, float]

SERIES = {"ours_us": ("ascfuse", "#1f6fb2"), "inductor_us": ("torch.compile", "#e08a1e"), "xla_us": ("XLA", "#8a8a8a")}
# They read rows of a table in the order of random indices, which no kernel does as fast as a straight line.
LOOK_UPS = ("embedding_layernorm", "embedding_bag", "embedding_slice")
LEFT, WIDTH, TOP, BAR, GROUP = 170, 560, 50, 7, 29


def read(path: str) -> dict[str, Row]:
    with open(path, newline="") as file:
        return {row.pop("workload"): {key: float(value) for key, value in row.items()} for row in csv.DictReader(file)}


def table(rows: dict[str, Row]) -> None:
    print("| Workload | Moving | Eager | torch.compile | XLA | ascfuse | Dynamic | Speed-up |")
    print("|---|" + "--:|" * 7)
    for name, row in rows.items():
        times = (f"{row[key + '_us']:.1f}" for key in ("moving", "eager", "inductor", "xla", "ours", "dynamic"))
        print("|", " | ".join([name, *times, f"{row['speedup']:.2f}"]), "|")
    print("faster peer", f"{statistics.geometric_mean(row['speedup'] for row in rows.values()):.3f}")
    for title, limited in ("all", rows), ("all but the look-ups", [name for name in rows if name not in LOOK_UPS]):
        gains = (row["ours_us"] / row["moving_us"] if name in limited else 1.0 for name, row in rows.items())
        speedups = (row["speedup"] * gain for row, gain in zip(rows.values(), gains))
        print(f"faster peer, if {title} only moved their bytes", f"{statistics.geometric_mean(speedups):.3f}")
    for key in ("inductor_us", "xla_us", "eager_us", "dynamic_us"):
        print(key, "over ours", f"{statistics.geometric_mean(row[key] / row['ours_us'] for row in rows.values()):.3f}")
    for key in ("ours_nvcc_s", "dynamic_nvcc_s", "inductor_compile_s", "xla_compile_s"):
        print("median", key, statistics.median(row[key] for row in rows.values()))


def chart(rows: dict[str, Row]) -> str:
    bottom = TOP + GROUP * len(rows)
    parts = [f'<rect width="{LEFT + WIDTH + 30}" height="{bottom + 45}" fill="white"/>']
    for share in range(0, 101, 20):
        x = LEFT + WIDTH * share // 100
        parts.append(f'<path d="M{x} {TOP - 5}V{bottom}" stroke="#ddd"/>')
        parts.append(f'<text x="{x}" y="{bottom + 15}" text-anchor="middle">{share}%</text>')
    title = "Share of copy bandwidth on an H100 (memory floor / kernel time)"
    parts.append(f'<text x="{LEFT + WIDTH // 2}" y="{bottom + 35}" text-anchor="middle">{title}</text>')
    for place, (key, (label, colour)) in enumerate(SERIES.items()):
        parts.append(f'<rect x="{LEFT + 130 * place}" y="18" width="12" height="12" fill="{colour}"/>')
        parts.append(f'<text x="{LEFT + 130 * place + 17}" y="28">{label}</text>')
        for number, row in enumerate(rows.values()):
            y, length = TOP + GROUP * number + BAR * place, WIDTH * row["floor_us"] / row[key]
            parts.append(f'<rect x="{LEFT}" y="{y}" width="{length:.0f}" height="{BAR - 1}" fill="{colour}"/>')
    for number, name in enumerate(rows):
        parts.append(f'<text x="{LEFT - 8}" y="{TOP + GROUP * number + 2 * BAR}" text-anchor="end">{name}</text>')
    size = f'width="{LEFT + WIDTH + 30}" height="{bottom + 45}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([opening, *parts, "</svg>\n"])


if __name__ == "__main__":
    results = read(sys.argv[1])
    table(results)
    Path(sys.argv[2]).write_text(chart(results))
