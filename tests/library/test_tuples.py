import numpy as np
from support.models import assert_same, run
from support.programs import COUNT, VECTOR

import graphgear
from graphgear import ir, passes

X = np.array([1, -2], np.float32)
PAIR = ir.tuple_type(VECTOR, VECTOR)


def flattened(b, **feeds):
    program = b.program()
    wanted = graphgear.interpret(program, feeds)
    passes.flatten_tuples(program)
    ir.verify(program)
    assert_same(graphgear.interpret(program, feeds), wanted)
    return program


def signatures(program):
    return [[parameter.name for parameter in graph.parameters] for graph in program.graphs[1:]]


def has_tuples(program):
    return any(node.kind in (ir.MAKE_TUPLE, ir.GET_ITEM) for node in ir.all_nodes(program.main))


def difference(name):
    f = ir.Builder(name)
    pair = f.parameter("pair", PAIR)
    return f.returns(f.Sub(f.get_item(pair, 0), f.get_item(pair, 1)))


def test_nested_and_empty_tuples_become_their_leaves():
    f, b = ir.Builder("f"), ir.Builder()
    nested = f.parameter("t", ir.tuple_type(VECTOR, ir.tuple_type(), PAIR))
    f.parameter("nothing", ir.tuple_type())
    f.returns(f.Sub(f.get_item(nested, 0), f.get_item(f.get_item(nested, 2), 1)))
    x = b.parameter("x", VECTOR)
    b.returns(b.call(f, (x, (), (x, b.Neg(x))), ()))
    program = flattened(b, x=X)
    assert signatures(program) == [["t.0", "t.2.0", "t.2.1"]]
    assert not has_tuples(program)


def test_both_arms_of_a_switch_follow_and_each_graph_is_made_once():
    b, shared = ir.Builder(), difference("shared")
    x, c = b.parameter("x", VECTOR), b.parameter("c", ir.tensor_type(bool, []))
    b.returns(b.call(b.switch(c, shared, difference("other")), (x, b.Abs(x))), b.call(shared, (b.Neg(x), x)))
    program = flattened(b, x=X, c=False)
    assert signatures(program) == [["pair.0", "pair.1"]] * 2
    assert not has_tuples(program)


def test_tuples_split_between_a_partial_and_its_call():
    f, b = ir.Builder("f"), ir.Builder()
    early, late = f.parameter("early", PAIR), f.parameter("late", PAIR)
    f.returns(f.Sub(f.get_item(early, 1), f.get_item(late, 0)))
    x = b.parameter("x", VECTOR)
    b.returns(b.call(b.partial(f, (x, b.Abs(x))), (b.Exp(x), x)))
    program = flattened(b, x=X)
    assert [len(node.inputs) for node in program.main.find(ir.PARTIAL, ir.CALL)] == [3, 3]
    assert not has_tuples(program)


def test_recursion():
    f, b = ir.Builder("fibonacci"), ir.Builder()
    pair, n = f.parameter("pair", PAIR), f.parameter("n", COUNT)
    again, stop = f.nested("again"), f.nested("stop")
    first, second = again.get_item(pair, 0), again.get_item(pair, 1)
    again.returns(again.call(f, (second, again.Add(first, second)), again.Sub(n, 1)))
    f.returns(f.branch(f.Greater(n, 0), again, stop.returns(stop.get_item(pair, 0))))
    x = b.parameter("x", VECTOR)
    b.returns(b.call(f, (x, x), 5))
    program = flattened(b, x=X)
    assert_same(graphgear.interpret(program, {"x": X}), [8 * X])
    assert not has_tuples(program)


def test_a_graph_that_escapes_keeps_its_signature_for_unknown_callers():
    apply, b, f = ir.Builder("apply"), ir.Builder(), difference("f")
    function, v = apply.parameter("function"), apply.parameter("v", VECTOR)
    apply.returns(apply.call(function, (v, apply.Abs(v))))
    x = b.parameter("x", VECTOR)
    b.returns(b.call(f, (x, b.Neg(x))), b.call(apply, f, x))
    assert signatures(flattened(b, x=X)) == [["pair.0", "pair.1"], ["function", "v"], ["pair"]]


def test_the_entry_graph_keeps_its_signature():
    program = flattened(ir.Builder.extending(difference("main")), pair=(X, 3 * X))
    assert [parameter.type for parameter in program.main.parameters] == [PAIR]


def swapping():
    """An entry graph that takes a pair, and has a function swap it."""
    pair = ir.tuple_type(ir.tensor_type("float32", []), ir.tensor_type("float32", []))
    swap, main = ir.Builder("swap"), ir.Builder()
    given = swap.parameter("pair", pair)
    swap.returns((swap.get_item(given, 1), swap.get_item(given, 0)))
    swapped = main.call(swap, main.parameter("x", pair))
    main.returns((main.get_item(swapped, 0), main.Neg(main.get_item(swapped, 1))), names=["y"])
    return main.program(), swap.graph


def test_one_graph_can_be_flattened_alone():
    program, swap = swapping()
    passes.flatten_tuples(program, swap)
    assert [(graph.name, len(graph.parameters)) for graph in program.graphs] == [("main", 1), ("swap", 2)]


def test_a_flattened_entry_takes_and_gives_leaves():
    program, _ = swapping()
    passes.flatten_tuples(program, entry=True)
    assert [port.name for port in program.main.ports] == ["y.0", "y.1"]
    assert graphgear.interpret(program, {"x.0": np.float32(1), "x.1": np.float32(2)}) == [2, -1]


def test_compile_flattens_an_entry_that_takes_a_tuple(tmp_path):
    b = ir.Builder()
    pair = b.parameter("p", PAIR)
    b.returns(b.Sub(b.get_item(pair, 0), b.get_item(pair, 1)), names=["y"])
    graphgear.compile(b.program(), [{"p.0": [2], "p.1": [2]}], require_static=True).save(tmp_path / "out.onnx")
    assert_same(run(tmp_path / "out.onnx", {"p.0": 3 * X, "p.1": X}), [2 * X])
