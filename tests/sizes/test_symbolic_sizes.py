"""What is known of sizes without a gear."""

import json
from contextlib import suppress

import numpy as np
import onnx
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from support import growth_steps
from support.models import Outputs, assert_same, noise, operators, parse, run, saved, session
from support.shape_arithmetic import generate_model

import graphgear


def simplified(model, path):
    program = graphgear.load(model)
    graphgear.passes.simplify(program)
    graphgear.save(program, path)
    onnx.checker.check_model(path, full_check=True)
    return path


def formulas(cli, model):
    return json.loads(cli("inspect", saved(model, "model.onnx"), "--json").out)["output_sizes"]


def with_every_value_as_an_output(model):
    inferred = onnx.shape_inference.infer_shapes(model).graph.value_info
    model.graph.output.extend(
        onnx.helper.make_tensor_value_info(info.name, info.type.tensor_type.elem_type, None) for info in inferred
    )
    return model


@pytest.mark.dynamic("NonZero")
def test_formulas_give_the_real_sizes_at_random_bindings(cli):
    told = []

    @given(st.randoms(use_true_random=True))
    def check(random):
        model = with_every_value_as_an_output(generate_model(random))
        sizes, original = formulas(cli, model), session(model)
        told.extend(size for dims in sizes.values() for size in dims if not isinstance(size, int))
        for _ in range(5):
            binding = {"batch": random.randint(1, 4), "length": random.randint(1, 30)}
            results = original.run(None, {"x": noise(*binding.values(), 4)})
            for output, result in zip(model.graph.output, results):
                for formula, real in zip(sizes[output.name], result.shape, strict=True):
                    assert formula is None or eval(str(formula), {}, binding) == real, (output.name, formula, binding)

    check()
    # The rest is behind a NonZero or float arithmetic, or is too long to keep.
    assert told.count(None) < 0.25 * len(told)


def shapes_by_name(program):
    values = [value for node in program.main.nodes for value in node.outputs if value.name]
    return {value.name: value.type.shape for value in [*values, *program.main.ports]}


@pytest.mark.recent_runtime
@pytest.mark.dynamic
@pytest.mark.filterwarnings("ignore::graphgear.GraphgearWarning")
@given(st.randoms(use_true_random=True))
def test_a_gear_among_others_has_the_sizes_that_it_has_alone(random):
    model, inputs = growth_steps.generate_model(random)
    alone = {}
    for batch in (1, 2, 3):
        height = random.choice([1, 2, 6, 7, 12])
        sizes = {"batch": batch, "h": height, "w": random.choice([height, 1, 6, 13])}
        shapes = tuple(tuple(sizes.get(size, size) for size in shape) for shape in inputs.values())
        with suppress(graphgear.ShapeError):
            alone[shapes] = graphgear.compile(model, [dict(zip(inputs, shapes))])
    assume(len(alone) > 1)
    together = graphgear.compile(model, [dict(zip(inputs, shapes)) for shapes in alone])
    assert together.dynamic.keys() == {node for compiled in alone.values() for node in compiled.dynamic}
    for program, compiled in zip(together.programs, alone.values(), strict=True):
        got, wanted = shapes_by_name(program), shapes_by_name(compiled.programs[0])
        assert all(got[name] == wanted[name] for name in got.keys() & wanted.keys())


@given(st.randoms(use_true_random=True))
def test_what_is_simplified_without_a_gear_holds_at_any_size(tmp_path, random):
    model = generate_model(random)
    path = simplified(model, tmp_path / "out.onnx")
    for _ in range(3):
        feeds = {"x": noise(random.randint(1, 3), random.randint(1, 9), 4)}
        assert_same(run(path, feeds), run(model, feeds))


@pytest.mark.parametrize(
    ("body", "formula"),
    [
        ("y = Concat<axis=2>(x, x, w)", "2 * n + 3"),
        ("y = Conv<strides=[2], pads=[1,1]>(x, w)", "(n + 1) // 2"),
        ("a = Conv<strides=[2]>(x, w) y = Conv<strides=[2]>(a, w)", "(n + 1) // 4 - 1"),
        (
            "a = MaxPool<kernel_shape=[2], strides=[2]>(x) y = MaxPool<kernel_shape=[2], strides=[2]>(a)",
            "max(n // 4, 1)",
        ),
        ("y = Slice(x, zero, five, last)", "min(n, 5)"),
        ("y = NonZero(x)", None),
    ],
)
@pytest.mark.dynamic("NonZero")
def test_inspect_shows_an_outputs_size_as_a_formula(cli, body, formula):
    model = parse(f"g (float[1,1,n] x) => (y) {{ {body} }}", w=noise(1, 1, 3), zero=[0], five=[5], last=[-1])
    assert formulas(cli, model)["y"][-1] == formula
    assert (formula or "?") in cli("inspect", "model.onnx").out


@pytest.mark.parametrize("source", ["v = Identity(x)", "hits = NonZero(x) v = Cast<to=1>(hits)"])
def test_a_reshape_to_its_own_shape_folds_away(tmp_path, source):
    model = parse(f"g (float[n,m] x) => (float[a,b] y) {{ {source} r = Relu(v) s = Shape(v) y = Reshape(r, s) }}")
    path = simplified(model, tmp_path / "out.onnx")
    assert not {"Shape", "Reshape"} & set(operators(path))
    assert_same(run(path, {"x": noise(0, 3)}), run(model, {"x": noise(0, 3)}))


def test_two_axes_with_one_name_are_not_taken_to_be_equal(tmp_path):
    model = parse("g (float[n,m] x, float[n,m] z) => (float[n,m] y) { s = Shape(z) y = Reshape(x, s) }")
    feeds = {"x": noise(2, 3), "z": noise(3, 2)}
    assert_same(run(simplified(model, tmp_path / "out.onnx"), feeds), run(model, feeds))


def test_a_size_that_may_be_zero_may_copy_another(tmp_path):
    text = """g (float[n,m] x, float[k] z) => (int64[2] s) {
        size = Shape(z) target = Concat<axis=0>(size, rest) y = Reshape(x, target) s = Shape(y)
    }"""
    model, feeds = parse(text, rest=[-1]), {"x": noise(2, 3), "z": noise(0)}
    assert run(simplified(model, tmp_path / "out.onnx"), feeds)[0].tolist() == [2, 3]


def test_outputs_keep_their_dimension_names(tmp_path):
    model = parse("g (float[n,4] x) => (float[rows,4] y, float[?,4] z) { y = Relu(x) z = Concat<axis=0>(x, x) }")
    outputs = session(simplified(model, tmp_path / "out.onnx")).get_outputs()
    assert [output.shape for output in outputs] == [["rows", 4], ["2 * n", 4]]


def test_a_pass_sees_sizes_as_numbers_names_or_unknown():
    seen = []
    model = parse("g (float[n,4] x) => (float[?,4] y) { s = Shape(x) e = Expand(x, s) y = Concat<axis=0>(e, x) }")
    graphgear.compile(model, dims={"n": [2, 3]}, passes=[lambda program: seen.extend(program.main.nodes)])
    assert [node.output.type.dims for node in seen] == [("2 * n", 4)]


def test_arithmetic_that_may_overflow_is_left_to_the_runtime(tmp_path):
    text = "g (float[n] x, int32 k) => (bool grows) { more = Add(k, one) grows = Greater(more, k) }"
    Outputs(tmp_path, parse(text, one=np.int32(1)), {"x": noise(1), "k": np.array(2**31 - 1, np.int32)})
