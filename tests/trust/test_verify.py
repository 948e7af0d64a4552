import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.models import forget_checksums, noise, parse, saved

import graphgear
from graphgear import ir

SCALED = """g (float[N,64] x) => (float[N,64] y) {
    n = Size(x)
    f = Cast<to=1>(n)
    h = MatMul(x, w)
    y = Div(h, f)
}"""


def test_a_right_compile_verifies_in_both_forms(cli):
    saved(parse(SCALED, w=noise(64, 64)), "m.onnx")
    for name in ("out", "out.onnx"):
        assert "Verified 2 gears" in cli("compile", "m.onnx", "-o", name, "--dim", "N=1,2", "--verify").out
        result = json.loads(cli("verify", "m.onnx", name, "--json").out)
        assert [(check["gear"], check["largest_error"]) for check in result["outputs"]] == [(0, 0), (1, 0)]


def test_a_corrupted_weight_is_caught(cli, tmp_path):
    cli("compile", saved(parse(SCALED, w=noise(64, 64)), "m.onnx"), "-o", "out", "--dim", "N=1,2")
    weights = np.fromfile(tmp_path / "out" / "weights.bin", np.float32)
    weights[1234] += 0.05
    weights.tofile(tmp_path / "out" / "weights.bin")
    forget_checksums(tmp_path / "out")
    assert "MISMATCH in 2 of 2 gears" in cli("verify", "m.onnx", "out", code=1).out


def test_a_wrong_fold_is_caught_in_the_gear_that_it_spoils(tmp_path):
    def fold_size_for_one_row(program):
        ir.Edit().replace_uses(program.main.find("Size")[0].output, ir.constant(64))

    model = parse(SCALED, w=noise(64, 64))
    graphgear.compile(model, dims={"N": [1, 2]}, passes=[fold_size_for_one_row]).save(tmp_path / "out")
    result = graphgear.verify(model, tmp_path / "out")
    assert not result.passed
    assert [check.verdict for check in result.outputs] == ["same", "differs"]


def test_branches_that_no_input_reached_are_named(cli):
    model = parse(
        """g (float[N] x) => (float[N] y) {
            top = ReduceMax<keepdims=0>(x)
            c = Greater(top, far)
            [rare] y = If(c) <then_branch = t () => (float[N] a) { a = Neg(x) },
                              else_branch = e () => (float[N] b) { b = Abs(x) }> }""",
        far=np.float32(1000),
    )
    assert (
        'the then_branch of If "rare"'
        in cli("compile", saved(model, "m.onnx"), "-o", "out", "--dim", "N=2", "--verify").out
    )
    np.savez("sample.npz", x=np.float32([5000]))
    result = json.loads(cli("verify", "m.onnx", "out", "--sample", "sample.npz", "--json").out)
    assert result["unreached"] == ['the else_branch of If "rare"']


def test_a_random_output_must_stay_random_and_the_others_equal(tmp_path):
    def freeze(program):
        ir.Edit().isolate(program.main.find("RandomNormalLike")[0])

    model = parse("g (float[N] x) => (float[N] r, float[N] y) { r = RandomNormalLike(x) y = Neg(x) }")
    for passes, verdict in (([], "random"), ([freeze], "differs")):
        graphgear.compile(model, dims={"N": 8}, passes=passes).save(tmp_path / "out")
        assert [check.verdict for check in graphgear.verify(model, tmp_path / "out").outputs] == [verdict, "same"]


@pytest.mark.parametrize(("dtype", "passed"), [("float16", True), ("float", False), ("double", False)])
def test_the_tolerance_follows_the_element_type(tmp_path, dtype, passed):
    def model(gain):
        return parse(f"g ({dtype}[N] x) => ({dtype}[N] y) {{ k = CastLike(gain, x) y = Mul(x, k) }}", gain=gain)

    graphgear.compile(model(2.004), dims={"N": 8}).save(tmp_path / "out")
    assert graphgear.verify(model(2.0), tmp_path / "out").passed == passed


def test_the_tolerance_follows_the_models_sensitivity(tmp_path):
    """Two spellings of x * 3000 differ in the last bit, which a sine then magnifies."""
    constants = {"a": np.float32(3000), "b": np.float32(3), "c": np.float32(1000)}
    one, other = (
        parse(f"g (float[N] x) => (float[N] y) {{ {body} y = Sin(h) }}", **constants)
        for body in ("h = Mul(x, a)", "k = Mul(x, b) h = Mul(k, c)")
    )
    graphgear.compile(other, dims={"N": 200}).save(tmp_path / "out")
    (check,) = graphgear.verify(one, tmp_path / "out").outputs
    assert check.verdict == "same"
    assert check.largest_error > 5e-4


def test_pins_and_chosen_outputs_are_taken_from_the_plan(cli):
    model = parse("g (float[N] x, float k) => (float[N] y) { h = Mul(x, k) y = Exp(h) }")
    cli("compile", saved(model, "m.onnx"), "-o", "out", "--dim", "N=2", "--pin", "k=3", "--out-nodes", "h", "--verify")


def test_another_model_as_the_original_is_refused(cli):
    cli("compile", saved(parse(SCALED, w=noise(64, 64)), "m.onnx"), "-o", "out", "--dim", "N=1")
    onnx.save(parse("g (float[N] v) => (float[N] y) { y = Neg(v) }"), "other.onnx")
    assert "not made from this original" in cli("verify", "other.onnx", "out", code=2).err


CENTRED = """g (float[batch, n] x) => (float[batch, n] y) {
    axes = Constant<value = int64[1] {1}>()
    mean = ReduceMean(x, axes)
    y = Sub(x, mean)
}"""
IN_FOURS = """g (float[n] x) => (float[rows, 4] y) {
    shape = Constant<value = int64[2] {-1, 4}>()
    y = Reshape(x, shape)
}"""


def masked(folder, text, dims, tamper=lambda masks, route: None, **options):
    """Verify a masked bundle, after `tamper` has changed the masks or the route of its last gear."""
    graphgear.compile(parse(text), dims=dims, on_miss="mask", **options).save(folder / "out")
    plan = json.loads((folder / "out/plan.json").read_text())
    tamper(plan["gears"][-1]["masks"], plan["routing"]["routes"][-1])
    (folder / "out/plan.json").write_text(json.dumps(plan))
    return graphgear.verify(parse(text), folder / "out")


def tried(result, verdict="same"):
    return {tuple(check.shapes.values()) for check in result.shapes if check.verdict == verdict}


def test_masked_gears_are_tried_at_their_edges_at_small_sizes_and_in_parts(tmp_path):
    result = masked(tmp_path, CENTRED, {"batch": 4, "n": [16, 32]})
    assert result.passed
    alone = [(4, n) for n in (0, 1, 2, 15, 16, 17, 31, 32)] + [(batch, 32) for batch in (0, 1, 3, 5)]
    assert {(shape,) for shape in [*alone, (3, 15), (3, 31), (1, 17), (1, 1)]} <= tried(result)
    assert all(check.gear == (check.shapes["x"][1] > 16) for check in result.shapes)


def test_an_exact_dimension_stays_and_a_derived_one_follows(tmp_path):
    text = """g (float[past, k] old, float[n, k] new, float["past + n"] weights) => (float[k] y) {
        all = Concat<axis = 0>(old, new)
        y = MatMul(weights, all)
    }"""
    result = masked(tmp_path, text, {"past": 8, "n": 4, "k": 3}, exact=["k"])
    assert result.passed
    assert ((7, 3), (3, 3), (10,)) in tried(result)
    assert all(old[1] == 3 and old[0] + new[0] == weights[0] for old, new, weights in tried(result))
    assert not tried(result, "refused")


@pytest.mark.parametrize("name", ["out", "out.onnx"])
def test_a_gear_whose_own_shape_the_original_refuses_verifies(cli, name):
    flags = ["--dim", "n=14,30", "--on-miss", "mask", "--verify"]
    assert "of which both models refuse" in cli("compile", saved(parse(IN_FOURS), "m.onnx"), "-o", name, *flags).out
    result = graphgear.verify("m.onnx", name)
    assert {((12,),), ((16,),), ((28,),)} <= tried(result)
    assert {((14,),), ((29,),), ((30,),)} <= tried(result, "refused")


def test_a_gear_that_no_request_can_reach_does_not_pass(tmp_path):
    result = masked(tmp_path, IN_FOURS, {"n": [8, 10]})
    assert (result.passed, result.untried) == (False, [1])
    assert [check.verdict for check in result.outputs] == ["same", "untried"]


def test_a_gear_that_no_request_fits_passes_only_with_a_sample_that_does(tmp_path):
    text = """g (float[n] x) => (float[?] y) <float[1] code = {777}, float[1] one = {1}> {
        total = ReduceSum(x) gap = Sub(total, code) far = Abs(gap) size = Add(far, one) count = Cast<to = 7>(size)
        y = Expand(total, count)
    }"""
    result = masked(tmp_path, text, {"n": 1}, inner_dims=[4])
    assert (result.passed, result.untried) == (False, [0])
    assert graphgear.verify(parse(text), tmp_path / "out", sample={"x": np.float32([779])}).passed


def test_an_output_that_was_always_empty_passes_only_if_it_can_be_nothing_else(tmp_path):
    text = """g (float[n] x) => (float[?] rare, float[0] none) <float far = {1e9}, int64[1] zero = {0}> {
        hit = Greater(x, far) rare = Compress(x, hit) none = Slice(x, zero, zero)
    }"""
    result = masked(tmp_path, text, {"n": 4})
    assert not result.passed
    assert [check.verdict for check in result.outputs] == ["untried", "same"]
    assert graphgear.verify(parse(text), tmp_path / "out", sample={"x": np.float32([2e9, 0])}).passed


def test_the_fallback_is_tried_at_a_multiple_that_no_gear_has(tmp_path):
    graphgear.compile(parse(IN_FOURS), dims={"n": [4, 8]}, on_miss="dynamic").save(tmp_path / "out")
    result = graphgear.verify(parse(IN_FOURS), tmp_path / "out")
    assert result.passed
    assert ((12,),) in tried(result)


def test_the_fallback_is_tried_with_all_axes_longer_as_their_names_may_not_tie_them(tmp_path):
    model = parse("g (float[n] x, float[m] z) => (float[n] y) { y = Add(x, z) }")
    graphgear.compile(model, dims={"n": 2, "m": 2}, on_miss="dynamic").save(tmp_path / "out")
    assert ((3,), (3,)) in tried(graphgear.verify(model, tmp_path / "out"))


def test_a_fallback_that_nothing_was_compared_on_passes_only_with_a_sample_for_it(cli):
    text = """g (float[n] x, float[m] z) => (float[?] y) {
        row = Unsqueeze(x, first) column = Transpose(row) square = Mul(column, row) flat = Reshape(square, any)
        y = Add(flat, z)
    }"""
    model = saved(parse(text, first=[0], any=[-1]), "m.onnx")
    flags = ["--gear", "n=2,m=4", "--on-miss", "dynamic", "--verify"]
    assert "an output was not compared in the fallback" in cli("compile", model, "-o", "out", *flags, code=1).out
    np.savez("sample.npz", x=noise(5), z=noise(25))
    assert "Verified 1 gear and the fallback" in cli("verify", model, "out", "--sample", "sample.npz").out


@pytest.mark.parametrize(("modes", "has_fallback"), [([False], True), ([False, True], False)])
def test_a_fallback_is_tried_with_a_switch_that_no_gear_has_if_there_is_one(tmp_path, modes, has_fallback):
    model = parse("g (float[2] x, bool[1] mode) => (float[2] y) { gain = Cast<to = 1>(mode) y = Add(x, gain) }")
    graphgear.compile(model, dims={"mode": modes}, on_miss="dynamic").save(tmp_path / "out")
    result = graphgear.verify(model, tmp_path / "out")
    assert result.passed
    assert [check.verdict for check in result.outputs] == ["same", "same"]
    assert (result.fallback is not None) == has_fallback


def test_a_block_that_is_right_only_at_its_own_size_is_caught(cli):
    cli("compile", saved(parse(CENTRED), "m.onnx"), "-o", "out", "--gear", "batch=1,n=8", "--on-miss", "mask")
    block = onnx.load("out/block-000.onnx")
    for node in block.graph.node:
        node.input[:] = ["full" if name == "real_sizes" else name for name in node.input]
    block.graph.initializer.append(onnx.numpy_helper.from_array(np.array([1, 8]), "full"))
    Path("out/block-000.onnx").write_bytes(block.SerializeToString())
    forget_checksums(Path("out"))
    assert "differs  at x=[1, " in cli("verify", "m.onnx", "out", code=1).out
    result = graphgear.verify("m.onnx", "out")
    assert ((1, 8),) in tried(result)
    assert ((1, 7),) in tried(result, "differs")


NOT_BELOW_20 = {"any_of": [[20, "<=", "n"]], "node": "none", "message": "tampered"}


@pytest.mark.parametrize(
    ("text", "tamper", "note"),
    [
        (CENTRED, lambda masks, _: masks["outputs"].clear(), "float32[1, "),
        (CENTRED, lambda masks, _: masks["requirements"].append(NOT_BELOW_20), "tampered"),
        (CENTRED, lambda _, route: route.update(least=[1, 20]), "no gear takes x=[1, 17]"),
        (IN_FOURS, lambda masks, _: masks["requirements"].clear(), "it answers, but the original refuses"),
    ],
    ids=["no crop", "a needless requirement", "too high a least size", "a lost requirement"],
)
def test_a_tampered_plan_is_caught_in_the_gear_that_it_spoils(tmp_path, text, tamper, note):
    result = masked(tmp_path, text, {"n": [16, 32]} | ({"batch": 1} if text is CENTRED else {}), tamper)
    assert not result.passed
    assert [check.verdict for check in result.outputs] == ["same", "differs"]
    assert note in result.outputs[1].note


def test_an_index_that_is_too_large_for_a_small_request_is_no_refusal_of_its_shapes(tmp_path):
    model = parse("g (float[n] x, int64[2] at) => (float[2] y) { y = Gather(x, at) }")
    graphgear.compile(model, dims={"n": 8}, on_miss="mask").save(tmp_path / "out")
    result = graphgear.verify(model, tmp_path / "out", sample={"at": np.array([5, 0])})
    assert result.passed
    assert {((1,), (2,)), ((2,), (2,))} <= tried(result)


def test_an_empty_request_that_onnxruntime_cannot_run_is_skipped(tmp_path):
    text = """g (float[2] start, float[n, 2] x) => (float[2] total) {
        total = Scan(start, x) <num_scan_inputs = 1,
            body = add (float[2] a, float[2] b) => (float[2] c) { c = Add(a, b) }>
    }"""
    result = masked(tmp_path, text, {"n": 4})
    assert result.passed
    assert ((2,), (0, 2)) not in tried(result)


def test_a_masked_model_that_runs_on_no_made_up_input_asks_for_a_sample(tmp_path):
    text = """g (float[n] x, int64 at) => (float[n] y) {
        table = Constant<value = float[2] {1, 2}>()
        far = Constant<value = int64 {1000}>()
        index = Sub(at, far)
        gain = Gather(table, index)
        y = Mul(x, gain)
    }"""
    with pytest.raises(graphgear.UsageError, match="--sample"):
        masked(tmp_path, text, {"n": 4})
    assert graphgear.verify(parse(text), tmp_path / "out", sample={"at": np.array(1001)}).passed


@pytest.mark.parametrize("on_miss", ["error", "mask"])
def test_each_gear_is_tried_with_the_switch_that_chooses_it(tmp_path, on_miss):
    text = "g (float[n] x, int64 mode) => (float[n] y) {{ gain = Cast<to = 1>(mode) y = {}(x, gain) }}"
    model = parse(text.format("Mul"))
    graphgear.compile(model, dims={"n": 4}, pin={"mode": [1, 7]}, on_miss=on_miss).save(tmp_path / "out")
    assert graphgear.verify(model, tmp_path / "out").passed
    dividing = graphgear.verify(parse(text.format("Div")), tmp_path / "out")
    assert [check.verdict for check in dividing.outputs] == ["same", "differs"]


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
