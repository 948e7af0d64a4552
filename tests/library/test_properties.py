"""Every clone and pass keeps the interpreter's result and the verifier's invariants."""

import dataclasses
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.models import assert_same, session, unoptimised
from support.programs import FEEDS, generate_program

import graphgear
from graphgear import ir, passes

pytestmark = pytest.mark.sweep
randoms = st.randoms(use_true_random=True)


def inlined(graph):
    outer = ir.Builder()
    arguments = [outer.parameter(parameter.name, parameter.type) for parameter in graph.parameters]
    return outer.returns(*ir.inline(graph, outer.graph, arguments, scope="inner"))


CLONES = {
    "plain": ir.clone,
    "alone": lambda graph: ir.clone(graph, graphs="alone"),
    "used": lambda graph: ir.clone(graph, graphs="used", constants=True),
    "inline": inlined,
    "lifting": ir.lift,
    "specialising": lambda graph: ir.specialise(graph).graph,
    "transformable": ir.transformable,
}
PASSES = [
    passes.lift_captures,
    passes.flatten_tuples,
    passes.lower_control_flow,
    passes.inline_calls,
    passes.remove_dead_code,
]


def results(program):
    ir.verify(program)
    return [graphgear.interpret(program, feeds) for feeds in FEEDS]


def edit_at_random(edit, program, random):
    """Most of these edits are refused. Those that are made may change the program's meaning."""
    for _ in range(12):
        nodes = list(ir.all_nodes(program.main))
        values = [value for node in nodes for value in node.outputs] + program.main.parameters
        arithmetic = [node for node in nodes if node.kind in ("Add", "Sub", "Max")]
        if not arithmetic:
            return
        node, other, value = random.choice(arithmetic), random.choice(nodes), random.choice(values)
        action, *arguments = random.choice(
            [
                (edit.set_input, node, 0, value),
                (edit.insert_on_edge, node, 0, "Neg"),
                (edit.insert_after, node.output, "Abs"),
                (edit.replace_uses, node.output, value),
                (edit.isolate, node),
                (edit.remove, other),
                (edit.replace, node, random.choice(arithmetic)),
                (edit.add_control_edge, node, other),
                (edit.move_control_edges, other, node),
            ]
        )
        before = ir.to_text(program)
        try:
            action(*arguments)
        except graphgear.EditError:
            assert ir.to_text(program) == before
        ir.verify(program, types=False)


@pytest.mark.parametrize("kind", CLONES)
@given(randoms)
def test_a_clone_gives_the_same_results(kind, random):
    program = generate_program(random)
    before = ir.to_text(program)
    copy = dataclasses.replace(program, main=CLONES[kind](program.main))
    assert_same(results(copy), results(program))
    assert ir.to_text(program) == before


@given(randoms)
def test_passes_in_any_order_keep_the_results(random):
    program = generate_program(random)
    wanted = results(program)
    for run in random.choices(PASSES, k=4):
        run(program)
        assert_same(results(program), wanted)


@given(randoms)
def test_lifting_leaves_no_free_variable(random):
    program = generate_program(random)
    passes.lift_captures(program)
    assert not any(ir.free_variables(graph, total=True) for graph in program.graphs)


@given(randoms)
def test_changing_a_clone_never_changes_the_original(random):
    program = generate_program(random)
    before, copy = ir.to_text(program), ir.clone(program)
    edit_at_random(ir.Edit(), copy, random)
    random.choice(PASSES)(copy)
    ir.verify(program)
    assert ir.to_text(program) == before


@given(randoms)
def test_a_failed_transaction_leaves_an_identical_dump(random):
    program = generate_program(random)
    with tempfile.TemporaryDirectory() as folder:
        before, after = Path(folder, "before.onnx"), Path(folder, "after.onnx")
        graphgear.dump(program, before)
        with suppress(ZeroDivisionError), ir.Edit() as edit:
            edit_at_random(edit, program, random)
            random.choice(PASSES)(program)
            raise ZeroDivisionError
        ir.verify(program)
        graphgear.dump(program, after)
        assert after.read_bytes() == before.read_bytes()


@given(randoms)
def test_dump_then_load_is_the_identity(random):
    program = generate_program(random)
    for run in random.choices(PASSES, k=random.randint(0, 2)):
        run(program)
    with tempfile.TemporaryDirectory() as folder:
        graphgear.dump(program, Path(folder, "dump.onnx"))
        loaded = graphgear.load(Path(folder, "dump.onnx"))
        assert ir.to_text(loaded, "weights") == ir.to_text(program, "weights")
        assert_same(results(loaded), results(program))


@given(randoms)
def test_closures_tuples_and_tail_recursion_compile(random):
    program = generate_program(random, only_tail_calls=True)
    wanted = results(program)
    compiled = graphgear.compile(program)
    with tempfile.TemporaryDirectory() as folder:
        file, bundle = Path(folder, "out.onnx"), Path(folder, "out.gears")
        compiled.save(file)
        compiled.save(bundle)
        for runner in (session(file), graphgear.Session(bundle, unoptimised())):
            assert_same([runner.run(None, feeds) for feeds in FEEDS], wanted)
    passes.simplify(program)
    assert_same(results(program), wanted)
