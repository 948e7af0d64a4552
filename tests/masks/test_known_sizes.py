"""Sizes that look as if data decided them, but follow from the request's. Each kind has a near miss."""

import itertools
import json

import numpy as np
import onnx
import pytest
from support.masking import MaskedOutputs
from support.models import assert_same, noise, parse, run

import graphgear
from graphgear.sizes.arithmetic import floor_div, remainder, substitute
from graphgear.sizes.expressions import symbol


def plan_of(masked):
    return json.loads((masked.bundle / "plan.json").read_text())


def is_static(masked):
    """Light work on a size without a bound would go to a host block."""
    return not masked.compiled.dynamic and not any(block.get("host") for block in plan_of(masked)["blocks"])


def inner_sizes(masked):
    return plan_of(masked)["gears"][0]["masks"].get("inner", [])


def appending(join, *, start="SequenceEmpty<dtype = 1>()", item="Identity(new)", position=""):
    return parse(f"""
        g (float[n, 2, 3] x, float[2, 3] h) => (float[] y)
        <int64 zero = {{0}}, int64[1] top = {{0}}, bool yes = {{1}}> {{
            shape = Shape(x)
            count = Gather(shape, zero)
            begun = {start}
            last, list = Loop(count, yes, h, begun) <body = step (
                int64 i, bool on, float[2, 3] state, seq(float) sofar
            ) => (bool again, float[2, 3] new, seq(float) more) {{
                row = Gather(x, i)
                new = Add(state, row)
                trip = Unsqueeze(i, top)
                item = {item}
                more = SequenceInsert(sofar, item{position})
                again = Identity(on)
            }}>
            joined = ConcatFromSequence<{join}>(list)
            y = Softmax<axis = 1>(joined)
        }}""")


@pytest.mark.parametrize(
    ("join", "item"),
    [
        ("axis = 1, new_axis = 1", "Identity(new)"),
        ("axis = -1, new_axis = 1", "Identity(new)"),
        ("axis = 1", "Unsqueeze(new, top)"),
        ("axis = 0", "Unsqueeze(new, top)"),
    ],
)
def test_a_list_that_a_counted_loop_appends_to_is_static(tmp_path, join, item):
    masked = MaskedOutputs(tmp_path, appending(join, item=item), {"n": [5]}, full_check=False)
    assert is_static(masked)
    for n in (1, 3, 5):
        masked.assert_answers({"x": noise(n, 2, 3), "h": noise(2, 3)})
    masked.assert_refuses({"x": noise(0, 2, 3), "h": noise(2, 3)})


def test_such_a_list_may_begin_with_an_item(tmp_path):
    masked = MaskedOutputs(tmp_path, appending("axis = 1", start="SequenceConstruct(h)"), {"n": [4]}, full_check=False)
    assert is_static(masked)
    for n in (0, 1, 4):
        masked.assert_answers({"x": noise(n, 2, 3), "h": noise(2, 3)})


@pytest.mark.parametrize(
    "change",
    [
        {},
        pytest.param({"position": ", zero"}, marks=pytest.mark.dynamic),
        pytest.param({"item": "Slice(row, top, trip)"}, marks=pytest.mark.dynamic),
    ],
)
def test_past_the_unroll_limit_only_a_list_of_like_items_in_order_is_static(tmp_path, change):
    model = appending("axis = 0", **change)
    compiled = graphgear.compile(model, dims={"n": [4]}, unroll_limit=2)
    assert bool(compiled.dynamic) == bool(change)
    compiled.save(tmp_path / "m.gears")
    feeds = {"x": noise(4, 2, 3), "h": noise(2, 3)}
    assert_same(graphgear.Session(tmp_path / "m.gears").run(None, feeds), run(model, feeds), 1e-5)


def ranging(middle):
    return parse(f"""
        g (float[n] x) => (float[?] y)
        <int64 zero = {{0}}, int64 one = {{1}}, int64 two = {{2}}, int64 end = {{-1}}, int64[1] from = {{1}},
         int64[1] to = {{99}}, int64[1] axis = {{0}}, int64[1] step = {{2}}, float[1] lead = {{-1}}> {{
            n = Size(x)
            whole = Range(one, n, one)
            floats = Cast<to = 1>(whole)
            {middle}
            last = Gather(places, end)
            limit = Cast<to = 7>(last)
            counted = Range(end, limit, one)
            numbers = Cast<to = 1>(counted)
            y = Softmax(numbers)
        }}""")


@pytest.mark.parametrize(
    ("middle", "least"),
    [
        ("places = Mul(whole, two)", 2),
        ("part = Slice(floats, from, to, axis, step) places = Concat<axis = 0>(lead, part)", 0),
    ],
)
def test_a_range_whose_limit_is_read_from_a_range_is_static(tmp_path, middle, least):
    masked = MaskedOutputs(tmp_path, ranging(middle), {"n": [7]})
    assert is_static(masked)
    assert not inner_sizes(masked)
    for n in range(8):
        (masked.assert_answers if n >= least else masked.assert_refuses)({"x": noise(n)})


def test_a_limit_that_data_is_added_to_stays_an_inner_size(tmp_path):
    masked = MaskedOutputs(tmp_path, ranging("top = ReduceMax(x) places = Add(floats, top)"), {"n": [7]})
    assert not is_static(masked)
    masked.assert_answers({"x": np.float32([1, 30, 2])})


def test_inner_gears_for_a_model_without_inner_sizes_only_warn():
    with pytest.warns(graphgear.GraphgearWarning, match="--inner-dim has no effect"):
        graphgear.compile(ranging("places = Mul(whole, two)"), dims={"n": [7]}, on_miss="mask", inner_dims=[96])


@pytest.mark.parametrize(("operator", "longest"), [("Add", 3), ("Sub", 20)])
def test_a_slice_from_a_fed_offset_is_no_longer_than_its_span(tmp_path, operator, longest):
    model = parse(f"""
        g (float[n] x, float[2, 40] table, int64[1] k) => (float[2, ?] y)
        <int64[1] axis = {{-1}}, int64[1] step = {{2}}> {{
            n = Shape(x)
            end = {operator}(k, n)
            part = Slice(table, k, end, axis, step)
            y = Softmax(part)
        }}""")
    masked = MaskedOutputs(tmp_path, model, {"n": [6]})
    assert longest_inner(masked) == longest
    for k in (-50, -42, -7, -3, 0, 2, 37, 45):
        for n in (1, 6):
            masked.assert_answers({"x": noise(n), "table": noise(2, 40), "k": np.array([k])})


def longest_inner(masked):
    (block,) = masked.bundle.glob("*.onnx")
    return onnx.load(block, load_external_data=False).graph.output[0].type.tensor_type.shape.dim[1].dim_value


def masking_by_lengths(use):
    return parse(f"""
        g (float[2, n] x, int64[2] lengths) => (float[2, ?] y)
        <int64 zero = {{0}}, int64 one = {{1}}, int64[1] inner = {{1}}, float low = {{-9}}> {{
            longest = ReduceMax<keepdims = 0>(lengths)
            places = Range(zero, longest, one)
            ends = Unsqueeze(lengths, inner)
            real = Less(places, ends)
            kept = Where(real, x, low)
            turned = Transpose(x)
            y = {use}
        }}""")


def test_a_mask_up_to_the_largest_length_is_bounded_by_what_reads_it(tmp_path):
    masked = MaskedOutputs(tmp_path, masking_by_lengths("MatMul(kept, turned)"), {"n": [5]})
    assert is_static(masked)
    for n in (1, 3, 5):
        for longest in (1, 2, 3, 5, 6, 1000):
            feeds = {"x": noise(2, n), "lengths": np.array([1, longest])}
            (masked.assert_answers if longest in (1, n) else masked.assert_refuses)(feeds)


def test_a_mask_that_is_only_broadcast_may_be_of_any_length(tmp_path):
    masked = MaskedOutputs(tmp_path, masking_by_lengths("Relu(kept)"), {"n": [5]})
    assert not is_static(masked)
    masked.assert_answers({"x": noise(2, 1), "lengths": np.array([1, 50])})


@pytest.mark.parametrize(("scale", "inner"), [(1, 1), (2, 2)])
def test_an_axis_that_is_scaled_by_one_keeps_its_size_beside_a_fed_ratio(tmp_path, scale, inner):
    model = parse(f"""
        g (float[1, 2, 4, n] x, float[1] ratio) => (float[1, 2, ?, ?] y) <float[1] fixed = {{{scale}}}> {{
            scales = Concat<axis = 0>(ratio, fixed)
            small = Resize<mode = "linear", axes = [3, 2]>(x, "", scales)
            y = Softmax<axis = 2>(small)
        }}""")
    masked = MaskedOutputs(tmp_path, model, {"n": [6]}, inner_dims=[12])
    assert len(inner_sizes(masked)) == inner
    for n, ratio in ((6, 0.5), (5, 2), (3, 1)):
        masked.assert_answers({"x": noise(1, 2, 4, n), "ratio": np.float32([ratio])})


def test_a_factor_of_both_cancels_in_a_quotient():
    a, b, c = (symbol(name, 0, 9) for name in "abc")
    assert floor_div(3 * a * b, 2 * a) == floor_div(3 * b, 2)
    assert floor_div(a * b, a * c) == floor_div(b, c)
    assert floor_div((a + 1) * b, 2 * a + 2) == floor_div(b, 2)
    assert remainder(a * b, 2 * a) == a * remainder(b, 2)
    for offset in (0, 1):
        for at_a, at_b, at_c in itertools.product((-2, 1, 3), (-7, 0, 5), (-3, 2)):
            x, y, z = (symbol(name, -9, 9) for name in "xyz")
            values = {x.atom: at_a, y.atom: at_b, z.atom: at_c}
            found = [substitute(divide(x * y + offset, x * z), values) for divide in (floor_div, remainder)]
            assert tuple(found) == divmod(at_a * at_b + offset, at_a * at_c)
