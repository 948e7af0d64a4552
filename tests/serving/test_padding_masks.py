"""Where `--on-miss pad` has no proof it uses masks, also if plain padding is wrong only for rare requests."""

import numpy as np
import pytest
from support.models import noise, parse
from support.padding import Padded

import graphgear

NUMBERS = {"zero": np.int64(0), "one": np.int64(1), "first": [0], "second": [1]}


def negated_if(condition, **weights):
    text = f"""g (float[B,L] x) => (float[B,L] y) {{
        s = Shape(x)  b = Gather(s, zero)  n = Gather(s, one)  {condition}
        y = If(c) <then_branch = t () => (float[?,?] p) {{ p = Neg(x) }},
                   else_branch = e () => (float[?,?] q) {{ q = Relu(x) }}> }}"""
    return parse(text, **NUMBERS, **{name: np.int64(number) for name, number in weights.items()})


def test_padding_does_not_win_among_negative_integers(tmp_path):
    model = parse("g (int32[2,L] x) => (int64[2] y) { y = ArgMax<axis=1, keepdims=0, select_last_index=1>(x) }")
    Padded(tmp_path, model, dims={"L": 8}).assert_serves({"x": np.int32([[-4, -1, -9], [-3, 0, -3]])})


def test_attention_that_a_fed_mask_blocks_everywhere_still_spreads_over_the_real_positions(tmp_path):
    text = """g (float[B,L] x, bool[B,L] keep) => (float[B,1] y) {
        scores = Where(keep, x, low)  p = Softmax(scores)  w = Mul(p, x)  y = ReduceSum(w, second) }"""
    padded = Padded(tmp_path, parse(text, low=np.float32(-1e4), **NUMBERS), dims={"B": 2, "L": [4, 8]})
    padded.assert_serves({"x": noise(2, 3), "keep": np.array([[True, True, False], [False, False, False]])})


@pytest.mark.parametrize(("first_row", "proved"), [(1.0, ["L"]), (np.inf, [])])
def test_a_mask_that_is_padded_with_0_hides_only_a_finite_row(tmp_path, first_row, proved):
    text = """g (int64[L] ids, float[L] mask) => (float[1] y) {
        rows = Gather(table, ids)  kept = Mul(rows, mask)  y = ReduceSum(kept) }"""
    padded = Padded(tmp_path, parse(text, table=np.float32([first_row, 2, 3])), dims={"L": 8})
    assert padded.proved == proved
    padded.assert_serves({"ids": np.int64([1, 2]), "mask": np.float32([1, 1])})


def test_an_infinite_factor_does_not_turn_the_padding_into_nan(tmp_path):
    model = parse("g (float[L] x, float[1] gain) => (float[1] y) { loud = Mul(x, gain)  y = ReduceSum(loud) }")
    Padded(tmp_path, model, dims={"L": 8}).assert_serves({"x": np.float32([1, 2]), "gain": np.float32([np.inf])})


def test_a_branch_on_one_size_among_thousands(tmp_path):
    padded = Padded(tmp_path, negated_if("c = Equal(n, odd)", odd=2717), dims={"B": 1, "L": [2500, 3000]})
    padded.assert_serves({"x": noise(1, 2717)})


def test_a_branch_that_only_two_padded_axes_together_take(tmp_path):
    model = negated_if("u = Equal(b, rows)  v = Equal(n, length)  c = And(u, v)", rows=5, length=41)
    Padded(tmp_path, model, dims={"B": [1, 8], "L": [32, 64]}).assert_serves({"x": noise(5, 41)})


def test_a_size_that_a_branch_gives_back(tmp_path):
    body = """top = ReduceMax<keepdims=0>(gate)  is_on = Greater(top, nothing)
        y = If(is_on) <then_branch = a () => (int64[1] p) { p = Shape(x) },
                       else_branch = b () => (int64[1] q) { q = Identity(first) }>"""
    model = parse(f"g (float[L] x, float[2] gate) => (int64[1] y) {{ {body} }}", nothing=np.float32(0), first=[0])
    Padded(tmp_path, model, dims={"L": 8}).assert_serves({"x": noise(3), "gate": np.float32([1, 1])})


@pytest.mark.dynamic("RandomUniformLike")
def test_a_seeded_generator_draws_nothing_for_the_padding(tmp_path):
    model = parse("g (float[2,L] x) => (float[2,L] y) { r = RandomUniformLike<seed=3.0>(x)  y = Add(x, r) }")
    Padded(tmp_path, model, dims={"L": 8}).assert_serves({"x": noise(2, 3)})


def test_a_size_that_the_original_refuses_is_refused(tmp_path):
    model = parse("g (float[L] x) => (float[?,2] y) { y = Reshape(x, pairs) }", pairs=[-1, 2])
    padded = Padded(tmp_path, model, dims={"L": [4, 8]})
    assert 'sizes that Reshape "y" refuses' in padded.why_masked["L"]
    padded.assert_serves({"x": noise(6)})
    with pytest.raises(graphgear.NoGearError):
        padded.session.run(None, {"x": noise(5)})


@pytest.mark.parametrize(
    ("dims", "past", "new"),
    [({"past": 1, "new": [4, 8]}, 1, 3), ({"past": 1, "new": [1, 2]}, 1, 2), ({"past": [0, 1], "new": 1}, 1, 1)],
)
def test_a_request_is_checked_against_the_formula_of_a_dimension(tmp_path, dims, past, new):
    text = """g (float[past] k, float[new] x, float[total] mask) => (float[?] y) {
        all = Concat<axis=0>(k, x)  y = Mul(all, mask) }"""
    model = parse(text)
    model.graph.input[2].type.tensor_type.shape.dim[0].dim_param = "past + new"
    padded = Padded(tmp_path, model, dims=dims)
    padded.assert_serves({"k": noise(past), "x": noise(new), "mask": noise(past + new)})
    with pytest.raises(graphgear.NoGearError):  # The original would broadcast this mask, and padding would not.
        padded.session.run(None, {"k": noise(past), "x": noise(new), "mask": noise(1)})


def test_an_axis_that_is_the_same_in_every_gear_stays_exact(tmp_path):
    padded = Padded(
        tmp_path, parse("g (float[B,L] x) => (float[B,L] y) { y = Softmax(x) }"), dims={"B": 3, "L": [4, 8]}
    )
    padded.assert_serves({"x": noise(3, 5)})
    with pytest.raises(graphgear.NoGearError):
        padded.session.run(None, {"x": noise(2, 5)})


def test_masks_raise_an_old_opset_unless_it_was_asked_for(tmp_path):
    model = parse("g (float[1,L] x) => (float[1,L] y) { y = Softmax(x) }", 8)
    Padded(tmp_path, model, dims={"L": [4, 8]}).assert_serves({"x": noise(1, 5)})
    with pytest.raises(graphgear.PaddingError, match="masks need opset"):
        graphgear.compile(model, dims={"L": [4, 8]}, on_miss="pad", opset=8)


@pytest.mark.parametrize("target", ["qnn", "rknn", "nncase"])
def test_the_masks_are_fitted_to_a_target(tmp_path, target):
    model = parse("g (float[1,L] x) => (float[1,L] y) { y = Softmax(x) }", 9)
    Padded(tmp_path, model, dims={"L": [4, 8]}, target=target).assert_serves({"x": noise(1, 5)})


def test_a_state_is_carried_under_the_masks(tmp_path):
    text = """g (float[past] k, float[1] x) => (float[?] present, float[1] y) {
        present = Concat<axis=0>(k, x)  y = ReduceMean(present) }"""
    padded = Padded(tmp_path, parse(text), dims={"past": [4, 8]}, carry={"present": "k"}, require_static=True)
    state = padded.session.new_state({"k": np.float32([1])})
    means = [state.run(["y"], {"x": np.float32([x])})[0].item() for x in (3, 5, 7)]
    assert means == pytest.approx([2, 3, 4])


def test_if_masks_refuse_too_the_error_has_both_causes_and_the_ways_out():
    model = parse("g (float[1,1,H,4] x) => (float[1,1,H,4] y) { [own] y = lab.Blur(x) }", 18, {"lab": 1})
    with pytest.raises(graphgear.PaddingError) as caught:
        graphgear.compile(model, dims={"H": [4, 8]}, on_miss="pad")
    for part in (
        'axis "H"',
        'reaches Blur "own"',
        "no mask rule",
        "--pad-anyway",
        "--on-miss dynamic",
        "--on-host",
    ):
        assert part in str(caught.value)
