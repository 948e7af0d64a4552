import json

import numpy as np
import pytest
from support.models import Outputs, noise, operators, parse

import graphgear
from graphgear import Target
from graphgear.targets import rewrites

WEIGHT = noise(4, 4)
PRODUCTS = """
    g (float[n, 4] x) => (float[n, 4] y) {
        a = MatMul(x, w)
        b = Reciprocal(a)
        y = MatMul(b, w)
    }"""


def plan_of(bundle):
    return json.loads((bundle / "plan.json").read_text())


def placed(bundle):
    """Each block's operators, and whether it is for the host."""
    return [(sorted(block["operators"]), block.get("host", False)) for block in plan_of(bundle)["blocks"]]


def test_every_gear_is_rewritten_and_the_plan_names_the_target(tmp_path):
    target = Target("mine", rewrites=[rewrites.reciprocal_as_division])
    made = Outputs(tmp_path, parse(PRODUCTS, w=WEIGHT), {"x": noise(2, 4)}, {"x": noise(3, 4)}, target=target)
    assert made.operators == {"MatMul": 4, "Div": 2}
    assert plan_of(made.bundle)["target"] == "mine"


def test_what_a_target_lacks_goes_to_a_host_block(tmp_path):
    made = Outputs(tmp_path, parse(PRODUCTS, w=WEIGHT), {"x": noise(2, 4)}, target=Target("mine", lacks=["Reciprocal"]))
    assert placed(made.bundle) == [(["MatMul"], False), (["Reciprocal"], True), (["MatMul"], False)]


@pytest.mark.parametrize(
    ("inputs", "outputs", "nodes"),
    [
        (", float[n] unread", "", ""),
        ("", ", int64[2] shape", "shape = Shape(x)"),
        ("", ", float[n, 4] again", "again = Identity(y)"),
        ("", ", float[n, 4] echo", "echo = Identity(x)"),
    ],
)
def test_a_block_has_no_port_that_a_toolchain_would_drop(tmp_path, inputs, outputs, nodes):
    model = parse(f"g (float[n, 4] x{inputs}) => (float[n, 4] y{outputs}) {{ y = MatMul(x, w) {nodes} }}", w=WEIGHT)
    feeds = {"x": noise(2, 4)} | ({"unread": noise(2)} if inputs else {})
    (block,) = plan_of(Outputs(tmp_path, model, feeds, target="rknn").bundle)["blocks"]
    assert (len(block["inputs"]), len(block["outputs"])) == (1, 1)


@pytest.mark.parametrize(
    ("nodes", "is_on_host"),
    [
        ("a = MatMul(x, w)  b = Add(a, ones)  y = MatMul(b, w)", False),
        ("a = MatMul(x, w)  cut = Sin(a)  b = Add(cut, ones)  y = MatMul(b, w)", False),
        ("a = MatMul(x, w)  c = Add(a, ones)  cut = Sin(c)  b = Add(cut, ones)  y = MatMul(b, w)", True),
        ("a = MatMul(x, w)  y = Neg(ones)", True),
    ],
)
def test_a_constant_that_is_too_large_to_store_is_no_output_of_the_accelerator(tmp_path, nodes, is_on_host):
    ones = "ones = ConstantOfShape<value = float[1] {1}>(large)"
    model = parse(f"g (float[2000, 4] x) => (a, y) {{ {ones}  {nodes} }}", w=WEIGHT, large=[2000, 4])
    made = Outputs(tmp_path, model, {"x": noise(2000, 4)}, tolerance=1e-5, target=Target("mine", lacks=["Sin"]))
    blocks = [(block, operators(made.bundle / block["file"])) for block in plan_of(made.bundle)["blocks"]]
    ((block, kinds),) = [(block, kinds) for block, kinds in blocks if "ConstantOfShape" in kinds]
    assert block.get("host", False) == is_on_host
    assert is_on_host or "Add" in kinds


def test_each_gear_of_an_inner_size_is_rewritten(tmp_path):
    text = """
        g (float[n, 4] x, bool[n] keep) => (float[k, 4] y) {
            rows = Compress<axis=0>(x, keep)
            a = MatMul(rows, w)
            y = Reciprocal(a)
        }"""
    model, path = parse(text, w=WEIGHT), tmp_path / "out.gears"
    graphgear.compile(model, dims={"n": [8, 16]}, on_miss="mask", inner_dims={"rows": [2, 4]}, target="nncase").save(
        path
    )
    operators = [name for names, _ in placed(path) for name in names]
    assert "Reciprocal" not in operators
    assert operators.count("Div") == 2
    x, keep = noise(5, 4), np.array([True, False, True, True, False])
    np.testing.assert_allclose(
        graphgear.Session(path).run(None, {"x": x, "keep": keep})[0], 1 / (x[keep] @ WEIGHT), 1e-4
    )


def transposing(b, node):
    return b.Transpose(node.inputs[0]) if node.kind == "Reciprocal" else None


def endless(b, node):
    return b.Reciprocal(b.Neg(node.inputs[0])) if node.kind == "Reciprocal" else None


@pytest.mark.parametrize(
    ("rewrite", "message"),
    [(transposing, r"gave float\[4, 2\] in the place of float\[2, 4\]"), (endless, "do not come to an end")],
)
def test_a_faulty_rewrite_is_named(rewrite, message):
    with pytest.raises(graphgear.InvariantError, match=message) as caught:
        graphgear.compile(parse(PRODUCTS, w=WEIGHT), dims={"n": 2}, target=Target("mine", rewrites=[rewrite]))
    assert rewrite.__name__ in str(caught.value)


def test_an_unknown_target_is_refused_with_the_known_ones():
    with pytest.raises(graphgear.UsageError, match="qnn, rknn, nncase"):
        graphgear.compile(parse(PRODUCTS, w=WEIGHT), dims={"n": 2}, target="tpu")
