"""Sizes that data decides: bounds of their own, gears of their own, and host blocks."""

import json

import numpy as np
import onnx
import pytest
from support.masking import MaskedOutputs
from support.models import all_nodes, assert_same, noise, operators, parse, run, session
from support.speech import spread_model, spread_request

import graphgear


def blocks_of(masked):
    return json.loads((masked.bundle / "plan.json").read_text())["blocks"]


def host_operators(masked):
    return {name for block in blocks_of(masked) if block.get("host") for name in block["operators"]}


@pytest.mark.parametrize(
    "body",
    [
        "places = NonZero(hit) y = Cast<to = 1>(places)",
        "y = Compress<axis = 0>(x, row_hit)",
        "kept = Compress<axis = 0>(x, row_hit) y = Softmax<axis = 0>(kept)",
        "places = NonZero(hit) at = Transpose(places) old = GatherND(x, at) new = Exp(old) y = ScatterND(x, at, new)",
    ],
)
def test_a_selection_is_static_with_no_flag(tmp_path, body):
    model = parse(f"""
        g (float[n, 3] x) => (float[?, ?] y) <float limit = {{0.3}}, int64 first = {{0}}> {{
            hit = Greater(x, limit)
            row_hit = Gather<axis = 1>(hit, first)
            {body}
        }}""")
    masked = MaskedOutputs(tmp_path, model, {"n": [3, 7]})
    assert len(blocks_of(masked)) == 2
    assert not host_operators(masked)
    for n in range(1, 8):
        for offset in (0, -9, 9):
            masked.assert_answers({"x": noise(n, 3, seed=n) + offset})


@pytest.mark.parametrize(
    "body",
    [
        "y = Slice(x, k, far)",
        "y = Slice(x, start, k)",
        "end = Add(k, two) y = Slice(x, k, end)",
        "part = Slice(x, k, far) y = Softmax(part)",
    ],
)
def test_a_slice_at_a_fed_position_is_static(tmp_path, body):
    model = parse(f"""
        g (float[n] x, int64[1] k) => (float[?] y)
        <int64[1] start = {{0}}, int64[1] two = {{2}}, int64[1] far = {{9999}}> {{ {body} }}""")
    masked = MaskedOutputs(tmp_path, model, {"n": 6})
    assert not host_operators(masked)
    for n in (1, 4, 6):
        for k in range(-8, 8):
            masked.assert_answers({"x": noise(n), "k": np.array([k])})


def test_a_fed_count_is_bounded_by_its_axis_and_refused_past_the_real_one(tmp_path):
    model = parse("g (float[n] x, int64[1] k) => (float[?] y, int64[?] at) { y, at = TopK(x, k) }")
    masked = MaskedOutputs(tmp_path, model, {"n": 6})
    assert not host_operators(masked)
    for k in range(5):
        masked.assert_answers({"x": noise(4), "k": np.array([k])})
    for k in (-1, 5, 7):
        masked.assert_refuses({"x": noise(4), "k": np.array([k])}, "cannot run on this request")


def test_an_unbounded_size_gets_gears_and_what_follows_is_shared_by_the_outer_gears(tmp_path):
    masked = MaskedOutputs(tmp_path, spread_model(), {"n": [2, 3, 5]}, inner_dims=[4, 12])
    assert operators(masked.bundle)["MatMul"] == 3 * 2
    assert operators(masked.bundle)["Conv"] == 2
    assert [node.op_type for node in all_nodes(onnx.load(masked.file).graph)].count("Conv") == 2
    for lengths in [(1,), (2, 2), (4, 1), (1, 0, 2), (3, 3, 3, 3), (1, 1, 0, 1, 1)]:
        masked.assert_answers(spread_request(*lengths))
    masked.assert_refuses(spread_request(0, 0))


@pytest.mark.parametrize("gears", [[12], [4, 12]])
def test_past_the_largest_gear_the_error_gives_the_size_that_was_needed(tmp_path, gears):
    masked = MaskedOutputs(tmp_path, spread_model(), {"n": 4}, inner_dims={"frames:0": gears})
    masked.assert_answers(spread_request(5, 6))
    masked.assert_refuses(spread_request(9, 8), "(?s)(frames:0.*17|17.*frames:0)")
    assert masked.session.counts.inner == {"frames:0": {11: 1, 17: 1}}
    masked.session.write_traffic(tmp_path / "traffic.csv")
    assert (tmp_path / "traffic.csv").read_text() == "n,inner frames:0,count\n2,11,1\n2,17,1\n"


@pytest.mark.dynamic("MatMul")
def test_without_gears_an_unbounded_size_is_still_answered_and_the_warning_names_the_flag(tmp_path):
    with pytest.warns(graphgear.GraphgearWarning, match="--inner-dim frames:0="):
        masked = MaskedOutputs(tmp_path, spread_model(), {"n": 4})
    masked.assert_answers(spread_request(50, 2, 7))
    (heavy,) = [block for block in blocks_of(masked) if "Conv" in block["operators"]]
    assert (heavy["static"], heavy.get("host")) == (False, None)


def test_gears_tighten_a_bound_of_its_own(tmp_path):
    model = parse("g (bool[n] x) => (float[1, ?] y) { at = NonZero(x) f = Cast<to = 1>(at) y = Softmax(f) }")
    masked = MaskedOutputs(tmp_path, model, {"n": 9}, inner_dims=[2, 4])
    for count in range(5):
        masked.assert_answers({"x": np.arange(8)[::-1] < count})
    masked.assert_refuses({"x": np.arange(8) < 5}, "largest gear")


def test_sizes_that_follow_from_one_number_are_one_inner_size(tmp_path):
    model = parse("""
        g (int64 k) => (float[?] y) <int64 zero = {0}, int64 one = {1}, int64[1] two = {2}> {
            steps = Range(zero, k, one)
            floats = Cast<to = 1>(steps)
            twice = Concat<axis = 0>(floats, floats)
            shape = Mul(k, two)
            ones = ConstantOfShape<value = float[1] {1}>(shape)
            sum = Add(twice, ones)
            y = Softmax(sum)
        }""")
    masked = MaskedOutputs(tmp_path, model, None, inner_dims=[2, 5])
    assert operators(masked.bundle)["Softmax"] == 2
    for k in range(6):
        masked.assert_answers({"k": np.array(k)})
    masked.assert_refuses({"k": np.array(-1)})


def test_two_inner_sizes_choose_their_gears_apart(tmp_path):
    model = parse("""
        g (float[n] x, int64[1] a, int64[1] b) => (float[?] first, float[?] second, float[?] both) {
            mean = ReduceMean(x)
            first = Expand(mean, a)
            total = ReduceSum(first)
            second = Expand(total, b)
            joined = Concat<axis = 0>(first, second, x)
            both = Softmax(joined)
        }""")
    masked = MaskedOutputs(tmp_path, model, {"n": [2, 4]}, inner_dims={"first": [2, 4], "second:0": [3, 6]})
    for n, a, b in [(1, 1, 1), (2, 4, 2), (3, 2, 6), (4, 3, 4)]:
        masked.assert_answers({"x": noise(n), "a": np.array([a]), "b": np.array([b])})


@pytest.mark.parametrize(
    ("inner_dims", "message"), [({"nothing": [4]}, "no inner size.*nothing(?s:.*)frames:0"), ([0, 4], "above 0")]
)
def test_bad_inner_gears_are_refused(inner_dims, message):
    with pytest.raises(graphgear.GearError, match=message):
        graphgear.compile(spread_model(), dims={"n": 4}, on_miss="mask", inner_dims=inner_dims)


def test_unique_runs_in_a_host_block_between_static_ones(tmp_path):
    model = parse("""
        g (float[n] x) => (float[?] y, int64[n] back) {
            rounded = Round(x)
            values, first, back, counts = Unique(rounded)
            weights = Cast<to = 1>(counts)
            weighted = Mul(values, weights)
            y = Softmax(weighted)
        }""")
    masked = MaskedOutputs(tmp_path, model, {"n": 9})
    assert [block.get("host", False) for block in blocks_of(masked)] == [False, True, False]
    for n in range(1, 10):
        masked.assert_answers({"x": noise(n, seed=n)})


def test_an_operator_with_no_rule_is_refused_unless_it_may_run_on_the_host(tmp_path):
    model = parse(
        'g (float[1, n, n] x) => (float[1, ?, ?] y) { y = Resize<mode = "linear", antialias = 1>(x, , scales) }',
        scales=np.float32([1, 0.5, 0.5]),
    )
    with pytest.raises(graphgear.MaskError, match="--on-host Resize"):
        graphgear.compile(model, dims={"n": 4}, on_miss="mask")
    masked = MaskedOutputs(tmp_path, model, {"n": 4}, on_host=["Resize"])
    assert "Resize" in host_operators(masked)
    masked.assert_answers({"x": noise(1, 3, 3)})


def test_an_output_that_is_no_tensor_is_made_on_the_host(tmp_path):
    model = parse(
        """g (float[n, 2] x) => (seq(map(int64, float)) y) {
            p = Softmax(x)
            y = ai.onnx.ml.ZipMap<classlabels_int64s = [3, 4]>(p)
        }""",
        domains={"ai.onnx.ml": 1},
    )
    graphgear.compile(model, dims={"n": 4}, on_miss="mask").save(tmp_path / "out.gears")
    feeds = {"x": noise(3, 2)}
    assert graphgear.Session(tmp_path / "out.gears").run(None, feeds) == run(model, feeds)


def test_a_branch_whose_arms_differ_in_size_is_bounded_by_the_larger(tmp_path):
    model = parse("""
        g (float[n] x, bool flag) => (float[?] y) {
            either = If(flag) <
                then_branch = a () => (float[?] twice) { twice = Concat<axis = 0>(x, x) },
                else_branch = b () => (float[?] some) {
                    zero = Constant<value = float {0}>()
                    hit = Greater(x, zero)
                    some = Compress<axis = 0>(x, hit)
                }>
            y = Softmax(either)
        }""")
    masked = MaskedOutputs(tmp_path, model, {"n": 5})
    assert "Softmax" not in host_operators(masked)
    for n in range(1, 6):
        for flag in (False, True):
            masked.assert_answers({"x": noise(n, seed=n), "flag": np.array(flag)})


def test_what_a_loop_gathers_is_bounded_by_its_limit(tmp_path):
    model = parse("""
        g (float[n] x) => (float[?, n] y) <int64 most = {100}, bool go = {1}, float half = {0.5}, float one = {1}> {
            last, rows = Loop(most, go, x) <
              body = b (int64 i, bool c, float[n] v) => (bool on, float[n] w, float[n] r) {
                w = Mul(v, half)
                r = Identity(w)
                size = ReduceL1<keepdims = 0>(w)
                on = Greater(size, one)
            }>
            y = Softmax<axis = 0>(rows)
        }""")
    masked = MaskedOutputs(tmp_path, model, {"n": 5})
    assert "Softmax" not in host_operators(masked)
    for n in (1, 3, 5):
        masked.assert_answers({"x": noise(n) * 40})


@pytest.mark.parametrize(
    "body", ["r = RandomNormalLike<seed = 3.0>(x) y = Add(x, r)", "y = RandomNormalLike<seed = 3.0>(x)"]
)
def test_a_seeded_generator_draws_the_originals_numbers_across_gears(tmp_path, body):
    model = parse(f"g (float[2, n] x) => (float[2, n] y) {{ {body} }}")
    masked, original = MaskedOutputs(tmp_path, model, {"n": [3, 8]}), session(model)
    for n in (2, 7, 3, 8, 2):
        feeds = {"x": noise(2, n)}
        assert_same(masked.session.run(None, feeds), original.run(None, feeds))


def test_each_gear_of_one_file_draws_as_a_session_of_the_original_does(tmp_path):
    model = parse("g (float[2, n] x) => (float[2, n] y) { r = RandomNormalLike<seed = 3.0>(x) y = Add(x, r) }")
    one_file = session(MaskedOutputs(tmp_path, model, {"n": [3, 8]}).file)
    small, large = session(model), session(model)
    for n in (2, 7, 3, 8, 2):
        feeds = {"x": noise(2, n)}
        assert_same(one_file.run(None, feeds), (small if n <= 3 else large).run(None, feeds))


def test_an_unseeded_generator_stays_in_the_static_block(tmp_path):
    model = parse("g (float[n] x) => (float[n] y) { r = RandomNormalLike(x) y = Softmax(r) }")
    masked = MaskedOutputs(tmp_path, model, {"n": 8})
    assert not host_operators(masked)
    for each in masked.runs:
        (first,), (second,) = each(None, {"x": noise(5)}), each(None, {"x": noise(5)})
        assert first.shape == (5,)
        assert first.sum() == pytest.approx(1)
        assert not np.array_equal(first, second)
