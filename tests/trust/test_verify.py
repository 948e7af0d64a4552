import json

import numpy as np
import onnx
import pytest
from support.models import noise, parse, saved

import graphgear
from graphgear import ir

SCALED = """g (float[N,64] x) => (float[N,64] y) {
    n = Size(x)
    f = Cast<to=1>(n)
    h = MatMul(x, w)
    y = Div(h, f)
}"""


def test_a_right_compile_verifies_in_both_forms(cli):
    saved(parse(SCALED, w=noise(64, 64)), "m.onnx")
    for name in ("out", "out.onnx"):
        assert "Verified 2 gears" in cli("compile", "m.onnx", "-o", name, "--dim", "N=1,2", "--verify").out
        result = json.loads(cli("verify", "m.onnx", name, "--json").out)
        assert [(check["gear"], check["largest_error"]) for check in result["outputs"]] == [(0, 0), (1, 0)]


def test_a_corrupted_weight_is_caught(cli, tmp_path):
    cli("compile", saved(parse(SCALED, w=noise(64, 64)), "m.onnx"), "-o", "out", "--dim", "N=1,2")
    weights = np.fromfile(tmp_path / "out" / "weights.bin", np.float32)
    weights[1234] += 0.05
    weights.tofile(tmp_path / "out" / "weights.bin")
    assert "MISMATCH in 2 of 2 gears" in cli("verify", "m.onnx", "out", code=1).out


def test_a_wrong_fold_is_caught_in_the_gear_that_it_spoils(tmp_path):
    def fold_size_for_one_row(program):
        ir.Edit().replace_uses(program.main.find("Size")[0].output, ir.constant(64))

    model = parse(SCALED, w=noise(64, 64))
    graphgear.compile(model, dims={"N": [1, 2]}, passes=[fold_size_for_one_row]).save(tmp_path / "out")
    result = graphgear.verify(model, tmp_path / "out")
    assert not result.passed
    assert [check.verdict for check in result.outputs] == ["same", "differs"]


def test_branches_that_no_input_reached_are_named(cli):
    model = parse(
        """g (float[N] x) => (float[N] y) {
            top = ReduceMax<keepdims=0>(x)
            c = Greater(top, far)
            [rare] y = If(c) <then_branch = t () => (float[N] a) { a = Neg(x) },
                              else_branch = e () => (float[N] b) { b = Abs(x) }> }""",
        far=np.float32(1000),
    )
    assert (
        'the then_branch of If "rare"'
        in cli("compile", saved(model, "m.onnx"), "-o", "out", "--dim", "N=2", "--verify").out
    )
    np.savez("sample.npz", x=np.float32([5000]))
    result = json.loads(cli("verify", "m.onnx", "out", "--sample", "sample.npz", "--json").out)
    assert result["unreached"] == ['the else_branch of If "rare"']


def test_a_random_output_must_stay_random_and_the_others_equal(tmp_path):
    def freeze(program):
        ir.Edit().isolate(program.main.find("RandomNormalLike")[0])

    model = parse("g (float[N] x) => (float[N] r, float[N] y) { r = RandomNormalLike(x) y = Neg(x) }")
    for passes, verdict in (([], "random"), ([freeze], "differs")):
        graphgear.compile(model, dims={"N": 8}, passes=passes).save(tmp_path / "out")
        assert [check.verdict for check in graphgear.verify(model, tmp_path / "out").outputs] == [verdict, "same"]


@pytest.mark.parametrize(("dtype", "passed"), [("float16", True), ("float", False), ("double", False)])
def test_the_tolerance_follows_the_element_type(tmp_path, dtype, passed):
    def model(gain):
        return parse(f"g ({dtype}[N] x) => ({dtype}[N] y) {{ k = CastLike(gain, x) y = Mul(x, k) }}", gain=gain)

    graphgear.compile(model(2.004), dims={"N": 8}).save(tmp_path / "out")
    assert graphgear.verify(model(2.0), tmp_path / "out").passed == passed


def test_the_tolerance_follows_the_models_sensitivity(tmp_path):
    """Two spellings of x * 3000 differ in the last bit, which a sine then magnifies."""
    constants = {"a": np.float32(3000), "b": np.float32(3), "c": np.float32(1000)}
    one, other = (
        parse(f"g (float[N] x) => (float[N] y) {{ {body} y = Sin(h) }}", **constants)
        for body in ("h = Mul(x, a)", "k = Mul(x, b) h = Mul(k, c)")
    )
    graphgear.compile(other, dims={"N": 200}).save(tmp_path / "out")
    (check,) = graphgear.verify(one, tmp_path / "out").outputs
    assert check.verdict == "same"
    assert check.largest_error > 5e-4


def test_pins_and_chosen_outputs_are_taken_from_the_plan(cli):
    model = parse("g (float[N] x, float k) => (float[N] y) { h = Mul(x, k) y = Exp(h) }")
    cli("compile", saved(model, "m.onnx"), "-o", "out", "--dim", "N=2", "--pin", "k=3", "--out-nodes", "h", "--verify")


def test_another_model_as_the_original_is_refused(cli):
    cli("compile", saved(parse(SCALED, w=noise(64, 64)), "m.onnx"), "-o", "out", "--dim", "N=1")
    onnx.save(parse("g (float[N] v) => (float[N] y) { y = Neg(v) }"), "other.onnx")
    assert "not made from this original" in cli("verify", "other.onnx", "out", code=2).err
