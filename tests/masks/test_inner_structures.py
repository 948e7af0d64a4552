"""Inner sizes in whole models, inside bodies, beside other families of gears, and on OpenVINO."""

import json

import numpy as np
import pytest
from support import plain_driver
from support.detectors import tiny_detector
from support.masking import MaskedOutputs
from support.models import assert_same, noise, parse, run
from support.speech import spread_model, spread_request

import graphgear


def host_operators(masked):
    blocks = json.loads((masked.bundle / "plan.json").read_text())["blocks"]
    return {name for block in blocks if block.get("host") for name in block["operators"]}


def picture(height, width, threshold):
    return {"image": noise(1, 3, height, width, seed=height), "threshold": np.array(threshold, np.float32)}


@pytest.mark.parametrize("inner_dims", [None, {"likely_row": [8, 36], "keep": [3, 12]}])
def test_a_detector_leaves_only_its_suppression_to_the_host(tmp_path, inner_dims):
    gears = [{"height": 12, "width": 16}, {"height": 24, "width": 24}]
    masked = MaskedOutputs(tmp_path, tiny_detector(), gears, require_static=True, inner_dims=inner_dims, tolerance=1e-4)
    assert "NonMaxSuppression" in host_operators(masked)
    assert not host_operators(masked) & {"RoiAlign", "NonZero", "TopK", "ScatterElements", "Softmax"}
    counts = set()
    for height in (1, 4, 7, 12, 13, 21, 24):
        for width in (2, 9, 16, 19, 24):
            for threshold in (0.0, 0.7, 1.0):
                masked.assert_answers(feeds := picture(height, width, threshold))
                counts.add(len(masked.original.run(None, feeds)[0]))
    assert counts == set(range(7))
    feeds = picture(13, 9, 0.3)
    assert_same(list(plain_driver.run(masked.bundle, feeds).values()), masked.original.run(None, feeds), 1e-4)


@pytest.mark.parametrize("coordinates", ["half_pixel", "output_half_pixel"])
@pytest.mark.parametrize("samples", [1, 3])
def test_regions_end_at_the_real_edge_of_an_image(tmp_path, coordinates, samples):
    model = parse(f"""g (float[2, 3, h, w] x, float[n, 4] boxes, int64[n] images) => (float[n, 3, 2, 3] y) {{
        y = RoiAlign<output_height = 2, output_width = 3, sampling_ratio = {samples}, spatial_scale = 0.5,
            coordinate_transformation_mode = "{coordinates}">(x, boxes, images)
    }}""")
    masked = MaskedOutputs(tmp_path, model, {"h": 8, "w": 6, "n": 40})
    for h, w, n in [(8, 6, 40), (1, 1, 30), (3, 6, 39), (7, 2, 35), (4, 5, 0)]:
        corners = np.abs(noise(n, 2, seed=h)) * 6 - 3
        boxes = np.concatenate([corners, corners + np.abs(noise(n, 2, seed=9)) * 6], 1)
        masked.assert_answers({"x": noise(2, 3, h, w), "boxes": boxes, "images": np.arange(n) % 2})


def test_text_is_handled_on_the_host_and_the_product_is_static(tmp_path):
    model = parse(
        """g (string[n] words) => (float[?, 2] y, string[?] kept) {
            kept = StringNormalizer<stopwords = ["the"], is_case_sensitive = 1, locale = "C">(words)
            ids = ai.onnx.ml.LabelEncoder<keys_strings = ["cat", "dog"], values_int64s = [1, 2]>(kept)
            rows = Gather(table, ids)
            product = MatMul(rows, w)
            y = Softmax<axis = 0>(product)
        }""",
        domains={"ai.onnx.ml": 2},
        table=noise(3, 4),
        w=noise(4, 2),
    )
    masked = MaskedOutputs(tmp_path, model, {"n": 5}, inner_dims=[2, 5], require_static=True)
    assert "StringNormalizer" in host_operators(masked)
    for text in ("cat", "the dog", "the cat the dog dog", "a b cat d e"):
        masked.assert_answers({"words": np.array(text.split(), object)})


def test_an_unknown_operator_that_meets_no_padding_gets_a_host_block(tmp_path):
    text = """g (float[n, 3] x) => (float[1, 2] y) <int64[1] rows = {0}, float[1, 3] odd> {
        mean = ReduceMean(x, rows)
        odd = lab.Odd(mean)
        y = MatMul(odd, w)
    }"""
    model = parse(text, domains={"lab": 1}, w=noise(3, 2))
    graphgear.compile(model, dims={"n": 4}, on_miss="mask", require_static=True).save(tmp_path / "out")
    blocks = json.loads((tmp_path / "out" / "plan.json").read_text())["blocks"]
    assert [list(block["operators"]) for block in blocks if block.get("host")] == [["lab.Odd"]]


IN_A_BRANCH = """g (float[n] x, int64[1] k, bool flag) => (float[1] y) {
    y = If(flag) <
        then_branch = a () => (float[1] total) {
            mean = ReduceMean(x)
            row = Expand(mean, k)
            total = ReduceSum(row)
        },
        else_branch = b () => (float[1] most) { most = ReduceMax(x) }>
}"""


def test_in_a_branch_an_inner_size_has_its_largest_gear(tmp_path):
    masked = MaskedOutputs(tmp_path, parse(IN_A_BRANCH), {"n": 4}, inner_dims=[2, 5])
    assert not host_operators(masked)
    for k, flag in [(1, True), (3, True), (5, True), (9, False)]:
        masked.assert_answers({"x": noise(3), "k": np.array([k]), "flag": np.array(flag)})
    masked.assert_refuses({"x": noise(3), "k": np.array([6]), "flag": np.array(True)}, "past its largest gear, 5")


def test_a_requirement_in_a_branch_is_no_warning_and_blames_the_request(tmp_path):
    model = parse("""g (float[n] x, bool flag) => (float y) <int64[2] in_pairs = {-1, 2}> {
        y = If(flag) <
            then_branch = a () => (float total) { pairs = Reshape(x, in_pairs) total = ReduceL1<keepdims = 0>(pairs) },
            else_branch = b () => (float most) { most = ReduceMax<keepdims = 0>(x) }>
    }""")
    masked = MaskedOutputs(tmp_path, model, {"n": 6})
    masked.assert_answers({"x": noise(4), "flag": np.array(True)})
    masked.assert_answers({"x": noise(3), "flag": np.array(False)})
    masked.assert_refuses({"x": noise(3), "flag": np.array(True)}, "cannot run on its sizes")


@pytest.mark.parametrize("select", ["some = Compress<axis = 0>(v, hit)", "at = NonZero(hit) some = Cast<to = 1>(at)"])
def test_each_trip_of_a_loop_selects_anew(tmp_path, select):
    model = parse(f"""g (float[n] x, int64 trips) => (float[n] y) <bool go = {{1}}, float zero = {{0}}> {{
        y = Loop(trips, go, x) <body = b (int64 i, bool c, float[n] v) => (bool on, float[n] w) {{
            hit = Greater(v, zero)
            {select}
            shares = Softmax(some)
            step = ReduceSumSquare<keepdims = 0>(shares)
            w = Sub(v, step)
            on = Identity(c)
        }}>
    }}""")
    masked = MaskedOutputs(tmp_path, model, {"n": [3, 7]})
    assert not host_operators(masked)
    for n in (1, 3, 6, 7):
        masked.assert_answers({"x": noise(n, seed=n) + 0.5, "trips": np.array(4)})


def test_a_loop_may_go_to_the_host_and_back_on_each_trip(tmp_path):
    text = """g (float[1, n, 4] boxes, float[1, 1, n] scores, int64 trips) => (float y)
    <bool go = {1}, int64[1] most = {5}, float zero = {0}, float overlap = {0.3}> {
        y = Loop(trips, go, zero) <body = b (int64 i, bool c, float sum) => (bool on, float more) {
            moved = Add(scores, sum)
            mixed = Sin(moved)
            selected = NonMaxSuppression(boxes, mixed, most, overlap)
            numbers = Cast<to = 1>(selected)
            product = MatMul(numbers, w)
            step = ReduceSum<keepdims = 0>(product)
            more = Add(sum, step)
            on = Identity(c)
        }>
    }"""
    masked = MaskedOutputs(tmp_path, parse(text, w=noise(3, 2)), {"n": 8}, require_static=True, tolerance=1e-4)
    for n in (1, 4, 8):
        masked.assert_answers({"boxes": noise(1, n, 4), "scores": noise(1, 1, n), "trips": np.array(3)})


def test_what_a_loop_makes_longer_gets_gears_after_it(tmp_path):
    text = """g (float[n, 2] x, int64 trips) => (float[?, 2] y) <bool go = {1}> {
        rows = Loop(trips, go, x) <body = b (int64 i, bool c, float[?, 2] v) => (bool on, float[?, 2] longer) {
            longer = Concat<axis = 0>(v, x)
            on = Identity(c)
        }>
        shares = Softmax<axis = 0>(rows)
        y = MatMul(shares, w)
    }"""
    masked = MaskedOutputs(tmp_path, parse(text, w=noise(2, 2)), {"n": 4}, inner_dims=[4, 16], require_static=True)
    for trips in (0, 1, 4):
        masked.assert_answers({"x": noise(3, 2), "trips": np.array(trips)})
    masked.assert_refuses({"x": noise(3, 2), "trips": np.array(5)}, "largest gear")


def test_families_of_gears_each_have_their_sections(tmp_path):
    model = parse(
        """g (float[batch, 2, n] x, int64[batch] lengths) => (float[batch, 2, ?] y) <int64[1] along = {2}> {
            mean = ReduceMean(x, along)
            longest = ReduceMax(lengths)
            frames = Expand(mean, longest)
            y = Conv<pads = [1, 1]>(frames, w)
        }""",
        w=noise(2, 2, 3),
    )
    masked = MaskedOutputs(tmp_path, model, {"batch": [1, 4], "n": [1, 5]}, inner_dims=[3, 8], require_static=True)
    for batch in (1, 2, 4):
        for n, longest in [(1, 1), (2, 3), (5, 4), (1, 8)]:
            masked.assert_answers({"x": noise(batch, 2, n), "lengths": np.full(batch, longest)})
        masked.assert_refuses({"x": noise(batch, 2, 2), "lengths": np.full(batch, 9)}, "largest gear")


@pytest.mark.parametrize("name", ["out.gears", "out.onnx"])
def test_openvino_chooses_inner_gears(tmp_path, name):
    graphgear.compile(spread_model(), dims={"n": [2, 4]}, on_miss="mask", inner_dims=[4, 12]).save(tmp_path / name)
    session = graphgear.Session(tmp_path / name, backend="openvino")
    for feeds in (spread_request(1, 2), spread_request(4, 0, 5), spread_request(3, 3, 3, 3)):
        assert_same(session.run(None, feeds), run(spread_model(), feeds), 1e-4)
    with pytest.raises(graphgear.RunError, match="largest gear"):
        session.run(None, spread_request(9, 8))


def test_openvino_makes_the_checks_in_the_branches_of_one_file(tmp_path):
    model, feeds = parse(IN_A_BRANCH), {"x": noise(3), "k": np.array([5]), "flag": np.array(True)}
    graphgear.compile(model, dims={"n": 4}, on_miss="mask", inner_dims=[5]).save(tmp_path / "out.onnx")
    session = graphgear.Session(tmp_path / "out.onnx", backend="openvino")
    assert_same(session.run(None, feeds), run(model, feeds), 1e-4)
    with pytest.raises(graphgear.RunError, match="largest gear"):
        session.run(None, feeds | {"k": np.array([6])})


def test_openvino_runs_the_detector(tmp_path):
    graphgear.compile(tiny_detector(), dims={"height": 16, "width": 16}, on_miss="mask").save(tmp_path / "out")
    session = graphgear.Session(tmp_path / "out", backend="openvino")
    for feeds in (picture(16, 16, 0.3), picture(9, 13, 0.5), picture(9, 13, 1.0)):
        assert_same(session.run(None, feeds), run(tiny_detector(), feeds), 1e-4)


def test_the_plain_driver_chooses_inner_gears(tmp_path):
    graphgear.compile(spread_model(), dims={"n": [2, 4]}, on_miss="mask", inner_dims=[4, 12]).save(tmp_path / "out")
    for feeds in (spread_request(1, 2), spread_request(4, 0, 5), spread_request(3, 3, 3, 3)):
        assert_same(list(plain_driver.run(tmp_path / "out", feeds).values()), run(spread_model(), feeds), 1e-5)
    for feeds in (spread_request(9, 8), spread_request(0, 0)):
        with pytest.raises(plain_driver.Refused):
            plain_driver.run(tmp_path / "out", feeds)


@pytest.mark.parametrize("operands", ["rows, head", "head, rows"])
@pytest.mark.parametrize("inner_dims", [None, [2, 6]])
def test_an_empty_selection_is_broadcast_against_one_row(tmp_path, operands, inner_dims):
    model = parse(
        f"""g (float[n, 3] x, bool[n] is_routed) => (float[?, 3] y) {{
            rows = Compress<axis = 0>(x, is_routed)
            head = Slice(x, start, stop)
            y = Sub({operands})
        }}""",
        start=[0],
        stop=[1],
    )
    masked = MaskedOutputs(tmp_path, model, {"n": 6}, inner_dims=inner_dims, require_static=True)
    for routed in ([], [0], [1], [0, 0, 0], [0, 1, 0], [1, 0, 1, 1], [1] * 6):
        masked.assert_answers({"x": noise(len(routed), 3), "is_routed": np.array(routed, bool)})


def cascade(stages):
    """Each stage keeps the positive elements, and centres them."""
    body = " ".join(
        f"ok{i} = Greater(x{i}, zero) kept{i} = Compress(x{i}, ok{i}) sum{i} = ReduceSum(kept{i})"
        f" part{i} = Mul(sum{i}, share) x{i + 1} = Sub(kept{i}, part{i})"
        for i in range(stages)
    )
    text = f"g (float[n] x0) => (float[?] x{stages}, float[?] x1) {{ {body} }}"
    return parse(text, zero=np.float32(0), share=np.float32(0.03))


@pytest.mark.parametrize("gears", [[[4, 8, 16]] * 6, [[2, 16], [5, 16], [3, 7, 16], [16], [1, 6, 16], [4, 16]]])
def test_a_section_is_chosen_only_by_the_inner_sizes_next_to_it(tmp_path, gears):
    inner_dims = {f"kept{stage}": sizes for stage, sizes in enumerate(gears)}
    masked = MaskedOutputs(tmp_path, cascade(6), {"n": [6, 16]}, inner_dims=inner_dims, require_static=True)
    plan = json.loads((masked.bundle / "plan.json").read_text())
    steps = [step for gear in plan["gears"] for segment in gear["code"]["segments"] for step in segment["steps"]]
    assert max(len(step.get("selectors", ())) for step in steps) == 2
    for length in range(17):
        for shift in (-1, 0, 1, 3):
            masked.assert_answers({"x0": noise(length, seed=length) + shift})


def test_a_fed_count_of_a_selection_may_have_larger_gears_than_the_selection(tmp_path):
    model = parse(
        """g (float[n] x, int64[1] k) => (float[?] y, float[1] total) {
            ok = Greater(x, zero)
            kept = Compress(x, ok)
            best, at = TopK(kept, k)
            large = Greater(best, one)
            last = Compress(best, large)
            y = Softmax(last)
            total = ReduceSum(best)
        }""",
        zero=np.float32(0),
        one=np.float32(1),
    )
    inner_dims = {"kept": [2, 12], "best": [5, 12], "last": [3, 12]}
    masked = MaskedOutputs(tmp_path, model, {"n": 12}, inner_dims=inner_dims, require_static=True)
    for length in (1, 2, 4, 7, 12):
        for count in range(1, length + 1):
            masked.assert_answers({"x": np.abs(noise(length, seed=count)) * 2, "k": np.array([count])})
