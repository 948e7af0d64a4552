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


def reshaping(*steps, batch=1, length=6):
    """A model on [batch, length, 4]. A list is a Reshape's target, and text is an operator."""
    nodes, targets = [], {}
    for index, step in enumerate(steps):
        if isinstance(step, list):
            targets[f"t{index}"], step = step, f"Reshape(@, t{index})"
        nodes.append(f"v{index + 1} = {step.replace('@', f'v{index}')}")
    text = f"g (float[{batch},{length},4] v0) => (v{len(steps)}) {{ {' '.join(nodes)} }}"
    return parse(text, w=noise(4, 4), **targets)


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
        graphgear.compile(model, [{"v0": shape}], override_shape=True, sample={"v0": noise(1, 6, 4)})
    assert refusal.value.where["node"] == node


def test_the_flag_is_needed_and_is_named(cli):
    flags = [saved(reshaping([1, 24]), "model.onnx"), "-o", "out", "--verify"]
    assert "--override-shape" in cli("compile", *flags, "--input-shape", "v0:2,6,4", code=2).err
    cli("compile", *flags, "--override-shape", "--input-shape", "v0:-1,6,4", "--dynamic-batch-size", "2,3")
    assert graphgear.Session("out").get_inputs()[0].shape == ["batch", 6, 4]
    cli("compile", *flags, "--override-shape", "--dim", "v0:0=2,4", "--on-miss", "pad")
    assert graphgear.Session("out").run(None, {"v0": noise(3, 6, 4)})[0].shape == (3, 24)
