"""Which requests masked gears serve, split and refuse."""

import json

import numpy as np
import pytest
from support.masking import MaskedOutputs
from support.models import assert_same, noise, parse, run

import graphgear

SOFTMAX = "g (float[batch, n] x) => (float[batch, n] y) { y = Softmax<axis = 1>(x) }"


def test_every_size_up_to_the_largest_gear_is_served_and_no_more(tmp_path):
    masked = MaskedOutputs(tmp_path, parse(SOFTMAX), {"batch": 2, "n": [3, 6]})
    for batch in range(3):
        for n in range(7):
            masked.assert_answers({"x": noise(batch, n)})
    masked.assert_refuses({"x": noise(1, 7)}, r"(?s)no gear takes.*x=\[0..2, 0..6\]")
    counts = masked.session.counts
    assert [counter.total() for counter in counts] == [2, 19, 1]


def test_shapes_that_the_original_refuses_are_refused(tmp_path):
    model = parse("""
        g (float[n] x) => (float[half, 2] pairs, float total) {
            shape = Constant<value = int64[2] {-1, 2}>()
            pairs = Reshape(x, shape)
            total = ReduceSum<keepdims = 0>(x)
        }""")
    masked = MaskedOutputs(tmp_path, model, {"n": 7})
    masked.assert_answers({"x": noise(4)})
    masked.assert_refuses({"x": noise(5)}, "(?s)cannot run on.*Reshape")


def test_a_derived_axis_must_follow_its_formula(tmp_path):
    model = parse("""
        g (float[past] old, float[n] new, float["past + n"] weights) => (float y) {
            all = Concat<axis = 0>(old, new)
            y = MatMul(all, weights)
        }""")
    masked = MaskedOutputs(tmp_path, model, {"past": [4, 8], "n": [1, 3]})
    for past, n in [(0, 1), (0, 3), (3, 2), (5, 1), (8, 3)]:
        masked.assert_answers({"old": noise(past), "new": noise(n, seed=1), "weights": noise(past + n, seed=2)})
    masked.assert_refuses({"old": noise(2), "new": noise(2), "weights": noise(5)}, "no gear takes")


@pytest.mark.parametrize("form", ["bundle", "file"])
def test_a_large_batch_is_served_in_parts(tmp_path, form):
    masked = MaskedOutputs(tmp_path, parse(SOFTMAX), {"batch": [1, 4], "n": 5})
    feeds = {"x": noise(9, 3)}
    assert_same(graphgear.Session(getattr(masked, form)).run(None, feeds), run(parse(SOFTMAX), feeds), 1e-6)


@pytest.mark.parametrize(
    "body",
    [
        "y = Softmax<axis = 0>(x)",
        "size = Size(x) count = Cast<to = 1>(size) y = Div(x, count)",
        "axis = Constant<value = int64 {0}>() y = CumSum(x, axis)",
    ],
)
def test_a_batch_whose_rows_interact_is_not_split(tmp_path, body):
    masked = MaskedOutputs(tmp_path, parse(f"g (float[batch, 3] x) => (float[batch, 3] y) {{ {body} }}"), {"batch": 4})
    masked.assert_answers({"x": noise(3, 3)})
    masked.assert_refuses({"x": noise(5, 3)}, "no gear takes")


def test_an_exact_dimension_takes_only_the_gears_size(tmp_path):
    masked = MaskedOutputs(tmp_path, parse(SOFTMAX), {"batch": 2, "n": 5}, exact=["batch"])
    masked.assert_answers({"x": noise(2, 3)})
    masked.assert_refuses({"x": noise(1, 3)})


def test_with_nothing_to_mask_the_plan_has_no_masks(tmp_path):
    with pytest.warns(graphgear.GraphgearWarning, match="no axis is masked"):
        masked = MaskedOutputs(tmp_path, parse(SOFTMAX), {"batch": 1, "n": 1})
    assert "masking" not in json.loads((masked.bundle / "plan.json").read_text())


def test_an_output_that_is_part_of_an_input_or_a_constant_is_cropped(tmp_path):
    model = parse("""
        g (float[n] x, float[m] y) => (float[n] ones, float[k] head) {
            shape = Shape(x)
            ones = ConstantOfShape<value = float[1] {1}>(shape)
            zero = Constant<value = int64[1] {0}>()
            head = Slice(y, zero, shape)
        }""")
    masked = MaskedOutputs(tmp_path, model, {"n": 4, "m": 4})
    for n, m in [(2, 4), (4, 2), (0, 3)]:
        masked.assert_answers({"x": noise(n), "y": noise(m)})


def test_the_pass_keeps_out_whatever_the_padding_holds(tmp_path):
    program = graphgear.load(parse(SOFTMAX))
    real = graphgear.passes.mask_padding(program, {"batch": 1, "n": 8})
    assert real == ("real_sizes", {"y": (1, "n")}, ["batch == 1"], [])
    graphgear.save(program, tmp_path / "static.onnx")
    padded = np.full((1, 8), np.nan, np.float32)
    padded[:, :5] = noise(1, 5)
    (got,) = run(tmp_path / "static.onnx", {"x": padded, "real_sizes": np.array([1, 5])})
    assert_same([got[:, :5]], run(parse(SOFTMAX), {"x": noise(1, 5)}), 1e-6)
