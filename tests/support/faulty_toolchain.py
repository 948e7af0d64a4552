"""A toolchain whose faults a test chooses. It runs blocks on onnxruntime, with their inputs rounded to float16.

It stands in for nncase's, in a process of its own, as the `python` of `build`, `Session` and `verify`.
"""

import json
import os
import shlex
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np


class FaultyToolchain:
    """`faults` maps operators, such as "Sqrt Reciprocal", to what a block that holds them all does.

    That is "refuse", "crash", "hang", or what the last one does: another operator, or "pass on" its last input.
    With "skip" it passes on its first.
    """

    def __init__(self, folder, faults):
        self.python, self.log = folder / "faulty-python", folder / "faulty-log"
        self.log.touch()
        command = shlex.join([sys.executable, "-P", __file__, json.dumps(faults), str(self.log)])
        self.python.write_text(f"#!/bin/sh\nexec {command}\n")
        self.python.chmod(0o755)

    @property
    def compiles(self):
        """The process that made each."""
        return [int(line) for line in self.log.read_text().split()]


def _serve(faults, log):
    sys.path += find_spec("onnx").submodule_search_locations  # To import all of onnx would take most of a test's time.
    import onnxruntime
    from graphgear_scripts.server import Report, Vendor, serve
    from onnx_ml_pb2 import ModelProto

    class Faulty(Vendor):
        version = "0"

        def __init__(self, chip):
            pass

        def compile(self, block):
            with log.open("a") as file:
                print(os.getpid(), file=file)
            model = ModelProto.FromString(block.model.read_bytes())
            for operators, fault in faults.items():
                if set(operators.split()) <= {node.op_type for node in model.graph.node}:
                    _misbehave(model, operators.split()[-1], fault)
            block.file.write_bytes(model.SerializeToString())
            return Report([], block.inputs, block.outputs)

        def load(self, block):
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = 1
            session = onnxruntime.InferenceSession(block.file.read_bytes(), options)
            return lambda arrays: session.run(None, {port.name: _halved(a) for port, a in zip(block.inputs, arrays)})

    serve(Faulty)


def _misbehave(model, operator, fault):
    if fault == "refuse":
        raise ValueError("it cannot be built")
    if fault == "crash":
        os._exit(3)
    if fault == "hang":
        time.sleep(600)
    for node in model.graph.node:
        if node.op_type == operator and fault == "pass on":
            node.op_type = "Identity"
            del node.input[:-1]
        elif node.op_type == operator and fault == "skip":
            node.op_type = "Identity"
            del node.input[1:]
        elif node.op_type == operator:
            node.op_type = fault


def _halved(array):
    return array.astype(np.float16).astype(array.dtype) if array.dtype.kind == "f" else array


if __name__ == "__main__":
    _serve(json.loads(sys.argv[1]), Path(sys.argv[2]))
