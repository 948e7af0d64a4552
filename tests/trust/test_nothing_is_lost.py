import signal
import subprocess
import sys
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
        import resource, signal, graphgear.cli, graphgear.compiler.pipeline, graphgear.reports.page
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
