import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.models import noise, parse

import graphgear

FIXTURES = Path(__file__).parent / "format-1"


@pytest.fixture
def source(cli):
    model = parse("g (float[N,256] x) => (float[N,256] y) { y = MatMul(x, w) }", w=noise(256, 256))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="weights.onnx")
    return "m.onnx"


def contents(path):
    return {file: file.read_bytes() for file in ([path] if path.is_file() else path.rglob("*")) if file.is_file()}


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file size")
@pytest.mark.parametrize("output", ["out", "out.onnx"])
@pytest.mark.parametrize("handler", ["SIG_IGN", "SIG_DFL"], ids=["full disk", "kill"])
def test_a_write_that_is_cut_short_leaves_the_earlier_output_whole(cli, source, output, handler):
    cli("compile", source, "-o", output, "--dim", "N=1")
    before = contents(Path(output))
    script = f"""if True:
        import resource, signal, graphgear.cli, graphgear.compiler.pipeline, graphgear.report.page
        signal.signal(signal.SIGXFSZ, signal.{handler})
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        graphgear.cli.main()"""
    command = [sys.executable, "-c", script, "compile", source, "-o", output, "--dim", "N=2"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == (2 if handler == "SIG_IGN" else -signal.SIGXFSZ), done.stderr
    assert contents(Path(output)) == before
    assert handler == "SIG_DFL" or not list(Path().glob(".*partial"))


@pytest.mark.parametrize("output", ["m.onnx", "weights.onnx", "link.onnx", ".", "notes", "notes/keep.txt"])
def test_the_source_its_data_and_other_folders_are_never_overwritten(cli, source, output):
    Path("link.onnx").symlink_to("m.onnx")
    Path("notes").mkdir()
    Path("notes/keep.txt").write_text("mine")
    before = contents(Path())
    cli("compile", source, "-o", output, "--dim", "N=1", code=2)
    assert contents(Path()) == before


def test_a_bundle_is_replaced_unless_it_holds_a_file_of_the_users(cli, source):
    cli("compile", source, "-o", "out", "--dim", "N=1,2")
    cli("compile", source, "-o", "out", "--dim", "N=3")
    assert sorted(path.name for path in Path("out").iterdir()) == ["block-000.onnx", "plan.json", "weights.bin"]
    Path("out/labels.txt").write_text("mine")
    assert "labels.txt" in cli("compile", source, "-o", "out", "--dim", "N=4", code=2).err


def test_no_other_command_overwrites_its_inputs(cli, source):
    cli("compile", source, "-o", "out", "--dim", "N=1")
    np.savez("in.npz", x=noise(1, 256))
    before = contents(Path())
    cli("run", "out", "in.npz", "-o", "in.npz", code=2)
    cli("report", "out", "-o", "out/plan.json", code=2)
    assert contents(Path()) == before


@pytest.mark.parametrize("part", ["plan.json", "weights.bin", "block-000.onnx"])
@pytest.mark.parametrize("folder", ["out", "other", "link"])
def test_no_single_file_is_written_over_a_part_of_any_bundle(source, folder, part):
    compiled = graphgear.compile(source, dims={"N": 1})
    for name in ("out", "other"):
        compiled.save(name)
    Path("link").symlink_to("other")
    before, program = contents(Path()), graphgear.load(source)
    for write in (
        graphgear.Session("out").write_traffic,
        partial(graphgear.save, program),
        partial(graphgear.dump, program),
        compiled.save,
    ):
        with pytest.raises(graphgear.OutputError):
            write(f"{folder}/{part}")
    assert contents(Path()) == before


def test_traffic_replaces_earlier_traffic_but_not_the_sessions_own_file(source, monkeypatch):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    for name in ("out", "out.onnx"):
        graphgear.compile(source, dims={"N": 1}).save(name)
    session = graphgear.Session("out.onnx")
    with pytest.raises(graphgear.OutputError, match="would overwrite"):
        session.write_traffic("out.onnx")
    for requests in (1, 2):
        session.run(None, {"x": noise(1, 256)})
        session.write_traffic("~/out/traffic.csv")
        assert Path("out/traffic.csv").read_text() == f"N,count\n1,{requests}\n"


@pytest.mark.parametrize(("name", "clashes"), [("y.0", True), ("y.1.npy", True), ("y.2", False)])
def test_run_saves_every_array_or_none(cli, name, clashes):
    text = "g (float[4] x) => (seq(float[2]) y, float[4] z) { y = SplitToSequence(x, two) z = Neg(x) }"
    model = parse(text, two=np.array(2))
    model.graph.output[1].name = model.graph.node[1].output[0] = name
    graphgear.compile(model).save("out")
    np.savez("in.npz", x=np.float32([1, 2, 3, 4]))
    printed = cli("run", "out", "in.npz", "-o", "out.npz", code=2 if clashes else 0)
    if clashes:
        assert f'"{name}"' in printed.err
        assert not Path("out.npz").exists()
    else:
        saved = {key: array.tolist() for key, array in np.load("out.npz").items()}
        assert saved == {"y.0": [1, 2], "y.1": [3, 4], "y.2": [-1, -2, -3, -4]}


def test_run_tells_an_input_from_another_whose_name_adds_the_suffix_of_an_array_file(cli):
    model = parse("g (float[1] x, float[1] z) => (float[1] y) { y = Sub(x, z) }")
    model.graph.input[1].name = model.graph.node[0].input[1] = "x.npy"
    graphgear.compile(model).save("out")
    np.savez("in.npz", **{"x": np.float32([5]), "x.npy": np.float32([2])})
    cli("run", "out", "in.npz", "-o", "out.npz")
    assert np.load("out.npz")["y"].tolist() == [3]


def test_weights_that_change_between_compile_and_save_are_noticed(source):
    compiled = graphgear.compile(source, dims={"N": 1})
    Path("weights.onnx").write_bytes(bytes(256 * 256 * 4 + 1))
    with pytest.raises(graphgear.ModelError, match="has changed"):
        compiled.save("out")
    assert not Path("out").exists()


@pytest.mark.parametrize("name", ["bundle", "one-file.onnx", "dump.onnx"])
@pytest.mark.parametrize("rows", [1, 3, 4])
@pytest.mark.parametrize(("trips", "negate"), [(0, True), (3, False)])
def test_what_format_1_wrote_still_runs(name, rows, trips, negate):
    """These files are never written again. model.onnxtxt says what they compute."""
    x = noise(rows, 8)
    feeds = {"x": x, "trips": np.array(trips), "negate": np.array(negate)}
    if name == "dump.onnx":
        y, history = graphgear.interpret(graphgear.load(FIXTURES / name), feeds)
    else:
        y, history = graphgear.Session(FIXTURES / name).run(None, feeds)
    steps = [x + (trip + 1) * np.arange(64).reshape(8, 8).sum(0) for trip in range(trips)]
    np.testing.assert_allclose(y, (-1 if negate else 1) * [x, *steps][-1], rtol=1e-5)
    np.testing.assert_allclose(history, [np.arange(64).reshape(8, 8).sum() * (trip + 1) for trip in range(trips)])
