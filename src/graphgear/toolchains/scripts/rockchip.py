"""Rockchip's RKNN-Toolkit2."""

from __future__ import annotations

import re
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from .job import Block, Job

# A row of the table of layers in the log: number, operator, element type and where it runs.
_CPU_LAYER = re.compile(r"^(?:.*\] )?\d+ +(\w+) +\w+ +CPU ", re.MULTILINE)
_PORTS = ("InputOperator", "OutputOperator")


def main() -> None:
    job = Job()
    with job.starting():
        from rknn.api import RKNN
    job.ready(version("rknn-toolkit2"))
    for block in job.blocks:
        with job.attempt(block):
            toolkit = RKNN(verbose=True)
            try:
                _build(toolkit, job, block)
            finally:
                toolkit.release()


def _build(toolkit: Any, job: Job, block: Block) -> None:
    file = job.folder / f"{block.model.stem}.rknn"
    _require(toolkit.config(target_platform=job.chip), "config")
    _require(toolkit.load_onnx(_without_scalar_inputs(block.model)), "load_onnx")
    job.printed()
    _require(toolkit.build(do_quantization=job.quantise, dataset=_dataset(block) if job.quantise else None), "build")
    _require(toolkit.export_rknn(str(file)), "export_rknn")
    layers = _CPU_LAYER.findall(job.printed())
    job.compiled(block, file, [operator for operator in layers if operator not in _PORTS])
    _require(toolkit.init_runtime(), "init_runtime")
    # Left to itself, it takes every input of rank 4 for an image with its channels last.
    job.simulate(
        block, lambda inputs: toolkit.inference([*map(np.atleast_1d, inputs)], data_format=["nchw"] * len(inputs))
    )


def _without_scalar_inputs(path: Path) -> str:
    """The simulator crashes on an input of rank 0. The chip's runtime sees one of shape [1] there in any case."""
    import onnx

    model = onnx.load(path)
    graph = model.graph
    scalars = [port for port in graph.input if not port.type.tensor_type.shape.dim]
    if not scalars:
        return str(path)
    inner = {port.name: f"{port.name}/as_scalar" for port in scalars}
    for node in graph.node:
        node.input[:] = [inner.get(name, name) for name in node.input]
    for port in scalars:
        port.type.tensor_type.shape.dim.add(dim_value=1)
        graph.node.insert(0, onnx.helper.make_node("Squeeze", [port.name], [inner[port.name]]))
    onnx.save(model, path.name)
    return path.name


def _dataset(block: Block) -> str:
    """A list with one line for each sample, which names a .npy file for each input."""
    lines = []
    for number, sample in enumerate(block.samples()):
        names = [f"sample-{number}-{slot}.npy" for slot in range(len(sample))]
        for name, array in zip(names, sample):
            np.save(name, np.atleast_1d(array))
        lines.append(" ".join(names))
    Path("dataset.txt").write_text("\n".join(lines))
    return "dataset.txt"


def _require(status: int | None, call: str) -> None:
    if status:
        raise RuntimeError(f"{call} returned {status}")


if __name__ == "__main__":
    main()
