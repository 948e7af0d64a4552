import json
import shlex
import subprocess
import sys

import pytest
from support.models import noise, parse, saved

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
@pytest.mark.dynamic("NonZero", "Range")
def test_the_command_for_each_public_model_compiles(cli, public, name):
    cli(*shlex.split(json.loads(cli("inspect", public(name), "--json").out)["command"])[1:])
