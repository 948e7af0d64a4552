"""Eight gears of each public model, beside the peers."""

import tempfile
from pathlib import Path
from statistics import geometric_mean

from benchmarks.clocks import Failed, Row, cpu_seconds, isolated
from benchmarks.corpus import MODELS
from benchmarks.peers import PEERS, prepare

_OURS = {"graphgear": ".gears", "graphgear, one file": ".onnx"}
_MORE_ROUNDS = 6
_PEER_GEARS = 2
_PEER_TIMEOUT = 60

Seconds = dict[str, dict[str, float | str]]
"""By model and tool. A word stands for a tool that gave no result."""


def measure() -> Seconds:
    seconds: Seconds = {}
    for name, model in MODELS.items():
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            prepare(model, folder / "prepared.onnx")
            row = seconds[name] = {tool: isolated(_ours, name, folder, suffix) for tool, suffix in _OURS.items()}
            for peer in PEERS:
                try:
                    row[peer] = isolated(_theirs, peer, name, folder, timeout=_PEER_TIMEOUT)
                except Failed as failure:
                    row[peer] = failure.args[0]
            # The ratio's two sides again, in turns, so that a slow spell of the machine falls on both.
            rival = next(peer for peer in PEERS if row[peer] == fastest_peer(row))
            for _ in range(_MORE_ROUNDS):
                for tool, suffix in _OURS.items():
                    row[tool] = min(row[tool], isolated(_ours, name, folder, suffix))
                row[rival] = min(row[rival], isolated(_theirs, rival, name, folder))
    return seconds


def fastest_peer(row: dict[str, float | str]) -> float:
    return min(time for tool, time in row.items() if tool in PEERS and isinstance(time, float))


def rows(seconds: Seconds) -> list[Row]:
    ratios = {name: fastest_peer(row) / float(row["graphgear"]) for name, row in seconds.items()}
    one_file = geometric_mean(fastest_peer(row) / float(row["graphgear, one file"]) for row in seconds.values())
    worst = min(ratios, key=ratios.__getitem__)
    mean = geometric_mean(ratios.values())
    return [
        Row(
            "Eight gears against the fastest peer, geometric mean",
            mean,
            "x as fast",
            8,
            detail=f"one file: {one_file:.1f}",
        ),
        Row("The same, worst model", ratios[worst], "x as fast", 2, detail=worst),
    ]


def _ours(name: str, folder: Path, suffix: str) -> float:
    from graphgear import compile

    model, out = MODELS[name], folder / "out"
    return cpu_seconds(lambda: compile(model.path(), model.gears, pin=model.pin).save(out / f"model{suffix}"), out)


def _theirs(peer: str, name: str, folder: Path) -> float:
    import logging

    import onnxruntime as ort

    logging.disable(logging.ERROR)
    ort.set_default_logger_severity(4)
    simplify, gears = PEERS[peer](), MODELS[name].gears
    source, out = folder / "prepared.onnx", folder / "out"
    time = cpu_seconds(lambda: [simplify(source, gears[n], out / f"{n}.onnx") for n in range(_PEER_GEARS)], out)
    ort.InferenceSession(out / "0.onnx")  # An output that does not load is no result.
    return time * len(gears) / _PEER_GEARS
