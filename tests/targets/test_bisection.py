"""The search for the node that a toolchain refuses. Qualcomm's refuses too little, so these have one of their own."""

import numpy as np
import onnx
import pytest
from support.models import noise, parse, run

import graphgear
from graphgear.compiler.partition.reader import read_partition
from graphgear.engines.vendors.emulator import ToolchainFailed
from graphgear.files.npz import write_npz
from graphgear.toolchains.attempts import Attempt, Task
from graphgear.toolchains.bisection import find_culprit
from graphgear.toolchains.plain_blocks import outline_of, write_plain_block

MODEL = """
    g (float[n, 4] "in/x") => (float[n, 4] y) {
        "a/product" = MatMul("in/x", w)
        positive = Abs("a/product")
        root = Sqrt(positive)
        [culprit] inverse = Reciprocal(root)
        squashed = Tanh(inverse)
        y = Add(squashed, "a/product")
    }"""


class Refusing:
    """A toolchain that runs each model on its sample, and refuses those that hold all of some operators."""

    def __init__(self, operators, message):
        self.operators, self.message = set(operators), message

    def compile(self, path, outline, calibration):
        model = onnx.load(path)
        if self.operators <= {node.op_type for node in model.graph.node}:
            raise ToolchainFailed("refused", "compile", self.message)
        return model

    def run(self, model, inputs):
        results = run(model, {port.name: array for port, array in zip(model.graph.input, inputs)})
        assert all(np.isfinite(result).all() for result in results)
        return results

    def free(self, model):
        pass


@pytest.mark.parametrize("message", ["it cannot be built", "the node 'culprit' cannot be built"])
@pytest.mark.parametrize("operators", [["Reciprocal"], ["Sqrt", "Reciprocal"]])
def test_the_smallest_part_that_is_refused_is_found(tmp_path, operators, message):
    graphgear.compile(parse(MODEL, w=noise(4, 4)), dims={"n": 2}).save(tmp_path / "in.gears")
    block = read_partition(tmp_path / "in.gears").blocks[0].program
    written = write_plain_block(block, tmp_path / "block.onnx")
    task = Task(tmp_path / "block.onnx", outline_of(block, written.inputs, written.outputs), [tmp_path / "x.npz"])
    write_npz(task.samples[0], [("in_x", noise(2, 4, seed=1))])
    node, part = find_culprit(Refusing(operators, message), block, task, Attempt(failure=message), lambda _: None)
    assert node is graphgear.ir.find_node(block, "culprit")
    assert [each.kind for each in part.main.nodes] == operators
