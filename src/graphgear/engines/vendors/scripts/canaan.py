"""Canaan's nncase. Its simulator runs the very file that is shipped."""

from __future__ import annotations

import os
import re
import sysconfig
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from .server import Block, Port, Report, Runner, Vendor, serve

# A line of its IR, such as "  %3 = Binary(BinaryOp.Mul, %1, %2)" or "  %4 = %TileConv2dCase_0(%3)".
_CALL = re.compile(r"^  %\d+ = (%?\w+)\((?:(?:Binary|Unary)Op\.(\w+))?", re.MULTILINE)
_VIEWS = ("GetItem", "Reshape", "Squeeze", "Unsqueeze")
_ONNX_NAMES = {
    "Clamp": "Clip",
    "Conv2D": "Conv",
    "Conv2DTranspose": "ConvTranspose",
    "Dequantize": "DequantizeLinear",
    "Quantize": "QuantizeLinear",
}


class Nncase(Vendor):
    def __init__(self, chip: str) -> None:
        # The simulator of the KPU is a program in site-packages, which nncase starts by its name.
        os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("purelib"), os.environ.get("PATH", "")])
        # A solver chooses what to fuse. With few workers, as on a small machine, it may search for many minutes.
        os.environ.setdefault("SOLVE_PROCESSOR_COUNT", "8")
        os.environ.setdefault("SOLVE_MAX_TIME", "15")
        import nncase

        version("nncase-kpu")
        self._nncase, self._chip, self.version = nncase, chip, version("nncase")

    def compile(self, block: Block) -> Report:
        is_quantised, options = block.scheme.exists(), self._nncase.CompileOptions()
        with TemporaryDirectory(dir=".") as dump:
            options.target, options.dump_ir, options.dump_dir = self._chip, is_quantised, dump
            compiler = self._nncase.Compiler(options)
            compiler.import_onnx(block.model.read_bytes(), self._nncase.ImportOptions())
            if is_quantised:
                ranges = self._nncase.PTQTensorOptions()
                # If it is strict, it takes the weights' ranges too, and leaves a node without ranges in floats.
                ranges.quant_scheme, ranges.quant_scheme_strict_mode = str(block.scheme), True
                compiler.use_ptq(ranges)
            compiler.compile()
            code = compiler.gencode_tobytes()
            on_cpu = _left_on_cpu(Path(dump)) if is_quantised else ["all"]
        block.file.write_bytes(code)
        return Report(on_cpu, *_ports(self._simulator(code), block))

    def load(self, block: Block) -> Runner:
        code = block.file.read_bytes()

        def run(inputs: list[Any]) -> list[Any]:
            # A new simulator for each run, so that no run sees what another left.
            simulator = self._simulator(code)
            for slot, array in enumerate(inputs):
                own = np.array(array, simulator.get_input_desc(slot).dtype, order="C")
                simulator.set_input_tensor(slot, self._nncase.RuntimeTensor.from_numpy(own))
            simulator.run()
            return [simulator.get_output_tensor(slot).to_numpy().copy() for slot in range(simulator.outputs_size)]

        self._simulator(code)
        return run

    def _simulator(self, code: bytes) -> Any:
        simulator = self._nncase.Simulator()
        simulator.load_model(code)
        return simulator


def _left_on_cpu(dump: Path) -> list[str]:
    """From the last form of the main function, in which each part for the KPU is the call of another function."""
    forms = sorted(dump.glob("*_TargetDependentAfterQuantPass/Epoch_*/After/main.il"))
    if not forms:
        raise RuntimeError("it does not tell what it has put on the KPU in a form that graphgear knows")
    calls = _CALL.findall(forms[-1].read_text(errors="replace"))
    if not any(callee.startswith("%") for callee, _ in calls):
        return ["all"]
    operators = (variant or callee for callee, variant in calls if not callee.startswith("%"))
    return [_ONNX_NAMES.get(operator, operator) for operator in operators if operator not in _VIEWS]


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
