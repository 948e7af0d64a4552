"""Models with chosen names, and the command line's gears checked against them."""

import json
import shlex
from pathlib import Path

from onnx import TensorProto, helper

import graphgear
from support.models import assert_same, noise, parse, run, saved, unoptimised


def negating(**dims_by_input):
    """The path of a model that negates each input. Nothing in it ties one size to another."""
    model = parse("g () => () {}")
    for index, (name, dims) in enumerate(dims_by_input.items()):
        model.graph.input.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, dims))
        model.graph.output.append(helper.make_tensor_value_info(f"y{index}", TensorProto.FLOAT, None))
        model.graph.node.append(helper.make_node("Neg", [name], [f"y{index}"]))
    return saved(model, "m.onnx")


def compiled_gears(cli, model, *flags):
    """Compile to "out", check that each gear is static and right, and return the shapes of its inputs."""
    assert json.loads(cli("compile", model, "-o", "out", "--json", *flags).out)["dynamic"] == []
    for gear in json.loads(Path("out/plan.json").read_bytes())["gears"]:
        assert all(buffer["bytes"] is not None for buffer in gear["outputs"].values())
    session = graphgear.Session("out", unoptimised())
    for gear in session.gears:
        feeds = {name: noise(*shape) for name, shape in gear.items()}
        assert_same(session.run(None, feeds), run(model, feeds))
    return [list(gear.values()) for gear in session.gears]


def suggested_command(cli, model):
    """The flags after the output's path, as a shell reads them from what `inspect` prints."""
    *_, advice, command = cli("inspect", model).out.splitlines()
    assert "Compile with this command" in advice
    return shlex.split(command)[5:]
