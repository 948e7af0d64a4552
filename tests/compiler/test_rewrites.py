"""What specialisation removes, and the near misses that it must leave."""

import numpy as np
import onnx
import pytest
from support.models import Outputs, noise, parse, run, session

import graphgear

X = np.array([[0.0, -0.0, 1e-20, np.nan], [np.inf, -3, 2, 1]], np.float32)
CONSTANTS = {
    "one": np.float32(1),
    "zero": np.float32(0),
    "minus_zero": np.float32(-0.0),
    "tiny": np.float32(1e-12),
    "three": np.float32(3),
    "ones": np.ones((1, 1, 1), np.float32),
    "flat": [-1],
    "same": [0, 0],
    "first": [0],
    "last": [-1],
    "far": [99],
    "least": [-99],
}


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("t = Mul(x, one)", []),
        ("t = Mul(x, ones) u = Flatten<axis=2>(t) y = Neg(u)", ["Flatten", "Mul"]),
        ("t = Sub(x, zero)", []),
        ("t = Add(x, minus_zero)", []),
        ("t = Add(x, zero)", ["Add"]),
        ("t = Add(x, tiny)", ["Add"]),
        ("t = Mul(x, zero)", ["Mul"]),
        ("t = Div(x, three)", ["Div"]),
        ("t = Sub(x, x)", ["Sub"]),
        ("t = Cast<to=1>(x)", []),
        ("h = Cast<to=6>(three) k = Cast<to=1>(h) t = Pow(x, k)", ["Pow"]),
        ("t, mask = Dropout(x)", []),
        ("t = Reshape(x, same)", []),
        ("s = Shape(x) f = Reshape(x, flat) t = Reshape(f, s)", []),
        ("a = Transpose(x) t = Transpose(a)", []),
        ("t = Slice(x, first, far, last)", []),
        ("t = Slice(x, last, least, last, last)", ["Slice"]),
        ("a = Abs(x) b = Abs(x) t = Max(a, b)", ["Abs", "Max"]),
        ("a = Elu<alpha=1.0>(x) b = Elu<alpha=2.0>(x) t = Max(a, b)", ["Elu", "Elu", "Max"]),
        ("a = Div(x, zero) b = Div(x, minus_zero) t = Sub(a, b)", ["Div", "Div", "Sub"]),
        ("unused = Exp(x) t = Identity(x)", []),
    ],
)
def test_a_rewrite_is_made_only_if_no_bit_changes(tmp_path, body, left):
    ending = "" if "y =" in body else "y = Neg(t)"
    model = parse(f"g (float[N,4] x) => (float[N,4] y) {{ {body} {ending} }}", **CONSTANTS)
    assert sorted(Outputs(tmp_path, model, {"x": X}).operators.elements()) == sorted([*left, "Neg"])


@pytest.mark.dynamic("NonZero")
def test_one_unknown_size_does_not_hide_the_known_ones(tmp_path):
    model = parse(
        """g (float[N,4] x) => (int64[1] rank, int64[1] hits) {
            where = NonZero(x)
            s = Shape(where)
            rank = Gather(s, first)
            hits = Gather(s, last)
        }""",
        **CONSTANTS,
    )
    outputs = Outputs(tmp_path, model, {"x": X})
    assert outputs.operators["Gather"] == 1
    assert outputs.compiled.dynamic == {'NonZero "where"': "data decides the size"}


@pytest.mark.parametrize("size", [3, 5000], ids=["folded", "too large to fold"])
@pytest.mark.parametrize(
    "body",
    [
        "hits = NonZero(filled) positions = Squeeze(hits, first) y = Gather(x, positions)",
        "count = ReduceSum(filled) y = Reshape(x, count)",
        "distinct = Unique(filled) y = Gather(x, distinct)",
        "y = Compress<axis=0>(x, picks)",
    ],
)
def test_a_size_that_the_values_of_constants_decide_is_static(tmp_path, body, size):
    text = f"g (float[N] x) => (float[?] y) {{ s = Shape(x) filled = ConstantOfShape<value=int64[1] {{1}}>(s) {body} }}"
    outputs = Outputs(tmp_path, parse(text, picks=[True, False, True], **CONSTANTS), {"x": noise(size)})
    assert not outputs.compiled.dynamic
    assert outputs.file.stat().st_size < 5000


@pytest.mark.parametrize("operator", ["Div", "Mod", "Mod<fmod=1>"])
def test_integer_division_keeps_its_signs(tmp_path, operator):
    text = f"g (float[N] x) => (int64[4] y) {{ n = Shape(x) a = Mul(n, signs) y = {operator}(a, b) }}"
    outputs = Outputs(tmp_path, parse(text, signs=[1, -1, 1, -1], b=[2, 2, -2, -2]), {"x": noise(7)})
    assert set(outputs.operators) <= {"Identity"}


def test_random_operators_are_neither_folded_nor_merged(tmp_path):
    model = parse("""g (float[N] x) => (float[8] y) {
        a = RandomNormal<shape=[8]>()
        b = RandomNormal<shape=[8]>()
        y = Sub(a, b)
    }""")
    graphgear.compile(model, dims={"N": 1}).save(tmp_path / "out.onnx")
    compiled = session(tmp_path / "out.onnx")
    first, second = (compiled.run(None, {"x": noise(1)})[0] for _ in range(2))
    assert first.any()
    assert not np.array_equal(first, second)


@pytest.mark.dynamic("Mystery")
def test_an_unknown_operator_is_kept_apart_and_reported():
    model = parse(
        "g (float[N] x) => (float[?] y) { a = lab.Mystery(one) b = lab.Mystery(one) y = Sum(x, a, b) }",
        domains={"lab": 1},
        **CONSTANTS,
    )
    compiled = graphgear.compile(model, dims={"N": 2})
    assert len(compiled.programs[0].main.find("lab.Mystery")) == 2
    assert "does not know the shapes of the operator lab.Mystery" in compiled.dynamic['Mystery "a"']


def test_shapes_carry_on_through_microsoft_operators(tmp_path):
    text = """g (float[1,N,8] x) => (int64[3] s, float[1,N,8] y) {
        a = com.microsoft.FastGelu(x)
        b = com.microsoft.SkipLayerNormalization(a, x, gamma)
        y = com.microsoft.MultiHeadAttention<num_heads=2>(b, b, b)
        s = Shape(y)
    }"""
    outputs = Outputs(tmp_path, parse(text, domains={"com.microsoft": 1}, gamma=noise(8)), {"x": noise(1, 5, 8)})
    assert not outputs.operators["Shape"]
    assert not outputs.compiled.dynamic


@pytest.mark.parametrize(
    ("size", "options", "is_folded"),
    [(4, {}, True), (4, {"no_fold": ["expand"]}, False), (300, {}, False), (300, {"fold_limit": 10**6}, True)],
)
def test_a_fold_never_makes_a_large_tensor_from_a_few_numbers(tmp_path, size, options, is_folded):
    model = parse("g (float[N,N] x) => (float[N,N] y) { s = Shape(x) e = Expand(three, s) y = Pow(x, e) }", **CONSTANTS)
    assert Outputs(tmp_path, model, {"x": noise(size, size)}, **options).operators["Expand"] == (not is_folded)


def test_quantised_weights_stay_quantised(tmp_path):
    text = """g (float[N,8] x) => (float[N,8] y) {
        w = DequantizeLinear(q, three)
        v = Cast<to=1>(q)
        h = MatMul(x, w)
        y = MatMul(h, v)
    }"""
    model = parse(text, q=np.arange(64, dtype=np.int8).reshape(8, 8), **CONSTANTS)
    outputs = Outputs(tmp_path, model, {"x": noise(1, 8)}, {"x": noise(2, 8)})
    assert (outputs.operators["DequantizeLinear"], outputs.operators["Cast"]) == (2, 2)
    assert graphgear.Session(outputs.file).run(None, {"x": noise(2, 8)})[0].shape == (2, 8)  # With the optimiser on.


def test_half_precision_is_folded_only_where_it_is_exact(tmp_path):
    text = (
        "g (float16[N] x) => (float16[N] y) { a = Add(one, tiny) b = Sub(a, one) c = Add(one, one) y = Sum(x, b, c) }"
    )
    model = parse(text, one=np.float16(1), tiny=np.float16(1e-4))
    assert Outputs(tmp_path, model, {"x": np.float16([-2])}).operators["Add"] == 1


@pytest.mark.parametrize("conv", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize(("also_read", "left"), [("y", 0), ("c", 3)])
def test_normalisation_scale_and_bias_fuse_into_a_conv(tmp_path, conv, also_read, left):
    text = f"""g (float[N,4,5,5] x) => (float[N,4,?,?] y, float[N,4,?,?] z) {{
        c = {conv}<group=2>(x, w)
        n = BatchNormalization(c, gamma, beta, mean, variance)
        m = Mul(n, scale)
        y = Add(bias, m)
        z = Neg({also_read})
    }}"""
    vectors = {name: abs(noise(4, seed=seed)) for seed, name in enumerate(("gamma", "beta", "mean", "variance"))}
    model = parse(text, w=noise(4, 2, 3, 3), scale=noise(4, 1, 1), bias=noise(1, 4, 1, 1), **vectors)
    assert Outputs(tmp_path, model, {"x": noise(1, 4, 5, 5)}, tolerance=1e-4).operators.total() == 2 + left


def test_a_bias_along_the_width_is_not_fused(tmp_path):
    text = "g (float[N,4,4,4] x) => (float[N,4,4,4] y) { c = Conv(x, w) y = Add(c, bias) }"
    assert Outputs(tmp_path, parse(text, w=noise(4, 4, 1, 1), bias=noise(4)), {"x": noise(1, 4, 4, 4)}).operators["Add"]


@pytest.mark.parametrize(("table", "transposes"), [("other", 0), ("w", 1)])
def test_a_transposed_weight_is_folded_unless_it_is_tied(tmp_path, table, transposes):
    text = f"g (int64[N] i) => (float[N,200] y) {{ e = Gather({table}, i) t = Transpose(w) y = MatMul(e, t) }}"
    model = parse(text, w=noise(200, 64), other=noise(200, 64, seed=1))
    assert Outputs(tmp_path, model, {"i": np.arange(3)}, tolerance=1e-5).operators["Transpose"] == transposes


def test_functions_are_inlined_with_their_attributes(tmp_path):
    model = parse(
        """g (float[N] x) => (float[N] y) { a = lab.Leak<slope=0.5>(x) y = lab.Leak(a) }
        <domain: "lab", opset_import: ["": 18]>
        Leak <slope: float = 0.25> (v) => (r) { r = LeakyRelu<alpha: float = @slope>(v) }""",
        domains={"lab": 1},
    )
    assert Outputs(tmp_path, model, {"x": -abs(noise(3))}).operators == {"LeakyRelu": 2}


def test_an_inner_name_hides_an_outer_one(tmp_path):
    model = parse("""g (float[N] x, int64 n) => (float[N] y) {
        z = Loop(n, "", x) <body = b (int64 i, bool c, float[N] x) => (bool c, float[N] v) { v = Add(x, x) }>
        y = Sub(z, x)
    }""")
    assert Outputs(tmp_path, model, {"x": noise(2), "n": np.array(2)}).blocks == 2


def test_stale_recorded_shapes_are_ignored(tmp_path):
    model = parse("g (float[N,4] x) => (int64[2] s) <float[1,4] h> { h = Relu(x) s = Shape(h) }")
    graphgear.compile(model, dims={"N": 2}).save(tmp_path / "out.onnx")
    assert run(tmp_path / "out.onnx", {"x": X})[0].tolist() == [2, 4]


@pytest.mark.parametrize("dtype", [code for code in onnx.TensorProto.DataType.values() if code])
def test_a_weight_of_any_element_type_keeps_its_bytes(tmp_path, dtype):
    values = (np.arange(5001) % 2).astype(onnx.helper.tensor_dtype_to_np_dtype(dtype))
    weight = onnx.numpy_helper.from_array(values.astype(str) if values.dtype.hasobject else values, "w")
    model = parse("g (float[N] x) => (float[N] y) { y = lab.Use(x, w) }", domains={"lab": 1})
    model.graph.initializer.append(weight)
    onnx.save(model, tmp_path / "in.onnx")
    graphgear.compile(tmp_path / "in.onnx", dims={"N": 1}).save(tmp_path / "out")
    (kept,) = [each for each in onnx.load(tmp_path / "out" / "block-000.onnx").graph.initializer if each.name == "w"]
    assert (kept.data_type, kept.raw_data, kept.string_data) == (dtype, weight.raw_data, weight.string_data)
