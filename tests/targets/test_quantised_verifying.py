"""`verify` and `Session` on quantised models."""

import json

import numpy as np
import onnx
import pytest
from support.models import parse, saved
from support.qdq import Network
from support.quantised_cnn import cnn, quantised_bundle, requests

import graphgear

REAL = requests(4, 7, 8, 9, 13, 16, seed=1)


def verdicts(result):
    return {check.verdict for check in result.outputs}


def with_nodes_changed(bundle, change):
    """In every block. The checksums go, and so do the joined models, which would run in place of the blocks."""
    plan = json.loads((bundle / "plan.json").read_text())
    for file in (bundle / block["file"] for block in plan["blocks"]):
        model = onnx.load(file, load_external_data=False)
        change(model.graph.node)
        file.write_bytes(model.SerializeToString())
    (bundle / "plan.json").write_text(json.dumps(plan | {"checksums": {}, "joined": []}))
    return bundle


def without_mask(number):
    """Of the products that feed a Conv."""

    def change(nodes):
        makers = {node.output[0]: node for node in nodes}
        convolution = [node for node in nodes if node.op_type == "Conv"][number]
        product = makers[makers[makers[convolution.input[0]].input[0]].input[0]]
        assert product.op_type == "Mul"
        product.op_type = "Identity"
        del product.input[1:]

    return change


def test_compile_verifies_on_its_requests(tmp_path, cli):
    for number, request in enumerate(requests(*range(3, 20))):  # No gear serves the last ones.
        np.savez(tmp_path / f"{number}.npz", **request)
    flags = ["--dim", "width=8,16", "--on-miss", "mask", "--quantise", "8", "--requests", tmp_path, "--verify"]
    model = saved(cnn(), "model.onnx")
    assert "unmeasured" not in cli("compile", model, "-o", "out.gears", *flags).out
    assert "not the error of the unmeasured" in " ".join(cli("verify", model, "out.gears").out.split())


def test_real_inputs_show_an_error_far_above_the_recorded_one(tmp_path):
    bundle = quantised_bundle(tmp_path / "in.gears", cnn())
    assert verdicts(graphgear.verify(cnn(), bundle, sample=REAL[0])) == {"same"}
    assert verdicts(graphgear.verify(cnn(seed=1), bundle, sample=REAL[0])) == {"differs"}

    def with_wrong_gate(nodes):
        next(node for node in nodes if node.op_type == "Sigmoid").op_type = "Softsign"

    assert verdicts(graphgear.verify(cnn(), with_nodes_changed(bundle, with_wrong_gate), requests=REAL)) == {"differs"}


@pytest.mark.parametrize(("mask", "widths", "sign"), [(0, [16], "numbers in the padding"), (2, [8, 16], "larger gear")])
def test_made_up_requests_show_a_leak(tmp_path, mask, widths, sign):
    bundle = quantised_bundle(tmp_path / "in.gears", cnn(), widths)
    assert verdicts(graphgear.verify(cnn(), bundle)) == {"unmeasured"}
    result = graphgear.verify(cnn(), with_nodes_changed(bundle, without_mask(mask)))
    assert not result.passed
    assert any(sign in check.note for check in result.outputs)


def test_a_model_that_came_quantised_may_round_otherwise_but_not_leak(tmp_path):
    net = Network()
    value = net.rounded(net.node("AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>", net.rounded("x")))
    for _ in range(3):
        value = net.rounded(net.node("Conv<pads = [1, 1, 1, 1]>", value, net.weight(4, 4, 3, 3, axis=0)))
    model = net.model("(float[1, 4, 6, width] x) => (float[1, 4, 6, width] y)", value)
    graphgear.compile(model, dims={"width": 16}, on_miss="mask").save(tmp_path / "in.gears")
    result = graphgear.verify(model, tmp_path / "in.gears")
    assert result.passed
    assert result.outputs[0].largest_error > 0.01  # Means of four and of six lie halfway between steps.
    assert not graphgear.verify(model, with_nodes_changed(tmp_path / "in.gears", without_mask(2))).passed


def test_sums_of_large_products_do_not_saturate_on_any_cpu(tmp_path):
    net = Network()
    weight = net.node("DequantizeLinear", *map(net.constant, [np.full((64, 16), 127, np.int8), np.float32(2**-13)]))
    result = net.rounded(net.node("MatMul", net.rounded("x", 0.0, 1.0), weight), 0.0, 1.0)
    model, request = net.model("(float[n, 64] x) => (float[n, 16] y)", result), {"x": np.ones((8, 64), np.float32)}
    for path in tmp_path / "in.gears", tmp_path / "one.onnx":
        graphgear.compile(model, dims={"n": [8, 16]}).save(path)
        np.testing.assert_allclose(graphgear.Session(path).run(None, request)[0], 127 / 128, atol=0.005)


def test_nor_does_the_original_that_a_target_is_verified_against(tmp_path):
    text = """g (float[8, 64] x) => (float[8, 16] y) {
        q = QuantizeLinear(x, step, zero)
        p = QLinearMatMul(q, step, zero, w, fine, weight_zero, step, zero)
        y = DequantizeLinear(p, step, zero) }"""
    scales = {"step": np.float32(1 / 255), "fine": np.float32(2**-13), "zero": np.uint8(0), "weight_zero": np.int8(0)}
    model = parse(text, w=np.full((64, 16), 127, np.int8), **scales)
    graphgear.compile(model, target="qnn").save(tmp_path / "in.gears")
    assert graphgear.verify(model, tmp_path / "in.gears", sample={"x": np.ones((8, 64), np.float32)}).passed
