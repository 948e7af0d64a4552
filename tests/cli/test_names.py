"""Any name that a model may hold can be typed in any flag."""

import csv
import shlex
from pathlib import Path

import numpy as np
import pytest
from support.flags import compiled_gears, negating, suggested_command
from support.models import assert_same, noise, parse, saved

import graphgear

NAMES = [
    "Max(1, s0)",
    "net/a:0;net/b:0",
    "a=1,b",
    "ends;",
    "=starts",
    "two words",
    " spaced ",
    'it\'s "quoted"',
    "-dash",
    "wide\uff0cand\uff1bnarrow",
    "back\\;slash",
    "line\nbreak",
]
every_name = pytest.mark.parametrize("name", NAMES)


def output_names():
    return [port.name for port in graphgear.Session("out").get_outputs()]


@every_name
def test_a_dimension(cli, name):
    model = negating(x=[name, "m"])
    assert compiled_gears(cli, model, "--dim", f"{name}=2,3", "--dim", "m=1") == [[(2, 1)], [(3, 1)]]
    assert compiled_gears(cli, model, "--gear", f"{name}=2,m=1", "--gear", f"m=4;{name}=3") == [[(2, 1)], [(3, 4)]]


@every_name
def test_an_input(cli, name):
    model = negating(**{name: [None], "k": [None]})
    for shapes in (f"{name}:2;k:3", f"k:3;{name}:2;"):
        assert compiled_gears(cli, model, "--input-shape", shapes) == [[(2,), (3,)]]
    assert compiled_gears(cli, model, "--gear", f"{name}:0=2,k:0=3") == [[(2,), (3,)]]


@every_name
def test_a_pin_and_a_pad_value(cli, name):
    model = negating(**{name: ["n"]})
    cli("compile", model, "-o", "out", "--pin", f"{name}=1,2")
    assert_same(graphgear.Session("out").run(None, {}), [np.float32([-1, -2])])
    cli("compile", model, "-o", "out", "--dim", "n=4", "--on-miss", "pad", "--pad-value", f"{name}=7")
    assert_same(graphgear.Session("out").run(None, {name: noise(3)}), [-noise(3)])


@every_name
def test_an_output_and_a_node(cli, name):
    model = parse("g (float[2] x) => (float[2] y) { h = Abs(x) k = Neg(h) y = Exp(k) }")
    model.graph.node[0].output[0] = model.graph.node[1].input[0] = model.graph.node[1].name = name
    saved(model, "m.onnx")
    assert not cli("compile", "m.onnx", "-o", "out", "--out-nodes", f"y;{name};{name}:0").err
    assert output_names() == ["y", name, "k"]
    assert_same(graphgear.Session("out").run([name, "k"], {"x": noise(2)}), [abs(noise(2)), -abs(noise(2))])


@every_name
def test_the_commands_that_inspect_and_refusals_suggest(cli, name):
    model = negating(x=[1, name, "m"], y=[1, 3, "h", "w"])
    assert len(compiled_gears(cli, model, *suggested_command(cli, model))) == 2
    model = negating(**{name: [None, name]})
    refusal = cli("compile", model, "-o", "out", code=2).err
    assert compiled_gears(cli, model, *shlex.split(refusal.partition("as in")[2])) == [[(1, 1)]]


@every_name
def test_the_suggestions_for_an_input_with_no_rank(cli, name):
    model = negating(**{name: None})
    assert compiled_gears(cli, model, *suggested_command(cli, model)) == [[(1,)]]
    refusal = cli("compile", model, "-o", "out", code=2).err
    assert compiled_gears(cli, model, *shlex.split(refusal.partition("as in")[2])) == [[(1, 2, 3)]]


@pytest.mark.parametrize("name", [*(name for name in NAMES if "\n" not in name), "a;b;c;d"])
@pytest.mark.parametrize("delimiter", ",;")
def test_a_column_of_traffic(cli, name, delimiter):
    model = negating(x=[name, "m"])
    with Path("t.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([[name, "m", "count"], [2, 9, 1], [9, 2, 1]])
    planned = shlex.split(cli("plan", "t.csv", "--model", model).out.splitlines()[-1])[5:]
    for flags in (planned, ["--traffic", "t.csv"]):
        assert compiled_gears(cli, model, *flags) == [[(2, 9)], [(9, 2)]]


@pytest.mark.parametrize("gear", ["n=2, n + m = 5 ,m=3,", "'N=2\uff0cm\uff1d3'", "n+m=5;m=3;n=2"])
def test_spaces_quotes_case_and_wide_punctuation_make_no_difference(cli, gear):
    assert compiled_gears(cli, negating(x=["n", "m", "n + m"]), "--gear", gear) == [[(2, 3, 5)]]


def test_letter_case_tells_two_dimensions_apart(cli):
    assert compiled_gears(cli, negating(x=["n", "N"]), "--gear", "n=2", "--dim", "N=3") == [[(2, 3)]]


def test_a_list_that_reads_in_two_ways_is_split_with_a_warning_that_gives_the_other(cli):
    saved(parse('g (float[2] x) => (float[2] y) { a = Abs(x) b = Neg(a) "a;b" = Exp(b) y = Neg("a;b") }'), "m.onnx")
    warning = cli("compile", "m.onnx", "-o", "out", "--out-nodes", "a;b").err
    assert output_names() == ["a", "b"]
    assert not cli("compile", "m.onnx", "-o", "out", "--out-nodes", warning.split()[-1]).err
    assert output_names() == ["a;b"]


def test_a_pinned_string_may_hold_an_equals_sign(cli):
    text = 'g (string s, string "s=t") => (string y, string z) { y = Identity(s) z = Identity("s=t") }'
    saved(parse(text), "m.onnx")
    assert "write s\\=t" in cli("compile", "m.onnx", "-o", "out", "--pin", "s=t=u", "--pin", "s\\=t=v").err
    assert [value.item() for value in graphgear.Session("out").run(None, {})] == ["t=u", "v"]


def test_a_misspelt_name_beside_an_awkward_one_gets_the_blame(cli):
    model = negating(x=["Max(1, s0)", "m"])
    message = cli("compile", model, "-o", "out", "--gear", "Max(1, s0)=2,mm=1", code=2).err
    assert 'no free dimension "mm"' in message
