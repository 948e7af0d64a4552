"""What the check of `build` and `verify` sees, and what it lets pass. Repairs are off, so that its verdict shows."""

import re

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


@pytest.mark.parametrize("last", ["Sigmoid", "Softmax"])
def test_probabilities_may_be_off_by_a_share_of_their_largest_logit(tmp_path, bundle_of, faulty, check, last):
    nodes = f"p = MatMul(x, w) logits = Add(p, bias) y = {last}(logits)"
    model = parse(f"g (float[1, 8] x) => (y) {{ {nodes} }}", w=EYE, bias=np.float32([0.125, *[0] * 7]))
    bundle, fault = bundle_of(model), {"Add": "Sub"}
    # The first logit is off by 0.25, which makes its probability 0.06 too small.
    decided, undecided = ({"x": np.float32([[0.5, 0.5, *[rest] * 6]])} for rest in (-40, -1))
    assert check(bundle, fault, requests=[decided]).blocks[0].largest_error > 0.05
    with pytest.raises(graphgear.BuildError, match="number 1"):
        check(bundle, fault, requests=[undecided])


def waves(gain):
    """The sine of a large number magnifies that number's rounding."""
    return parse("g (float[4, 8] x) => (y) { p = MatMul(x, w) [wave] y = Sin(p) }", w=EYE * gain)


def test_what_rounding_explains_is_excused_only_on_made_up_requests(bundle_of, check):
    bundle, requests = bundle_of(waves(100)), [{"x": noise(4, 8)}]
    assert check(bundle, {}).blocks[0].largest_error > 0.02
    with pytest.raises(graphgear.BuildError, match="rounding alone explains") as caught:
        check(bundle, {}, requests=requests)
    enough = float(re.search(r"--tolerance ([\d.]+)", str(caught.value))[1])
    assert enough - 0.01 < check(bundle, {}, requests=requests, tolerance=enough).blocks[0].largest_error <= enough


def test_a_request_that_is_cut_from_real_numbers_is_not_excused(bundle_of, check):
    """Its second gear would serve real requests just as badly."""
    model = parse(
        "g (float[n, 8] x) => (y) { p = MatMul(x, w) s = ReduceSum(p, rows) y = Sin(s) }", w=EYE, rows=np.int64([0])
    )
    with pytest.raises(graphgear.BuildError, match=r"(?s)rounding alone.*x=\[128, 8\]"):
        check(bundle_of(model, dims={"n": [1, 128]}), {}, requests=[{"x": noise(1, 8)}])


@pytest.mark.parametrize(("gain", "faults"), [(100, {"Sin": "Cos"}), (2000, {})], ids=["a fault", "a gross error"])
def test_rounding_excuses_only_so_much(bundle_of, check, gain, faults):
    with pytest.raises(graphgear.BuildError):
        check(bundle_of(waves(gain)), faults)


def test_a_small_fault_is_not_taken_for_the_rounding_of_another_output(bundle_of, check):
    text = "g (float[4, 8] x) => (y, z) { p = MatMul(x, w) y = Sin(p) small = Mul(x, fifth) z = Tanh(small) }"
    with pytest.raises(graphgear.BuildError, match="wrongly"):
        check(bundle_of(parse(text, w=EYE * 100, fifth=np.float32(0.2))), {"Tanh": "Identity"})


def test_a_made_up_request_that_rounding_spoils_is_replaced(bundle_of, check):
    """The first holds a number that is all but cancelled before a division."""
    text = "g (float[1, 8] x) => (y) { p = MatMul(x, w) gap = Sub(p, pole) y = Reciprocal(gap) }"
    first = np.random.default_rng([0, 0]).standard_normal((1, 8)).astype(np.float32)
    pole = np.float32([[9, 9, first[0, 2] + 1e-4, *[9] * 5]])
    bundle, steps = bundle_of(parse(text, w=EYE, pole=pole)), []
    assert check(bundle, {}, progress=lambda step, *_: steps.append(step)).made_up_requests == 1
    assert steps.count("checking on the emulator") == 2
    with pytest.raises(graphgear.BuildError):
        check(bundle, {"Reciprocal": "Neg"})


@pytest.mark.parametrize(("gain", "faults"), [(100, {}), (0.1, {"Tanh": "Erf"})], ids=["rounding", "a slight fault"])
def test_an_error_from_all_over_a_deep_block_is_not_searched_for(tmp_path, bundle_of, faulty, gain, faults):
    layers = " ".join(f"d{n} = Mul(x, k{n}) t{n} = Tanh(d{n}) s{n + 1} = Max(s{n}, t{n})" for n in range(170))
    shares = {f"k{n}": np.float32(1.1 + n / 1000) for n in range(170)}
    text = f"g (float[4, 8] x) => (y) {{ p = MatMul(x, w) c = Cos(p) s0 = Tanh(x) {layers} y = Mul(c, s170) }}"
    bundle, toolchain = bundle_of(parse(text, w=EYE * gain, **shares)), faulty(faults)
    with pytest.raises(graphgear.BuildError, match="gathers over" if faults else "rounding alone"):
        graphgear.build(bundle, tmp_path / "out", python=toolchain.python, requests=[{"x": noise(4, 8)}])
    assert len(toolchain.compiles) == (3 if faults else 1)


def test_made_up_tokens_reach_all_of_a_table_in_a_later_block(tmp_path, check):
    """Only rows from the tenth on are negative, and so show the fault."""
    text = "g (int64[1, n] ids) => (y) { rows = Gather(table, ids) p = MatMul(rows, w) y = Relu(p) }"
    model = parse(text, table=np.abs(noise(100, 8)) * np.where(np.arange(100)[:, None] < 10, 1, -1).astype("f"), w=EYE)
    graphgear.compile(model, dims={"n": 8}, on_miss="mask", target="nncase").save(tmp_path / "in.gears")
    with pytest.raises(graphgear.BuildError):
        check(tmp_path / "in.gears", {"Relu": "Abs"})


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


def test_a_count_that_is_off_by_one_is_no_near_tie(bundle_of, check):
    nodes = "p = MatMul(x, w) count = Min(p, one_more) y = Greater(count, most)"
    model = parse(f"g (float[1, 8] x) => (y) {{ {nodes} }}", w=EYE, most=np.float32(100), one_more=np.float32(101))
    request = {"x": np.full((1, 8), 100, np.float32)}
    with pytest.raises(graphgear.BuildError, match=r"node: +Min"):
        check(bundle_of(model), {"Min": "Max"}, requests=[request])
