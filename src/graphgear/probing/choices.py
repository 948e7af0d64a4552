"""Choices: nodes whose result jumps. Near a tie, an accelerator may rightly choose otherwise than the reference."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

from onnx import TensorProto

from graphgear.core.graph import Graph, Node, Parameter, Use, Value, constant, element_type
from graphgear.core.op import Op
from graphgear.core.program import Program
from graphgear.core.types import numpy_dtype
from graphgear.errors import GraphgearError
from graphgear.ir.clones import clone
from graphgear.ir.edits import Edit
from graphgear.operators.table import operator_of
from graphgear.passes.type_inference import infer_types
from graphgear.probing.comparison import LEAST_BLOCKER
from graphgear.probing.reference import Run, outputs_after, run_program

FLOATS = (TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE)
_RANKINGS = ("ArgMax", "ArgMin", "Hardmax", "NonMaxSuppression", "TopK")
_THRESHOLDS = ("Ceil", "Floor", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Round", "Sign")
_JITTER = 0.005
"""A few times what float16 loses in one layer."""
_DRAWS = 24


def choice_operands(graph: Graph) -> list[Use]:
    """The floats by which a graph chooses. Those made only of integers and constants are not among them.

    A position or a count that is rounded wrongly is no near tie.
    """
    measured: set[Value] = set()

    def is_measured(value: Value) -> bool:
        is_given = isinstance(value, Parameter) or value.graph not in (graph, None)
        return value in measured or (is_given and element_type(value) in FLOATS)

    found = []
    for node in graph.nodes:
        if operator_of(node.op).multiply_adds or node.op.bodies or any(map(is_measured, node.inputs)):
            measured.update(node.outputs)
        if _is_choice(node):
            floats = [(slot, value) for slot, value in enumerate(node.inputs) if element_type(value) in FLOATS]
            found += [Use(node, slot) for slot, value in floats if is_measured(value)]
    return found


def chosen_outputs(program: Program) -> set[str]:
    """Those that depend on a choice."""
    typed = clone(program)
    infer_types(typed)
    choices = {use.node for graph in typed.graphs for use in choice_operands(graph)}
    return outputs_after(typed.main, choices.__contains__)


def _is_choice(node: Node) -> bool:
    return node.kind in (*_RANKINGS, *_THRESHOLDS) or (node.kind == "Cast" and node.attrs["to"] not in FLOATS)


def with_operands_shown(program: Program) -> Program:
    """A clone that gives the operands of its choices after its outputs."""
    copy = clone(program)
    _show_operands(copy.main)
    return copy


def with_operands_fed(program: Program) -> Program:
    """As `with_operands_shown`, but each choice is made by a further input, and not by its own operand."""
    copy = clone(program)
    main, operands = copy.main, choice_operands(copy.main)
    _show_operands(main)
    with Edit() as edit:
        for node, slot in operands:
            edit.set_input(node, slot, main.add_parameter(f"fed_{len(main.parameters)}", node.inputs[slot].type))
    return copy


def _show_operands(main: Graph) -> None:
    outputs = [*main.outputs, *(node.inputs[slot] for node, slot in choice_operands(main))]
    Edit().set_outputs(main, outputs, [f"shown_{at}" for at in range(len(outputs))])


class NearTies:
    """The answers that a model gives if the operands of its choices are a little off."""

    def __init__(self, program: Program) -> None:
        self._program = program

    def other_answers(self, feeds: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
        with suppress(GraphgearError):  # Without them, nothing is excused.
            if self._jittered is not None:
                for _ in range(_DRAWS):
                    yield self._jittered(feeds)

    @cached_property
    def _jittered(self) -> Run | None:
        copy = clone(self._program)
        infer_types(copy)
        operands = [use for graph in copy.graphs for use in choice_operands(graph)]
        with Edit() as edit:
            for seed, (node, slot) in enumerate(operands):
                edit.set_input(node, slot, _jitter(edit, node.graph, node.inputs[slot], seed))
        return run_program(copy) if operands else None


def _jitter(edit: Edit, graph: Graph, value: Value, seed: int) -> Value:
    """Each element moves by a share of its own size and of the mean size, to which a mask's blockers do not count.

    A tensor of whole numbers holds counts, and stays as it is.
    """

    def add(kind: str, *inputs: Value, **attrs: Any) -> Value:
        return edit.add(graph, Op(kind, attrs), list(inputs)).output

    dtype, sizes = numpy_dtype(element_type(value)), add("Abs", value)
    sizes = add("Where", add("Less", sizes, constant(LEAST_BLOCKER, dtype)), sizes, constant(0, dtype))
    noise = add("RandomUniformLike", value, low=-_JITTER, high=_JITTER, seed=float(seed))
    has_fractions = add("Ceil", add("ReduceMax", add("Sub", sizes, add("Floor", sizes)), keepdims=0))
    noise = add("Mul", noise, add("Relu", has_fractions))  # The largest of no elements is minus infinity.
    return add("Add", value, add("Mul", noise, add("Add", sizes, add("ReduceMean", sizes, keepdims=0))))
