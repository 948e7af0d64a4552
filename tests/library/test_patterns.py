import numpy as np
import onnx
import pytest
from support.models import assert_same, noise, parse, run

import graphgear
from graphgear import ir, passes

X = {"x": noise(2, 3)}
WEIGHTS = {
    "one": np.float32(1),
    "nearly_one": np.float32(1.000002),
    "off": np.float32(1.001),
    "row_one": np.ones(1, np.float32),
    "deep_one": np.ones((1, 1, 1), np.float32),
    "ones": np.ones(3, np.float32),
    "zero": np.float32(0),
}


def model_of(nodes, outputs="y"):
    return parse(f"g (float[2, 3] x) => ({outputs}) {{ {nodes} }}", **WEIGHTS)


def softplus(b, x):
    return b.Log(b.Add(b.Exp(x), 1))


def fused(b, x):
    return b.Softplus(x)


def rewritten(tmp_path, model, pattern=softplus, replacement=fused, **options):
    """The number of matches and the program, which must save as valid ONNX and give the model's results."""
    program = graphgear.load(model)
    count = ir.rewrite(program, pattern, replacement, **options)
    ir.verify(program)
    graphgear.save(program, tmp_path / "out.onnx")
    onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
    assert_same(run(tmp_path / "out.onnx", X), run(model, X), 2e-3)
    return count, program


@pytest.mark.parametrize(
    ("sum_", "count"),
    [
        ("Add(e, one)", 1),
        ("Add(one, e)", 1),
        ("Add(e, nearly_one)", 1),
        ("Add(e, off)", 0),
        ("Add(e, deep_one)", 0),
        ("Add(e, ones)", 0),
        ("Add(e, e)", 0),
        ("Mul(e, one)", 0),
    ],
)
def test_operands_commute_and_numbers_match_within_the_tolerance(tmp_path, sum_, count):
    found, program = rewritten(tmp_path, model_of(f"e = Exp(x) s = {sum_} y = Log(s)"))
    assert found == len(program.main.find("Softplus")) == count
    assert program.node_count == (1 if count else 3)


def test_the_tolerance_can_be_widened(tmp_path):
    assert rewritten(tmp_path, model_of("e = Exp(x) s = Add(e, off) y = Log(s)"), tolerance=1e-2)[0] == 1


def test_one_element_with_axes_is_a_number_once_types_show_that_it_adds_none():
    program = graphgear.load(model_of("e = Exp(x) s = Add(e, row_one) y = Log(s)"))
    assert ir.rewrite(program, softplus, fused) == 0
    passes.infer_types(program)
    assert ir.rewrite(program, softplus, fused) == 1


def test_operands_that_do_not_commute_keep_their_order(tmp_path):
    model = model_of("a = Sub(zero, x) b = Sub(x, zero) y = Mul(a, b)")
    count, program = rewritten(tmp_path, model, lambda b, x: b.Sub(0, x), lambda b, x: b.Neg(x))
    assert (count, [node.kind for node in program.main.nodes]) == (1, ["Neg", "Sub", "Mul"])


@pytest.mark.parametrize(
    ("nodes", "outputs"), [("l = Log(s) y = Mul(l, e)", "y"), ("y = Log(s)", "y, s")], ids=["read", "returned"]
)
def test_a_match_whose_inner_value_is_used_elsewhere_stays(tmp_path, nodes, outputs):
    assert rewritten(tmp_path, model_of(f"e = Exp(x) s = Add(e, one) {nodes}", outputs))[0] == 0


def test_a_variable_stands_for_one_value_and_not_for_one_that_goes(tmp_path):
    model = model_of("s = Sigmoid(x) y = Mul(s, s)")
    assert rewritten(tmp_path, model, lambda b, x: b.Mul(x, b.Sigmoid(x)), lambda b, x: x)[0] == 0
    assert rewritten(tmp_path, model, lambda b, x, other: b.Mul(other, b.Sigmoid(x)), lambda b, x, other: x)[0] == 0


@pytest.mark.parametrize(("attribute", "count"), [("", 1), ("<axis = -1>", 1), ("<axis = 0>", 0)])
def test_an_attribute_that_is_left_out_has_its_default(tmp_path, attribute, count):
    model = model_of(f"s = Softmax{attribute}(x) y = Log(s)")
    assert rewritten(tmp_path, model, lambda b, x: b.Log(b.Softmax(x)), lambda b, x: b.LogSoftmax(x))[0] == count


def test_a_variable_may_be_an_attribute(tmp_path):
    _, program = rewritten(
        tmp_path,
        model_of("s = Softmax<axis = 0>(x) y = Log(s)"),
        lambda b, x, axis: b.Log(b.Softmax(x, axis=axis)),
        lambda b, x, axis: b.LogSoftmax(x, axis=axis),
    )
    assert [(node.kind, node.attrs["axis"]) for node in program.main.nodes] == [("LogSoftmax", 0)]


def test_annotations_and_conditions_choose_among_matches(tmp_path):
    def division(b, x, divisor: float):
        return b.Div(x, divisor)

    model = model_of("a = Div(x, off) b = Div(a, one) c = Div(b, ones) y = Div(c, x)")
    count, program = rewritten(
        tmp_path, model, division, lambda b, x, divisor: b.Mul(x, 1 / divisor), when=lambda x, divisor: divisor > 1
    )
    assert (count, [node.kind for node in program.main.nodes]) == (1, ["Mul", "Div", "Div", "Div"])


def test_a_node_with_several_results_is_replaced_whole(tmp_path):
    count, program = rewritten(
        tmp_path,
        model_of("a, b = Split<num_outputs = 2>(x) y = Sub(a, b)"),
        lambda b, x: b.Split(x, num_outputs=2, results=2),
        lambda b, x: [b.Slice(x, [0], [1]), b.Slice(x, [1], [2])],
    )
    assert (count, len(program.main.find("Slice"))) == (1, 2)


def test_bodies_are_rewritten_but_no_match_spans_two_graphs(tmp_path):
    model = model_of("""
        outer = Exp(x)
        total = ReduceSum<keepdims = 0>(x)
        is_positive = Greater(total, zero)
        y = If(is_positive)<
            then_branch = t () => (float[2, 3] a) { e = Exp(x) s = Add(e, one) a = Log(s) },
            else_branch = f () => (float[2, 3] b) { t = Add(outer, one) b = Log(t) }>""")
    count, program = rewritten(tmp_path, model)
    then, otherwise = program.main.find("If")[0].bodies
    assert (count, then.node_count, otherwise.node_count) == (1, 1, 2)


def chain():
    return graphgear.load(
        model_of("early = Abs(x) e = Exp(x) s = Add(e, one) y = Log(s) late = Neg(x)", "y, early, late")
    )


def test_the_new_node_has_the_provenance_and_the_control_edges_of_the_old():
    program = chain()
    early, exp, add, _, late = program.main.nodes
    ir.Edit().add_control_edge(early, add)
    ir.Edit().add_control_edge(exp, late)
    ir.rewrite(program, softplus, fused)
    (new,) = program.main.find("Softplus")
    assert (new.after, new.before, new.output.name) == ((early,), (late,), "y")
    assert (set(new.origin.names), new.origin.made_by) == ({"e", "s", "y"}, "softplus")


def test_a_match_stays_if_control_edges_leave_it_and_come_back():
    program = chain()
    _, exp, add, _, late = program.main.nodes
    ir.Edit().add_control_edge(exp, late)
    ir.Edit().add_control_edge(late, add)
    before = ir.to_text(program)
    assert ir.rewrite(program, softplus, fused) == 0
    assert ir.to_text(program) == before


def test_a_replacement_that_declines_leaves_nothing():
    def declining(b, x):
        b.Neg(x)

    program = chain()
    before = ir.to_text(program)
    assert ir.rewrite(program, softplus, declining) == 0
    assert ir.to_text(program) == before


def test_a_replacement_of_another_type_is_refused_and_undoes_the_earlier_ones():
    program = graphgear.load(model_of("a = Neg(x) y = Neg(a)"))
    passes.infer_types(program)
    before = ir.to_text(program)
    with pytest.raises(graphgear.EditError, match=r"float\[3, 2\] in the place of float\[2, 3\]"):
        ir.rewrite(program, lambda b, x: b.Neg(x), lambda b, x: b.Transpose(x) if x.producer else b.Abs(x))
    assert ir.to_text(program) == before


@pytest.mark.parametrize(
    ("pattern", "message"), [(lambda b, x: x, "results of one node"), (lambda b, x, y: b.Neg(x), 'variable "y"')]
)
def test_a_faulty_pattern_is_refused(pattern, message):
    with pytest.raises(graphgear.EditError, match=message):
        ir.rewrite(chain(), pattern, fused)
