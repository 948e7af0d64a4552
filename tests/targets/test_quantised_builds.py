"""Quantised bundles through the toolchains. The faulty one rounds nowhere, which is one right way to run them."""

import json

import numpy as np
import onnx
import pytest
from support.models import run
from support.qdq import Network
from support.quantised_cnn import cnn, quantised_bundle, relative_error, requests

import graphgear


def assert_answers_as_the_bundle(built, bundle, python, widths=(3, 8, 13)):
    with graphgear.Session(built, python=python) as emulated, graphgear.Session(bundle) as reference:
        for request in requests(*widths, seed=1):
            assert relative_error(emulated.run(None, request)[0], reference.run(None, request)[0]) < 0.04


@pytest.mark.parametrize("bits", [8, 16])
def test_the_convolutions_of_a_quantised_bundle_land_on_the_npu(tmp_path, toolchain, python, bits):
    bundle = quantised_bundle(tmp_path / "in.gears", cnn(), [16], bits, target=toolchain)
    built = graphgear.build(bundle, tmp_path / "out", python=python, separate=True, max_repairs=0)
    assert built.uses_npu
    assert not [block for block in built.blocks if {"Conv", "all"} & block.on_cpu.keys()]
    assert_answers_as_the_bundle(tmp_path / "out", bundle, python)
    assert graphgear.verify(cnn(), tmp_path / "out", python=python, requests=requests(5, 11, 16, seed=2)).passed


@pytest.mark.parametrize(("dtype", "opset"), [(np.uint8, 19), (np.uint16, 21)])
def test_integers_pass_between_the_blocks_of_a_model_that_came_quantised(tmp_path, toolchain, python, dtype, opset):
    if toolchain == "rknn" and dtype == np.uint16:
        pytest.skip("RKNN takes no 16 bits")
    net, convolve = Network(dtype), "Conv<pads = [1, 1, 1, 1]>"
    rectified = net.rounded(net.node(convolve, net.rounded("x"), net.weight(4, 4, 3, 3, axis=0)), 0.0, 1.0)
    on_host = net.rounded(net.node("Tan", rectified))
    result = net.rounded(net.node(convolve, on_host, net.weight(4, 4, 3, 3, axis=0)))
    model = net.model("(float[1, 4, 6, width] x) => (float[1, 4, 6, width] y)", result, opset)
    target = graphgear.Target(toolchain, lacks=["Tan"])
    graphgear.compile(model, dims={"width": 8}, target=target).save(tmp_path / "in.gears")
    built = graphgear.build(tmp_path / "in.gears", tmp_path / "out", python=python, separate=True, max_repairs=0)
    assert [block.verdict for block in built.blocks] == ["taken", "host", "taken"]
    assert not [block for block in built.blocks if {"Conv", "all"} & block.on_cpu.keys()]
    assert graphgear.verify(model, tmp_path / "out", python=python).passed


def test_quantised_gears_share_their_weights(tmp_path, toolchain, python):
    if toolchain == "nncase":
        pytest.skip("a .kmodel serves one shape")
    net = Network()
    wide = net.rounded(net.node("Conv", net.rounded("x"), net.weight(256, 4, 1, 1, axis=0)))
    result = net.rounded(net.node("Conv<pads = [1, 1, 1, 1]>", wide, net.weight(128, 256, 3, 3, axis=0)), -32.0, 32.0)
    model, bundle = net.model("(float[1, 4, 6, width] x) => (float[1, 128, 6, width] y)", result, 19), tmp_path / "in"
    graphgear.compile(model, dims={"width": [8, 16]}, on_miss="mask", target=toolchain).save(bundle)
    built = graphgear.build(bundle, tmp_path / "out", python=python)
    assert json.loads((tmp_path / "out/plan.json").read_text())["shared_binary"]
    assert built.bytes < 2 * 256 * 128 * 9  # Two copies of the largest weight.
    if toolchain == "rknn":
        assert graphgear.verify(model, tmp_path / "out", python=python).passed


def test_nncase_tells_what_it_leaves_on_the_cpu(tmp_path, toolchain, python):
    if toolchain != "nncase":
        pytest.skip("the others tell it in other ways")
    net = Network()
    integers = net.constant(np.arange(-120, 120, 15, np.int8).reshape(4, 4, 1, 1))
    large = net.node("DequantizeLinear", integers, net.constant(np.float32(2)))  # As it is, it would stay on the CPU.
    convolved = net.rounded(net.node("Conv", net.rounded("x"), large), -2000.0, 2000.0)
    in_floats = net.node(
        "Conv",
        net.node("Cos", net.node("Div", convolved, net.constant(np.float32(1000)))),
        net.constant(np.ones((4, 4, 1, 1), np.float32)),
    )
    model = net.model("(float[1, 4, 6, 8] x) => (float[1, 4, 6, 8] y)", in_floats)
    graphgear.compile(model, target="nncase").save(tmp_path / "in.gears")
    (block,) = graphgear.build(tmp_path / "in.gears", tmp_path / "out", python=python).blocks
    assert block.on_cpu == {"Cos": 1, "Conv": 1}


@pytest.fixture(scope="module")
def for_nncase(tmp_path_factory):
    return quantised_bundle(tmp_path_factory.mktemp("quantised") / "in.gears", cnn(), [16], target="nncase")


def test_other_roundings_pass_even_where_the_tolerance_is_far_too_fine(tmp_path, faulty, for_nncase):
    built = graphgear.build(for_nncase, tmp_path / "out", python=faulty({}).python, tolerance=1e-6, max_repairs=0)
    assert built.blocks[-1].largest_error > 1e-3


@pytest.mark.parametrize(
    "fault",
    [{"Sigmoid": "Softplus"}, {"Relu": "Tanh"}, {"Expand Mul": "skip"}],
    ids=["a wrong node", "a kernel that saturates", "a mask that is lost"],
)
def test_a_fault_is_not_taken_for_rounding(tmp_path, faulty, for_nncase, fault):
    with pytest.raises(graphgear.BuildError, match="wrongly") as refusal:
        graphgear.build(for_nncase, tmp_path / "out", python=faulty(fault).python, max_repairs=0)
    assert next(iter(fault)).split()[-1] in refusal.value.build.blocks[-1].node


def test_a_wrong_node_among_integers_is_repaired(tmp_path, faulty, for_nncase):
    python = faulty({"Sigmoid": "Softplus"}).python
    (repair,) = graphgear.build(for_nncase, tmp_path / "out", python=python).repairs
    assert "gate" in repair.node
    assert not repair.heavy
    assert_answers_as_the_bundle(tmp_path / "out", for_nncase, python)


def test_export_gives_nncase_floats_and_ranges(tmp_path):
    net = Network()
    convolved = net.node("Conv", net.rounded("x"), net.weight(3, 4, 1, 1, axis=0))
    rectified = net.rounded(convolved, 0.0, 5.1)  # The grid stands for a Relu.
    model = net.model("(float[1, 4, 6, 8] x) => (float[1, 3, 6, 8] y)", rectified)
    graphgear.compile(model, target="nncase").save(tmp_path / "in.gears")
    graphgear.export(tmp_path / "in.gears", tmp_path / "out")
    floats, (request,) = onnx.load(tmp_path / "out/nncase/block-000.onnx"), requests(8)
    assert [node.op_type for node in floats.graph.node] == ["Conv", "Clip"]
    assert relative_error(run(floats, request)[0], run(model, request)[0]) < 0.03
    listed = json.loads((tmp_path / "out/nncase/block-000.json").read_text())["Outputs"]
    ranges = {each["Name"]: [(pair["Min"], pair["Max"]) for pair in each["DataRange"]] for each in listed}
    (convolution, _), scales = floats.graph.node, net.constants["k3"]
    np.testing.assert_allclose(ranges[convolution.input[1]], np.outer(scales, [-128, 127]))
    np.testing.assert_allclose(ranges[convolution.output[0]], [(0, 5.1)], rtol=1e-6)
