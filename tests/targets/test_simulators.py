"""Builds for RKNN and nncase on their simulators. These run with `--toolchain NAME=PYTHON`."""

import json
import shutil

import numpy as np
import psutil
import pytest
from support.models import assert_same, noise, parse, run, saved

import graphgear

HALF_PRECISION = 2e-2
FILTERED = """
    g (float[1, 3, 4, n] image, float gain) => (float[1, 2, 4, n] y, float[1, 2, 1, 1] mean) {
        features = Conv<pads=[1, 1, 1, 1]>(image, k)
        y = Mul(features, gain)
        mean = GlobalAveragePool(y)
    }"""


def filtered():
    model = parse(FILTERED, k=noise(2, 3, 3, 3) / 4)
    model.metadata_props.add(key="labels", value="a b")
    return model


def request(width):
    return {"image": noise(1, 3, 4, width, seed=width), "gain": np.array(1.5, np.float32)}


@pytest.fixture(scope="module")
def builds():
    """By toolchain, so that each is built once."""
    return {}


@pytest.fixture
def build(builds, toolchain, python, tmp_path_factory):
    if toolchain == "qnn":
        pytest.skip("Qualcomm's emulator runs in the session's own process")
    if toolchain not in builds:
        folder = tmp_path_factory.mktemp(toolchain)
        graphgear.compile(filtered(), dims={"n": [8, 16]}, on_miss="mask", target=toolchain).save(folder / "in.gears")
        graphgear.build(folder / "in.gears", folder / "out", python=python)
        builds[toolchain] = folder / "out"
    return builds[toolchain]


def toolchain_processes():
    children = psutil.Process().children(recursive=True)
    return [child for child in children if any("graphgear_scripts" in word for word in child.cmdline())]


def test_a_session_runs_a_build_and_outlives_a_crash(build, python):
    with graphgear.Session(build, python=python, max_loaded=1) as session:
        for width in 5, 16, 8:
            assert_same(session.run(None, request(width)), run(filtered(), request(width)), HALF_PRECISION)
        assert session.get_providers()[0].endswith(" simulator")
        assert session.get_modelmeta().custom_metadata_map == {"labels": "a b"}
        (process,) = toolchain_processes()
        process.kill()
        with pytest.raises(graphgear.RunError, match="crashed"):
            session.run(None, request(5))
        assert_same(session.run(None, request(5)), run(filtered(), request(5)), HALF_PRECISION)
    assert toolchain_processes() == []


def test_the_commands_take_a_build(build, python, cli):
    np.savez("request.npz", **request(5))
    cli("run", build, "request.npz", "-o", "answer.npz", "--python", python)
    assert_same(list(np.load("answer.npz").values()), run(filtered(), request(5)), HALF_PRECISION)
    assert "Verified 2 gears" in cli("verify", saved(filtered(), "model.onnx"), build, "--python", python).out
    cli("inspect", build)


def test_the_plan_has_the_ports_of_the_vendors_file(build, toolchain):
    block = next(block for block in json.loads((build / "plan.json").read_text())["blocks"] if not block.get("host"))
    inputs, outputs = block["file_ports"]["inputs"], block["file_ports"]["outputs"]
    assert [port["name"] for port in inputs + outputs] == block["inputs"] + block["outputs"]
    image = next(port for port in inputs if port["name"].startswith("image"))
    expected = {"rknn": ("float16", [1, 4, 8, 3], "NHWC"), "nncase": ("float32", [1, 3, 4, 8], None)}
    assert (image["dtype"], image["shape"], image.get("layout")) == expected[toolchain]
    assert outputs[0]["shape"] == [1, 2, 4, 8]


def test_what_only_the_simulator_needs_is_checked_and_need_not_be_shipped(build, toolchain, python, cli):
    copy = shutil.copytree(build, build.with_name("copy"))
    if toolchain == "nncase":
        assert not (copy / "simulator").exists()
        return
    first, second = sorted(copy.glob("simulator/*.onnx"))
    shutil.copy(first, second)
    with pytest.raises(graphgear.BundleError, match=f"{second.name} is missing, has changed"):
        graphgear.Session(copy, python=python)
    shutil.rmtree(copy / "simulator")
    cli("inspect", copy)
    with pytest.raises(graphgear.UsageError, match="build again"):
        graphgear.Session(copy, python=python)


def test_python_is_refused_where_no_simulator_runs(tmp_path):
    graphgear.compile(filtered(), dims={"n": 8}).save(tmp_path / "in.gears")
    with pytest.raises(graphgear.UsageError, match="rknn or nncase"):
        graphgear.Session(tmp_path / "in.gears", python="python")
