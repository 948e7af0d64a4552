"""What the summary, `inspect` and the report say of a target's bundle and of a build."""

import json
from pathlib import Path

import pytest
from support.models import noise, parse, saved

import graphgear
from graphgear.targets.built_in import TARGETS

HARDENED = """
    g (float[n, 256] x) => (float[n, 256] y) {
        product = MatMul(x, w)
        chosen = Hardmax(product)
        drawn = RandomUniformLike<low=1.0, high=2.0, seed=1.0>(product)
        y = Mul(chosen, drawn)
    }"""
PROJECTED = "g (float[n, 256] x) => (float[n, 256] y) { product = MatMul(x, w)  y = Erf(product) }"


def test_the_summary_counts_what_a_target_leaves_on_the_cpu(cli):
    model = saved(parse(HARDENED, w=noise(256, 256)), "model.onnx")
    done = cli("compile", model, "-o", "out.gears", "--dim", "n=32,64", "--target", "qnn")
    (line,) = [line for line in done.out.splitlines() if "on CPU" in line]
    assert "1 Hardmax" in line
    assert "1 RandomUniform" in line
    assert "MatMul" not in line
    assert not done.err
    assert "on CPU" not in cli("compile", model, "-o", "plain.gears", "--dim", "n=32").out


@pytest.mark.parametrize("field", ["lacks", "on_cpu"])
def test_heavy_work_on_the_cpu_is_told_loudly(cli, monkeypatch, field):
    monkeypatch.setitem(vars(TARGETS["qnn"]), field, {"MatMul"})
    model = saved(parse(PROJECTED, w=noise(256, 256)), "model.onnx")
    done = cli("compile", model, "-o", "out.gears", "--dim", "n=32", "--target", "qnn")
    assert "warning: heavy work will not run on the NPU: 1 MatMul" in done.err
    assert json.loads(cli("inspect", "out.gears", "--json").out)["on_cpu"]["heavy"] == {"MatMul": 1}


def test_inspect_and_the_report_describe_a_build(cli, toolchain, python):
    text = "g (float[n, 256] x) => (float[n, 256] y) { product = MatMul(x, w)  y = Relu(product) }"
    graphgear.compile(parse(text, w=noise(256, 256)), dims={"n": 32}, target=toolchain).save("in.gears")
    built = graphgear.build("in.gears", "out", python=python)
    (block,) = built.blocks
    assert built.bytes > block.bytes > 256 * 256 * 2

    facts = json.loads(cli("inspect", "out", "--json").out)
    assert (facts["kind"], facts["bytes"]) == ("build", pytest.approx(built.bytes, abs=1000))
    assert facts["build"]["file_bytes"] == {block.file: block.bytes}
    assert facts["on_cpu"]["heavy"] == ({"MatMul": 1} if toolchain == "nncase" else {})
    cli("report", "out")
    for told in cli("inspect", "out").out, Path("report.html").read_text():
        assert f"Built by {built.toolchain} {built.version} for {built.chip}" in told
        assert "Right on the emulator" in told


def test_they_tell_of_a_repair(cli, bundle_of, faulty):
    model = parse(PROJECTED, w=noise(256, 256) / 16)
    model.graph.node[0].name = "<b>projection</b>"
    with pytest.warns(graphgear.GraphgearWarning, match="heavy work"):
        graphgear.build(bundle_of(model, dims={"n": 32}), "out", python=faulty({"MatMul": "refuse"}).python)
    cli("report", "out")
    told, page = cli("inspect", "out").out, Path("report.html").read_text()
    assert 'Moved MatMul "<b>projection</b>" to the host' in told
    assert "&lt;b&gt;projection&lt;/b&gt;&#34; to the host" in page
    assert all("Heavy work that does not run on the NPU: 1 MatMul" in each for each in (told, page))
