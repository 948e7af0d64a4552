"""Whatever a gear decides is static, and a message blames data only where data decides."""

import numpy as np
import onnx
import pytest
from support.models import Outputs, assert_same, noise, parse, run, session

import graphgear

MICROSOFT = {"com.microsoft": 1}


def counting_loop(step, test):
    return f"""g (float[n] x) => (float[?,n] y) {{
        size = Size(x)
        last, y = Loop("", yes, start) <body = b (int64 trip, bool go, int64 i) => (bool again, next, float[n] row) {{
            next = {step}
            again = {test}
            number = Cast<to=1>(i)
            row = Mul(x, number)
        }}>
    }}"""


@pytest.mark.parametrize(
    ("step", "test"),
    [
        ("Add(i, three)", "Less(next, size)"),
        ("Sub(i, three)", "Less(trip, size)"),
        ("Add(three, i)", "Greater(size, i)"),
    ],
)
def test_a_loop_that_counts_past_the_unroll_limit_gathers_a_static_result(tmp_path, step, test):
    model = parse(counting_loop(step, test), yes=True, start=np.int64(2), three=np.int64(3))
    assert Outputs(tmp_path, model, {"x": noise(40)}, {"x": noise(41)}, unroll_limit=4).operators["Cast"] == 2


@pytest.mark.dynamic("Loop")
def test_a_loop_that_cannot_be_counted_is_not_blamed_on_data(tmp_path):
    model = parse(counting_loop("Mul(i, three)", "Less(next, size)"), yes=True, start=np.int64(1), three=np.int64(3))
    (cause,) = Outputs(tmp_path, model, {"x": noise(100)}, unroll_limit=2).compiled.dynamic.values()
    assert "--unroll-limit" in cause
    assert "data" not in cause


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_a_range_from_a_fed_offset_has_the_size_of_its_distance(tmp_path, dtype):
    text = f"""g (float[n] x, {dtype} offset) => ({dtype}[?] y) {{
        size = Size(x) n = CastLike(size, offset) end = Add(n, offset) y = Range(offset, end, two)
    }}"""
    Outputs(tmp_path, parse(text, two=np.array(2, dtype)), {"x": noise(7), "offset": np.array(-3, dtype)})


def test_a_long_range_takes_a_vector_of_one_as_its_limit(tmp_path):
    text = "g (float[n] x) => (int64[?] y) { n = Shape(x) y = Range(zero, n, one) }"
    Outputs(tmp_path, parse(text, zero=np.int64(0), one=np.int64(1)), {"x": noise(5000)}, full_check=False)


THIRDS = "s = Shape(x) f = Cast<to=10>(s) q = Div(f, three) {} n = Cast<to=7>(r) y = Tile(x, n)"


def test_half_precision_sizes_are_static_where_rounding_does_not_matter(tmp_path):
    text = f"g (float[N] x) => (float[?] y) {{ {THIRDS.format('r = Floor(q)')} }}"
    Outputs(tmp_path, parse(text, three=np.float16(3)), {"x": noise(10)}, {"x": noise(11)})


@pytest.mark.dynamic("Tile")
def test_a_half_precision_size_that_depends_on_rounding_stays_open():
    text = f"g (float[N] x) => (float[?] y) {{ {THIRDS.format('e = Add(q, nearly) r = Floor(e)')} }}"
    model = parse(text, three=np.float16(3), nearly=np.float16(0.665))
    (cause,) = graphgear.compile(model, dims={"N": 100}).dynamic.values()
    assert "rounds" in cause


@pytest.mark.parametrize("operands", ['"", "", n', '"", d'])
def test_sizes_and_scales_are_followed_through_quantisers(tmp_path, operands):
    text = f"""g (float[1,1,N] x) => (float[?,?,?] y) {{
        s = Shape(x) f = Cast<to=1>(s) q = QuantizeLinear(f, half) d = DequantizeLinear(q, half) n = Cast<to=7>(d)
        r = Resize(x, {operands}) y = Concat<axis=2>(r, r)
    }}"""
    assert not Outputs(tmp_path, parse(text, half=np.float32(0.5)), {"x": noise(1, 1, 5)}).operators["QuantizeLinear"]


def test_quantisers_that_a_model_repeats_are_not_merged(tmp_path):
    pair = "q{0} = QuantizeLinear(x, half) d{0} = DequantizeLinear(q{0}, half)"
    text = f"g (float[N] x) => (float[N] y) {{ {pair.format(1)} {pair.format(2)} y = Mul(d1, d2) }}"
    left = Outputs(tmp_path, parse(text, half=np.float32(0.5)), {"x": noise(3)}).operators
    assert (left["QuantizeLinear"], left["DequantizeLinear"]) == (2, 2)


@pytest.mark.parametrize("select", ["y = Compress(x, keep)", "at = NonZero(keep) y = Gather(x, at)"])
def test_a_selection_by_a_large_mask_of_many_steps_is_static(tmp_path, select):
    steps = " ".join(f"v{step + 1} = Add(v{step}, v0)" for step in range(100))
    text = f"""g (float[N] x) => (y) {{
        n = Size(x) v0 = Range(zero, n, one) {steps} left = Mod(v100, seven) keep = Equal(left, one) {select}
    }}"""
    model = parse(text, zero=np.int64(0), one=np.int64(1), seven=np.int64(7))
    assert Outputs(tmp_path, model, {"x": noise(20_000)}).file.stat().st_size < 20_000


@pytest.mark.parametrize(("past", "total"), [(3, 4), (8, 4)], ids=["growing", "in place"])
def test_the_cache_of_group_query_attention_is_static(tmp_path, past, total):
    text = """g (float[1,1,16] q, float[1,1,8] k, float[1,1,P,8] cache, float[T] mask) => (y, keys, values) {
        n = Size(mask) total = Cast<to=6>(n) last = Sub(total, one)
        y, keys, values = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1>(
            q, k, k, cache, cache, last, total)
    }"""
    feeds = {"q": noise(1, 1, 16), "k": noise(1, 1, 8), "cache": noise(1, 1, past, 8), "mask": noise(total)}
    Outputs(tmp_path, parse(text, domains=MICROSOFT, one=np.int32([1])), feeds)


@pytest.mark.parametrize(
    "node",
    [
        "Affine<alpha=2.0, beta=1.0>(x)",
        "Crop<border=[1,0,0,1]>(x)",
        "ImageScaler<scale=2.0, bias=[1.0, 2.0]>(x)",
        "ScaledTanh<alpha=2.0, beta=1.0>(x)",
        "DynamicSlice(x, first, second, second)",
        "com.microsoft.UnfoldTensor<size=2>(x)",
        pytest.param("com.microsoft.ExpandDims(x, axis)", marks=pytest.mark.recent_runtime),
        "com.microsoft.FusedMatMul<transA=1>(x, x)",
        "ai.onnx.ml.FeatureVectorizer<inputdimensions=[24]>(x)",
    ],
)
def test_an_operator_that_only_onnxruntime_can_size_is_static(tmp_path, node):
    text = f"g (float[1,2,H,4] x) => (int64[?] s, float[] y) {{ y = {node} s = Shape(y) }}"
    model = parse(text, 9, MICROSOFT | {"ai.onnx.ml": 1}, first=[1], second=[2], axis=np.int32(1))
    graphgear.compile(model, dims={"H": 3}).save(tmp_path / "out")
    feeds = {"x": noise(1, 2, 3, 4)}
    assert graphgear.Session(tmp_path / "out").run(["s"], feeds)[0].tolist() == list(run(model, feeds)[1].shape)


@pytest.mark.parametrize(
    ("node", "shape"),
    [
        ('Einsum<equation="...ij,...jk">(x, stack)', (1, 4, 3)),
        ('Einsum<equation="bij,bjk->kb">(x, stack)', (1, 4, 3)),
        ('MaxPool<kernel_shape=[3], auto_pad="VALID", pads=[2,1]>(x)', (1, 1, 9)),
        ('Resize(x, "", scales)', (1, 1, 10)),
        ("Concat<axis=0>(nothing, x)", (2, 2, 2)),
    ],
)
def test_a_size_that_onnx_infers_wrongly_is_the_real_one(tmp_path, node, shape):
    constants = {"stack": noise(5, 3, 2), "scales": np.float32([1, 1, 0.7]), "nothing": noise(0, 5, 1)}
    model = parse(f"g (float[a,b,c] x) => (int64[?] s, float[] y) {{ y = {node} s = Shape(y) }}", **constants)
    graphgear.compile(model, [{"x": shape}]).save(tmp_path / "out")
    real = run(model, {"x": noise(*shape)})[1]
    told, result = graphgear.Session(tmp_path / "out").run(None, {"x": noise(*shape)})
    assert tuple(told) == result.shape == real.shape


def test_a_condition_of_any_rank_is_decided(tmp_path):
    text = """g (float[N] x) => (float[N] y) {
        s = Shape(x) c = Less(s, limit)
        y = If(c) <then_branch = t () => (float[N] a) { a = Abs(x) }, else_branch = e () => (float[N] b) { b = Neg(x) }>
    }"""
    assert Outputs(tmp_path, parse(text, limit=[[[3]]]), {"x": noise(2)}, {"x": noise(3)}).blocks == 2


PLUGIN = """g (float[N,4] x) => (float[?,?] y) <float[{}] found{}> {{
    r = Relu(x) found = lab.Find(r) y = Transpose(found)
}}"""


@pytest.mark.parametrize(("declared", "sizes"), [("10,4", [10, 10]), ("N,4", [2, 3]), ('"2*N",4', [4, 6])])
def test_a_shape_that_the_file_declares_behind_an_unknown_operator_is_used(declared, sizes):
    compiled = graphgear.compile(parse(PLUGIN.format(declared, ""), domains={"lab": 1}), dims={"N": [2, 3]})
    assert [program.main.ports[0].type.shape for program in compiled.programs] == [(4, size) for size in sizes]


@pytest.mark.dynamic("Find")
def test_but_not_if_the_recorded_shapes_are_seen_to_be_stale():
    model = parse(PLUGIN.format("1,4", ", float[1,4] r"), domains={"lab": 1})
    assert "lab.Find" in graphgear.compile(model, dims={"N": [2, 3]}).dynamic['Find "found"']


def behind_an_unknown_operator(declared, opset):
    """onnxruntime's SampleOp gives its operand. The sum would hide a wrong size from the runtime's own checks."""
    text = f"""g (float[N,M] x) => (float y, int64[2] shape) <float[{declared}] found> {{
        found = com.microsoft.SampleOp(x) shape = Shape(found) y = ReduceSum<keepdims = 0>(found)
    }}"""
    return parse(text, opset, domains=MICROSOFT)


@pytest.mark.parametrize(("output", "opset"), [("out", 18), ("out.onnx", 12)])
@pytest.mark.parametrize("on_miss", ["error", "mask"])
@pytest.mark.parametrize(("declared", "is_true"), [("N,M", True), ("1,M", False), ("N,N", False), ("M,N", False)])
def test_a_declared_shape_that_is_false_gives_no_answer(tmp_path, declared, is_true, on_miss, output, opset):
    model, feeds = behind_an_unknown_operator(declared, opset), {"x": noise(2, 3)}
    dims = {"N": 2, "M": 3} if on_miss == "error" else {"N": 4, "M": 4}
    graphgear.compile(model, dims=dims, on_miss=on_miss, on_host=["com.microsoft.SampleOp"] * (on_miss == "mask")).save(
        tmp_path / output
    )
    if is_true:
        assert_same(graphgear.Session(tmp_path / output).run(None, feeds), run(model, feeds), 1e-6)
    else:
        with pytest.raises(graphgear.GraphgearError, match="must have the size that the model declares"):
            graphgear.Session(tmp_path / output).run(None, feeds)


@pytest.mark.dynamic("SampleOp")
def test_a_declared_shape_is_not_used_where_nothing_could_check_it(tmp_path):
    text = """g (float[N] x) => (int64[1] shape) <float[1] found> {
        found = com.microsoft.SampleOp(x) negated = Neg(found) shape = Shape(negated)
    }"""
    graphgear.compile(parse(text, domains=MICROSOFT), dims={"N": 3}).save(tmp_path / "out")
    assert graphgear.Session(tmp_path / "out").run(None, {"x": noise(3)})[0].tolist() == [3]


@pytest.mark.dynamic("Run")
def test_the_body_of_an_unknown_operator_keeps_its_declared_shapes(tmp_path):
    text = "g (float[N] x) => (float[?] y) { y = lab.Run<body = b (float[k,3] v) => (float[k,3] w) { w = Neg(v) }>(x) }"
    graphgear.compile(parse(text, domains={"lab": 1}), dims={"N": 2}).save(tmp_path / "out.onnx")
    (body,) = onnx.load(tmp_path / "out.onnx").graph.node[0].attribute
    assert [dim.dim_param or dim.dim_value for dim in body.g.input[0].type.tensor_type.shape.dim] == ["k", 3]


@pytest.mark.dynamic
def test_a_sequence_input_is_reported(tmp_path):
    model = parse("g (seq(float[n]) items) => (float[n] y) { y = SequenceAt(items, zero) }", zero=np.int64(0))
    compiled = graphgear.compile(model)
    assert list(compiled.dynamic) == ['the input "items"']
    compiled.save(tmp_path / "out.onnx")
    assert session(tmp_path / "out.onnx").run(None, {"items": [noise(2)]})[0].shape == (2,)


@pytest.mark.parametrize(
    "node",
    ["Cast<to=-1>(x)", "Cast<to=99>(w)", pytest.param("ConvTranspose(x, empty)", marks=pytest.mark.recent_runtime)],
)
def test_a_node_that_makes_no_sense_is_refused(node):
    model = parse(f"g (float[1,1,n] x) => (y) {{ y = {node} }}", w=np.int8([1] * 9), empty=noise(0))
    with pytest.raises(graphgear.GraphgearError):
        graphgear.compile(model, dims={"n": 2})


@pytest.mark.parametrize(
    "body",
    [
        "y = Add(x, w)",
        "y = Conv(x, w)",
        "y = MatMul(w, x)",
        "y = Concat<axis=0>(x, w)",
        "t = Relu(x) y = Gather(t, at)",
    ],
)
def test_a_gear_that_cannot_run_is_refused_beside_one_that_can(body):
    shape = "N,1,3" if "Gather" in body else "1,N,3" if "MatMul" in body else "1,1,N"
    model = parse(f"g (float[{shape}] x) => (y) {{ {body} }}", w=noise(1, 1, 4), at=np.int64(3))
    with pytest.raises(graphgear.ShapeError) as refusal:
        graphgear.compile(model, dims={"N": [4, 2]})
    assert refusal.value.where["gear"].startswith("2 of 2")
