"""Each fault gets exit code 2, its cause and a way out, and leaves no output."""

import json
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.models import noise, parse, saved

import graphgear


def model(body="y = MatMul(x, w)", opset=18):
    return parse(f"g (float[rows,64] x) => (float[rows,64] y) {{ {body} }}", opset, w=noise(64, 64))


@pytest.fixture
def refusal(cli, tmp_path):
    def run(*arguments):
        before = sorted(tmp_path.rglob("*"))
        result = cli(*arguments, code=2)
        assert result.err.startswith("error: ")
        assert "\n  fix:" in result.err
        assert not result.out
        assert sorted(tmp_path.rglob("*")) == before
        return result.err

    return run


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "is empty"),
        (model().SerializeToString()[:9000], "truncated"),
        (model().SerializeToString()[:-6], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "Git LFS pointer"),
        (b"PK\x03\x04" + bytes(40), "zip archive"),
        (pickle.dumps({"weights": [1]}), "pickle"),
        (b"hello, world", "not an ONNX model"),
        (model("a = Add(x, y) y = Neg(a)").SerializeToString(), "cycle"),
        (model("y = Add(x, ghost)").SerializeToString(), '"ghost" is undefined'),
        (model("y = Mul(x, x, w)").SerializeToString(), "cannot have 3 inputs"),
        (model('y = Mul(x, "")').SerializeToString(), 'input "B" is missing'),
        (model("y = Concat(x)").SerializeToString(), 'attribute "axis" is missing'),
        (model("y = Softmax<axis=1.5>(x)").SerializeToString(), "wrong type"),
        (model('y = Loop("", "", x) <body = b (int64 i) => (int64 i) {}>').SerializeToString(), "should have 3 inputs"),
        (model(opset=onnx.defs.onnx_opset_version() + 1).SerializeToString(), "newer than"),
        (model("y = Add(x, x)", opset=6).SerializeToString(), "oldest supported"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_model_file(refusal, content, cause):
    if content is not None:
        Path("m.onnx").write_bytes(content)
    assert cause in refusal("compile", "m.onnx", "-o", "out", "--dim", "rows=1")
    assert cause in refusal("inspect", "m.onnx")


@pytest.mark.parametrize(
    ("location", "kept_bytes", "cause"),
    [
        ("gone.data", None, "missing"),
        ("m.data", 100, "too short"),
        ("../m.data", None, "outside"),
        ("", None, "outside"),
    ],
)
def test_bad_external_data(refusal, tmp_path, location, kept_bytes, cause):
    onnx.save(model(), "m.onnx", save_as_external_data=True, location="m.data")
    Path("inner").mkdir()
    Path("inner/m.data").write_bytes(Path("m.data").read_bytes()[:kept_bytes])
    proto = onnx.load("m.onnx", load_external_data=False)
    proto.graph.initializer[0].external_data[0].value = location or str(tmp_path / "m.data")
    Path("inner/m.onnx").write_bytes(proto.SerializeToString())
    assert cause in refusal("compile", "inner/m.onnx", "-o", "out", "--dim", "rows=1")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--input-shape image:1,64", "Its inputs are: x"),
        ("--input-shape x:1,64,3", "has rank 2"),
        ("--input-shape x:1,32", "fixed by the model at 64"),
        ("--input-shape x:-1,64", 'left free: the dimension "rows"'),
        ("--dim columns=3", "free dimensions are: rows"),
        ("--input-shape x:-1,-1 --dynamic-dims 1,64;2", "row 2 of --dynamic-dims is too short"),
        ("--input-shape x:-1,64 --dynamic-dims 2;2", "duplicates"),
        ("--input-shape x:1~8,64 --dynamic-dims 2", "range"),
        ("--input-shape x:-1,64 --dynamic-dims 2 --dynamic-batch-size 2", "only one of"),
        ("--input-shape x:1,64 --dynamic-dims 2", "no size moves"),
        ("--input-shape x:-1,64 --dynamic-image-size 2,2", "rank 4"),
        ("--dim rows=1.5", "not a size"),
        ("--dim rows", "Write it as"),
        ("--pin x=abc", "cannot pin"),
        ("--dim rows=1 --out-nodes yy", "no tensor or node"),
        ("--dim rows=1 --no-fold Expnd", "no operator"),
        ("--dim rows=1 --pad-anyway", "--on-miss pad"),
        ("--dim rows=1,4 --on-miss pad --pad-value x=a", "cannot be padded with"),
        (f"--dim rows={','.join(map(str, range(1025)))}", "limit of 1,024"),
    ],
    ids=lambda value: value[:40],
)
def test_bad_flags(refusal, flags, cause):
    assert cause in refusal("compile", saved(model(), "m.onnx"), "-o", "out", *flags.split())


def edit_plan(change):
    def damage():
        plan = json.loads(Path("out/plan.json").read_text())
        change(plan)
        Path("out/plan.json").write_text(json.dumps(plan))

    return damage


def cut(name):
    return lambda: Path("out", name).write_bytes(Path("out", name).read_bytes()[:90])


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (cut("plan.json"), "plan cannot be read"),
        (cut("weights.bin"), "weights.bin has 90 bytes"),
        (cut("block-000.onnx"), "block-000.onnx is truncated"),
        (Path("out/plan.json").unlink, "plan.json is missing"),
        (Path("out/block-000.onnx").unlink, "block-000.onnx is missing"),
        (edit_plan(lambda plan: plan.update(format=99)), "Upgrade graphgear"),
        (edit_plan(lambda plan: plan.pop("gears")), "gears"),
        (edit_plan(lambda plan: plan["blocks"][0].update(file="../m.onnx")), "outside the bundle"),
        (edit_plan(lambda plan: plan["blocks"][0].update(file=str(Path("m.onnx").resolve()))), "outside the bundle"),
        (edit_plan(lambda plan: plan["gears"][0]["code"]["segments"][0]["exit"].update(values=[7])), "out of range"),
    ],
)
def test_a_damaged_bundle(cli, refusal, damage, cause):
    cli("compile", saved(model(), "m.onnx"), "-o", "out", "--dim", "rows=1")
    np.savez("in.npz", x=noise(1, 64))
    damage()
    for command in (["run", "out", "in.npz"], ["inspect", "out"], ["report", "out"], ["verify", "m.onnx", "out"]):
        assert cause in refusal(*command)


def test_inputs_are_never_unpickled(cli, refusal):
    cli("compile", saved(model(), "m.onnx"), "-o", "out", "--dim", "rows=1")
    np.savez("in.npz", x=np.array([{}], object))
    assert "pickled objects" in refusal("run", "out", "in.npz", "-o", "out.npz")


def refuses_in_little_memory(source, message, **options):
    tracemalloc.start()
    try:
        with pytest.raises(graphgear.LimitError, match=message):
            graphgear.compile(source, **options)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def test_functions_that_double_at_each_level_are_refused_at_once():
    header = '<domain: "lab", opset_import: ["": 18, "lab": 1]>'
    levels = [f"{header} f{n} (v) => (r) {{ h = lab.f{n + 1}(v) r = lab.f{n + 1}(h) }}" for n in range(60)]
    levels.append(f"{header} f60 (v) => (r) {{ r = Neg(v) }}")
    text = f"g (float[1] x) => (float[1] y) {{ y = lab.f0(x) }} {' '.join(levels)}"
    refuses_in_little_memory(parse(text, domains={"lab": 1}), "1,000,000 nodes")


def test_nested_loops_that_unroll_past_the_limit_are_refused_early():
    body = "v3 = Neg(u3)"
    for n in (3, 2, 1):
        signature = f"b (int64 i{n}, bool c{n}, float[1] u{n}) => (bool c{n}, float[1] v{n})"
        body = f'v{n - 1} = Loop(trips, "", u{n - 1}) <body = {signature} {{ {body} }}>'
    text = f"g (float[1] u0) => (float[1] v0) {{ {body} }}"
    with pytest.raises(graphgear.LimitError, match="--unroll-limit"):
        graphgear.compile(parse(text, trips=200))


def test_too_many_nodes_in_all_are_refused_after_the_first_gear():
    links = " ".join(f"v{n + 1} = Neg(v{n})" for n in range(10_000))
    with pytest.raises(graphgear.LimitError, match="10,000,000 in all"):
        graphgear.compile(parse(f"g (float[N] v0) => (float[N] v10000) {{ {links} }}"), dims={"N": range(1024)})


def test_a_fold_past_the_limit_is_refused_before_it_is_made():
    text = "g (float[1] x) => (float[?] y) { z = ConstantOfShape(size) y = Add(x, z) }"
    refuses_in_little_memory(parse(text, size=[10**9]), "--fold-limit", fold_limit=10**12)


def test_a_huge_padded_gear_is_refused_before_its_sizes_are_listed():
    model = parse("g (float[1, N] x) => (float[1, N] y) { y = Softmax(x) }")
    refuses_in_little_memory(model, "67,108,864", dims={"N": [8, 2**31 - 1]}, on_miss="mask")
    with pytest.raises(graphgear.PaddingError, match="67,108,864"):
        graphgear.compile(model, dims={"N": [8, 2**31 - 1]}, on_miss="pad")


def test_a_product_of_too_many_gears_is_refused_before_it_is_listed():
    sizes = {name: range(1, 1000) for name in "ABC"}
    refuses_in_little_memory(parse("g (float[A,B,C] x) => (float[A,B,C] y) { y = Neg(x) }"), "1,024", dims=sizes)
