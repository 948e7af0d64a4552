"""`save` writes valid ONNX or refuses, and `ir.verify` checks the same."""

import numpy as np
import onnx
import pytest
from support.models import assert_same, noise, parse, run

import graphgear
from graphgear import ir, passes

VECTOR = ir.tensor_type("float32", [2])


def built(write, type_=VECTOR, opset=18):
    b = ir.Builder()
    b.returns(write(b, b.parameter("x", type_)), names=["y"])
    return b.program(opset)


def checked(program, path):
    graphgear.save(program, path)
    onnx.checker.check_model(onnx.load(path), full_check=True)
    return onnx.load(path)


@pytest.mark.parametrize("name", ["out.onnx", "out.onnxtxt"])
def test_what_a_builder_made_is_valid_and_loads_again(tmp_path, name):
    model = checked(built(lambda b, x: b.Mul(b.Relu(x), 2)), tmp_path / name)
    assert_same(run(model, {"x": np.float32([-1, 3])}), [np.float32([0, 6])])
    assert graphgear.load(tmp_path / name).node_count == 2


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda b, x: b.Add(x), "Add.*cannot have 1 inputs"),
        (lambda b, x: b.Gelu(x), "opset 18 has no Gelu, which came with opset 20"),
        (lambda b, x: b.Rellu(x), "no operator Rellu"),
        (lambda b, x: b.Softmax(x, axes=0), 'no attribute "axes"'),
        (lambda b, x: b.Add(x, np.int64(1)), "must be of one type"),
        (lambda b, x: b.Add(x, np.ones(3, np.float32)), "Add"),
    ],
)
def test_an_invalid_node_is_refused_by_save_and_by_verify(tmp_path, write, message):
    for check in ir.verify, lambda program: graphgear.save(program, tmp_path / "out.onnx"):
        with pytest.raises(graphgear.InvariantError, match=message):
            check(built(write))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("dtype", ["float16", "float64", "int32"])
def test_a_number_takes_the_type_of_the_operand_beside_it(tmp_path, dtype):
    program = built(lambda b, x: b.Where(b.Less(x, 2), [7, 8], b.Sub(10.0, x)), ir.tensor_type(dtype, [2]))
    assert_same(run(checked(program, tmp_path / "out.onnx"), {"x": np.array([1, 4], dtype)}), [np.array([7, 6], dtype)])


@pytest.mark.parametrize(("dtype", "number"), [("int64", 0.5), ("uint8", -1), ("float16", 1e9)])
def test_a_number_that_does_not_fit_that_type_is_refused(dtype, number):
    with pytest.raises(graphgear.EditError, match=f"does not fit {dtype}"):
        built(lambda b, x: b.Mul(x, number), ir.tensor_type(dtype, [2]))


def test_types_follow_an_edit_down_to_the_outputs(tmp_path):
    program = graphgear.load(parse("g (float[1, 3, 4, 5] x) => (float[1, 3, 4, 5] y) { a = Relu(x) y = Neg(a) }"))
    passes.infer_types(program)
    edit, (relu, neg) = ir.Edit(), program.main.nodes
    edit.set_layout(program.main.parameters[0], "NCHW")
    assert edit.insert_transpose(relu, 0, target="NHWC").output.layout == "NHWC"
    edit.insert_cast(neg, 0, "float64")
    assert neg.output.type == ir.tensor_type("float64", [1, 4, 5, 3])
    x = noise(1, 3, 4, 5)
    (y,) = run(checked(program, tmp_path / "out.onnx"), {"x": x})
    np.testing.assert_array_equal(y, -np.maximum(x, 0).transpose(0, 2, 3, 1))


def test_a_dump_cannot_be_onnx_text(tmp_path):
    with pytest.raises(graphgear.UsageError, match="cannot hold a dump"):
        graphgear.dump(built(lambda b, x: b.Relu(x)), tmp_path / "out.onnxtxt")
