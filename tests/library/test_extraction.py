import onnx
import pytest
from support.models import assert_same, noise, parse, run

import graphgear
from graphgear import ir, passes

MODEL = parse(
    """g (float[n, 4] x, float[4] bias) => (float[n, 4] y) {
        [project] product = MatMul(x, w)
        [activate] active = Relu(product)
        y = Add(active, bias)
    }""",
    w=noise(4, 4),
)


@pytest.fixture
def program():
    return graphgear.load(MODEL)


def test_two_halves_make_the_whole(tmp_path, program):
    before = ir.to_text(program)
    graphgear.save(passes.extract(program, outputs=["product"]), tmp_path / "head.onnx")
    graphgear.save(passes.extract(program, inputs=["project:0"]), tmp_path / "tail.onnx")
    assert ir.to_text(program) == before
    assert onnx.helper.printable_value_info(onnx.load(tmp_path / "tail.onnx").graph.input[0]) == "%product[FLOAT, nx4]"
    x, bias = noise(3, 4), noise(4)
    (product,) = run(tmp_path / "head.onnx", {"x": x})
    assert_same(run(tmp_path / "tail.onnx", {"product": product, "bias": bias}), run(MODEL, {"x": x, "bias": bias}))


def test_a_middle_has_only_its_own_nodes(program):
    middle = passes.extract(program, inputs=["product"], outputs=["active"]).main
    assert ([p.name for p in middle.parameters], [node.name for node in middle.nodes]) == (["product"], ["activate"])


def test_an_input_that_nothing_needs_is_refused(program):
    with pytest.raises(graphgear.UsageError, match='no output depends on "active"'):
        passes.extract(program, inputs=["active"], outputs=["product"])


def test_values_and_nodes_are_found_by_name(program):
    assert ir.find_node(program, "project").inputs == [ir.find_value(program, "x"), ir.find_value(program, "w")]
    assert ir.find_value(program.main, "active").producer is ir.find_node(program.main, "activate")


@pytest.mark.parametrize(
    ("find", "typo", "meant"), [(ir.find_value, "prodct", "product"), (ir.find_node, "projet", "project")]
)
def test_a_misspelt_name_gets_a_suggestion(program, find, typo, meant):
    with pytest.raises(graphgear.UsageError, match=f"Did you mean {meant}"):
        find(program, typo)
