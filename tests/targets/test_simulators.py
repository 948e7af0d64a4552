"""Builds for RKNN and nncase on their simulators. These run with `--toolchain NAME=PYTHON`."""

import gc
import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest
from support.models import assert_same, noise, parse, run, saved

import graphgear
from graphgear.toolchains import sharing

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


def test_a_session_that_is_dropped_ends_its_toolchain(build, python):
    session = graphgear.Session(build, python=python)
    assert len(toolchain_processes()) == 1
    del session
    gc.collect()
    assert toolchain_processes() == []


def test_a_python_without_the_toolchain_is_refused(build, tmp_path):
    with pytest.raises(graphgear.UsageError, match=r"(?s)does not start under.*pip install"):
        graphgear.Session(build)
    with pytest.raises(graphgear.UsageError, match=r"(?s)cannot run.*--python"):
        graphgear.Session(build, python=tmp_path / "missing")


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


def placed_rows():
    text = """
        g (float[1, n, 512] x, float gain) => (float[1, n, 512] y) {
            zero = Constant<value_ints=[0]>()
            length = Shape<start=1, end=2>(x)
            first = Slice(places, zero, length)
            placed = Add(x, first)
            rows = MatMul(placed, w)
            last = Constant<value_ints=[-1]>()
            mean = ReduceMean(rows, last)
            centred = Sub(rows, mean)
            y = Mul(centred, gain)
        }"""
    return parse(text, w=noise(512, 512) / 20, places=noise(16, 512, seed=1))


@pytest.fixture
def files_of_a_right_build(toolchain, python, tmp_path):
    if toolchain != "rknn":
        pytest.skip("only RKNN compiles one model for several shapes")
    graphgear.compile(placed_rows(), dims={"n": [8, 16]}, target="rknn").save(tmp_path / "in.gears")

    def files(**options):
        graphgear.build(tmp_path / "in.gears", tmp_path / "out", python=python, **options)
        with graphgear.Session(tmp_path / "out", python=python) as session:
            for length in 8, 16:
                feeds = {"x": noise(1, length, 512), "gain": np.array(1.5, np.float32)}
                assert_same(session.run(None, feeds), run(placed_rows(), feeds), HALF_PRECISION)
        return [file.stat().st_size for file in (tmp_path / "out").glob("*.rknn")]

    return files


def test_gears_share_their_weights_unless_told_not_to(files_of_a_right_build, tmp_path):
    (shared,) = files_of_a_right_build()
    blocks = json.loads((tmp_path / "out" / "plan.json").read_text())["blocks"]
    assert [block["file_ports"]["inputs"][0]["shape"] for block in blocks] == [[1, 8, 512], [1, 16, 512]]
    first, second = files_of_a_right_build(separate=True)
    assert shared < 0.7 * (first + second)


def test_a_shared_form_that_is_wrong_is_not_shipped(files_of_a_right_build, monkeypatch):
    """The fault is in a constant, so that nothing but a run can show it."""
    write_merged = sharing.write_merged

    def with_a_fault(group, target):
        write_merged(group, target)
        model = onnx.load(target)
        weight = max(model.graph.initializer, key=lambda tensor: tensor.ByteSize())
        weight.CopyFrom(onnx.numpy_helper.from_array(-onnx.numpy_helper.to_array(weight), weight.name))
        onnx.save(model, target)

    monkeypatch.setattr(sharing, "write_merged", with_a_fault)
    assert len(files_of_a_right_build()) == 2


def test_python_is_refused_where_no_simulator_runs(tmp_path):
    graphgear.compile(filtered(), dims={"n": 8}).save(tmp_path / "in.gears")
    with pytest.raises(graphgear.UsageError, match="rknn or nncase"):
        graphgear.Session(tmp_path / "in.gears", python="python")


@pytest.mark.parametrize(("built_by", "suffix"), [("rknn", ".rknn"), ("nncase", ".kmodel")])
def test_a_build_of_the_last_release_is_described_and_told_how_to_run(tmp_path, cli, built_by, suffix):
    folder = shutil.copytree(Path(__file__).parents[1] / "trust" / "format-2" / "target" / "export", tmp_path / "old")
    plan = json.loads((folder / "plan.json").read_text()) | {"built_by": built_by, "checksums": {}, "joined": []}
    for block in plan["blocks"]:
        if not block.get("host"):
            (folder / block["file"]).unlink()
            block["file"] = block["file"].replace(".onnx", suffix)
            (folder / block["file"]).write_bytes(b"the vendor's own format")
    (folder / "plan.json").write_text(json.dumps(plan))
    cli("inspect", folder)
    with pytest.raises(graphgear.UsageError, match="earlier graphgear"):
        graphgear.Session(folder)
