import onnx
import pytest
from support.models import assert_same, noise, parse, run, saved

import graphgear
from graphgear import ir, passes

FEEDS = {"x": noise(3, 64)}


@pytest.fixture
def model():
    text = """g (float[N,64] x) => (float[N,64] y) {
        total = ReduceSum<keepdims=0>(x)
        c = Cast<to=9>(total)
        y = If(c) <then_branch = t () => (float[N,64] a) { a = MatMul(x, w) },
                   else_branch = e () => (float[N,64] b) { b = Neg(x) }>
    }"""
    return parse(text, w=noise(64, 64))


def test_every_stage_is_valid_onnx_and_loads_back(model, tmp_path):
    graphgear.compile(model, dims={"N": 3}, dump=graphgear.DumpOptions(tmp_path, ["all"]))
    stages = sorted(tmp_path.glob("*.onnx"))
    names = ["00-imported", "01-prepared", "02-simplified", "03-shared", "04-gear-1", "05-lowered-1"]
    assert [path.stem for path in stages] == names
    for path in stages:
        onnx.checker.check_model(path)
        program = graphgear.load(path)
        assert ir.to_text(program, "weights") == path.with_suffix(".txt").read_text()
        assert_same(graphgear.interpret(program, FEEDS), run(model, FEEDS))


def test_the_text_reads_as_the_program_does(model):
    program = graphgear.load(model)
    passes.lift_captures(program)
    text = ir.to_text(program)
    assert "%total = ReduceSum<keepdims=0>(%x)" in text
    assert "= Partial(@t, %x)  # by lift_captures" in text
    assert "$w: float[64, 64])" in text
    assert "float" not in ir.to_text(program, "structure")


@pytest.mark.parametrize(
    ("stages", "stems"),
    [("first", ["imported"]), ("final", ["gear-1", "gear-2"]), ("shared,first", ["imported", "shared"])],
)
def test_stages_are_chosen_on_the_command_line(cli, model, tmp_path, stages, stems):
    cli("compile", saved(model, "m.onnx"), "-o", "out", "--dim", "N=1,2", "--dump", "d", "--dump-stages", stages)
    assert [path.stem[3:] for path in sorted((tmp_path / "d").glob("*.txt"))] == stems


@pytest.mark.parametrize("detail", ["no-weights", "structure"])
def test_a_dump_without_weights_is_small_and_says_so_when_loaded(model, tmp_path, detail):
    graphgear.dump(graphgear.load(model), tmp_path / "d.onnx", detail)
    assert (tmp_path / "d.onnx").stat().st_size < 5000
    with pytest.raises(graphgear.ModelError, match="without its weights"):
        graphgear.load(tmp_path / "d.onnx")


@pytest.mark.parametrize(
    ("flags", "warning", "files"),
    [
        (["--dump", "d", "--dump-max-files", "3"], "the cap is 3 files", 3),
        (["--dump", "d", "--dump-max-bytes", "5000"], "the cap is 5,000", 3),
        (["--dump", "m.onnx/d"], "was not written", 0),
    ],
)
def test_a_dump_that_is_not_written_warns_and_the_compile_goes_on(cli, model, tmp_path, flags, warning, files):
    assert warning in cli("compile", saved(model, "m.onnx"), "-o", "out", "--dim", "N=3", *flags).err
    assert len(list(tmp_path.glob("d/*"))) == files
    assert_same(graphgear.Session("out").run(None, FEEDS), run(model, FEEDS), 1e-5)


def test_a_users_pass_runs_in_the_pipeline(model, tmp_path):
    def negate_the_output(program):
        ir.Edit().insert_on_edge(program.main.result, 0, "Neg")

    graphgear.compile(model, dims={"N": [1, 3]}, passes=[negate_the_output]).save(tmp_path / "out")
    assert_same(graphgear.Session(tmp_path / "out").run(None, FEEDS), [-run(model, FEEDS)[0]], 1e-5)


def test_a_pass_that_breaks_the_program_is_named(model):
    def careless(program):
        program.main.parameters.clear()

    with pytest.raises(graphgear.InvariantError, match=r"pass: +careless"):
        graphgear.compile(model, dims={"N": 1}, passes=[careless])


def test_the_environment_gives_each_compile_a_folder_of_dumps(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHGEAR_DUMP", str(tmp_path))
    monkeypatch.setenv("GRAPHGEAR_DUMP_STAGES", "first")
    for _ in range(2):
        graphgear.compile(parse("g (float[n] x) => (float[n] y) { y = Relu(x) }"), dims={"n": 2})
    assert sorted(path.parent.name for path in tmp_path.glob("*/00-imported.onnx")) == ["1", "2"]
