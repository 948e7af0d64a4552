"""Real builds for RKNN and nncase, with the simulator behind the callbacks. These need `--toolchain NAME=PYTHON`."""

import json
from pathlib import Path

import numpy as np
import pytest
from support.models import assert_same, noise, parse, run
from support.native_session import NativeSession
from support.qdq import Network
from support.quantised_cnn import relative_error

import graphgear
from graphgear.engines.vendors.catalogue import find_toolchain
from graphgear.engines.vendors.emulator import Emulator, Outline, Port


class Board:
    """It does a board's runtime's part: it takes the file's ports, whereas a simulator takes ONNX's."""

    def __init__(self, plan, emulator):
        self._plan, self._emulator = plan, emulator

    def serve(self, path, inputs, outputs):
        given = [(name, array.dtype.name, list(array.shape)) for name, array in (inputs | outputs).items()]
        block = next(block for block in self._blocks_of(path) if _described(block) == given)
        outline = Outline(self._ports(block, "input"), self._ports(block, "output"))
        ports = {port["name"]: port for side in block["file_ports"].values() for port in side}
        arrays = [_as_onnx(inputs[own.name], ports[own.name], own) for own in outline.inputs]
        results = self._emulator.run(self._emulator.load(Path(path), outline), arrays)
        for own, result in zip(outline.outputs, results):
            port = ports[own.name]
            real = (np.float32(result) - port.get("zero_point", 0)) * port["scale"] if "scale" in port else result
            outputs[own.name][...] = real.reshape(port["shape"])

    def _blocks_of(self, path):
        return [block for block in self._plan["blocks"] if block["file"] == Path(path).name]

    def _ports(self, block, side):
        types = [self._plan["types"][number] for number in block[f"{side}_types"]]
        return [Port(name, each["dtype"], tuple(each["shape"])) for name, each in zip(block[f"{side}s"], types)]


def _described(block):
    return [(port["name"], port["dtype"], port["shape"]) for side in block["file_ports"].values() for port in side]


def _as_onnx(array, port, own):
    ordered = array.transpose(0, 3, 1, 2) if port.get("layout") == "NHWC" else array
    rounded = np.rint(ordered / port["scale"]) + port.get("zero_point", 0) if "scale" in port else ordered
    return rounded.astype(own.dtype).reshape(own.shape)


@pytest.fixture
def answers(library, toolchain, python, tmp_path):
    """Builds what was compiled, and serves requests. It gives the build's plan too."""
    if toolchain == "qnn":
        pytest.skip("Qualcomm's provider needs no callbacks")

    def served(compiled, requests):
        compiled.save(tmp_path / "in.gears")
        graphgear.build(tmp_path / "in.gears", tmp_path / "out", python=python, max_repairs=0)
        plan = json.loads((tmp_path / "out/plan.json").read_text())
        with (
            Emulator(find_toolchain(toolchain), plan["chip"], python) as emulator,
            NativeSession(library, tmp_path / "out", Board(plan, emulator).serve) as session,
        ):
            results = [session.run(request) for request in requests]
        assert len(session.loads) == len({block["file"] for block in plan["blocks"] if not block.get("host")}) > 0
        return results, plan

    return served


def test_masked_gears_give_the_originals_answer(answers, toolchain):
    """Its weights are large enough for RKNN's gears to share a file."""
    text = """
        g (float[1, 96, 4, n] image, float gain) => (float[1, 96, 4, n] y) {
            features = Conv<pads=[1, 1, 1, 1]>(image, k)
            y = Mul(features, gain)
        }"""
    model = parse(text, k=noise(96, 96, 3, 3) / 30)
    requests = [{"image": noise(1, 96, 4, width), "gain": np.array(1.5, np.float32)} for width in (5, 16, 8)]
    results, plan = answers(graphgear.compile(model, dims={"n": [8, 16]}, on_miss="mask", target=toolchain), requests)
    assert plan.get("shared_binary", False) == (toolchain == "rknn")
    for result, request in zip(results, requests):
        assert_same(result, run(model, request), 2e-2)


def test_quantised_integers_pass_between_the_host_and_the_npu(answers, toolchain):
    net, convolve = Network(np.uint8), "Conv<pads = [1, 1, 1, 1]>"
    rectified = net.rounded(net.node(convolve, net.rounded("x"), net.weight(4, 4, 3, 3, axis=0)), 0.0, 1.0)
    result = net.rounded(net.node(convolve, net.rounded(net.node("Tan", rectified)), net.weight(4, 4, 3, 3, axis=0)))
    model = net.model("(float[1, 4, 6, 8] x) => (float[1, 4, 6, 8] y)", result, 19)
    request = {"x": noise(1, 4, 6, 8)}
    (result,), plan = answers(graphgear.compile(model, target=graphgear.Target(toolchain, lacks=["Tan"])), [request])
    assert relative_error(result[0], run(model, request)[0]) < 0.04
    if toolchain == "rknn":
        first, _, last = plan["blocks"]
        ports = [*first["file_ports"]["inputs"], *first["file_ports"]["outputs"], *last["file_ports"]["inputs"]]
        assert {port["dtype"] for port in ports} == {"float32"}
        assert [port.get("scale") for port in ports] == [None, pytest.approx(1 / 255), pytest.approx(8 / 255)]
        assert [port.get("zero_point", 0) for port in ports] == [0, 0, 128]
