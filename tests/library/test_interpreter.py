import numpy as np
import pytest
from support.models import assert_same, noise, parse, run
from support.programs import COUNT, VECTOR

import graphgear
from graphgear import ir


def triangle_number():
    """Not a tail call: the sum is made on the way back."""
    b, f = ir.Builder(), ir.Builder("triangle")
    n, again, stop = f.parameter("n", COUNT), f.nested("again"), f.nested("stop")
    again.returns(again.Add(again.call(f, again.Sub(n, 1)), n))
    f.returns(f.branch(f.Greater(n, 0), again, stop.returns(0)))
    b.returns(b.call(f, b.parameter("n", COUNT)))
    return b.program()


def test_recursion_deeper_than_the_python_stack():
    assert graphgear.interpret(triangle_number(), {"n": 5000}) == [5000 * 5001 // 2]


def test_a_closure_outlives_the_call_that_made_it():
    b, adder = ir.Builder(), ir.Builder("adder")
    amount, add = adder.parameter("amount", VECTOR), adder.nested("add")
    adder.returns(add.returns(add.Add(add.parameter("v", VECTOR), amount)))
    x = b.parameter("x", VECTOR)
    plus, minus = b.call(adder, x), b.call(adder, b.Neg(x))
    b.returns(b.call(plus, x), b.call(minus, x))
    assert np.array_equal(graphgear.interpret(b.program(), {"x": [1, 2]}), [[2, 4], [0, 0]])


def test_the_reference_kernels_agree():
    model, feeds = parse("g (float[3] x) => (float[3] y) { e = Exp(x) y = Softmax(e) }"), {"x": noise(3)}
    assert_same(graphgear.interpret(graphgear.load(model), feeds, kernels="reference"), run(model, feeds), 1e-6)


@pytest.mark.parametrize(
    ("feeds", "message"),
    [({}, '"x" is missing'), ({"z": 1}, '"z" is unknown'), ({"x": noise(3)}, 'Reshape failed.*\n.*Reshape "y"')],
)
def test_a_failure_names_its_place(feeds, message):
    program = graphgear.load(parse("g (float[N] x) => (float[2] y) { y = Reshape(x, two) }", two=[2]))
    with pytest.raises(graphgear.RunError, match=message):
        graphgear.interpret(program, feeds)


def test_compile_unrolls_recursion_that_a_pin_ends(tmp_path):
    graphgear.compile(triangle_number(), pin={"n": 10}).save(tmp_path / "out")
    assert graphgear.Session(tmp_path / "out").run(None, {}) == [55]


def test_compile_refuses_other_recursion_and_names_the_graph():
    with pytest.raises(graphgear.ModelError, match='"triangle" is recursive'):
        graphgear.compile(triangle_number())
