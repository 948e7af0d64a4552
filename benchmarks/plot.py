"""The compile times as a picture."""

from pathlib import Path

from benchmarks.compile_time import Seconds, fastest_peer
from benchmarks.peers import PEERS


def draw(seconds: Seconds, target: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3.6), layout="constrained")
    axes = figure.subplots()
    for tool, marker in zip(["graphgear", *PEERS], "os^Dv"):
        points = [(row[tool], place) for place, row in enumerate(seconds.values()) if isinstance(row[tool], float)]
        axes.scatter(*zip(*points), marker=marker, label=tool, zorder=3, s=60 if tool == "graphgear" else 30)
    for place, row in enumerate(seconds.values()):
        ours, theirs = float(row["graphgear"]), fastest_peer(row)
        axes.plot([ours, theirs], [place, place], color="0.7")
        axes.text((ours * theirs) ** 0.5, place - 0.12, f"{theirs / ours:.1f}x", ha="center", fontsize=9)
    axes.set(xscale="log", xlabel="CPU seconds for eight gears (less is better)", ylim=(len(seconds) - 0.5, -0.7))
    axes.set_yticks(range(len(seconds)), list(seconds))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(PEERS) + 1, frameon=False)
    figure.savefig(target, dpi=110)
