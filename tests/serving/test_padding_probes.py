"""Where a node sees the padding, the test must find the requests and the values on which that shows."""

import numpy as np
import pytest
from support.models import noise, parse
from support.padding import Padded

import graphgear

NUMBERS = {"zero": np.int64(0), "one": np.int64(1), "second": [1]}


def refusal(model, **options):
    with pytest.raises(graphgear.PaddingError) as caught:
        graphgear.compile(model, on_miss="pad", **options)
    return str(caught.value)


def negated_if(condition, **weights):
    text = f"""g (float[B,L] x) => (float[B,L] y) {{
        s = Shape(x)  b = Gather(s, zero)  n = Gather(s, one)  {condition}
        y = If(c) <then_branch = t () => (float[?,?] p) {{ p = Neg(x) }},
                   else_branch = e () => (float[?,?] q) {{ q = Relu(x) }}> }}"""
    return parse(text, **NUMBERS, **{name: np.int64(number) for name, number in weights.items()})


def test_a_branch_on_one_size_among_thousands_is_found():
    model = negated_if("c = Equal(n, odd)", odd=2717)
    assert '"L" from 2717 to 3000' in refusal(model, dims={"B": 1, "L": list(range(500, 5001, 500))})


def test_a_branch_that_only_two_padded_axes_together_take_is_found():
    model = negated_if("u = Equal(b, rows)  v = Equal(n, length)  c = And(u, v)", rows=5, length=41)
    assert '"B" from 5 to 8 and "L" from 41 to 64' in refusal(model, dims={"B": [1, 8], "L": [32, 64]})


def test_a_branch_that_flips_at_a_gear_passes(tmp_path):
    padded = Padded(tmp_path, negated_if("c = Greater(n, edge)", edge=8), dims={"B": 1, "L": [8, 16]})
    assert padded.verdicts == {"L": "passed"}
    for length in range(1, 17):
        padded.assert_serves({"x": noise(1, length)})


def test_a_length_is_tested_at_a_batch_above_one():
    text = """g (float[B,L] x) => (float[B,L] y) {
        s = Shape(x)  n = Size(x)  r = Range(zero, n, one)  f = Cast<to=1>(r)  p = Reshape(f, s)  y = Add(x, p) }"""
    assert 'axis "L"' in refusal(parse(text, **NUMBERS), dims={"B": [1, 4], "L": [8, 16]})


def test_a_small_model_is_tried_at_every_size():
    """The analysis does not follow a comparison of floats."""
    model = negated_if("f = Cast<to=1>(n)  g = Cast<to=1>(odd)  c = Equal(f, g)", odd=21)
    assert '"L" from 21 to 48' in refusal(model, dims={"B": 1, "L": [8, 16, 48, 64]})


@pytest.mark.parametrize(("kind", "values"), [("ReduceMax", "negative values"), ("ReduceMin", "positive values")])
def test_an_extreme_is_probed_with_values_of_one_sign(kind, values):
    model = parse(f"g (float[80,L] x) => (float[80,L] y) {{ peak = {kind}(x)  y = Sub(x, peak) }}")
    assert f"on {values}" in refusal(model, dims={"L": [50, 100]})


def test_a_mask_is_probed_padded_on_the_left():
    text = """g (float[B,L] x, int64[B,L] mask) => (float[B] y) {
        last = Gather<axis=1>(mask, end)  ones = ReduceSum<keepdims=0>(last)
        s = Shape(x)  b = Gather(s, zero)  is_left = Equal(ones, b)
        y = If(is_left) <then_branch = t () => (float[?] p) { p = Gather<axis=1>(x, end) },
            else_branch = e () => (float[?] q) {
                n = ReduceSum(mask, second)  i = Add(n, end)  q = GatherND<batch_dims=1>(x, i) }> }"""
    assert "on left-padded masks" in refusal(parse(text, end=np.int64(-1), **NUMBERS), dims={"B": 2, "L": [8, 16]})


def detector(level):
    text = """g (float[1,L] x) => (int64[2,?] hits) {
        mean = ReduceMean(x, second)  centred = Sub(x, mean)  size = Abs(centred)
        loud = Greater(size, level)  hits = NonZero(loud) }"""
    return parse(text, level=np.float32(level), second=[1])


def test_louder_probes_are_tried_where_the_usual_ones_detect_nothing():
    assert 'changes the output "hits"' in refusal(detector(1000), dims={"L": [16, 32]})


@pytest.mark.parametrize("sample", [None, {"x": noise(1, 32)}])
def test_an_output_that_never_varies_shows_nothing(sample):
    message = refusal(detector(1e9), dims={"L": [16, 32]}, sample=sample)
    assert '"hits" is the same for every input' in message
    assert "--sample" in message


def test_the_error_is_the_worst_over_all_gaps(tmp_path):
    """The error is the gear's size less the request's, and the widest gap is neither the first nor the last."""
    model = parse("g (float[L] x) => (float[L] y) { n = Size(x)  f = Cast<to=1>(n)  y = Add(x, f) }")
    dims = {"L": [2, 4, 6, 100, 102]}
    assert '"L" from 7 to 100 changes the output "y" by up to 93' in refusal(model, dims=dims)
    assert Padded(tmp_path, model, dims=dims, pad_anyway=True).axes["L"]["largest_error"] == pytest.approx(93)


@pytest.mark.parametrize("blocker", [-1e4, -1e9, -1e38])
@pytest.mark.parametrize("blocking", ["Where(allowed, l, low)", "Add(l, bias)", "Mul(l, factor)"])
def test_blocked_logits_do_not_blind_the_tolerance(tmp_path, blocking, blocker):
    def model(body):
        allowed, blocked = np.arange(20) < 5, np.float32(blocker)
        weights = {"allowed": allowed, "low": blocked, "bias": ~allowed * blocked}
        weights["factor"] = np.where(allowed, np.float32(1), blocked)
        text = f"g (float[N,20] x) => (float[N,20] y) {{ t = Tanh(x)  u = Add(t, two)  {body}  y = {blocking} }}"
        return parse(text, two=np.float32(2), off=np.float32(0.01), **weights)

    graphgear.compile(model("l = Add(u, off)"), dims={"N": 4}).save(tmp_path / "out")
    assert graphgear.verify(model("l = Add(u, off)"), tmp_path / "out").passed
    assert not graphgear.verify(model("l = Identity(u)"), tmp_path / "out").passed


@pytest.mark.dynamic("ZipMap")
def test_a_sequence_that_follows_the_axis_is_refused_with_the_way_out(tmp_path):
    text = """g (float[N,2] x) => (int64[N] label, seq(map(int64, float)) odds) {
        label, p = ai.onnx.ml.LinearClassifier<classlabels_ints=[0,1], coefficients=[1.0,2.0,-1.0,-2.0],
            intercepts=[0.0,0.0]>(x)
        odds = ai.onnx.ml.ZipMap<classlabels_int64s=[0,1]>(p) }"""
    model = parse(text, 12, {"ai.onnx.ml": 1})
    message = refusal(model, dims={"N": [2, 4]})
    assert '"odds" too long: it is a sequence' in message
    assert "--out-nodes" in message
    assert Padded(tmp_path, model, dims={"N": [2, 4]}, outputs=["label", "p"]).verdicts["N"] != "failed"
