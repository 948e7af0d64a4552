"""Builds for Qualcomm on its emulator."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support.graphgear_run import GraphgearRun
from support.models import assert_same, noise, parse, run

import graphgear

pytestmark = pytest.mark.qnn

HALF_PRECISION = 2e-2
FILTER = """g (float[1, 3, 4, n] image) => (float[1, 2, 4, n] y) {
    features = Conv<pads = [1, 1, 1, 1]>(image, k)
    mean = GlobalAveragePool(features)
    y = Sub(features, mean)
}"""
DECODER = """g (int64[1, n] input_ids, int64[1, total] attention_mask, float[1, past, 8] cache)
    => (float[1, n, 16] logits, float[1, total, 8] new_cache) {
    embedded = Gather(table, input_ids)
    keys = MatMul(embedded, w)
    new_cache = Concat<axis = 1>(cache, keys)
    columns = Transpose<perm = [0, 2, 1]>(new_cache)
    scores = MatMul(embedded, columns)
    weights = Softmax(scores)
    attended = MatMul(weights, new_cache)
    logits = MatMul(attended, head)
}"""


def built(folder, model, *, separate=True, **options):
    graphgear.compile(model, target="qnn", **options).save(folder / "in.gears")
    assert graphgear.build(folder / "in.gears", folder / "out", separate=separate).uses_npu
    return folder / "out"


def test_a_build_serves_each_width_and_never_falls_back_to_the_cpu(graphgear_run, tmp_path):
    model, images = parse(FILTER, k=noise(2, 3, 3, 3) / 4), [noise(1, 3, 4, width) for width in (5, 16, 8)]
    build = built(tmp_path, model, dims={"n": [8, 16]}, on_miss="mask")
    wanted = [run(model, {"image": image}) for image in images]
    assert_same(graphgear_run.answers(build, [[image] for image in images]), wanted, HALF_PRECISION)

    request = graphgear_run.request(images[0])
    assert "provider does not load" in graphgear_run.refusal(build, request, "--qnn", tmp_path / "missing.so")
    # A provider without the HTP's library beside it.
    provider = Path(pytest.importorskip("onnxruntime_qnn").get_library_path())
    (tmp_path / provider.name).symlink_to(provider)
    assert "libQnnHtp.so" in graphgear_run.refusal(build, request, "--qnn", tmp_path / provider.name)


def test_the_example_generates_the_originals_tokens_from_a_float16_cache(native, tmp_path):
    model = parse(DECODER, table=noise(16, 8), w=noise(8, 8, seed=1) / 4, head=noise(8, 16, seed=17))
    gears = [{"input_ids": [1, n], "attention_mask": [1, n + 8], "cache": [1, 8, 8]} for n in (1, 3)]
    build = built(tmp_path, model, gears=gears, on_miss="mask", carry={"new_cache": "cache"})
    assert json.loads((build / "plan.json").read_text())["carry"][0]["dtype"] == "float16"

    fed, cache, wanted = [3, 7, 12], np.zeros((1, 0, 8), np.float32), []
    for total in range(3, 9):
        feeds = {"input_ids": np.int64([fed]), "attention_mask": np.ones((1, total), np.int64), "cache": cache}
        logits, cache = run(model, feeds)
        wanted += (fed := [int(logits[0, -1].argmax())])
    assert len(set(wanted)) > 1
    printed = GraphgearRun([native / "generate"], tmp_path)(build, "6", "3", "7", "12")
    assert [int(line) for line in printed.splitlines() if line.isdigit()] == wanted


def test_a_shared_binary_needs_an_npu_and_its_owner_is_freed_last(graphgear_run, native, tmp_path):
    """The emulator can load such a binary if it has no weights."""
    model, x = parse("g (float[n, 80, 80] x) => (float[n, 80, 80] y) { y = Relu(x) }"), noise(2, 80, 80)
    build = built(tmp_path, model, separate=False, dims={"n": [1, 2, 3]})
    assert "build with --separate" in graphgear_run.refusal(build, graphgear_run.request(x))

    settings = dict(re.findall(r"^(\w+):\w+=(.*)", (native / "CMakeCache.txt").read_text(), re.MULTILINE))
    flags = [f"-I{settings['ONNXRUNTIME_INCLUDE']}", f'-DREAL_LIBRARY="{settings["GRAPHGEAR_ONNXRUNTIME_LIBRARY"]}"']
    source, disguised = Path(__file__).with_name("npu_in_disguise.c"), tmp_path / "disguised.so"
    subprocess.run([settings["CMAKE_C_COMPILER"], "-shared", "-fPIC", *flags, source, "-o", disguised], check=True)
    printed = graphgear_run(build, "--onnxruntime", disguised, "-o", tmp_path / "answers", graphgear_run.request(x))
    assert_same([np.load(tmp_path / "answers/0/0.npy")], [np.maximum(x, 0)], HALF_PRECISION)
    made = re.findall(r"made (\w+)", printed)
    assert len(made) == 3
    assert re.findall(r"freed (\w+)", printed) == made[::-1]
