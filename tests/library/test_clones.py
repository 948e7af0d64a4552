import numpy as np
import pytest
from support.models import assert_same
from support.programs import COUNT, VECTOR

import graphgear
from graphgear import ir, passes

X = np.array([1, -2], np.float32)


def evaluate(graph, **feeds):
    program = ir.Program(graph)
    ir.verify(program)
    return graphgear.interpret(program, feeds)


def scaled():
    """f(x, scale = Abs(x)) = x * scale + weight."""
    b = ir.Builder("scaled")
    x = b.parameter("x", VECTOR)
    scale = b.parameter("scale", VECTOR, default=b.Abs(x))
    b.graph.flags["hot"] = True
    return b.returns(b.Add(b.Mul(x, scale, name="product"), np.array([10, 20], np.float32)))


def countdown():
    b = ir.Builder("countdown")
    n = b.parameter("n", COUNT)
    again, stop = b.nested("again"), b.nested("stop")
    again.returns(again.Add(again.call(b, again.Sub(n, 1)), n))
    stop.returns(0)
    return b.returns(b.branch(b.Greater(n, 0), again, stop))


@pytest.mark.parametrize("copy", [ir.clone, ir.lift, ir.transformable, lambda graph: ir.specialise(graph).graph])
def test_each_clone_keeps_names_defaults_flags_scopes_and_provenance(copy):
    graph = scaled()
    label = ir.Label("product", ir.Origin(("a", "b"), "some_pass"), "outer/inner")
    ir.Edit().assign(graph.find("Mul")[0], "label", label)
    twin = copy(graph)
    assert [parameter.name for parameter in twin.parameters] == ["x", "scale"]
    assert twin.parameters[1].default is twin.find("Abs")[0].output
    assert twin.flags == {"hot": True}
    assert twin.flags is not graph.flags
    assert twin.find("Mul")[0].label == label
    assert twin.find("Add")[0].inputs[1] is graph.find("Add")[0].inputs[1]
    assert not set(twin.nodes) & set(graph.nodes)
    assert_same(evaluate(twin, x=X), evaluate(graph, x=X))


def test_copied_constants_still_share_their_tensors():
    graph = scaled()
    old, new = (g.find("Add")[0].inputs[1] for g in (graph, ir.clone(graph, constants=True)))
    assert new is not old
    assert new.tensor is old.tensor


def test_recursion_points_to_the_copy():
    graph = countdown()
    twin = ir.clone(graph)
    assert ir.is_recursive(twin)
    assert not set(ir.used_graphs(twin, total=True)) & set(ir.used_graphs(graph, total=True))
    assert evaluate(twin, n=4) == [10]


@pytest.mark.parametrize(("graphs", "copied"), [("alone", []), ("nested", ["nested"]), ("used", ["nested", "apart"])])
def test_the_choice_of_graphs_decides_what_is_shared(graphs, copied):
    b, apart = ir.Builder(), ir.Builder("apart")
    nested = b.nested("nested")
    functions = [f.returns(f.Neg(f.parameter("p", VECTOR))) for f in (nested, apart)]
    x = b.parameter("x", VECTOR)
    copy = ir.clone_with_map(b.returns(*(b.call(f, x) for f in functions)), graphs=graphs)
    assert [f.name for f in functions if copy.lookup(f) is not f] == copied
    assert copy.lookup(x) is copy.graph.parameters[0]


def test_what_was_not_copied_looks_up_as_itself():
    b = ir.Builder()
    outer = b.Neg(b.parameter("x", VECTOR))
    inner = b.nested("inner")
    copy = ir.clone_with_map(inner.returns(inner.Abs(outer)))
    assert copy.lookup(outer) is outer is copy.graph.nodes[0].inputs[0]
    assert copy.lookup(outer.producer) is outer.producer


def test_a_graph_inlined_twice_shares_no_node():
    graph, b = scaled(), ir.Builder()
    x = b.parameter("x", VECTOR)
    first = ir.inline(graph, b.graph, [x], scope="first")
    second = ir.inline(graph, b.graph, [*first, x], scope="second")
    assert [node.scope for node in b.graph.find("Mul")] == ["first", "second"]
    assert_same(evaluate(b.returns(*second), x=X), [np.array([21, -12], np.float32)])


@pytest.mark.parametrize("count", [0, 3])
def test_a_wrong_argument_count_is_refused_and_changes_nothing(count):
    b = ir.Builder()
    x = b.parameter("x", VECTOR)
    with pytest.raises(graphgear.EditError, match="takes 2 arguments"):
        ir.inline(scaled(), b.graph, [x] * count)
    assert b.graph.nodes == []


def test_a_graph_may_return_a_parameter_or_a_constant():
    f, b = ir.Builder("f"), ir.Builder()
    graph = f.returns(f.parameter("p", VECTOR), 7)
    x = b.parameter("x", VECTOR)
    assert ir.inline(graph, b.graph, [x]) == [x, graph.outputs[1]]
    for twin in (ir.clone(graph), ir.lift(graph), ir.specialise(graph).graph):
        assert twin.outputs == [twin.parameters[0], graph.outputs[1]]


def test_two_call_sites_bind_lifted_parameters_in_one_order():
    b = ir.Builder()
    x, y = b.parameter("x", VECTOR), b.parameter("y", VECTOR)
    difference, other = b.nested("difference"), b.nested("other")
    difference.returns(difference.Sub(x, y))
    other.returns(other.Mul(other.Neg(y), other.call(difference)))  # It meets y before x.
    lifted = ir.lift(b.returns(b.call(difference), b.call(other)))
    assert_same(evaluate(lifted, x=X, y=3 * X), [-2 * X, 6 * X * X])


def test_mutual_recursion_lifts():
    b = ir.Builder()
    x, y, n = b.parameter("x", VECTOR), b.parameter("y", VECTOR), b.parameter("n", COUNT)
    even, odd = b.nested("even"), b.nested("odd")
    for this, other, answer in ((even, odd, x), (odd, even, y)):
        left, again, stop = this.parameter("left", COUNT), this.nested("again"), this.nested("stop")
        again.returns(again.call(other, again.Sub(left, 1)))
        this.returns(this.branch(this.Greater(left, 0), again, stop.returns(answer)))
    b.returns(b.call(even, n))
    program = b.program()
    passes.lift_captures(program)
    assert not any(ir.free_variables(graph, total=True) for graph in program.graphs)
    assert_same([evaluate(program.main, x=X, y=-X, n=n)[0] for n in (4, 5)], [X, -X])


def test_specialising_binds_types_and_constants():
    graph = scaled()
    x, scale = graph.parameters
    longer = ir.tensor_type("float32", [3, 2])
    special = ir.specialise(graph, {x: longer, scale: ir.constant(2.0, "float32")})
    assert [(p.name, p.type) for p in special.graph.parameters] == [("x", longer)]
    assert x.type == VECTOR
    assert_same(evaluate(special.graph, x=X), [np.array([12, 16], np.float32)])


def test_a_disconnected_node_can_be_copied_later():
    b = ir.Builder()
    x = b.parameter("x", VECTOR)
    used = b.Neg(x)
    loose = b.Exp(b.Abs(used)).producer
    special = ir.specialise(b.returns(used))
    assert [node.kind for node in special.graph.nodes] == ["Neg"]
    late = special.copy_late(loose)
    assert special.copy_late(loose) is late is special.lookup(loose)
    assert [node.kind for node in special.graph.nodes] == ["Neg", "Abs", "Exp"]
    ir.verify(special.graph)


def test_a_transformable_clone_has_no_types():
    graph = scaled()
    assert [parameter.type for parameter in ir.transformable(graph).parameters] == [None, None]
    assert [parameter.type for parameter in graph.parameters] == [VECTOR, VECTOR]


def test_graphs_that_are_cloned_together_call_each_others_copies():
    callee, caller = ir.Builder("callee"), ir.Builder("caller")
    callee.returns(callee.Neg(callee.parameter("x")))
    caller.returns(caller.call(callee, caller.parameter("x")))
    new_caller, new_callee = ir.clone([caller.graph, callee.graph])
    assert new_callee is not callee.graph
    assert ir.used_graphs(new_caller) == [new_callee]
