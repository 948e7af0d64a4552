"""Type inference that rewrites nothing."""

import pytest
from support.models import noise, parse

import graphgear
from graphgear import ir, passes


def inferred(model):
    program = graphgear.load(model)
    before = ir.to_text(program, "structure")
    passes.infer_types(program)
    assert ir.to_text(program, "structure") == before
    return {value.name: str(value.type) for node in ir.all_nodes(program.main) for value in node.outputs}


def test_sizes_are_formulas_of_the_inputs_names():
    text = """g (float[batch, 2, n] x, float[batch, 3, past] old) => (y) {
        features = Conv<strides = [2], pads = [1, 1]>(x, w)
        shape = Shape(features)
        same = Reshape(features, shape)
        y = Concat<axis = 2>(old, same)
        hits = NonZero(y)
    }"""
    types = inferred(parse(text, w=noise(3, 2, 3)))
    assert types["same"] == types["features"] == "float[batch, 3, (n + 1) // 2]"
    assert (types["shape"], types["hits"]) == ("int64[3]", "int64[3, ?]")
    assert "past" in types["y"]


def test_a_size_that_a_loop_changes_is_not_known_in_its_body():
    text = """g (float[n, 2] x, int64 trips) => (y) {
        y = Loop(trips, "", x) <body = trip (int64 i, bool go, v) => (go, longer) { longer = Concat<axis = 0>(v, x) }>
    }"""
    assert inferred(parse(text)) == {"y": "float[?, 2]", "longer": "float[?, 2]"}


def test_a_node_that_cannot_run_is_named():
    with pytest.raises(graphgear.ShapeError, match='Add "y"'):
        inferred(parse("g (float[2] a, float[3] b) => (y) { y = Add(a, b) }"))
