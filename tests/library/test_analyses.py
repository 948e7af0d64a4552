from support.programs import VECTOR

from graphgear import ir


def nest():
    """main > middle > inner, where inner captures from both and calls a graph that stands apart."""
    apart = ir.Builder("apart")
    apart.returns(apart.Neg(apart.parameter("a", VECTOR)))
    main = ir.Builder()
    x = main.parameter("x", VECTOR)
    middle = main.nested("middle")
    m = middle.parameter("m", VECTOR)
    inner = middle.nested("inner")
    inner.returns(inner.call(apart, inner.Add(x, m)))
    middle.returns(middle.call(inner))
    main.returns(main.call(middle, main.Abs(x)))
    return main.graph, middle.graph, inner.graph, apart.graph


def test_used_graphs_direct_and_total():
    main, middle, inner, apart = nest()
    assert ir.used_graphs(main) == [middle]
    assert ir.used_graphs(main, total=True) == [middle, inner, apart]


def test_free_variables_direct_and_total():
    main, middle, inner, _ = nest()
    (x,), (m,) = main.parameters, middle.parameters
    assert ir.free_variables(inner) == [x, m]
    assert ir.free_variables(middle) == []
    assert ir.free_variables(middle, total=True) == [x]
    assert ir.free_variables(main, total=True) == []


def test_parent_children_and_scope():
    main, middle, inner, apart = nest()
    assert (inner.parent, apart.parent) == (middle, None)
    assert ir.children(main) == [middle]
    assert ir.scope(main) == [main, middle, inner]


def test_users_include_captures_and_constants():
    main, *_ = nest()
    assert sorted(node.kind for node in main.parameters[0].users) == ["Abs", "Add"]
    b = ir.Builder()
    half = ir.constant(0.5, "float32")
    b.returns(b.Mul(b.parameter("x", VECTOR), half))
    assert ir.users(half, b.graph) == b.graph.nodes


def test_call_sites_are_found_through_partial_and_switch():
    b = ir.Builder()
    x = b.parameter("x", VECTOR)
    f = b.nested("f")
    f.returns(f.parameter("p", VECTOR))
    direct, bound = b.call(f, x), b.partial(f, x)
    chosen = b.call(b.switch(True, bound, bound))
    b.returns(direct, chosen)
    assert ir.call_sites(f.graph) == [direct.producer, chosen.producer]


def test_answers_follow_an_edit():
    main, middle, inner, apart = nest()
    assert not ir.is_recursive(middle)
    ir.Edit().set_input(inner.find(ir.CALL)[0], 0, middle)
    ir.Edit().set_input(inner.find("Add")[0], 0, middle.parameters[0])
    assert ir.is_recursive(middle)
    assert apart not in ir.used_graphs(main, total=True)
    assert ir.free_variables(middle, total=True) == []


def test_stacked_diamonds_are_not_exponential():
    main = ir.Builder()
    x = main.parameter("x", VECTOR)
    below = main.nested("bottom").returns(x)
    for _ in range(60):
        top, left, right = (main.nested(name) for name in ("top", "left", "right"))
        arms = [side.returns(side.call(below)) for side in (left, right)]
        below = top.returns(top.Add(*map(top.call, arms)))
    main.returns(main.call(below))
    assert len(ir.used_graphs(main.graph, total=True)) == 181
    assert ir.free_variables(below, total=True) == [x]
    assert not ir.is_recursive(below)
    ir.verify(ir.lift(main.graph))
