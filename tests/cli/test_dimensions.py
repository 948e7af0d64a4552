"""What the names of dimensions mean: formulas follow from other dimensions, and placeholders tie nothing."""

import json
import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.flags import compiled_gears, negating, suggested_command
from support.models import assert_same, noise, parse, run, saved

import graphgear

PLACEHOLDERS = ["None", "?", "-1", "none", "unk", "dynamic", "*", " "]


def decoder(mask_length):
    text = f"""g (float[1,sequence_length] x, float[1,past_sequence_length] past, float[1,"{mask_length}"] mask)
        => (float[1,?] y) {{ both = Concat<axis=1>(past, x) y = Mul(both, mask) }}"""
    return saved(parse(text), "m.onnx")


def lengths(gears):
    return [[shape[-1] for shape in gear] for gear in gears]


@pytest.mark.parametrize(
    ("formula", "sizes"),
    [
        ("n + m", [10, 11]),
        ("2*n", [14, 16]),
        ("n*m - 1", [20, 23]),
        ("floor(n/2)", [3, 4]),
        ("n/2", [3, 4]),
        ("ceiling(n/3)", [3, 3]),
        ("floor(n/2 - 1/2) + 1", [4, 4]),
        ("n/2 + m/2", [5, 5]),
        ("((n - 1)//2) + 1", [4, 4]),
        ("Max(8, n)", [8, 8]),
        ("CeilToInt(IntTrueDiv(n, m))", [3, 3]),
        ("Mod(n, 4)", [3, 0]),
    ],
)
def test_a_formula_follows_from_the_other_dimensions(cli, formula, sizes):
    model = negating(a=[formula], b=["n"], c=["m"], d=[formula])
    gears = compiled_gears(cli, model, "--dim", "n=7,8", "--dim", "m=3")
    assert lengths(gears) == [[size, n, 3, size] for size, n in zip(sizes, (7, 8))]


@pytest.mark.parametrize(
    "flags",
    [
        ["--dim", "n=2,3"],
        ["--gear", "n=2", "--gear", "n=3,2*n=6"],
        ["--dynamic-batch-size", "2,3"],
        ["--dynamic-dims", "2;3"],
        ["--dynamic-dims", "2,4;3,6"],
        ["--input-shape", "a:-1", "--dynamic-dims", "2;3"],
    ],
)
def test_a_formula_follows_however_the_gears_are_listed(cli, flags):
    assert lengths(compiled_gears(cli, negating(a=["n"], b=["2*n"]), *flags)) == [[2, 4], [3, 6]]


def test_a_smaller_image_follows_from_the_image_size(cli):
    model = negating(image=[1, 3, "h", "w"], latent=[1, 4, "h//8", "w//8"])
    assert compiled_gears(cli, model, "--dynamic-image-size", "16,32") == [[(1, 3, 16, 32), (1, 4, 2, 4)]]


@pytest.mark.parametrize("name", ["2*other", "224", "batch size", "n-gram", "p2o.DynamicDimension.0"])
def test_a_name_that_is_no_formula_of_the_models_dimensions_is_free(cli, name):
    assert lengths(compiled_gears(cli, negating(a=["n"], b=[name]), "--dim", "n=2", "--dim", f"{name}=5")) == [[2, 5]]


@pytest.mark.parametrize("flags", [["--dim", "2*n=5"], ["--input-shape", "b:5"], ["--gear", "2*n=5"]])
def test_a_gear_that_contradicts_a_formula_is_refused_and_the_way_out_works(cli, flags):
    model = negating(a=["n"], b=["2*n"])
    message = cli("compile", model, "-o", "out", "--dim", "n=3", *flags, code=2).err
    assert 'axis 0 of the input "b" is "2*n", which is 6 at n=3, but was given as 5' in message
    way_out = shlex.split(message.rpartition("by its place:")[2])
    assert lengths(compiled_gears(cli, model, "--dim", "n=3", *flags, *way_out)) == [[3, 5]]
    assert [each["name"] for each in json.loads(Path("out/plan.json").read_text())["dimensions"]] == ["n", "b:0"]


@pytest.mark.parametrize(("formula", "allowed"), [("n/2", {3, 4}), ("n//2", {3}), ("ceil(n/2)", {4})])
def test_a_quotient_may_round_either_way_only_if_the_name_does_not_say(cli, formula, allowed):
    model = negating(a=["n"], b=[formula])
    for size in range(2, 6):
        cli("compile", model, "-o", "out", "--input-shape", f"a:7;b:{size}", code=0 if size in allowed else 2)


@pytest.mark.parametrize(
    ("formula", "flags", "message"),
    [
        ("n - 4", ["--dim", "n=3"], "which is -1 at n=3, and that is no size"),
        ("8//n", ["--dim", "n=0"], "--dim 8//n=1"),
        ("n + 1", [], "Give sizes for each, as in --dim n=1\n"),
    ],
)
def test_a_formula_without_a_value_is_explained(cli, formula, flags, message):
    assert message in cli("compile", negating(a=["n"], b=[formula]), "-o", "out", *flags, code=2).err


@pytest.mark.parametrize("mask_length", ["past_sequence_length + sequence_length", "past_sequence_length + 1"])
def test_a_decoders_mask_covers_the_cache_and_all_new_tokens(cli, mask_length):
    model, sizes = decoder(mask_length), ["--dim", "past_sequence_length=6"]
    assert lengths(compiled_gears(cli, model, *sizes, "--dim", "sequence_length=1,4")) == [[1, 6, 7], [4, 6, 10]]
    assert lengths(compiled_gears(cli, model, "--input-shape", "x:1,4;past:1,6;mask:1,10")) == [[4, 6, 10]]


SUMMED = "mean = ReduceMean(x, along) both = Concat<axis=1>(past, mean) y = Mul(both, weights)"
IN_A_BRANCH = f"""z = If(flag) <then_branch = a () => (float[1,?] y) {{ {SUMMED} }},
                              else_branch = b () => (float[1,?] w) {{ w = Neg(weights) }}>"""


@pytest.mark.parametrize("on_miss", ["error", "mask"])
@pytest.mark.parametrize("nodes", [SUMMED + " z = Neg(y)", IN_A_BRANCH], ids=["plain", "in a branch"])
def test_the_same_name_is_taken_literally_where_the_nodes_require_that(tmp_path, nodes, on_miss):
    inputs = 'float[1,length] x, float[1,past_length] past, float[1,"past_length + 1"] weights, bool flag'
    model = parse(f"g ({inputs}) => (float[1,?] z) {{ {nodes} }}", along=np.array([1]))
    compiled = graphgear.compile(model, dims={"length": 4, "past_length": 8}, on_miss=on_miss)
    assert compiled.gears[0]["weights"] == (1, 9)
    compiled.save(tmp_path / "out")
    for length, past in [(4, 8), (3, 2), (1, 5)] if on_miss == "mask" else [(4, 8)]:
        feeds = {"x": noise(1, length), "past": noise(1, past), "weights": noise(1, past + 1), "flag": np.array(True)}
        assert_same(graphgear.Session(tmp_path / "out").run(None, feeds), run(model, feeds), 1e-6)


def test_the_loose_name_of_an_old_decoders_mask_refuses_no_size(cli):
    """On its first step a merged decoder is given a cache that it ignores."""
    model = negating(x=["sequence_length"], past=["past_sequence_length"], mask=["past_sequence_length + 1"])
    assert lengths(compiled_gears(cli, model, "--input-shape", "x:4;past:1;mask:4")) == [[4, 1, 4]]


@pytest.mark.parametrize("formula", ["2*n", "n - 40"])
def test_the_suggested_command_leaves_formulas_out(cli, formula):
    model = negating(a=[1, "n"], b=[1, formula])
    flags = suggested_command(cli, model)
    assert formula not in " ".join(flags)
    assert len(compiled_gears(cli, model, *flags)) == 2


def test_a_decoders_cache_is_not_taken_for_an_image(cli):
    model = negating(ids=["batch", "new"], cache=["batch", 2, "past", 4], mask=["batch", "past + new"])
    assert compiled_gears(cli, model, *suggested_command(cli, model))[0] == [(1, 32), (1, 2, 1, 4), (1, 33)]


def test_traffic_holds_only_the_sizes_that_are_a_choice(cli):
    model = negating(a=["n"], b=["m"], c=["n + m"])
    compiled_gears(cli, model, "--gear", "n=1,m=5", "--gear", "n=4,m=2")
    session = graphgear.Session("out")
    for gear in session.gears:
        session.run(None, {name: noise(*shape) for name, shape in gear.items()})
    session.write_traffic("written.csv")
    assert Path("written.csv").read_text() == "n,m,count\n1,5,1\n4,2,1\n"
    Path("logged.csv").write_text("n,m,n + m\n1,5,6\n4,2,6\n")
    for traffic in ("written.csv", "logged.csv"):
        assert lengths(compiled_gears(cli, model, "--traffic", traffic, "--gears", "1")) == [[4, 5, 9]]
        assert "n + m" not in cli("plan", traffic, "--model", model).out
        cli("report", "out", "--traffic", traffic)


@pytest.mark.parametrize("placeholder", PLACEHOLDERS)
def test_a_placeholder_gives_no_size_to_another_axis(cli, placeholder):
    model = negating(a=[placeholder], b=[placeholder])
    assert "--dim b:0=1" in cli("compile", model, "-o", "out", "--input-shape", "a:3", code=2).err
    assert lengths(compiled_gears(cli, model, "--input-shape", "a:3", "--dim", "b:0=5")) == [[3, 5]]


@pytest.mark.parametrize("placeholder", PLACEHOLDERS)
def test_a_placeholder_ties_no_axes_in_routing_traffic_or_the_written_file(cli, placeholder):
    model, feeds = negating(x=[placeholder, placeholder]), {"x": noise(3, 7)}
    for output in ("out", "out.onnx"):
        cli("compile", model, "-o", output, "--dynamic-dims", "4,4;8,8", "--on-miss", "pad")
        session = graphgear.Session(output)
        assert_same(session.run(None, feeds), run(model, feeds))
        assert session.get_inputs()[0].shape == [None, None]
        session.write_traffic("traffic.csv")
        assert graphgear.choose_gears("traffic.csv").gears == [{"x:0": 3, "x:1": 7}]
    assert_same(run("out.onnx", feeds), [np.negative(feeds["x"])])
    assert not any(dim.dim_param for dim in onnx.load("out.onnx").graph.input[0].type.tensor_type.shape.dim)


def test_a_placeholder_in_a_flag_stands_for_each_axis_that_has_it(cli):
    model = negating(x=["None", "None", "None"])
    assert compiled_gears(cli, model, "--dim", "None=4,8", "--dim", "x:0=1") == [[(1, 4, 4)], [(1, 8, 8)]]


@pytest.mark.parametrize("placeholder", PLACEHOLDERS)
def test_the_suggested_batch_is_not_as_large_as_the_image(cli, placeholder):
    model = negating(x=[placeholder, 1, placeholder, placeholder])
    assert compiled_gears(cli, model, *suggested_command(cli, model)) == [[(1, 1, 320, 320)], [(1, 1, 640, 640)]]


@pytest.mark.parametrize(
    ("dims", "flags", "gears"),
    [
        (["n", 3, 2, 4, 4], ["--input_format=NCDHW", "--dynamic_batch_size=2"], [[(2, 3, 2, 4, 4)]]),
        ([1, 3, 2, "h", "w"], ["--input_format=ncdhw", "--dynamic_image_size=4,6"], [[(1, 3, 2, 4, 6)]]),
        ([1, 2, "h", "w", 3], ["--input_format=NDHWC", "--dynamic_image_size=4,6"], [[(1, 2, 4, 6, 3)]]),
    ],
)
def test_a_volume_has_an_input_format(cli, dims, flags, gears):
    assert compiled_gears(cli, negating(x=dims), *flags) == gears
