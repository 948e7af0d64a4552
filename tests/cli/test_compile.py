import json
import os
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest
from support.models import assert_same, noise, parse, saved

import graphgear


def with_inputs(inputs):
    names = list(inputs)
    declared = ", ".join(f'float{dims} "{name}"' for name, dims in inputs.items())
    return saved(
        parse(f'g ({declared}) => (float[?] y) {{ [flat] h = Reshape("{names[0]}", all) y = Neg(h) }}', all=[-1]),
        "m.onnx",
    )


@pytest.mark.parametrize(
    ("inputs", "flags", "gears"),
    [
        ({"x": "[B,L]"}, ["--dim", "B=1,2", "--dim", "L = 3, 4"], [[(1, 3)], [(1, 4)], [(2, 3)], [(2, 4)]]),
        ({"x": "[B,L]"}, ["--gear", "B=1,L=3", "--gear", "B=2,L=4"], [[(1, 3)], [(2, 4)]]),
        ({"x": "[?,?]"}, ["--dim", "x:0=1", "--dim", "x:1=5"], [[(1, 5)]]),
        (
            {"data": "[1,1,40,?]", "label": "[1,?]", "mask": "[?,?]"},
            ["--input_shape", "data:1,1,40,-1;label:1,-1;mask:-1,-1", "--dynamic_dims", "80,60,4,4"],
            [[(1, 1, 40, 80), (1, 60), (4, 4)]],
        ),
        (
            {"in:0": "[?,2]", "b": ""},
            ["--input_shape= in:0: -1, 2 ; b: ;", "--dynamic_batch_size=1, 4"],
            [[(1, 2), ()], [(4, 2), ()]],
        ),
        ({"x": "[?,2]"}, ["--dynamic-batch-size", "0,3"], [[(0, 2)], [(3, 2)]]),
        ({"x": "[?,2]"}, ["--input-shape", "'x:[-1\uff0c2]'", "--dynamic-dims", "1\uff1b2;"], [[(1, 2)], [(2, 2)]]),
        (
            {"x": "[1,3,?,?]"},
            ["--input-shape", "x:1,3,-1,-1", "--dynamic-image-size", "4,6;8,2"],
            [[(1, 3, 4, 6)], [(1, 3, 8, 2)]],
        ),
        (
            {"x": "[1,?,?,3]"},
            ["--input_shape", "x:1,-1,-1,3", "--input_format", "NHWC", "--dynamic_image_size", "4,6"],
            [[(1, 4, 6, 3)]],
        ),
    ],
)
def test_each_way_to_list_gears(cli, inputs, flags, gears):
    cli("compile", with_inputs(inputs), "-o", "out", *flags)
    assert [list(gear.values()) for gear in graphgear.Session("out").gears] == gears


def test_an_atc_command_works_as_it_is(cli):
    model = with_inputs({"x": "[?,2]"})
    flags = ["--framework=5", "--output=out", "--input_shape=x:1,2", "--soc_version=Ascend310", "--out_nodes=flat:0"]
    assert "--soc_version means nothing here" in cli("compile", f"--model={model}", *flags).err
    assert [port.name for port in graphgear.Session("out").get_outputs()] == ["h"]


@pytest.mark.parametrize(
    ("text", "value"), [("2", [2, 2]), ("1.5,-2", [1.5, -2]), ("[1, 2]", [1, 2]), ("k.npy", [3, 4])]
)
def test_each_way_to_write_a_pin(cli, text, value):
    np.save("k.npy", [3, 4])
    cli("compile", with_inputs({"k": "[2]"}), "-o", "out", "--pin", f"k={text}")
    assert_same(graphgear.Session("out").run(None, {}), [-np.float32(value)])


@pytest.mark.dynamic("NonZero")
def test_the_summary_gives_gears_nodes_bytes_and_what_is_dynamic(cli, tmp_path):
    saved(parse("g (float[N] x) => (int64[1,?] y) { h = Identity(x) [hits] y = NonZero(h) }"), "m.onnx")
    result = cli("compile", "m.onnx", "-o", "out.onnx", "--dim", "N=2,3")
    for part in ("2 gears", "x=[3]", "2 before, 1 after", "kB", 'NonZero "hits": data decides the size'):
        assert part in result.out
    assert not result.err
    summary = json.loads(cli("compile", "m.onnx", "-o", "out.onnx", "--dim", "N=2,3", "--json").out)
    assert summary["bytes_written"] == (tmp_path / "out.onnx").stat().st_size


def test_run_reads_and_writes_npz(cli):
    saved(
        parse("g (float[N] x, string[1] s) => (float[N] file, string[1] t) { file = Neg(x) t = Identity(s) }"), "m.onnx"
    )
    cli("compile", "m.onnx", "-o", "out", "--dim", "N=2")
    np.savez("in.npz", x=noise(2), s=["caf\u00e9"])
    cli("run", "out", "in.npz", "-o", "out.npz")
    assert_same([np.load("out.npz")[name] for name in ("file", "t")], [-noise(2), np.array(["caf\u00e9"])])
    np.savez("in.npz", x=noise(3), s=["a"])
    assert "no gear takes x=[3]" in cli("run", "out", "in.npz", code=2).err


@pytest.mark.parametrize("command", ["", "compile", "run", "verify", "plan", "inspect", "report"])
def test_every_help_has_an_example(cli, command):
    assert f"graphgear {command}" in cli(*command.split(), "--help").out.partition("Example")[2]


def test_help_imports_nothing_heavy():
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "graphgear", "-h"], capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"numpy", "onnx", "onnxruntime", "rich"}


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_progress_shows_on_a_terminal_and_not_in_a_pipe(cli):
    command = [sys.executable, "-m", "graphgear", "compile", with_inputs({"x": "[N]"}), "-o", "out", "--dim", "N=1,2"]
    screen, terminal = os.openpty()
    shown = b""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=terminal, env=os.environ | {"TERM": "xterm"}):
        os.close(terminal)
        with suppress(OSError):  # Linux reports the end of a terminal as an error.
            while chunk := os.read(screen, 4096):
                shown += chunk
    os.close(screen)
    assert b"specialising gears" in shown
    assert not subprocess.run(command, capture_output=True, check=True).stderr
