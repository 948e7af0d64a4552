"""Canaan's nncase."""

from __future__ import annotations

import os
import sysconfig
from importlib.metadata import version
from typing import Any

import numpy as np

from .job import Block, Job


def main() -> None:
    job = Job()
    # The simulator of the KPU is a program in site-packages, which nncase starts by its name.
    os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("purelib"), os.environ.get("PATH", "")])
    with job.starting():
        import nncase

        version("nncase-kpu")
    job.ready(version("nncase"))
    for block in job.blocks:
        with job.attempt(block):
            _build(nncase, job, block)


def _build(nncase: Any, job: Job, block: Block) -> None:
    options = nncase.CompileOptions()
    options.target = job.chip
    compiler = nncase.Compiler(options)
    compiler.import_onnx(block.model.read_bytes(), nncase.ImportOptions())
    if job.quantise:
        compiler.use_ptq(_calibration(nncase, block))
    compiler.compile()
    file, code = job.folder / f"{block.model.stem}.kmodel", compiler.gencode_tobytes()
    file.write_bytes(code)
    job.compiled(block, file, [] if job.quantise else ["all"])

    def run(inputs: list[Any]) -> list[Any]:
        simulator = nncase.Simulator()
        simulator.load_model(code)
        for slot, array in enumerate(inputs):
            simulator.set_input_tensor(slot, nncase.RuntimeTensor.from_numpy(np.array(array, order="C")))
        simulator.run()
        return [simulator.get_output_tensor(slot).to_numpy().copy() for slot in range(simulator.outputs_size)]

    job.simulate(block, run)


def _calibration(nncase: Any, block: Block) -> Any:
    samples, options = list(block.samples()), nncase.PTQTensorOptions()
    options.samples_count = len(samples)
    options.set_tensor_data([list(column) for column in zip(*samples)])
    return options


if __name__ == "__main__":
    main()
