import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.models import assert_same, noise, parse, run

import graphgear
from graphgear.plan.reader import read_plan
from graphgear.plan.schema import gear_shapes

BRANCH = """
    g (float[n, 64] "/in/x:0") => (float[n, 64] y) {
        "/a/MatMul_output_0" = MatMul("/in/x:0", w)
        total = ReduceSum<keepdims=0>("/in/x:0")
        is_positive = Greater(total, zero)
        y = If(is_positive)<
            then_branch = t () => (float[n, 64] a) { a = MatMul("/a/MatMul_output_0", w) },
            else_branch = e () => (float[n, 64] b) { b = Neg("/a/MatMul_output_0") }>
    }"""
WEIGHT = noise(64, 64)
REQUESTS = [{"/in/x:0": np.full((2, 64), value, np.float32)} for value in (1, 2, 3, -1)]


@pytest.fixture
def model():
    return parse(BRANCH, w=WEIGHT, zero=np.float32(0))


@pytest.fixture
def bundle(tmp_path, model):
    graphgear.compile(model, dims={"n": 2}).save(tmp_path / "in.gears")
    return tmp_path / "in.gears"


def test_each_block_stands_alone_and_has_plain_port_names(tmp_path, bundle):
    for block in graphgear.export(bundle, tmp_path / "out"):
        alone = onnx.load_from_string((tmp_path / "out" / block.file).read_bytes())
        onnx.checker.check_model(alone, full_check=True)
        assert not any(tensor.external_data for tensor in alone.graph.initializer)
        assert all(re.fullmatch(r"[A-Za-z]\w*", port.name) for port in (*alone.graph.input, *alone.graph.output))


def test_the_export_answers_as_the_original(tmp_path, model, bundle):
    graphgear.export(bundle, tmp_path / "out")
    session = graphgear.Session(tmp_path / "out")
    for request in REQUESTS:
        assert_same(session.run(None, request), run(model, request), 1e-3)


def test_the_tensors_between_blocks_are_recorded(tmp_path, bundle):
    exported = graphgear.export(bundle, tmp_path / "out", requests=REQUESTS)
    assert [block.samples for block in exported] == [4, 3, 1]
    with np.load(tmp_path / "out/calibration/block-002/0000.npz") as sample:
        np.testing.assert_allclose(sample["a_MatMul_output_0"], REQUESTS[3]["/in/x:0"] @ WEIGHT, atol=1e-4)


def test_the_command_reads_a_folder_of_requests_and_bounds_the_samples(tmp_path, cli, bundle):
    (tmp_path / "requests").mkdir()
    for number, request in enumerate(REQUESTS):
        np.savez(tmp_path / f"requests/{number}.npz", **request)
    json.loads(cli("export", bundle, "-o", "out", "--requests", "requests", "--max-samples", "2", "--json").out)
    assert [len(list(folder.iterdir())) for folder in sorted(tmp_path.glob("out/calibration/*"))] == [2, 2, 1]


def test_a_bad_request_is_named_and_leaves_nothing(tmp_path, bundle):
    with pytest.raises(graphgear.NoGearError, match="number 2"):
        graphgear.export(bundle, tmp_path / "out", requests=[REQUESTS[0], {"/in/x:0": noise(3, 64)}])
    assert list(tmp_path.iterdir()) == [bundle]


def test_one_file_has_no_blocks_to_export(tmp_path, cli, model):
    graphgear.compile(model, dims={"n": 2}).save("one.onnx")
    assert "Compile to a bundle" in cli("export", "one.onnx", "-o", "out", code=2).err


def request_for(gear, plan):
    shapes, request = gear_shapes(gear), {}
    for port in (port for port in plan.inputs if not port.overridable):
        is_real = np.dtype(port.dtype).kind == "f"
        values = noise(*shapes[port.name]) if is_real else np.full(shapes[port.name], gear.switches.get(port.name, 1))
        request[port.name] = np.asarray(values, port.dtype)
    return request


@pytest.mark.parametrize("stored", ["format-1/bundle", "format-2/bundle", "format-2/inner/bundle"])
def test_a_stored_bundle_of_any_format_is_exported(tmp_path, stored):
    bundle = Path(__file__).parents[1] / "trust" / stored
    plan = read_plan(bundle)
    requests = [request_for(gear, plan) for gear in plan.gears]
    assert any(block.samples for block in graphgear.export(bundle, tmp_path / "out", requests=requests))
    exported, original = graphgear.Session(tmp_path / "out"), graphgear.Session(bundle)
    for request in requests:
        assert_same(exported.run(None, request), original.run(None, request), 1e-6)
