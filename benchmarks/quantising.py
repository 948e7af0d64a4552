"""graphgear's quantiser beside onnxruntime's on trained models: the score on unseen requests, the size and the time.

    python -m benchmarks.quantising [MODEL...]

It takes minutes, so `python -m benchmarks` leaves it out. Run nothing else meanwhile. It needs the extra `bench`, and
`pip install --no-deps 'tokenizers<1'`.
"""

import logging
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import click
import onnx
import onnxruntime
from onnxruntime import quantization as peer

import graphgear
from benchmarks.clocks import cpu_seconds_once
from benchmarks.jobs import Answers, Feeds
from benchmarks.scored_jobs import SCORED_JOBS, ScoredJob
from graphgear.base.wording import show_bytes
from graphgear.inspection.quantised import show_share
from graphgear.plan.reader import read_plan

_HEAVY = ["Conv", "ConvTranspose", "Gather", "Gemm", "MatMul"]
_OPSET_WITH_16_BITS = 21

Quantiser = Callable[[ScoredJob, list[Feeds], Path], Path]
"""It writes into a folder, and returns what a session opens."""


def ours(job: ScoredJob, requests: list[Feeds], folder: Path, bits: int | str) -> Path:
    quantise = graphgear.Quantisation(requests, bits)
    graphgear.compile(job.model.path(), on_miss="mask", quantise=quantise, **job.options).save(folder / "bundle")
    return folder / "bundle"


def theirs(job: ScoredJob, requests: list[Feeds], folder: Path, bits: int, operators: list[str] | None = None) -> Path:
    """The model keeps its free sizes, so it sees no padding. Scales by channel need a later opset than some have."""
    with tempfile.TemporaryDirectory() as scratch:
        raised, prepared = Path(scratch, "raised.onnx"), Path(scratch, "prepared.onnx")
        onnx.save(onnx.version_converter.convert_version(onnx.load(job.model.path()), _OPSET_WITH_16_BITS), raised)
        peer.quant_pre_process(raised, prepared, skip_symbolic_shape=True)  # That step fails on these models.
        peer.quantize_static(
            prepared,
            folder / "model.onnx",
            SimpleNamespace(get_next=partial(next, iter(requests), None)),
            quant_format=peer.QuantFormat.QDQ,
            op_types_to_quantize=operators,
            per_channel=True,
            activation_type=peer.QuantType.QUInt8 if bits == 8 else peer.QuantType.QUInt16,
            weight_type=peer.QuantType.QInt8,
        )
    return folder / "model.onnx"


QUANTISERS: dict[str, Quantiser] = {
    "onnxruntime, 8": partial(theirs, bits=8),
    "onnxruntime, 8, heavy operators only": partial(theirs, bits=8, operators=_HEAVY),
    "onnxruntime, 16": partial(theirs, bits=16),
    "graphgear, 8": partial(ours, bits=8),
    "graphgear, auto": partial(ours, bits="auto"),
    "graphgear, 16": partial(ours, bits=16),
}


def answers(path: Path, requests: list[Feeds]) -> Answers:
    """Q/DQ nodes are not fused, since the kernels that replace them saturate on some processors."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    session = (graphgear.Session if path.is_dir() else onnxruntime.InferenceSession)(path, options)
    return [session.run(None, feeds)[0] for feeds in requests]


def rows(job: ScoredJob) -> Iterator[list[str]]:
    samples, trials = job.requests()
    wanted = answers(job.model.path(), trials)
    yield ["float", "1", "", show_bytes(job.model.path().stat().st_size), ""]
    for name, quantise in QUANTISERS.items():
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            seconds = cpu_seconds_once(partial(quantise, job, samples, folder))
            (result,) = folder.iterdir()
            score = job.score(wanted, answers(result, trials))
            narrow = show_share(read_plan(result).report.quantised.multiply_adds_in_8_bits) if result.is_dir() else ""
            size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
        yield [name, f"{score:.4f}", narrow, show_bytes(size), f"{seconds:.1f}"]


@click.command(help=__doc__)
@click.argument("models", nargs=-1, type=click.Choice(list(SCORED_JOBS)))
def main(models: tuple[str, ...]) -> None:
    logging.disable(logging.WARNING)  # onnxruntime's quantiser warns of each tensor that it passes over.
    onnxruntime.set_default_logger_severity(3)
    print("| Model | Quantiser | Score | Multiply-adds in 8 bits | Size | CPU seconds |\n" + "| --- " * 6 + "|")
    for name in models or SCORED_JOBS:
        for row in rows(SCORED_JOBS[name]):
            print(f"| {name} | {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
