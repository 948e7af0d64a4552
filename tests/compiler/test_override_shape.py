"""Changing a size that the file fixes."""

import numpy as np
import pytest
from support.models import assert_same, noise, parse, run, saved, session, unoptimised

import graphgear


def overridden(tmp_path, model, *gears, **options):
    compiled = graphgear.compile(model, gears, override_shape=True, **options)
    compiled.save(tmp_path / "out.gears")
    compiled.save(tmp_path / "out.onnx")
    return graphgear.Session(tmp_path / "out.gears", unoptimised()), session(tmp_path / "out.onnx")


def reshaping(*steps, batch=1, length=6, **constants):
    """A model on [batch, length, 4]. A list is a Reshape's target, and text is an operator."""
    nodes, targets = [], {}
    for index, step in enumerate(steps):
        if isinstance(step, list):
            targets[f"t{index}"], step = step, f"Reshape(@, t{index})"
        nodes.append(f"v{index + 1} = {step.replace('@', f'v{index}')}")
    text = f"g (float[{batch},{length},4] v0) => (v{len(steps)}) {{ {' '.join(nodes)} }}"
    return parse(text, w=noise(4, 4), **targets, **constants)


SWAP = "Transpose<perm=[1,0,2]>(@)"


@pytest.mark.parametrize(
    "model",
    [
        reshaping([1, 6, 2, 2], "Softmax(@)", [1, -1]),
        reshaping([6, 4], "Gemm(@, w)", [1, 6, 4], "Softmax<axis=1>(@)"),
        reshaping([-1, 4], "Gemm(@, w)", [1, 24]),
        reshaping(SWAP, [6, 2, 2], "Softmax<axis=0>(@)", [6, 4], "Gemm(@, w)", [6, 1, 4], SWAP),
        reshaping([1, -1, 2, 2], "Softmax<axis=1>(@)", [1, -1, 4], length="n"),
    ],
    ids=["own axis", "merged", "merged into a -1", "sequence first", "beside a free size"],
)
def test_reshape_targets_follow_the_batch(tmp_path, model):
    x = noise(5, 6, 4)
    wanted = np.concatenate([run(model, {"v0": row[None]})[0] for row in x])
    for compiled in overridden(tmp_path, model, {"v0": [1, 6, 4]}, {"v0": [5, 6, 4]}):
        assert_same(compiled.run(None, {"v0": x})[0], wanted, 1e-6)
        assert_same(compiled.run(None, {"v0": x[:1]})[0], wanted[:1], 1e-6)
    assert graphgear.verify(model, tmp_path / "out.gears").passed


def test_a_batch_may_shrink(tmp_path):
    model, x = reshaping([48, 4], "Gemm(@, w)", [8, 3, 8], "Softmax(@)", batch=8), noise(8, 6, 4)
    for compiled in overridden(tmp_path, model, {"v0": [1, 6, 4]}):
        assert_same(compiled.run(None, {"v0": x[:1]})[0], run(model, {"v0": x})[0][:1], 1e-6)


def test_another_size_is_followed_where_it_has_one_place_to_go(tmp_path):
    def made(length):
        return reshaping([1, length, 2, 2], "Softmax<axis=1>(@)", [1, 4 * length], length=length)

    feeds = {"v0": noise(1, 10, 4)}
    for compiled in overridden(tmp_path, made(6), {"v0": [1, 10, 4]}):
        assert_same(compiled.run(None, feeds), run(made(10), feeds))


@pytest.mark.parametrize(
    ("model", "shape", "node"),
    [
        (reshaping("Relu(@)", "Softmax<axis=0>(@)", "Neg(@)"), [2, 6, 4], 'Softmax "v2"'),
        (reshaping("Relu(@)", "ReduceMax(@)"), [2, 6, 4], 'ReduceMax "v2"'),
        (reshaping("Relu(@)", [1, 2, 3, 4]), [1, 12, 4], 'Reshape "v2"'),
        (reshaping("MatMul(@, w)"), [1, 6, 5], 'MatMul "v1"'),
    ],
    ids=["rows interact", "the batch is reduced", "two places to go", "a weight fixes it"],
)
def test_what_cannot_be_shown_right_is_refused_with_the_node(model, shape, node):
    with pytest.raises(graphgear.ShapeError) as refusal:
        graphgear.compile(model, [{"v0": shape}], override_shape=True)
    assert refusal.value.where["node"] == node


@pytest.mark.parametrize(
    ("body", "node"),
    [
        ("peak = ReduceMax(x) loudest = Max(peak, limit) y = Div(x, loudest)", 'ReduceMax "peak"'),
        ("size = Size(x) count = Cast<to=1>(size) share = Div(limit, count) y = Min(x, share)", 'Cast "count"'),
        ("drawn = RandomUniform<shape=[1,4]>() y = Add(x, drawn)", 'RandomUniform "drawn"'),
        ("bytes, scale, zero = DynamicQuantizeLinear(x) y = Cast<to=1>(bytes)", 'DynamicQuantizeLinear "bytes"'),
    ],
    ids=["only for loud input", "the batch as a number", "one draw for all rows", "one range for all rows"],
)
def test_rows_that_interact_are_refused_whatever_inputs_would_show(body, node):
    model = parse(f"g (float[1,4] x) => (float[1,4] y) {{ {body} }}", limit=np.float32(1e6))
    with pytest.raises(graphgear.ShapeError, match="each row alone") as refusal:
        graphgear.compile(model, [{"x": [2, 4]}], override_shape=True)
    assert refusal.value.where["node"] == node


@pytest.mark.parametrize("batch", [1, 3])
def test_a_batch_may_lie_on_another_axis(tmp_path, batch):
    model = parse(
        f"""g (float[5,{batch},4] x) => (float[{batch},2] y) {{
            flat = Reshape(x, rows)  projected = Gemm(flat, w)  steps = Reshape(projected, back)
            "", last = RNN<hidden_size=2>(steps, into, around)
            y = Reshape(last, result)
        }}""",
        rows=[5 * batch, 4], back=[5, batch, 4], result=[batch, 2],
        w=noise(4, 4), into=noise(1, 2, 4), around=noise(1, 2, 2),
    )  # fmt: skip
    x = noise(5, 6, 4)
    wanted = np.concatenate([run(model, {"x": part})[0] for part in np.split(x, 6 // batch, axis=1)])
    for compiled in overridden(tmp_path, model, {"x": [5, 6, 4]}):
        assert_same(compiled.run(None, {"x": x})[0], wanted, 1e-6)


@pytest.mark.parametrize("step", [[1, 24], "Softmax<axis=1>(@)"], ids=["interleaved", "interacting"])
def test_the_rows_of_a_batch_on_another_axis_must_stay_apart(step):
    with pytest.raises(graphgear.ShapeError, match="each row alone"):
        graphgear.compile(reshaping(step, batch=6, length=1), [{"v0": [6, 2, 4]}], override_shape=True)


def image_model(body, size=8):
    constants = {"k": noise(2, 2, 3, 3), "zero": [0], "eight": [8], "minus_eight": [-8], "two": [2], "seventh": 7}
    return parse(f"g (float[1,2,{size},{size}] x) => (y) {{ {body} }}", **constants)


CONV = "c = Conv<pads=[1,1,1,1]>(x, k)"
HALVE = "MaxPool<kernel_shape=[2,2], strides=[2,2]>"
CLOSE = "AveragePool<kernel_shape=[8,8], strides=[8,8]>"


@pytest.mark.parametrize(
    "body",
    [
        f"{CONV} p = {HALVE}(c) y = GlobalAveragePool(p)",
        "y = Conv<strides=[2,2]>(x, k)",
        "s = Softmax<axis=2>(x) y = Gather<axis=2>(s, zero)",
    ],
    ids=["a pool drops what a convolution has read", "no more is left over than was", "one place that has read all"],
)
@pytest.mark.parametrize("on_miss", ["error", "mask"])
def test_an_image_may_change_if_all_of_it_is_read(tmp_path, body, on_miss):
    feeds = {"x": noise(1, 2, 11, 11)}
    options = {"dims": {"x:2": 11, "x:3": 11}, "override_shape": True, "on_miss": on_miss}
    graphgear.compile(image_model(body), **options).save(tmp_path / "out.gears")
    assert_same(graphgear.Session(tmp_path / "out.gears").run(None, feeds), run(image_model(body, 11), feeds), 1e-5)


@pytest.mark.parametrize(
    ("body", "node"),
    [
        (f"y = {CLOSE}(x)", "AveragePool"),
        (f"mean = GlobalAveragePool(x) gated = Mul(x, mean) y = {CLOSE}(gated)", "AveragePool"),
        (f"y = {HALVE}(x)", "MaxPool"),
        ("y = Slice(x, zero, eight, two)", "Slice"),
        ("y = Slice(x, minus_eight, eight, two)", "Slice"),
        ("sums = CumSum(x, two) y = Gather<axis=2>(sums, seventh)", "Gather"),
        ("y = Gather<axis=2>(x, zero)", "Gather"),
    ],
    ids=["a closing pool", "after a gate", "a row left over", "the start", "the end", "the last step", "one row"],
)
def test_an_image_that_is_not_all_read_is_refused(body, node):
    with pytest.raises(graphgear.ShapeError, match="not shown to read all of x:2 at the size 11") as refusal:
        graphgear.compile(image_model(body), [{"x": [1, 2, 11, 11]}], override_shape=True)
    assert refusal.value.where["node"] == f'{node} "y"'


def test_a_size_without_a_formula_does_not_hide_what_is_left_unread():
    body = f"t = Shape(x) f = Cast<to=1>(t) r = Round(f) s = Cast<to=7>(r) same = Reshape(x, s) y = {CLOSE}(same)"
    with pytest.raises(graphgear.ShapeError, match="not shown to read all"):
        graphgear.compile(image_model(body), [{"x": [1, 2, 11, 11]}], override_shape=True)


@pytest.mark.parametrize("on_miss", ["mask", "pad", "dynamic"])
def test_the_sizes_between_the_gears_must_be_read_too(on_miss):
    model, options = image_model(f"y = {HALVE}(x)"), {"dims": {"x:2": 12}, "override_shape": True}
    graphgear.compile(model, **options)
    with pytest.raises(graphgear.ShapeError, match="not shown to read all of x:2"):
        graphgear.compile(model, **options, on_miss=on_miss)


def test_the_flag_is_needed_and_is_named(cli):
    flags = [saved(reshaping([1, 24]), "model.onnx"), "-o", "out", "--verify"]
    assert "--override-shape" in cli("compile", *flags, "--input-shape", "v0:2,6,4", code=2).err
    cli("compile", *flags, "--override-shape", "--input-shape", "v0:-1,6,4", "--dynamic-batch-size", "2,3")
    assert graphgear.Session("out").get_inputs()[0].shape == ["batch", 6, 4]
    cli("compile", *flags, "--override-shape", "--dim", "v0:0=2,4", "--on-miss", "pad")
    assert graphgear.Session("out").run(None, {"v0": noise(3, 6, 4)})[0].shape == (3, 24)
