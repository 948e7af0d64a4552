"""Run the benchmark and print Markdown. It exits 1 if a target is missed. Run nothing else meanwhile."""

import argparse
import os
import platform
import sys
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path

from benchmarks import compile_time, fusion, generation, masks, native, plot, scale, sessions, tiles
from benchmarks.clocks import Row
from benchmarks.peers import PEERS

PARTS = {
    "nodes": scale.node_rows,
    "session": sessions.session_rows,
    "masks": masks.mask_rows,
    "tiles": tiles.tile_rows,
    "generation": generation.generation_rows,
    "fusion": fusion.fusion_rows,
    "trips": sessions.trip_rows,
    "memory": scale.memory_rows,
    "start": scale.start_rows,
    "planner": scale.planner_rows,
    "native": native.native_rows,
}
# The native part needs a C++ compiler, so it runs only when it is named.
DEFAULT_PARTS = ["compile", *(name for name in PARTS if name != "native")]


def print_table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    for cells in (headers, ["---"] * len(headers), *rows):
        print(f"| {' | '.join(cells)} |")
    print(flush=True)


def print_seconds(seconds: compile_time.Seconds) -> None:
    rows = [
        [
            name,
            *(f"{time:.3g}" if isinstance(time, float) else time for time in row.values()),
            f"{compile_time.fastest_peer(row) / float(row['graphgear']):.1f}",
        ]
        for name, row in seconds.items()
    ]
    print_table(["CPU seconds", *next(iter(seconds.values())), "ratio"], rows)


def cells(row: Row) -> list[str]:
    target = f"at least {row.at_least}" if row.at_least else f"at most {row.at_most}" if row.at_most else ""
    return [row.what, f"{row.value:.3g} {row.unit}", target + ("" if row.holds else " (MISSED)"), row.detail]


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=["compile", *PARTS], default=DEFAULT_PARTS)
    parser.add_argument("--plot", type=Path, help="draw the compile times to this file")
    arguments = parser.parse_args()
    os.environ.update(ORT_DISABLE_TELEMETRY="1", CI="true")
    versions = ", ".join(f"{name} {version(name)}" for name in ("onnx", *PEERS, "onnx-ir", "numpy"))
    print(f"Python {platform.python_version()}, {os.cpu_count()} cores ({platform.machine()}), {versions}\n")
    rows = []
    if "compile" in arguments.only:
        seconds = compile_time.measure()
        print_seconds(seconds)
        rows += compile_time.rows(seconds)
        if arguments.plot:
            plot.draw(seconds, arguments.plot)
    rows += [row for name, measure in PARTS.items() if name in arguments.only for row in measure()]
    print_table(["What", "Measured", "Target", "Detail"], map(cells, rows))
    return 0 if all(row.holds for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
