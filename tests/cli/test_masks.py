"""The flags for masks, and what the commands say about them."""

import json
import shlex
from pathlib import Path

import onnx
import pytest
from support.flags import suggested_command
from support.models import assert_same, noise, parse, run, saved

import graphgear

PAIRS = """g (float[batch, n] x) => (float[batch, half, 2] y) {
    [normalise] soft = Softmax<axis = 1>(x)
    shape = Constant<value = int64[3] {0, -1, 2}>()
    [pair] y = Reshape(soft, shape)
}"""
WITHDRAWN = "g (float[1, n] x) => (float[1, n] y) { y = Affine<alpha = 2.0, beta = 1.0>(x) }"
SOFTMAX = "g (float[batch, n] x) => (float[batch, n] y) { y = Softmax<axis = 1>(x) }"
OWN = "com.microsoft.SampleOp"
MASK = ("--on-miss", "mask")


def own_operator():
    """onnxruntime can run this operator, and graphgear knows nothing of it."""
    text = """g (float[batch, n] x) => (float[batch, n] y) {
        [own] same = com.microsoft.SampleOp(x)
        y = Softmax<axis = 1>(same)
    }"""
    return saved(parse(text, domains={"com.microsoft": 1}), "m.onnx")


def assert_serves(path, model, *shape):
    feeds = {"x": noise(*shape)}
    assert_same(graphgear.Session(path).run(None, feeds), run(model, feeds), 1e-5)


def assert_refuses(path, *shape):
    with pytest.raises(graphgear.NoGearError):
        graphgear.Session(path).run(None, {"x": noise(*shape)})


@pytest.mark.parametrize("name", ["out", "out.onnx"])
def test_the_summary_inspect_and_the_page_say_what_was_masked(cli, name):
    arguments = ["compile", saved(parse(PAIRS), "m.onnx"), "-o", name, "--dim", "batch=1", "--dim", "n=4,8", *MASK]
    summary = cli(*arguments, "--report").out
    for text in (summary, cli("inspect", name).out, Path("report.html").read_text().replace("&#34;", '"')):
        for fact in ("batch: exactly 1", "n: 0..8", "n % 2 == 0", 'Reshape "pair"', "Softmax"):
            assert fact in text
    assert "x=[1, 0..4]" in summary
    assert "x=[1, 0..4]" in cli("inspect", name).out
    masks = json.loads(cli(*arguments, "--json").out)["masks"]
    assert masks == json.loads(cli("inspect", name, "--json").out)["masks"]
    assert masks["dimensions"][1] == {"name": "n", "ranges": [[0, 8]], "splits_up_to": None}
    assert masks["nodes"]["Softmax"] == ['Softmax "normalise"']


def test_the_summary_says_that_a_batch_is_split_and_that_no_node_needs_a_mask(cli):
    model = saved(parse("g (float[batch, n] x) => (float[batch, n] y) { y = Neg(x) }"), "m.onnx")
    flags = ["--input-shape", "x:-1,3", "--dynamic-batch-size", "1,4", *MASK]
    summary = cli("compile", model, "-o", "out", *flags).out
    assert "batch: 0..4, and up to 65,536 in parts" in summary
    assert "no node can see the padding" in summary
    assert json.loads(cli("compile", model, "-o", "out", *flags[:-2], "--json").out)["masks"] is None


def test_an_axis_that_input_shape_gives_as_a_number_is_exact(cli):
    model = saved(parse(SOFTMAX), "m.onnx")
    cli("compile", model, "-o", "out", "--input-shape", "x:2,-1", "--dynamic-dims", "4;8", *MASK)
    assert_serves("out", model, 2, 5)
    assert_refuses("out", 1, 5)
    assert "no axis is masked" in cli("compile", model, "-o", "out", "--input-shape", "x:2,8", *MASK).err
    assert_refuses("out", 2, 5)


@pytest.mark.dynamic("SampleOp")
def test_an_unknown_operator_is_refused_only_if_a_padded_axis_reaches_it(cli):
    error = cli("compile", own_operator(), "-o", "out", "--dim", "batch=1", "--dim", "n=8", *MASK, code=2).err
    assert f"{OWN} cannot be masked along n" in error
    assert '"own"' in error
    assert f"--elementwise {OWN}" in error
    text = """g (float[1, n] x) => (float[1, 1] y) <float[1, 1] mean> {
        axes = Constant<value = int64[1] {1}>()
        mean = ReduceMean(x, axes)
        y = com.microsoft.SampleOp(mean)
    }"""
    cli("compile", saved(parse(text, domains={"com.microsoft": 1}), "m.onnx"), "-o", "out", "--dim", "n=8", *MASK)
    assert_serves("out", "m.onnx", 1, 5)


@pytest.mark.parametrize("declared", [OWN, f"{OWN}:0,1", f"{OWN}:-1,0"])
def test_an_operator_that_is_declared_elementwise_is_masked(cli, declared):
    cli("compile", own_operator(), "-o", "out", "--gear", "batch=2,n=8", *MASK, "--elementwise", declared)
    assert_serves("out", "m.onnx", 1, 5)


@pytest.mark.parametrize("spelling", ["lab.Own", "lab::Own"])
def test_a_declaration_holds_only_for_its_operator_and_its_axes(cli, spelling):
    text = "g (float[batch, n] x) => (float[batch, n] y) { y = lab.Own(x) }"
    arguments = ["compile", saved(parse(text, domains={"lab": 1}), "m.onnx"), "-o", "out", *MASK]
    cli(*arguments, "--gear", "batch=1,n=8", "--elementwise", f"{spelling}:1")
    assert "Own" in [node.op_type for node in onnx.load("out/block-000.onnx").graph.node]
    assert "lab.Own" in cli(*arguments, "--gear", "batch=2,n=8", "--elementwise", f"{spelling}:1", code=2).err
    assert "lab.Own" in cli(*arguments, "--gear", "batch=1,n=8", "--elementwise", "lab.Other", code=2).err
    assert "--elementwise" in cli(*arguments, "--gear", "batch=1,n=8", "--elementwise", f"{spelling}:x", code=2).err


def test_inspect_and_plan_suggest_a_command_that_serves_other_sizes(cli):
    model = saved(parse(SOFTMAX), "m.onnx")
    cli("compile", model, "-o", "out", *suggested_command(cli, model))
    assert_serves("out", model, 1, 5)
    Path("t.csv").write_text("n\n4\n9\n")
    assert cli("plan", "t.csv").out.endswith("--on-miss mask\n")
    command = cli("plan", "t.csv", "--model", model).out.splitlines()[-1]
    assert command.endswith("--on-miss mask")
    cli(*shlex.split(command)[1:])
    assert_serves("m.gears", model, 1, 5)


@pytest.mark.parametrize("old", [False, True], ids=["an unknown operator", "an old opset"])
@pytest.mark.dynamic("SampleOp")
def test_where_masks_are_refused_the_suggestions_say_why_and_still_work(cli, old):
    model = saved(parse(WITHDRAWN, opset=8), "m.onnx") if old else own_operator()
    Path("t.csv").write_text("n\n4\n9\n")
    for command in (["inspect", model], ["plan", "t.csv", "--model", model]):
        *_, reason, _, suggested = cli(*command).out.splitlines()
        assert ("masks need opset 10" if old else 'at SampleOp "own"') in reason
        cli(*shlex.split(suggested)[1:])
    assert_serves("m.gears", model, 1, 5)
