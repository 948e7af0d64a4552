"""ONNX's own node tests: each that plain onnxruntime passes must pass once compiled."""

from importlib.metadata import version
from pathlib import Path

import onnx
import pytest
from support.models import session, shapes_of, unoptimised
from support.node_cases import assert_expected, cases, passed_by_onnxruntime

import graphgear

ROOT = Path(__file__).parents[2]
SHARDS = 8

pytestmark = pytest.mark.sweep


def with_free_dimensions(model, feeds):
    for info in (*model.graph.input, *model.graph.output):
        for dim in info.type.tensor_type.shape.dim:
            dim.Clear()
    return feeds


def with_constant_inputs(model, feeds):
    kept = [info for info in model.graph.input if not info.type.HasField("tensor_type")]
    left = {info.name: feeds[info.name] for info in kept}
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(feeds[name], name) for name in feeds if name not in left
    )
    del model.graph.input[:]
    model.graph.input.extend(kept)
    model.ir_version = max(model.ir_version, 4)
    return left


def test_the_readme_counts_the_cases():
    pins = (ROOT / "constraints.txt").read_text().split()
    count = len(list(passed_by_onnxruntime(cases())))
    if all(f"{name}=={version(name)}" in pins for name in ("onnx", "onnxruntime")):
        assert f"All {count:,} of ONNX's node tests" in (ROOT / "README.md").read_text()
    assert count > 1000  # Other versions have other cases.


@pytest.mark.dynamic
@pytest.mark.parametrize("shard", range(SHARDS))
def test_node_cases_give_the_expected_outputs(shard, tmp_path):
    faults = []
    for case, feeds, wanted in passed_by_onnxruntime(cases()[shard::SHARDS]):
        for change in (with_free_dimensions, with_constant_inputs):
            model = onnx.ModelProto.FromString(case.model.SerializeToString())
            left = change(model, feeds)
            tensors = {info.name: left[info.name] for info in model.graph.input if info.type.HasField("tensor_type")}
            try:
                compiled = graphgear.compile(model, [shapes_of(tensors)])
                if not left:  # With every input a constant, nothing is left to decide a size.
                    assert not compiled.dynamic, compiled.dynamic
                compiled.save(tmp_path / "out.onnx")
                compiled.save(tmp_path / "out.gears")
                for runner in (
                    session(tmp_path / "out.onnx"),
                    graphgear.Session(tmp_path / "out.gears", unoptimised()),
                ):
                    assert_expected(runner.run(None, left), list(wanted), case)
            except Exception as error:
                faults.append(f"{case.name}, {change.__name__}: {' '.join(repr(error).split())[:300]}")
    assert not faults, "\n".join(faults)
