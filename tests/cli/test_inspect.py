import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from support.decoders import genai_decoder, generate
from support.models import assert_same, noise, parse, saved, session

import graphgear
from benchmarks.corpus import MODELS


def branch(name, condition):
    arms = (
        f"{arm}_branch = {arm} () => (float[B,L] {name}_{arm}) {{ {name}_{arm} = {op}(x) }}"
        for arm, op in (("then", "Neg"), ("else", "Abs"))
    )
    return f"{name} = If({condition}) <{', '.join(arms)}>"


BRANCHY = f"""g (float[B,L] x, int64 rate) => (float[B,L] y, int64[2,?] hits) {{
    n = Size(x)
    is_long = Greater(n, fast)
    is_fast = Equal(rate, fast)
    total = ReduceSum<keepdims=0>(x)
    is_loud = Cast<to=9>(total)
    hits = NonZero(x)
    found = Size(hits)
    is_busy = Greater(found, fast)
    {branch("a", "is_long")} {branch("b", "is_fast")} {branch("c", "is_loud")} {branch("d", "is_busy")}
    y = Sum(a, b, c, d, w)
}}"""


@pytest.mark.dynamic("NonZero")
def test_a_model_shows_what_decides_each_piece(cli):
    saved(parse(BRANCHY, fast=16, w=noise(1)), "m.onnx")
    facts = json.loads(cli("inspect", "m.onnx", "--json").out)
    assert [dimension["name"] for dimension in facts["free_dimensions"]] == ["B", "L"]
    assert [(piece["decided_by"], piece["inputs"]) for piece in facts["control_flow"]] == [
        ("shape", []),
        ("input", ["rate"]),
        ("data", ["x"]),
        ("data", ["x"]),
    ]
    assert list(facts["data_dependent_sizes"]) == ['NonZero "hits"']
    assert facts["weight_bytes"] == 12
    text = cli("inspect", "m.onnx").out
    assert "rate, which --pin can fix" in text
    assert "--pin rate=16" in text


@pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")
def test_the_command_can_be_pasted_whatever_the_names_hold(cli, tmp_path):
    model = parse("g (float[N] x) => (float[N] y) { y = Neg(x) }")
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "[bold]n $(touch oops); 'a'=1"
    printed = cli("inspect", saved(model, "it's a model.onnx")).out
    assert "[bold]n" in printed.partition("Compile with")[0]
    command = printed.splitlines()[-1].replace("graphgear", f"{shlex.quote(sys.executable)} -m graphgear", 1)
    subprocess.run(command, shell=True, check=True)
    assert len(graphgear.Session("it's a model.gears").gears) == 2
    assert not (tmp_path / "oops").exists()


@pytest.mark.parametrize(("name", "blocks"), [("out", 2), ("out.onnx", 0)])
def test_a_compiled_model_shows_gears_buffers_blocks_operators_and_verdicts(cli, name, blocks):
    saved(parse("g (float[N] x) => (float[N] y) { y = Neg(x) }"), "m.onnx")
    cli("compile", "m.onnx", "-o", name, "--dim", "N=2,8", "--on-miss", "pad")
    facts = json.loads(cli("inspect", name, "--json").out)
    assert facts["gears"][1]["inputs"] == {"x": {"shape": [8], "bytes": 32}}
    assert (len(facts["blocks"]), list(facts["operators"]), facts["padding"][0]["verdict"]) == (
        blocks,
        ["Neg"],
        "passed",
    )
    assert "x=[8] (32 B)" in cli("inspect", name).out


@pytest.mark.dynamic("NonZero")
def test_an_unknown_size_shows_as_a_question_mark_and_names_stay_as_they_are(cli):
    saved(parse("g (float[N] x) => (int64[1,?] NoneLeft) { NoneLeft = NonZero(x) }"), "m.onnx")
    cli("compile", "m.onnx", "-o", "out", "--dim", "N=2")
    assert "NoneLeft=[1, ?] (not static)" in cli("inspect", "out").out


@pytest.mark.public
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.dynamic  # On the way to its command, `inspect` tries some that leave sizes open.
def test_the_command_for_each_public_model_compiles(cli, public, name):
    cli(*shlex.split(json.loads(cli("inspect", public(name), "--json").out)["command"])[1:], "--require-static")


def suggested_session(cli, model):
    printed = cli("inspect", saved(model, "m.onnx")).out
    cli(*shlex.split(printed.splitlines()[-1])[1:], "--require-static")
    return printed, graphgear.Session("m.gears")


def test_a_cache_is_recognised_and_the_command_generates(cli):
    printed, compiled = suggested_session(cli, genai_decoder(layers=6))
    assert "'present.*=past_key_values.*'" in printed
    assert "past_key_values.1" not in printed
    for got, wanted in zip(generate(compiled, [9, 1, 1]), generate(session(genai_decoder(layers=6)), [9, 1, 1])):
        assert_same(got, wanted, 1e-3)
    cli("report", "m.gears")
    for text in (cli("inspect", "m.gears").out, Path("report.html").read_text(encoding="utf-8")):
        assert "present.*" in text
        assert "present.1" not in text


def test_a_merged_decoder_gets_a_switch_and_the_lengths_of_its_config(cli):
    text = """g (float[batch, n] x, float[batch, frames] source, float[batch, past] old, bool[1] has_past)
        => (float[batch, 1] y, float[batch, total] new) {
        y = ReduceMax<axes = [1]>(source)
        new = If(has_past) <
            then_branch = later () => (float[batch, total] longer) { longer = Concat<axis = 1>(old, x) },
            else_branch = first () => (float[batch, total] start) { start = Neg(x) }>
    }"""
    Path("config.json").write_text(json.dumps({"max_source_positions": 150, "max_target_positions": 300, "other": 1}))
    _, compiled = suggested_session(cli, parse(text, 13))
    assert [(gear["x"][1], gear["old"][1], gear["source"][1]) for gear in compiled.gears] == [
        (64, 2, 150),
        (1, 256, 150),
        (1, 300, 150),
    ]
    state = compiled.new_state()
    for step, length in enumerate([3, 1, 1]):
        state.run(["y"], {"x": noise(1, length), "source": noise(1, 150), "has_past": [step > 0]})
    assert state.shapes == {"old": (1, 5)}


@pytest.mark.recent_runtime
def test_verify_runs_a_decoder_between_its_gears_and_groups_its_outputs(cli):
    gears = [f"sequence_length={n},past_sequence_length=8,total_sequence_length={8 + n}" for n in (1, 4)]
    flags = ["--dim", "batch_size=1", "--gear", gears[0], "--gear", gears[1], "--carry", "present.*=past_key_values.*"]
    printed = cli("compile", saved(genai_decoder(), "m.onnx"), "-o", "out", *flags, "--on-miss", "mask", "--verify").out
    assert "Verified 2 gears at" in printed
    assert "present.0" not in printed
    agreed = [check.shapes for check in graphgear.verify("m.onnx", "out").shapes if check.verdict == "same"]
    assert {shapes["past_key_values.0.key"][2] for shapes in agreed} >= {0, 1, 7, 8}
