"""graphgear-run's options and verdicts, and its refusals of damaged bundles and wrong requests."""

import json
import re

import numpy as np
import pytest
from support.graphgear_run import loaded_answer
from support.models import assert_same, forget_checksums, noise, parse, run

import graphgear

MODEL = parse(
    """g (float[n, 32] x) => (float[n, 32] y, float16[n, 32] half, int64[n] best) {
        y = MatMul(x, w)
        half = Cast<to = 10>(y)
        best = ArgMax<axis = 1, keepdims = 0>(y)
    }""",
    w=noise(32, 32),
)
X = noise(3, 32, seed=1)


@pytest.fixture
def bundle(tmp_path):
    graphgear.compile(MODEL, dims={"n": [2, 4]}, on_miss="mask").save(tmp_path / "bundle")
    return tmp_path / "bundle"


def test_it_finds_onnxruntime_and_answers_as_the_original(graphgear_run, bundle):
    assert_same(graphgear_run.answers(bundle, [[X], [X[:1]]]), [run(MODEL, {"x": x}) for x in (X, X[:1])], 1e-3)


def test_it_times_each_request(graphgear_run, bundle):
    printed = graphgear_run(bundle, "--time=3", graphgear_run.request(X), graphgear_run.request(X[:1]))
    times = re.findall(r"median (\S+) ms, best (\S+) ms, worst (\S+) ms", printed)
    assert [0 < float(best) <= float(median) <= float(worst) for median, best, worst in times] == [True, True]


def with_first(array, value):
    array.flat[0] = value
    return array


@pytest.mark.parametrize(
    ("position", "change", "flags", "finding"),
    [
        (0, lambda y: y, ["--tolerance", "0"], None),
        (0, lambda y: y * 1.01, [], None),
        (0, lambda y: y * 1.01, ["--tolerance", "1e-3"], "y: the error is 0.0099"),
        (1, lambda half: half * 1.01, [], None),
        (1, lambda half: -half, [], "half: the error is 2,"),
        (0, lambda y: with_first(y, np.nan), ["--tolerance", "1e9"], "y: element 0 was recorded as NaN"),
        (0, lambda y: with_first(y, np.inf), ["--tolerance", "1e9"], "y: the error is inf"),
        (0, lambda y: y.T, [], "y: it is float32 (3, 32), but float32 (32, 3) was recorded"),
        (2, lambda best: with_first(best, 99), ["--tolerance", "1e9"], "best: 1 of 3 elements"),
    ],
)
def test_it_checks_answers_against_recorded_ones(position, change, flags, finding, graphgear_run, bundle, tmp_path):
    request, recorded = graphgear_run.request(X), tmp_path / "recorded"
    graphgear_run(bundle, "-o", recorded, request)
    np.save(recorded / "0" / f"{position}.npy", change(loaded_answer(recorded / "0")[position]))
    printed = graphgear_run(bundle, "--expect", recorded, *flags, request, code=1 if finding else 0)
    assert printed.splitlines()[-1].startswith("FAILED: 1 output differs" if finding else "PASSED")
    assert (finding or "best: equal") in printed


def test_nan_does_not_pass_even_where_it_was_recorded(graphgear_run, bundle, tmp_path):
    request = graphgear_run.request(X * np.nan)
    graphgear_run(bundle, "-o", tmp_path / "recorded", request)
    printed = graphgear_run(bundle, "--expect", tmp_path / "recorded", request, code=1)
    assert "y: element 0 is NaN" in printed
    assert "half: element 0 is NaN" in printed


def test_it_overwrites_neither_a_request_nor_a_recording(graphgear_run, bundle, tmp_path):
    request, recorded = graphgear_run.request(X), tmp_path / "recorded"
    assert "cannot read" in graphgear_run(bundle, "--expect", recorded, request, code=2)
    graphgear_run(bundle, "-o", recorded, request)
    assert "would overwrite" in graphgear_run(bundle, "-o", f"{recorded}/.", "--expect", recorded, request, code=2)
    assert "would overwrite" in graphgear_run(bundle, "-o", recorded, recorded / "0", code=2)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--tolerance", "nan"], "--tolerance takes a number"),
        (["--time", "0"], "--time takes a number from 1"),
        (["--fast"], "unknown option --fast"),
        (["--onnxruntime", "missing.so"], "missing.so"),
    ],
)
def test_a_wrong_option_is_refused(flags, cause, graphgear_run, bundle):
    assert cause in graphgear_run.refusal(bundle, graphgear_run.request(X), *flags)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ([], "x"),
        ([X.astype(np.float64)], "float64"),
        ([X[0]], "x"),
        ([X[:, :31]], "31"),
        ([X[None]], "x"),
        ([X, X], "1.npy is none of the inputs"),
    ],
)
def test_a_wrong_request_is_refused(arrays, cause, graphgear_run, bundle):
    request = graphgear_run.request(*arrays)
    assert re.search(rf"\b{cause}\b", graphgear_run.refusal(bundle, request).replace(str(request), ""))


DAMAGE = {
    "cut short": lambda content: content[: len(content) // 2],
    "emptied": lambda content: b"",
    "changed": lambda content: bytes([content[0] ^ 1]) + content[1:],
    "missing": None,
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", ["plan.json", "weights.bin", "block-001.onnx"])
def test_a_damaged_file_is_refused_by_name(name, damage, graphgear_run, bundle):
    content = (bundle / name).read_bytes()
    (bundle / name).unlink()
    if DAMAGE[damage]:
        (bundle / name).write_bytes(DAMAGE[damage](content))
    assert name.removesuffix(".json") in graphgear_run.refusal(bundle, graphgear_run.request(X))


def test_short_weights_are_refused_even_if_the_plan_agrees_with_them(graphgear_run, bundle):
    forget_checksums(bundle)
    plan = json.loads((bundle / "plan.json").read_text())
    (bundle / "plan.json").write_text(json.dumps(plan | {"weights_bytes": 64}))
    (bundle / "weights.bin").write_bytes(bytes(64))
    assert "error: " in graphgear_run.refusal(bundle, graphgear_run.request(X))


@pytest.mark.parametrize("opening", ["[", '{"a":', '["+",1,'])
def test_a_deeply_nested_plan_is_refused(opening, graphgear_run, bundle):
    plan = json.loads((bundle / "plan.json").read_text())
    plan["masking"]["derived"] = [{"places": [[0, 0]], "size": "NEST"}]
    nest = opening * 100_000 + "1" + ("]" if opening[0] == "[" else "}") * 100_000
    (bundle / "plan.json").write_text(json.dumps(plan).replace('"NEST"', nest))
    assert "damaged" in graphgear_run.refusal(bundle, graphgear_run.request(X))
