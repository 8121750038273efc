"""Prints the tables of docs/performance.md from the results of compare.py: `tables.py RESULTS.csv ...`."""

import csv
import statistics
import sys
from collections import defaultdict

PEERS = {"eager": "Eager", "inductor": "Inductor", "tuned": "Max-autotune"}

Rows = dict[str, dict[str, str]]


def read(path: str) -> dict[str, Rows]:
    """By case and peer. A peer that failed is left out, but our own failure is an error."""
    cases: dict[str, Rows] = defaultdict(dict)
    with open(path, newline="") as file:
        for row in csv.DictReader(file):
            if not row["failure"]:
                cases[row["case"]][row["peer"]] = row
            elif row["peer"] == "ascfuse":
                sys.exit(f"{row['case']}: {row['failure']}")
    return cases


def speed_up(rows: Rows) -> float:
    return min(float(rows[peer]["device_us"]) for peer in PEERS if peer in rows) / float(rows["ascfuse"]["device_us"])


def show(cases: dict[str, Rows]) -> None:
    columns = {peer: title for peer, title in PEERS.items() if any(peer in rows for rows in cases.values())}
    print("| Case |", " | ".join(columns.values()), "| ascfuse | Speed-up |")
    print("|---|" + "--:|" * (len(columns) + 2))
    for name, rows in cases.items():
        times = [rows[peer]["device_us"] if peer in rows else "fails" for peer in [*columns, "ascfuse"]]
        print(f"| {name} |", " | ".join(times), f"| {speed_up(rows):.2f} |")
    ratios = [speed_up(rows) for rows in cases.values()]
    error = max(float(rows["ascfuse"]["error"]) for rows in cases.values())
    print(f"\ngeometric mean {statistics.geometric_mean(ratios):.3f}, worst {min(ratios):.3f}, error {error}\n")


if __name__ == "__main__":
    for path in sys.argv[1:]:
        show(read(path))
