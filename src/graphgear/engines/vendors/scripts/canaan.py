"""Canaan's nncase. Its simulator runs the very file that is shipped."""

from __future__ import annotations

import os
import sysconfig
from importlib.metadata import version
from typing import Any

import numpy as np

from .server import Block, Port, Report, Runner, Vendor, serve


class Nncase(Vendor):
    def __init__(self, chip: str) -> None:
        # The simulator of the KPU is a program in site-packages, which nncase starts by its name.
        os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("purelib"), os.environ.get("PATH", "")])
        import nncase

        version("nncase-kpu")
        self._nncase, self._chip, self.version = nncase, chip, version("nncase")

    def compile(self, block: Block) -> Report:
        options = self._nncase.CompileOptions()
        options.target = self._chip
        compiler = self._nncase.Compiler(options)
        compiler.import_onnx(block.model.read_bytes(), self._nncase.ImportOptions())
        if block.is_quantised:
            compiler.use_ptq(self._calibration(block))
        compiler.compile()
        code = compiler.gencode_tobytes()
        block.file.write_bytes(code)
        return Report([] if block.is_quantised else ["all"], *_ports(self._simulator(code), block))

    def load(self, block: Block) -> Runner:
        code = block.file.read_bytes()

        def run(inputs: list[Any]) -> list[Any]:
            # A new simulator for each run, so that no run sees what another left.
            simulator = self._simulator(code)
            for slot, array in enumerate(inputs):
                simulator.set_input_tensor(slot, self._nncase.RuntimeTensor.from_numpy(np.array(array, order="C")))
            simulator.run()
            return [simulator.get_output_tensor(slot).to_numpy().copy() for slot in range(simulator.outputs_size)]

        self._simulator(code)
        return run

    def _simulator(self, code: bytes) -> Any:
        simulator = self._nncase.Simulator()
        simulator.load_model(code)
        return simulator

    def _calibration(self, block: Block) -> Any:
        samples, options = block.samples(), self._nncase.PTQTensorOptions()
        options.samples_count = len(samples)
        options.set_tensor_data([list(column) for column in zip(*samples)])
        return options


def _ports(simulator: Any, block: Block) -> tuple[list[Port], list[Port]]:
    """A .kmodel has no names, and keeps ONNX's order."""
    if (simulator.inputs_size, simulator.outputs_size) != (len(block.inputs), len(block.outputs)):
        raise RuntimeError(f"its file has {simulator.inputs_size} inputs and {simulator.outputs_size} outputs")
    inputs = [
        Port(port.name, simulator.get_input_desc(slot).dtype.name, list(simulator.get_input_shape(slot)))
        for slot, port in enumerate(block.inputs)
    ]
    outputs = [
        Port(port.name, simulator.get_output_desc(slot).dtype.name, list(simulator.get_output_shape(slot)))
        for slot, port in enumerate(block.outputs)
    ]
    return inputs, outputs


if __name__ == "__main__":
    serve(Nncase)
