"""What a build for Qualcomm needs to load on a chip. The emulator loads a shared binary only if it has no weights."""

import gc
import json
import weakref
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
from support.models import assert_same, noise, parse, run

import graphgear

pytestmark = pytest.mark.qnn

PROVIDER = "QNNExecutionProvider"
HALF_PRECISION = 2e-2
RECTIFIED = "g (float[n, 80, 80] x) => (float[n, 80, 80] y) { y = Relu(x) }"


@pytest.fixture
def emulator_as_npu(monkeypatch):
    kinds = onnxruntime.OrtHardwareDeviceType
    monkeypatch.setattr(onnxruntime, "OrtHardwareDeviceType", SimpleNamespace(NPU=kinds.CPU))


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    pytest.importorskip("onnxruntime_qnn")
    folder = tmp_path_factory.mktemp("shared")
    graphgear.compile(parse(RECTIFIED), dims={"n": [1, 2, 3]}, target="qnn").save(folder / "in.gears")
    graphgear.build(folder / "in.gears", folder / "out", chip="SC8480XP")
    return folder / "out"


def test_the_plan_names_the_chip(shared):
    assert json.loads((shared / "plan.json").read_text())["chip"] == "sc8480xp"


def test_the_session_that_owns_a_shared_binary_is_freed_last(shared, emulator_as_npu, monkeypatch):
    made, freed, make = [], [], onnxruntime.InferenceSession

    def watched(path, *arguments, **keywords):
        made.append(Path(path).name)
        session = make(path, *arguments, **keywords)
        weakref.finalize(session, freed.append, made[-1])
        return session

    monkeypatch.setattr(onnxruntime, "InferenceSession", watched)
    with graphgear.Session(shared) as session:
        for rows in 2, 1, 3:
            x = noise(rows, 80, 80)
            assert_same(session.run(None, {"x": x}), [np.maximum(x, 0)], HALF_PRECISION)
    gc.collect()
    assert len(made) == 3
    assert freed == made[::-1]


@pytest.mark.parametrize(
    "arguments",
    [
        {"providers": [PROVIDER], "provider_options": [{"htp_performance_mode": "burst", "vtcm_mb": 4}]},
        {"providers": [(PROVIDER, {"htp_performance_mode": "burst", "vtcm_mb": 4}), "CPUExecutionProvider"]},
    ],
)
def test_provider_options_reach_the_npu(shared, emulator_as_npu, monkeypatch, arguments):
    given, add = [], onnxruntime.SessionOptions.add_provider_for_devices

    def watched(self, devices, options):
        given.append((options["htp_performance_mode"], options["vtcm_mb"]))
        add(self, devices, options)

    monkeypatch.setattr(onnxruntime.SessionOptions, "add_provider_for_devices", watched)
    with graphgear.Session(shared, **arguments) as session:
        session.warm_up()
    assert given == [("burst", "4")] * 3


def test_options_for_no_provider_are_refused(shared):
    with pytest.raises(graphgear.UsageError, match=PROVIDER):
        graphgear.Session(shared, provider_options=[{"htp_performance_mode": "burst"}])


def test_a_last_block_of_which_the_npu_takes_nothing_loses_no_graph(tmp_path, emulator_as_npu):
    text = """g (float[n, 2, 2] x) => (float[n] y) {
        rectified = Relu(x)
        flipped = Neg(rectified)
        y = Det(flipped)
    }"""
    model, target = parse(text), graphgear.Target("no-negation", lacks=["Neg"])
    graphgear.compile(model, dims={"n": [5000, 6000]}, target=target).save(tmp_path / "in.gears")
    graphgear.build(tmp_path / "in.gears", tmp_path / "out", toolchain="qnn")
    last = json.loads((tmp_path / "out/plan.json").read_text())["blocks"][-1]
    assert not last.get("host")
    assert [node.op_type for node in onnx.load(tmp_path / "out" / last["file"]).graph.node] == ["Det"]
    with graphgear.Session(tmp_path / "out") as session:
        for rows in 5000, 6000:
            request = {"x": np.eye(2, dtype=np.float32) + noise(rows, 2, 2) / 10}
            assert_same(session.run(None, request), run(model, request), HALF_PRECISION)
