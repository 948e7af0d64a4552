from contextlib import contextmanager

import numpy as np
import onnx
import pytest
from support.models import assert_same, noise, parse
from support.programs import VECTOR

import graphgear
from graphgear import ir

X = np.array([1, -2], np.float32)


@pytest.fixture
def program():
    return graphgear.load(
        parse("""g (float[2] x, bool c) => (float[2] y, float[2] z, float[2] w) {
            a = Neg(x)
            b = Abs(a)
            y = Add(b, b)
            z = Exp(x)
            held = Relu(x)
            w = If(c) <then_branch = t () => (float[2] p) { p = Floor(held) },
                       else_branch = e () => (float[2] q) { q = Ceil(x) }>
        }""")
    )


def node(program, kind):
    (found,) = [node for node in ir.all_nodes(program.main) if node.kind == kind]
    return found


def outputs(program):
    ir.verify(program)
    return graphgear.interpret(program, {"x": X, "c": True})


@contextmanager
def refused(program, reason):
    before = ir.to_text(program)
    with pytest.raises(graphgear.EditError, match=reason):
        yield ir.Edit()
    ir.verify(program)
    assert ir.to_text(program) == before


def test_a_cycle_is_refused(program):
    with refused(program, "cycle") as edit:
        edit.set_input(node(program, "Neg"), 0, node(program, "Add").output)
    with refused(program, "cycle") as edit:
        edit.add_control_edge(node(program, "Add"), node(program, "Neg"))
    with refused(program, "cycle") as edit:
        edit.set_input(node(program, "Floor"), 0, node(program, "If").output)


def test_a_read_across_scopes_is_refused(program):
    for reader in ("Exp", "Ceil"):
        with refused(program, "cannot be seen") as edit:
            edit.set_input(node(program, reader), 0, node(program, "Floor").output)


@pytest.mark.parametrize("kind", ["Neg", "Exp", "Relu"], ids=["node", "graph output", "capture"])
def test_whatever_the_only_use_is_it_blocks_removal_and_is_rewired(program, kind):
    old = node(program, kind)
    with refused(program, "still reads") as edit:
        edit.remove(old)
    edit.replace_uses(old.output, program.main.parameters[0])
    edit.remove(old)
    wanted = {"Neg": (0, 2 * abs(X)), "Exp": (1, X), "Relu": (2, X)}[kind]
    assert_same(outputs(program)[wanted[0]], wanted[1])
    assert [port.name for port in program.main.ports] == ["y", "z", "w"]


def test_a_failed_insert_keeps_the_old_edge(program):
    with refused(program, "cycle") as edit:
        edit.insert_on_edge(node(program, "Abs"), 0, "Mul", node(program, "Add").output)


def test_replacing_all_uses_spares_the_replacement_itself(program):
    value = node(program, "Abs").output
    negated = ir.Edit().add(program.main, "Sign", [value])
    ir.Edit().replace_uses(value, negated.output)
    assert negated.inputs == [value]
    assert_same(outputs(program)[0], np.array([2, 2], np.float32))


def test_a_value_used_twice_by_one_node(program):
    add, value = node(program, "Add"), node(program, "Abs").output
    assert value.uses == [(add, 0), (add, 1)]
    ir.Edit().set_input(add, 0, program.main.parameters[0])
    assert value.uses == [(add, 1)]
    with refused(program, "still reads") as edit:
        edit.remove(value.producer)


def test_insert_after_serves_only_the_chosen_users(program):
    x = program.main.parameters[0]
    inserted = ir.Edit().insert_after(x, "Sign", users=[node(program, "Exp"), node(program, "Ceil")])
    assert [user.kind for user in inserted.output.users] == ["Exp", "Ceil"]
    assert node(program, "Neg").inputs == [x]
    ir.verify(program)


def test_a_transpose_and_a_cast_are_inserted_with_their_types():
    b = ir.Builder()
    b.returns(b.Identity(b.parameter("x", ir.tensor_type("float32", [1, 3, 4, 5]))))
    edit, (reader,), image = ir.Edit(), b.graph.nodes, noise(1, 3, 4, 5)
    edit.insert_transpose(reader, 0, "NCHW", "NHWC")
    assert edit.insert_cast(reader, 0, "float64").output.type == ir.tensor_type("float64", [1, 4, 5, 3])
    assert_same(graphgear.interpret(b.program(), {"x": image}), [image.transpose(0, 2, 3, 1).astype(float)])
    with refused(b.program(), "cannot transpose"):
        edit.insert_transpose(reader, 0, "NCW", "NWC")


def test_isolating_keeps_the_order_that_ran_through(program):
    neg, absolute, add, exp, relu = (node(program, kind) for kind in ("Neg", "Abs", "Add", "Exp", "Relu"))
    with ir.Edit() as edit:
        edit.add_control_edge(exp, absolute)
        edit.add_control_edge(absolute, relu)
        edit.isolate(absolute, {0: 0})
    assert add.inputs == [neg.output, neg.output]
    assert (add.after, set(relu.after)) == ((exp,), {exp, neg})
    ir.verify(program)


@pytest.mark.parametrize("control_edges", [True, False])
def test_replace_maps_inputs_and_outputs(program, control_edges):
    old, exp = node(program, "Abs"), node(program, "Exp")
    with ir.Edit() as edit:
        edit.add_control_edge(exp, old)
        new = edit.add(program.main, ir.Op("Dropout", results=2), [])
        edit.replace(old, new, inputs={0: 0}, outputs={0: 0}, control_edges=control_edges)
    assert new.after == (exp,) * control_edges
    assert new.origin.names == ("b",)
    assert_same(outputs(program)[0], -2 * X)


def test_control_edges_are_added_redirected_copied_moved_and_removed(program):
    neg, add, exp, relu = (node(program, kind) for kind in ("Neg", "Add", "Exp", "Relu"))
    edit = ir.Edit()
    edit.add_control_edge(exp, add)
    edit.redirect_control_edge((exp, add), (exp, neg))
    assert (add.after, neg.after) == ((), (exp,))
    edit.copy_control_edges(exp, relu)
    assert neg.after == (exp, relu)
    edit.move_control_edges(neg, add)
    assert (neg.after, add.after) == ((), (exp, relu))
    edit.remove_control_edge(exp, add)
    assert (add.after, exp.before) == ((relu,), ())
    ir.verify(program)


def test_export_honours_control_edges(program, tmp_path):
    ir.Edit().add_control_edge(node(program, "If"), node(program, "Neg"))
    graphgear.save(program, tmp_path / "saved.onnx")
    graphgear.compile(program).save(tmp_path / "compiled.onnx")
    for name in ("saved.onnx", "compiled.onnx"):
        order = [node.op_type for node in onnx.load(tmp_path / name).graph.node]
        assert order.index("If") < order.index("Neg")


def test_parameters_and_inputs_are_added_and_removed():
    b = ir.Builder()
    x = b.parameter("x", VECTOR)
    b.returns(b.Sum(x))
    edit, (total,), extra = ir.Edit(), b.graph.nodes, ir.Parameter("extra", VECTOR, b.graph)
    edit.set_parameters(b.graph, [extra, x])
    edit.append_input(total, extra)
    assert_same(graphgear.interpret(b.program(), {"x": X, "extra": X}), [2 * X])
    with refused(b.program(), "still read"):
        edit.set_parameters(b.graph, [extra])
    edit.remove_input(total, 0)
    edit.set_parameters(b.graph, [extra])
    assert_same(graphgear.interpret(b.program(), {"extra": X}), [X])


def test_origins_are_recorded_transitively(program):
    neg, absolute, add = (node(program, kind) for kind in ("Neg", "Abs", "Add"))
    ir.Edit().record_origin(absolute, [neg])
    ir.Edit().record_origin(add, [absolute], "fusion")
    assert add.origin[:2] == (("y", "b", "a"), "fusion")


def test_undo_replays_newest_first(program):
    before, add = ir.to_text(program), node(program, "Add")
    with pytest.raises(KeyError), ir.Edit() as edit:
        edit.set_input(add, 0, node(program, "Neg").output)
        edit.set_input(add, 0, node(program, "Exp").output)
        edit.set_attrs(add, note=1)
        raise KeyError
    assert ir.to_text(program) == before


def test_an_inner_transaction_fails_alone(program):
    add = node(program, "Add")
    with ir.Edit() as edit:
        edit.set_input(add, 0, node(program, "Neg").output)
        with pytest.raises(KeyError), ir.Edit() as inner:
            inner.set_input(add, 1, node(program, "Exp").output)
            raise KeyError
    assert [value.producer.kind for value in add.inputs] == ["Neg", "Abs"]


@pytest.mark.parametrize(
    ("line", "trains"),
    [
        ("y = Dropout(x, half, yes)", True),
        ("y = Dropout(x, half, no)", False),
        ("y, m, v = BatchNormalization<training_mode=1>(x, x, x, x, x)", True),
        ('y = ai.onnx.preview.training.Gradient<xs=["x"], y="x">(x)', True),
        ("y = Relu(x)", False),
    ],
)
def test_whether_a_graph_trains(line, trains):
    text = f"g (float[2] x) => (float[2] y) {{ {line} }}"
    model = parse(text, domains={"ai.onnx.preview.training": 1}, half=np.float32(0.5), yes=True, no=False)
    assert ir.trains(graphgear.load(model)) == trains
    model.training_info.add().algorithm.name = "step"
    assert ir.trains(graphgear.load(model))


def test_the_verifier_names_what_is_broken_and_where(program):
    node(program, "Neg").inputs[0] = node(program, "Add").output
    with pytest.raises(graphgear.InvariantError, match='in "g": Neg "a" reads "y" before it is made'):
        ir.verify(program)


def test_a_replaced_body_keeps_no_dead_code_alive(program):
    branch = node(program, "If")
    ir.Edit().set_input(branch, 1, branch.inputs[2])
    assert graphgear.passes.remove_dead_code(program)
    assert not program.main.find("Relu")
    assert branch.inputs[1].find("Ceil")
    ir.verify(program)


def test_two_bodies_can_be_swapped_one_at_a_time(program):
    branch = node(program, "If")
    _, then, otherwise = branch.inputs
    ir.Edit().set_input(branch, 1, otherwise)
    ir.Edit().set_input(branch, 2, then)
    assert not graphgear.passes.remove_dead_code(program)
    assert then.find("Floor")
