"""Files that lie in a cache of links, that change while they are read, or that were damaged on the way."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.models import assert_same, noise, parse, run, saved

import graphgear
from graphgear.core.tensor import FileSlice, SourceFile

LOOKUP = "g (int64[n] ids) => (float[n,64] y) { rows = Gather(table, ids) y = MatMul(rows, w) }"
FEEDS = {"ids": np.array([3, 1])}


def lookup(seed=0):
    return parse(LOOKUP, table=noise(4000, 64, seed=seed), w=noise(64, 64))


def in_hub_cache(folder, hub):
    """A snapshot links to its repository's blobs. The large ones link on, each into a folder of its own."""
    snapshot, blobs = hub / "models--lab--tiny/snapshots/abc", hub / "models--lab--tiny/blobs"
    for each in (snapshot, blobs):
        each.mkdir(parents=True)
    for number, file in enumerate(folder.iterdir()):
        stored = blobs / f"tag{number}" if file.suffix == ".json" else hub / f"blobs/{number}/hash"
        stored.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, stored)
        if stored.parent != blobs:
            (blobs / f"tag{number}").symlink_to(os.path.relpath(stored, blobs))
        (snapshot / file.name).symlink_to(f"../../blobs/tag{number}")
    return snapshot


def test_convolutions_are_joined_although_their_weights_are_behind_links(tmp_path):
    model = parse("g (float[1,64,n,8] x) => (float[1,128,?,6] y) { y = Conv(x, w) }", w=noise(128, 64, 3, 3))
    graphgear.compile(model, dims={"n": [4, 8]}).save(tmp_path / "out")
    session, feeds = graphgear.Session(in_hub_cache(tmp_path / "out", tmp_path / "hub")), {"x": noise(1, 64, 4, 8)}
    assert_same(session.run(None, feeds), run(model, feeds), 1e-3)


@pytest.mark.recent_runtime
def test_a_model_and_a_bundle_are_read_from_the_hugging_face_cache(tmp_path):
    (tmp_path / "source").mkdir()
    onnx.save(lookup(), tmp_path / "source/m.onnx", save_as_external_data=True, location="m.data")
    model = in_hub_cache(tmp_path / "source", tmp_path / "hub") / "m.onnx"
    graphgear.compile(model, dims={"n": [2, 3]}).save(tmp_path / "out")
    session = graphgear.Session(in_hub_cache(tmp_path / "out", tmp_path / "other hub"))
    assert_same(session.run(None, FEEDS), run(lookup(), FEEDS), 1e-4)
    model.with_name("m.data").unlink()
    model.with_name("m.data").symlink_to(tmp_path / "source/m.data")
    with pytest.raises(graphgear.ModelError, match="outside the model's folder"):
        graphgear.compile(model, dims={"n": 2})


@pytest.mark.parametrize("name", ["out.gears", "out.onnx"])
def test_a_session_that_opens_during_a_recompile_gets_one_version_or_an_error(tmp_path, name):
    def version(k):
        text = "g (float[n,40] x, float[40] bias) => (float[n,40] y) { p = Mul(x, w) y = Add(p, bias) }"
        model = parse(text, w=np.full(40, k, np.float32), bias=np.full(40, 10 * k, np.float32))
        return graphgear.compile(model, dims={"n": range(1, 3 + k)})

    versions, answers = [version(1), version(2)], set()
    versions[0].save(tmp_path / name)
    with ThreadPoolExecutor(1) as pool:
        saves = [pool.submit(each.save, tmp_path / name) for each in versions * 100]
        while not saves[-1].done() or not answers:
            try:
                answers.add(graphgear.Session(tmp_path / name).run(None, {"x": np.ones((1, 40), np.float32)})[0][0, 0])
            except graphgear.BundleError:
                continue
    assert answers <= {11, 22}


@pytest.mark.parametrize("content", [b"", bytes(1 << 20)], ids=["cut", "rewritten"])
def test_weights_that_change_while_they_are_copied_are_an_error(tmp_path, content):
    (tmp_path / "weights").write_bytes(b"\1" * (1 << 20))
    os.utime(tmp_path / "weights", (0, 0))
    chunks = FileSlice(SourceFile.at(tmp_path / "weights"), 0, 1 << 20).chunks()
    next(chunks)
    (tmp_path / "weights").write_bytes(content)
    with pytest.raises(graphgear.ModelError, match="has changed"):
        list(chunks)


def test_verify_finds_a_change_in_weights_that_no_request_reads(cli):
    cli("compile", saved(lookup(), "m.onnx"), "-o", "out", "--dim", "n=2", "--verify")
    with Path("out/weights.bin").open("r+b") as file:
        file.seek(500_000)
        file.write(b"\0\0")
    assert "DAMAGED: weights.bin" in cli("verify", "m.onnx", "out", code=1).out


@pytest.fixture
def two_compiles(tmp_path):
    """Bundles whose files have the same names and sizes, and all differ."""
    for name, seed in (("old", 0), ("new", 1)):
        text = "g (float[n,512] x) => (float[n,512] y) { p = MatMul(x, w) y = Add(p, b) }"
        model = parse(text, w=noise(512, 512, seed=seed), b=noise(1, seed=seed))
        graphgear.compile(model, dims={"n": [1, 2]}).save(tmp_path / name)
    return tmp_path / "old", tmp_path / "new"


@pytest.mark.parametrize("name", ["weights.bin", "block-001.onnx", "joined-0.pb", "plan.json"])
def test_a_file_of_another_compile_is_refused_by_all_that_read_it(two_compiles, tmp_path, name):
    old, new = two_compiles
    shutil.copy(new / name, old / name)
    for read in (graphgear.Session, lambda bundle: graphgear.export(bundle, tmp_path / "exported")):
        with pytest.raises(graphgear.BundleError, match="from another compile"):
            read(old)


def test_a_block_that_is_overwritten_before_it_is_loaded_is_refused(two_compiles):
    old, new = two_compiles
    session = graphgear.Session(old)
    for file in new.iterdir():
        if file.name != "weights.bin":
            shutil.copy2(file, old)
    with pytest.raises(graphgear.BundleError, match="was replaced"):
        session.run(None, {"x": noise(1, 512)})


def test_a_warm_session_outlives_recompiles_but_not_a_copy_into_its_weights(tmp_path):
    old, new = (graphgear.compile(lookup(seed), dims={"n": 2}) for seed in (0, 1))
    new.save(tmp_path / "new")
    sessions = {}
    for name in ("recompiled", "overwritten"):
        old.save(tmp_path / name)
        os.utime(tmp_path / name / "weights.bin", (0, 0))  # The clock may not tick before the copy.
        sessions[name] = graphgear.Session(tmp_path / name)
        sessions[name].warm_up()
    for _ in range(3):
        new.save(tmp_path / "recompiled")
        assert_same(sessions["recompiled"].run(None, FEEDS), run(lookup(), FEEDS), 1e-4)
    shutil.copy(tmp_path / "new/weights.bin", tmp_path / "overwritten")
    with pytest.raises(graphgear.BundleError, match="was replaced"):
        sessions["overwritten"].run(None, FEEDS)


def test_a_retrained_model_does_not_take_over_the_data_file_of_a_large_one(tmp_path, monkeypatch):
    monkeypatch.setattr("graphgear.onnx_io.writer._MAX_PROTOBUF_BYTES", 100_000)
    graphgear.compile(lookup(), dims={"n": [2, 3]}).save(tmp_path / "out.onnx")
    shutil.copy(tmp_path / "out.onnx", tmp_path / "earlier.onnx")
    graphgear.compile(lookup(1), dims={"n": [2, 3]}).save(tmp_path / "out.onnx")
    for name, seed in (("earlier.onnx", 0), ("out.onnx", 1)):
        assert_same(graphgear.Session(tmp_path / name).run(None, FEEDS), run(lookup(seed), FEEDS), 1e-4)


def test_verify_runs_the_fallback(cli):
    text = "g (float[n] x) => (float[n] y) {{ y = {}(x) }}"
    flags = ("-o", "out", "--dim", "n=2,3", "--on-miss", "dynamic", "--verify")
    printed = cli("compile", saved(parse(text.format("Abs")), "m.onnx"), *flags).out
    assert "Verified 2 gears and the fallback" in printed
    printed = cli("verify", saved(parse(text.format("Neg")), "other.onnx"), "out", code=1).out
    assert "MISMATCH in 2 of 2 gears and the fallback" in printed


@pytest.mark.dynamic("Loop")
def test_verify_accepts_what_a_loop_gathers_in_no_trips(cli):
    text = """g (float[n] x, bool go) => (float[?,?] rows) {
        rows = Loop(three, go) <body = trip (int64 i, bool on) => (bool on, float[?] row) { row = Neg(x) }>
    }"""
    cli("compile", saved(parse(text, three=3), "m.onnx"), "-o", "out", "--dim", "n=4", "--verify")


@pytest.mark.skipif(os.name == "nt", reason="it reads POSIX modes")
@pytest.mark.parametrize("name", ["out.gears", "out.onnx"])
def test_an_output_has_the_permissions_of_any_new_file_beside_it(tmp_path, name):
    (tmp_path / "folder").mkdir()
    (tmp_path / "file").touch()
    graphgear.compile(lookup(), dims={"n": [2, 3]}).save(tmp_path / name)
    for path in [tmp_path / name, *(tmp_path / name).glob("*")]:
        assert path.stat().st_mode == (tmp_path / ("folder" if path.is_dir() else "file")).stat().st_mode


def test_a_name_is_printed_in_a_code_page_that_lacks_its_letters(tmp_path):
    saved(parse('g (float[n] "\u8f93\u5165") => (float[n] y) { y = Neg("\u8f93\u5165") }'), tmp_path / "m.onnx")
    command = [sys.executable, "-m", "graphgear", "inspect", tmp_path / "m.onnx"]
    printed = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, capture_output=True, check=True)
    assert rb"\u8f93\u5165" in printed.stdout


@pytest.mark.parametrize(
    "names", [["count"], ["123"], ["1e3"], ["a\nb"], ["a\rb"], [" a "], ["a;b|c"], ["# n"], ["inner a:1"], ["N", "n"]]
)
def test_the_traffic_file_is_read_back_whatever_the_dimensions_are_called(tmp_path, names):
    model = parse(f"g (float[{','.join('?' * len(names))}] x) => (float[] y) {{ y = Neg(x) }}")
    for dimension, name in zip(model.graph.input[0].type.tensor_type.shape.dim, names):
        dimension.dim_param = name
    shape = (4, 5)[: len(names)]
    graphgear.compile(model, [{"x": shape}]).save(tmp_path / "out")
    session = graphgear.Session(tmp_path / "out")
    session.run(None, {"x": noise(*shape)})
    session.write_traffic(tmp_path / "traffic.csv")
    assert graphgear.compile(model, dims=graphgear.choose_gears(tmp_path / "traffic.csv").gears).gears == [{"x": shape}]
