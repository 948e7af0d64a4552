"""What the check of `build` and `verify` sees, and what it lets pass. Repairs are off, so that its verdict shows."""

import numpy as np
import pytest
from support.models import noise, parse

import graphgear

EYE = np.eye(8, dtype=np.float32)
PRODUCT = "g (float[n, 8] x) => (float[n, 8] y) { product = MatMul(x, w) y = Relu(product) }"
HEAD = """
    g (float[8, 16] x) => (float[16, 16] head) {
        hidden = MatMul(w, x)
        unit = Sigmoid(hidden)
        pixels = Mul(unit, side)
        [scorer] scores = Tanh(hidden)
        head = Concat<axis=0>(pixels, scores)
    }"""
BRANCH = """
    g (float[2, 8] x) => (float[2, 8] y) {
        total = ReduceSum<keepdims=0>(x)
        is_taken = Greater(total, threshold)
        y = If(is_taken)<
            then_branch = t () => (float[2, 8] a) { p = MatMul(x, w) [rare] a = Sin(p) },
            else_branch = e () => (float[2, 8] b) { b = MatMul(x, w) }>
    }"""
BLANKED = """
    g (float[1, 4, 8] x, int64[1, 4] attention_mask) => (float[1, 4, 8] y) {
        hidden = MatMul(x, w)
        real = Cast<to=1>(attention_mask)
        column = Unsqueeze(real, last)
        signed = Sub(column, half)
        gate = Relu(signed)
        y = Add(hidden, gate)
    }"""
# The second is the larger, and float16 cannot tell them apart.
TIED = {"x": np.float32([[1, 1.0001, 0.5, 0, 0, 0, 0, 0]])}
CHOICES = {
    "ArgMax": "y = ArgMax<axis=1>(hidden)",
    "TopK": "values, y = TopK(hidden, one)",
    "threshold": "y = Greater(hidden, unit)",
    "router": "best = ArgMax<axis=1>(hidden) y = Gather(experts, best)",
}


@pytest.fixture
def check(tmp_path, faulty):
    def build(bundle, faults, **options):
        return graphgear.build(bundle, tmp_path / "out", python=faulty(faults).python, max_repairs=0, **options)

    return build


def test_every_request_is_checked_and_may_be_a_file(tmp_path, bundle_of, check):
    bundle, positive = bundle_of(parse(PRODUCT, w=EYE), dims={"n": 2}), np.abs(noise(2, 8))
    (tmp_path / "requests").mkdir()
    for name, x in ("a", positive), ("b", -positive), ("c", positive):
        np.savez(tmp_path / "requests" / name, x=x)
    assert check(bundle, {}, requests=[tmp_path / "requests/a.npz", {"x": positive}]).given_requests == 2
    with pytest.raises(graphgear.BuildError) as caught:
        check(bundle, {"Relu": "Abs"}, requests=str(tmp_path / "requests"))
    assert caught.value.where["request"] == "number 2"


@pytest.mark.parametrize(
    ("requests", "cause"), [({"x": 1}, "one request"), ([[1]], "is a list"), ("in.gears", "no .npz")]
)
def test_requests_in_another_form_are_refused(tmp_path, monkeypatch, bundle_of, requests, cause):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(graphgear.UsageError, match=cause):
        graphgear.export(bundle_of(parse(PRODUCT, w=EYE), dims={"n": 2}), "out", requests=requests)


def test_a_fault_that_shows_only_below_a_gear_is_found(bundle_of, check):
    model = parse("g (float[n, 8] x) => (y) { p = MatMul(x, w) e = Exp(p) y = ReduceSum(e) }", w=EYE)
    bundle = bundle_of(model, dims={"n": 8}, on_miss="mask")
    with pytest.raises(graphgear.BuildError) as caught:
        check(bundle, {"Where": "pass on"}, requests=[{"x": noise(8, 8)}])
    assert caught.value.where["request"] == "made up, with x=[7, 8]"


@pytest.mark.parametrize("threshold", [1, 1e4], ids=["some requests reach it", "none does"])
def test_a_branch_that_the_given_requests_miss_is_checked(bundle_of, check, threshold):
    bundle = bundle_of(parse(BRANCH, w=EYE, threshold=np.float32(threshold)))
    with pytest.raises(graphgear.BuildError, match="rare"):
        check(bundle, {"Sin": "Cos"}, requests=[{"x": -np.ones((2, 8), np.float32)}])


def test_a_state_is_checked_on_what_the_emulator_has_carried(bundle_of, check):
    """Each step magnifies the last one's rounding, which no request on its own shows."""
    text = """
        g (float[1, 8] x, float[1, 8] before) => (float[1, 8] after) {
            hidden = MatMul(x, w)
            turned = Mul(before, gain)
            angle = Add(turned, hidden)
            wave = Sin(angle)
            after = Mul(wave, half)
        }"""
    model = parse(text, w=EYE, gain=np.float32(60), half=np.float32(0.5))
    with pytest.raises(graphgear.BuildError) as caught:
        check(bundle_of(model, carry={"after": "before"}), {})
    assert "steps of a state" in caught.value.where["request"]


def test_undecided_probabilities_are_held_strictly_only_on_given_requests(bundle_of, check):
    model = parse("g (float[4, 8] x) => (y) { p = MatMul(x, w) wave = Sin(p) y = Sigmoid(wave) }", w=EYE * 200)
    bundle = bundle_of(model)
    assert check(bundle, {}).blocks[0].largest_error > 0.02
    with pytest.raises(graphgear.BuildError, match="number 1"):
        check(bundle, {}, requests=[{"x": noise(4, 8)}])


def test_a_wrong_score_is_seen_beside_large_pixels(tmp_path, bundle_of, faulty, check):
    model = parse(HEAD, w=EYE, side=np.float32(640))
    bundle, toolchain = bundle_of(model), faulty({"Tanh": "Softsign"})
    with pytest.raises(graphgear.BuildError, match="scorer"):
        check(bundle, {"Tanh": "Softsign"})
    assert check(bundle, {"Tanh": "Softsign"}, tolerance=0.2).tolerance == 0.2
    assert not graphgear.verify(model, tmp_path / "out", python=toolchain.python, tolerance=0.02).passed
    assert graphgear.verify(model, tmp_path / "out", python=toolchain.python).passed


@pytest.mark.qnn
@pytest.mark.parametrize("last", ["Sigmoid", "Exp"])
def test_probabilities_near_zero_set_no_tolerance_but_other_small_numbers_do(tmp_path, bundle_of, last):
    text = f"g (float[2, 8] x) => (y) {{ p = MatMul(x, w) low = Sub(p, far) tiny = {last}(low) y = Transpose(tiny) }}"
    model = parse(text, w=EYE, far=np.float32(30))
    bundle = bundle_of(model, "qnn")
    if last == "Sigmoid":
        graphgear.build(bundle, tmp_path / "out", max_repairs=0)
        assert graphgear.verify(model, tmp_path / "out").passed
    else:
        with pytest.raises(graphgear.BuildError, match="Exp"):
            graphgear.build(bundle, tmp_path / "out", max_repairs=0)


def test_only_tokens_that_the_mask_blanks_may_differ(bundle_of, check):
    bundle = bundle_of(parse(BLANKED, w=EYE, last=np.int64([2]), half=np.float32(0.5)))
    requests = [{"x": noise(1, 4, 8), "attention_mask": np.int64([[1, 1, 0, 0]])}]
    assert check(bundle, {"Relu": "Abs"}, requests=requests).given_requests == 1
    with pytest.raises(graphgear.BuildError):
        check(bundle, {"Relu": "Neg"}, requests=requests)


def choosing(choice):
    weights = {"w": EYE, "one": np.int64([1]), "unit": np.float32(1), "experts": noise(8, 4)}
    return parse(f"g (float[1, 8] x) => (y) {{ p = MatMul(x, w) hidden = Abs(p) {choice} }}", **weights)


@pytest.mark.parametrize("choice", CHOICES.values(), ids=CHOICES)
def test_a_near_tie_may_go_either_way(tmp_path, bundle_of, faulty, check, choice):
    assert check(bundle_of(choosing(choice)), {}, requests=[TIED]).near_ties == 1
    assert graphgear.verify(choosing(choice), tmp_path / "out", sample=TIED, python=faulty({}).python).passed


@pytest.mark.parametrize("faults", [{"ArgMax": "ArgMin"}, {"Abs": "Neg"}], ids=["the choice", "its operand"])
def test_a_near_tie_excuses_no_fault(bundle_of, check, faults):
    with pytest.raises(graphgear.BuildError, match=f"node: +{min(faults)}"):
        check(bundle_of(choosing(CHOICES["router"])), faults, requests=[TIED])
