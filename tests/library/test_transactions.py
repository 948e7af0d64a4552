"""What a failed block undoes, and what a wrong argument leaves."""

import numpy as np
import pytest
from support.models import parse

import graphgear
from graphgear import ir, passes

MODEL = parse("g (float[2] x, float[2] k) => (float[2] y) { a = Neg(x) y = Mul(a, k) }", k=np.float32([2, 3]))


def test_a_block_undoes_the_passes_in_its_program_and_nothing_in_another():
    program, other = graphgear.load(MODEL), graphgear.load(MODEL)
    before = ir.to_text(program)
    with pytest.raises(KeyError), ir.Edit(program):
        backup = ir.clone(program)
        ir.Edit().isolate(other.main.nodes[0])
        ir.Edit().isolate(program.main.nodes[0])
        passes.simplify(program)
        program.opsets[""] = 21
        raise KeyError
    assert ir.to_text(program) == ir.to_text(backup) == before
    assert (program.opsets[""], other.node_count) == (18, 1)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (lambda edit, neg, mul: edit.set_input(mul, 0, neg), "Pass the node's output"),
        (lambda edit, neg, mul: edit.add(mul.graph, "Add", [neg.output, 1.0]), "ir.constant"),
        (lambda edit, neg, mul: edit.remove(neg.output), "Pass the value's producer"),
        (lambda edit, neg, mul: edit.insert_cast(mul, 0, "flaot"), "no element type"),
        (lambda edit, neg, mul: edit.insert_transpose(mul, 0, target="NHWC"), "no layout is recorded"),
        (lambda edit, neg, mul: edit.assign(mul, "inputs", []), "cannot be assigned"),
    ],
)
def test_a_wrong_argument_changes_nothing(wrong, message):
    program = graphgear.load(MODEL)
    before = ir.to_text(program)
    with pytest.raises(graphgear.EditError, match=message):
        wrong(ir.Edit(), *program.main.nodes)
    ir.verify(program)
    assert ir.to_text(program) == before


def test_a_misspelt_option_is_refused(tmp_path):
    program = graphgear.load(MODEL)
    with pytest.raises(graphgear.UsageError, match="Choose from: alone, nested, used"):
        ir.clone(program.main, graphs="all")
    with pytest.raises(graphgear.UsageError, match="no-weights"):
        graphgear.dump(program, tmp_path / "out.onnx", "Weights")
