"""Runs the benchmarks and their peers, and prints Markdown tables."""

import json
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
BENCH = ROOT / "build/bin/pullback_bench"
Row = dict[str, Any]


def output_of(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(done.stderr)
    return done.stdout


def peer(name: str, *arguments: str) -> list[Row]:
    return [
        json.loads(line)
        for line in output_of(ROOT / "bench/peers/run", name, *arguments).splitlines()
    ]


def names(prefix: str) -> list[str]:
    listed = output_of(BENCH, f"--benchmark_filter=^{prefix}", "--benchmark_list_tests")
    return [line.removesuffix("/real_time") for line in listed.split()]


def pullback(name: str, *flags: str, window: float = 0.15) -> Row:
    """The first of five windows, with their median time."""
    timing = (
        f"--benchmark_min_time={window}",
        "--benchmark_repetitions=5",
        "--benchmark_format=json",
    )
    report = json.loads(output_of(BENCH, f"--benchmark_filter=^{name}/", *timing, *flags))
    rows: list[Row] = [row for row in report["benchmarks"] if row["run_type"] == "iteration"]
    if rows[0].get("error_occurred"):
        sys.exit(f"{name}: {rows[0]['error_message']}")
    return rows[0] | {"step_us": statistics.median(row["real_time"] for row in rows)}


def print_row(*cells: object) -> None:
    texts = [
        (f"{cell:,.0f}" if cell >= 100 else f"{cell:#.3g}")
        if isinstance(cell, float)
        else str(cell)
        for cell in cells
    ]
    print("|", " | ".join(texts), "|", flush=True)


def print_header(*titles: str) -> None:
    print()
    print_row(*titles)
    print("|---" * len(titles) + "|")
