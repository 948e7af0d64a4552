"""However a norm is spelled, a target gives it a form that keeps its values, in float32 and in float16."""

import numpy as np
import pytest
from support.float16 import in_float16
from support.models import noise, operators, parse, run, unoptimised

import graphgear
from graphgear import Target
from graphgear.targets import rewrites

SCALING = Target("mine", rewrites=[*rewrites.NORMS_SCALED_FIRST, *rewrites.CONTRIBUTED_SPELLED_OUT])
WEIGHTS = {
    **{name: np.float32(number) for name, number in {"one": 1, "two": 2, "half": 0.5, "rsqrt": -0.5}.items()},
    **{name: np.float32(number) for name, number in {"eps": 1e-5, "tiny": 1e-12, "three": 3, "bessel": 1.2}.items()},
    "eye": np.eye(6, dtype=np.float32),
    "last": [-1],
    "middle": [1],
    "both": [1, 2],
    "gain": noise(6, seed=1),
    "row": noise(6, seed=2),
}
POWER = "s = Pow(x, two) m = ReduceMean(s, last)"
CENTRED = "mean = ReduceMean(x, {0}) c = Sub(x, mean) s = Mul(c, c) m = ReduceMean(s, {0})"
NORMS = {
    "division": f"{POWER} e = Add(m, eps) r = Sqrt(e) y = Div(x, r)",
    "one over the root": f"{POWER} e = Add(m, eps) r = Sqrt(e) i = Div(one, r) y = Mul(x, i)",
    "reciprocal": f"{POWER} e = Add(tiny, m) r = Sqrt(e) i = Reciprocal(r) y = Mul(i, x)",
    "negative power": f"{POWER} e = Add(m, eps) i = Pow(e, rsqrt) y = Mul(x, i)",
    "epsilon outside": f"{POWER} r = Sqrt(m) e = Add(r, eps) y = Div(x, e)",
    "gain first": f"{POWER} e = Add(m, eps) r = Sqrt(e) g = Mul(gain, x) h = Mul(g, half) y = Div(h, r)",
    "casts": "h = Cast<to = 10>(x) w = Cast<to = 1>(h) s = Mul(w, w) m = ReduceMean(s, last) e = Add(m, eps) "
    "r = Sqrt(e) y = Div(w, r)",
    "layer": f"{CENTRED.format('last')} e = Add(m, tiny) r = Sqrt(e) y = Div(c, r)",
    "channels first": f"{CENTRED.format('middle')} e = Add(m, eps) r = Sqrt(e) y = Div(c, r)",
    "two axes": f"{CENTRED.format('both')} e = Add(m, eps) r = Sqrt(e) y = Div(c, r)",
    "unbiased": f"{CENTRED.format('last')} u = Mul(m, bessel) r = Sqrt(u) e = Add(r, eps) y = Div(c, e)",
    "counted": "s = Mul(x, x) t = ReduceSum(s, last) d = Shape<start = 2>(x) k = Cast<to = 1>(d) m = Div(t, k) "
    "e = Add(m, eps) r = Sqrt(e) y = Div(x, r)",
    "l2": "r = ReduceL2(x, last) e = Clip(r, tiny) d = Shape(x) wide = Expand(e, d) y = Div(x, wide)",
    "l2 by powers": "a = Abs(x) s = Pow(a, two) t = ReduceSum<keepdims = 0>(s, last) r = Pow(t, half) "
    "k = Unsqueeze(r, last) e = Max(k, tiny) y = Div(x, e)",
    "floor inside": "t = ReduceSumSquare(x, both) e = Max(t, tiny) r = Sqrt(e) i = Reciprocal(r) y = Mul(x, i)",
    "moments": f"{POWER} mean = ReduceMean(x, last) k = Mul(mean, mean) v = Sub(m, k) e = Add(v, eps) r = Sqrt(e) "
    "c = Sub(x, mean) y = Div(c, r)",
    "pooled": "s = Mul(x, x) m = GlobalAveragePool(s) e = Add(m, eps) r = Sqrt(e) y = Div(x, r)",
    "deviation": f"{CENTRED.format('last')} y = Sqrt(m)",
    "length": "y = ReduceL2<keepdims = 0>(x, last)",
    "contributed": "y = SimplifiedLayerNormalization<axis = -1, epsilon = 0.001>(x, gain)",
}
# Each looks like a norm, and is none.
NEAR_MISSES = {
    "cube": "s = Pow(x, three) a = Abs(s) m = ReduceMean(a, last) r = Sqrt(m) y = Div(x, r)",
    "two operands": "a = Abs(x) b = Exp(x) s = Mul(a, b) m = ReduceMean(s, last) r = Sqrt(m) y = Div(x, r)",
    "an epsilon for each": f"{POWER} k = Abs(row) e = Add(m, k) r = Sqrt(e) y = Div(x, r)",
    "another mean": f"{POWER} h = Mul(x, half) c = ReduceMean(h, last) k = Mul(c, c) v = Sub(m, k) y = Sqrt(v)",
    "a ceiling": f"{POWER} e = Clip(m, eps, half) r = Sqrt(e) y = Div(x, r)",
}
# These have such a root, but do not divide the squared tensor by its own.
OTHER_QUOTIENTS = {
    "crosswise": "s = Mul(x, x) m = ReduceMean<keepdims = 0>(s, last) r = Sqrt(m) y = Div(x, r)",
    "another tensor": f"{POWER} e = Add(m, eps) r = Sqrt(e) n = Neg(x) y = Div(n, r)",
    "two over the root": f"{POWER} e = Add(m, eps) r = Sqrt(e) i = Div(two, r) y = Mul(x, i)",
    "another centre": "mean = ReduceMean(x, middle) c = Sub(x, mean) s = Mul(c, c) m = ReduceMean(s, last) "
    "e = Add(m, eps) r = Sqrt(e) y = Div(c, r)",
}


def model_of(nodes, opset=18):
    """Without heavy work, so small a model would go to the host."""
    return parse(f"g (float[1, 6, n] given) => (y) {{ x = MatMul(eye, given) {nodes} }}", opset, **WEIGHTS)


def requests(length):
    calm = noise(1, 6, length)
    loud = calm.copy()
    loud[0, 1:, 1] = 25000
    return [{"given": x} for x in (calm, loud, calm * 1e-3, calm * 0)]


def compiled_for(tmp_path, model, target, length=6, **options):
    graphgear.compile(model, dims={"n": length}, target=target, **options).save(tmp_path / "m.gears")
    return tmp_path / "m.gears"


def assert_near(session, model, feeds, share):
    (got,), (wanted,) = session.run(None, feeds), run(model, feeds)
    np.testing.assert_allclose(got, wanted, rtol=0, atol=share * abs(wanted).max(), equal_nan=False)


@pytest.mark.parametrize("name", NORMS)
@pytest.mark.parametrize("gear", [6, 300], ids=["exact", "padded"])
def test_a_norm_that_is_scaled_first_is_right_in_both_precisions(tmp_path, name, gear):
    model = model_of(NORMS[name])
    bundle = compiled_for(tmp_path, model, SCALING, gear, on_miss="error" if gear == 6 else "mask")
    for session, share in ((graphgear.Session(bundle, unoptimised()), 1e-5), (in_float16(bundle), 1e-2)):
        for feeds in requests(6):
            assert_near(session, model, feeds, share)


@pytest.mark.parametrize(
    ("node", "opset"),
    [
        ("InstanceNormalization<epsilon = 0.01>(x, gain, row)", 18),
        ("LayerNormalization(x, unit)", 18),
        pytest.param("GroupNormalization<num_groups = 2>(x, gain, row)", 21, marks=pytest.mark.recent_runtime),
    ],
)
def test_the_mask_rules_of_norms_are_safe_too(tmp_path, node, opset):
    model = model_of(f"unit = Reshape(one, last) y = {node}", opset)
    session = in_float16(compiled_for(tmp_path, model, SCALING, 300, on_miss="mask"))
    for feeds in requests(40):
        assert_near(session, model, feeds, 1e-2)


def test_float16_spoils_a_norm_as_it_is_spelled(tmp_path):
    model = model_of(NORMS["division"])
    with pytest.raises(AssertionError):
        assert_near(in_float16(compiled_for(tmp_path, model, Target("mine"))), model, requests(6)[1], 0.5)


@pytest.mark.parametrize(
    ("name", "opset", "kernel"),
    [
        ("reciprocal", 18, "SimplifiedLayerNormalization"),
        ("contributed", 18, "SimplifiedLayerNormalization"),
        ("counted", 18, "SimplifiedLayerNormalization"),
        pytest.param("division", 23, "RMSNormalization", marks=pytest.mark.recent_runtime),
        ("layer", 18, "LayerNormalization"),
        ("two axes", 18, "LayerNormalization"),
        ("channels first", 18, "ReduceMax"),
        ("epsilon outside", 18, "ReduceMax"),
    ],
)
def test_qualcomm_gets_its_kernel_where_that_fits(tmp_path, name, opset, kernel):
    model = model_of(NORMS[name], opset)
    bundle = compiled_for(tmp_path, model, "qnn")
    assert operators(bundle)[kernel] == 1
    assert operators(bundle)["Sqrt"] == (kernel == "ReduceMax")
    for feeds in requests(6):
        assert_near(graphgear.Session(bundle, unoptimised()), model, feeds, 1e-5)


@pytest.mark.parametrize("name", [*NEAR_MISSES, *OTHER_QUOTIENTS])
def test_a_near_miss_keeps_its_values(tmp_path, name):
    model = model_of({**NEAR_MISSES, **OTHER_QUOTIENTS}[name])
    bundle = compiled_for(tmp_path, model, "qnn")
    assert "LayerNormalization" not in operators(bundle)
    assert name in OTHER_QUOTIENTS or not {"ReduceMax", "SimplifiedLayerNormalization"} & set(operators(bundle))
    assert_near(graphgear.Session(bundle, unoptimised()), model, requests(6)[0], 1e-5)
