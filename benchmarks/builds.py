"""Builds of trained models on the vendors' emulators against the originals, on real requests that `build` never saw.

    python -m benchmarks.builds [TOOLCHAIN...] [--only MODEL] [--tolerance SHARE]

It is slow, so `python -m benchmarks` leaves it out. It exits 1 if a build fails. It needs the extras `bench` and `qnn`,
and `pip install --no-deps 'tokenizers<1'`. RKNN_PYTHON and NNCASE_PYTHON name the Pythons of those toolchains.
"""

import os
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np
import onnxruntime

import graphgear
from benchmarks.corpus import MODELS
from benchmarks.jobs import JOBS, Feeds

_TOOLCHAINS = ("qnn", "rknn", "nncase")


def exchanges(name: str, text: str) -> Iterator[tuple[Feeds, Feeds, np.ndarray]]:
    """For each step: the request, the state that the original is in, and its first output."""
    job, original = JOBS[name], onnxruntime.InferenceSession(MODELS[name].path())
    carry, outputs = job.options.get("carry", {}), [port.name for port in original.get_outputs()]
    pinned = {port: np.array(value) for port, value in MODELS[name].pin.items()}
    state = {port: np.zeros(job.options["gears"][0][port], np.float32) for port in carry.values()}
    for feeds in job.steps(text):
        results = dict(zip(outputs, original.run(None, feeds | state | pinned)))
        yield feeds, state, results[outputs[0]]
        state = {port: results[output] for output, port in carry.items()}


def _middle_request(name: str, text: str) -> Feeds:
    steps = [feeds | state for feeds, state, _ in exchanges(name, text)]
    return steps[len(steps) // 2]


def measure(name: str, toolchain: str, tolerance: float | None, folder: Path) -> str:
    job, python = JOBS[name], os.environ.get(f"{toolchain.upper()}_PYTHON")
    graphgear.compile(MODELS[name].path(), on_miss="mask", target=toolchain, **job.options).save(folder / "bundle")
    samples = [_middle_request(name, text) for text in job.samples]
    build = graphgear.build(folder / "bundle", folder / "build", python=python, requests=samples, tolerance=tolerance)

    wanted, got = [], []
    with graphgear.Session(folder / "build", python=python) as session:
        for text in job.trials:
            runner = session.new_state() if "carry" in job.options else session
            for feeds, _, answer in exchanges(name, text):
                wanted.append(answer)
                got.append(runner.run(None, feeds)[0])

    error, largest = np.max([abs(a - b).max() for a, b in zip(wanted, got)]), max(abs(a).max() for a in wanted)
    on_cpu = sum((Counter(block.on_cpu) for block in build.blocks), Counter())
    hosts = sum(block.verdict == "host" for block in build.blocks)
    return (
        f"{job.agreement(wanted, got)}. Largest error {error:.1e}, of values up to {largest:.1f}. "
        f"In the check, {max(block.largest_error or 0 for block in build.blocks):.1e}. "
        f"Repairs: {build.repairs}. Host blocks: {hosts} of {len(build.blocks)}. Left on the CPU: {dict(on_cpu)}"
    )


@click.command(help=__doc__)
@click.argument("toolchains", nargs=-1, type=click.Choice(_TOOLCHAINS))
@click.option("--only", multiple=True, type=click.Choice(list(JOBS)))
@click.option("--tolerance", type=float)
def main(toolchains: tuple[str, ...], only: tuple[str, ...], tolerance: float | None) -> None:
    has_failed = False
    for name in only or JOBS:
        for toolchain in toolchains or _TOOLCHAINS:
            with tempfile.TemporaryDirectory() as scratch:
                try:
                    result = measure(name, toolchain, tolerance, Path(scratch))
                except graphgear.GraphgearError as error:
                    result, has_failed = f"failed: {error}", True
            print(f"{name} on {toolchain}: {result}", flush=True)
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
