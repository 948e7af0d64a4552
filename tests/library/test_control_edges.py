"""A pass that removes a node keeps the order that a control edge led through it."""

import pytest
from support.models import noise
from support.programs import VECTOR

from graphgear import ir, passes


def runs_after(program, then, first):
    ir.verify(program)
    (later,) = program.main.find(then)
    return any(node.kind == first for node in ir.needed_nodes(program.main, later.outputs))


def function(body):
    f = ir.Builder("f")
    f.returns(body(f, f.parameter("a", VECTOR)))
    return f


def read_plainly(b, value):
    return b.Neg(value), "Neg"


def read_in_a_branch(b, value):
    arms = [b.nested(name) for name in ("then", "else")]
    for arm in arms:
        arm.returns(arm.Neg(value))
    return b.If(b.parameter("c", ir.tensor_type("bool", [])), then_branch=arms[0], else_branch=arms[1]), "If"


def without_identities(program):
    assert ir.rewrite(program, lambda b, x: b.Identity(x), lambda b, x: x) == 1


REMOVALS = {
    "a call that returns its parameter": (lambda b, x: b.call(function(lambda f, a: a), x), passes.inline_calls),
    "a call that computes": (lambda b, x: b.call(function(lambda f, a: f.Abs(a)), x), passes.inline_calls),
    "a call in a walk": (lambda b, x: b.call(function(lambda f, a: a), x), passes.simplify),
    "a match": (lambda b, x: b.Identity(x), without_identities),
    "a no-op": (lambda b, x: b.Identity(x), passes.simplify),
}


@pytest.mark.parametrize("has_edge", [True, False])
@pytest.mark.parametrize("read", [read_plainly, read_in_a_branch])
@pytest.mark.parametrize("case", REMOVALS)
def test_a_reader_waits_for_what_the_removed_node_waited_for(case, read, has_edge):
    (make, remove), b = REMOVALS[case], ir.Builder()
    x = b.parameter("x", VECTOR)
    first, middle = b.Exp(x), make(b, x)
    result, reader = read(b, middle)
    b.returns(result, first)
    if has_edge:
        ir.Edit().add_control_edge(first.producer, middle.producer)
    remove(program := b.program())
    assert not program.main.find(middle.producer.kind)
    assert runs_after(program, reader, "Exp") == has_edge


def test_what_waited_for_a_call_waits_for_an_argument_that_it_ignores():
    b = ir.Builder()
    x = b.parameter("x", VECTOR)
    call = b.call(function(lambda f, a: f.value(noise(2))), b.Exp(x))
    b.returns(then := b.Neg(x), call)
    ir.Edit().add_control_edge(call.producer, then.producer)
    passes.inline_calls(program := b.program())
    assert runs_after(program, "Neg", "Exp")


def test_a_reader_of_a_call_waits_for_all_that_the_callee_ran():
    f, b = function(lambda f, a: (f.Exp(a), f.Abs(a))[1]), ir.Builder()
    ir.Edit().add_control_edge(f.graph.nodes[0], f.graph.result)
    b.returns(b.Neg(b.call(f, b.parameter("x", VECTOR))))
    passes.inline_calls(program := b.program())
    assert runs_after(program, "Neg", "Exp")


def test_an_inlined_body_waits_for_what_its_closure_waited_for():
    b = ir.Builder()
    x = b.parameter("x", VECTOR)
    first, closure = b.Exp(x), b.partial(function(lambda f, a: f.Neg(a)), x)
    b.returns(b.call(closure), first)
    ir.Edit().add_control_edge(first.producer, closure.producer)
    passes.inline_calls(program := b.program())
    assert runs_after(program, "Neg", "Exp")
