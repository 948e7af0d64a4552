"""Reductions, inner sizes, noise, targets and pieces."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.models import assert_same, noise, parse, unoptimised
from support.tiling import Tiled

import graphgear

KERNEL = noise(2, 2, 5) / 2


def between_convolutions(body, **constants):
    text = f"a = Conv<pads = [2, 2]>(x, kernel) {body} y = Conv<pads = [3, 1]>(b, kernel)"
    return parse(f"net (float[batch,2,n] x) => (float[batch,2,?] y) {{ {text} }}", kernel=KERNEL, **constants)


def frames_model(body="b = Relu(frames)"):
    """Each input position is repeated for as many frames as its duration says."""
    return parse(
        f"""net (float[1,2,n] x, int64[n] durations) => (float[1,2,?] y, int64 total) {{
            ends = CumSum(durations, zero) starts = Sub(ends, durations) total = ReduceSum<keepdims = 0>(durations)
            frame = Range(zero, total, one) end = Unsqueeze(ends, last) start = Unsqueeze(starts, last)
            begun = GreaterOrEqual(frame, start) open = Less(frame, end) within = And(begun, open)
            path = Cast<to = 1>(within) frames = MatMul(x, path) {body} y = Conv<pads = [2, 2]>(b, kernel) }}""",
        kernel=KERNEL,
        zero=np.int64(0),
        one=np.int64(1),
        last=np.int64([1]),
    )


@pytest.mark.parametrize(
    "body",
    [
        *(
            f"r = Reduce{kind}(a, time) b = Div(a, r)"
            for kind in ("Max", "Min", "L1", "L2", "SumSquare")
        ),
        "e = Abs(a) r = ReduceSum<keepdims = 0>(e) b = Div(a, r)",
        "e = Abs(a) r = ReduceLogSum(e, time) b = Div(a, r)",
        "r = GlobalAveragePool(a) c = Sub(a, r) s = GlobalMaxPool(c) b = Div(c, s)",
        "b = Softmax(a)",
        "b = LogSoftmax(a)",
        "far = Add(a, offset) b = InstanceNormalization<epsilon = 0.1>(far, scale, scale)",
    ],
)  # fmt: skip
def test_a_reduction_counts_each_position_once(tmp_path, body):
    constants = {"time": np.int64([-1]), "offset": np.float32(500), "scale": np.float32([2, -1])}
    model = between_convolutions(body, **{name: array for name, array in constants.items() if name in body})
    tiled = Tiled(tmp_path, model, {"batch": 2, "n": 24}, tolerance=2e-3)
    for batch, length in [(1, 25), (5, 301), (3, 7)]:
        tiled.assert_answers(x=noise(batch, 2, length))


def test_a_context_that_is_joined_on_lies_only_at_the_true_start(tmp_path):
    model = between_convolutions("b = Concat<axis = 2>(context, a, context)", context=noise(1, 2, 3))
    Tiled(tmp_path, model, {"batch": 1, "n": 24}).assert_answers(x=noise(1, 2, 100))


def test_a_range_over_a_dimension_counts_on_from_tile_to_tile(tmp_path):
    body = """shape = Shape(a) n = Gather(shape, two) stop = Mul(n, two) steps = Range(zero, stop, two)
        places = Cast<to = 1>(steps) wave = Sin(places) b = Add(a, wave)"""
    model = between_convolutions(body, two=np.int64(2), zero=np.int64(0))
    Tiled(tmp_path, model, {"batch": 1, "n": 24}).assert_answers(x=noise(1, 2, 100))


@pytest.mark.parametrize("body", ["b = Relu(frames)", "mean = GlobalAveragePool(frames) b = Sub(frames, mean)"])
def test_an_inner_size_is_served_at_each_gear_and_above(tmp_path, body):
    tiled = Tiled(tmp_path, frames_model(body), {"n": [2, 4]}, inner_dims=[8, 16])
    for durations in ([3, 2], [9, 0, 7], [9, 8], [50, 1, 70, 33]):
        tiled.assert_answers(x=noise(1, 2, len(durations)), durations=np.int64(durations))
    assert tiled.session.counts.inner == {"frame:0": {5: 1, 16: 1, 17: 1, 154: 1}}


def test_overlapping_tiles_see_the_same_noise(tmp_path):
    text = """net (float[1,2,n] x) => (float[1,2,n] drawn, float[1,2,n] y) {
        drawn = RandomNormalLike(x) y = Conv<pads = [2, 2]>(drawn, kernel) }"""
    drawn, y = Tiled(tmp_path, parse(text, kernel=KERNEL), {"n": 16}).session.run(None, {"x": noise(1, 2, 200)})
    padded = np.lib.stride_tricks.sliding_window_view(np.pad(drawn, [(0, 0), (0, 0), (2, 2)]), 5, 2)
    np.testing.assert_allclose(y, np.einsum("bcnk,ock->bon", padded, KERNEL), atol=1e-5)
    assert len(np.unique(drawn)) > 390


def test_a_deep_stack_is_cut_so_that_a_gear_below_its_whole_overlap_will_do(tmp_path):
    layers = " ".join(f"v{index + 1} = Conv<pads = [2, 2]>(v{index}, kernel)" for index in range(8))
    model = parse(f"net (float[1,2,n] v0) => (float[1,2,n] v8) {{ {layers} }}", kernel=KERNEL / 2)
    tiled = Tiled(tmp_path, model, {"n": 24})
    assert len(tiled.findings["n"].overlaps) > 1
    tiled.assert_answers(v0=noise(1, 2, 150))


@pytest.mark.parametrize("target", ["qnn", "rknn", "nncase"])
def test_stages_are_rewritten_for_a_target(tmp_path, target):
    model = between_convolutions("r = GlobalAveragePool(a) b = Sub(a, r)")
    Tiled(tmp_path, model, {"batch": 1, "n": 24}, target=target).assert_answers(x=noise(1, 2, 100))


@pytest.mark.parametrize("target", [None, "qnn"])
def test_tiles_of_a_quantised_model_agree_with_one_large_gear(tmp_path, target):
    model = between_convolutions("r = GlobalAveragePool(a) b = Sub(a, r)")
    requests = [{"x": noise(1, 2, 100, seed=seed)} for seed in range(8)]
    options = {"quantise": graphgear.Quantisation(requests, 8), "target": target}
    tiled = Tiled(tmp_path, model, {"batch": 1, "n": 24}, **options)
    graphgear.compile(model, dims={"batch": 1, "n": 100}, on_miss="mask", **options).save(tmp_path / "large")
    (whole,) = graphgear.Session(tmp_path / "large", unoptimised()).run(None, requests[0])
    (y,) = tiled.session.run(None, requests[0])
    assert np.abs(y - whole).max() < 0.02 * np.ptp(whole)


def test_pieces_join_to_the_answer(tmp_path):
    tiled = Tiled(tmp_path, frames_model(), {"n": 4}, inner_dims=[16])
    long, short = ({"x": noise(1, 2, 2), "durations": np.int64(each)} for each in ([70, 50], [3, 4]))
    joined, count = tiled.joined_pieces(2, ["y"], **long)
    assert count == 10
    assert_same(joined, tiled.session.run(["y"], long))
    assert tiled.joined_pieces(2, ["y"], **short)[1] == 1
    (only,) = tiled.session.run_in_pieces(None, long)  # The total lies along no axis.
    assert_same(only, tiled.session.run(None, long))


def test_pieces_may_be_abandoned_and_made_by_several_threads(tmp_path):
    tiled = Tiled(tmp_path, between_convolutions("b = Relu(a)"), {"batch": 2, "n": 24})
    inputs = [noise(3, 2, 100 + seed, seed=seed) for seed in range(4)]
    abandoned = tiled.session.run_in_pieces(None, {"x": inputs[0]})
    assert next(abandoned)[0].shape[2] < 24
    with ThreadPoolExecutor(4) as pool:
        for x, (joined, _) in zip(inputs, pool.map(lambda x: tiled.joined_pieces(2, x=x), inputs)):
            assert_same(joined, tiled.original.run(None, {"x": x}), 1e-4)


@pytest.mark.parametrize(
    ("path", "value"),
    [
        (("axes", 0, "stride"), 0),
        (("axes", 0, "name"), "other"),
        (("stages", 0, "section"), 99),
        (("stages", 0, "inputs"), [99]),
        (("stages", 0, "buffers"), []),
        (("stages", 0, "overlaps"), {"n": [20, 20]}),
        (("tensors", 0, "shape"), [1, 2, "other"]),
        (("tensors", 0, "follows"), {"n": [3, 1, 1]}),
        (("outputs",), [99]),
    ],
)
def test_a_damaged_tiling_is_refused(tmp_path, path, value):
    file = Tiled(tmp_path, between_convolutions("b = Relu(a)"), {"batch": 1, "n": 24}).bundle / "plan.json"
    plan = json.loads(file.read_text())
    holder = plan["gears"][0]["tiling"]
    for key in path[:-1]:
        holder = holder[key]
    holder[path[-1]] = value
    file.write_text(json.dumps(plan))
    with pytest.raises(graphgear.BundleError, match="damaged"):
        graphgear.Session(file.parent)


@pytest.mark.parametrize(
    "body",
    [
        "y = GroupNormalization<num_groups = 2, epsilon = 0.1>(a, four, four)",
        "g = Reshape(a, merged) n = InstanceNormalization(g, two, two) shape = Shape(a) y = Reshape(n, shape)",
        "y = LayerNormalization<axis = 1>(a, column, column)",
    ],
)
def test_a_norm_may_span_channels_and_both_sides_of_an_image(tmp_path, body):
    constants = {"four": noise(4), "two": noise(2), "merged": np.int64([0, 2, -1]), "column": noise(4, 1, 1)}
    text = f"net (float[batch,1,h,w] x) => (float[batch,4,h,w] y) {{ a = Conv<pads = [1,1,1,1]>(x, kernel) {body} }}"
    model = parse(text, 21, kernel=noise(4, 1, 3, 3), **{name: a for name, a in constants.items() if name in body})
    Tiled(tmp_path, model, {"batch": 2, "h": 16, "w": 12}).assert_answers(x=noise(3, 1, 41, 30) + 3)


def test_a_total_counts_by_the_tiles_of_its_own_stage(tmp_path):
    """The pool's stage has other tiles than the mean's, and a cut between them is worth its price."""
    model = parse(
        """net (float[1,2,h,w] x) => (float[1,2,?,?] local, float[1,2,h,w] scaled) {
        e = Exp(x) local = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides = [2, 2]>(e)
        mean = GlobalAveragePool(e) scaled = Mul(x, mean) }"""
    )
    Tiled(tmp_path, model, {"h": 24, "w": 20}).assert_answers(x=noise(1, 2, 49, 20))
