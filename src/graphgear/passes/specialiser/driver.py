"""Specialising a whole program for given input types."""

import dataclasses
from collections.abc import Mapping

from graphgear.core.graph import ABSENT, Constant, Graph
from graphgear.core.labels import NO_LABEL
from graphgear.core.op import CALL
from graphgear.core.program import Program
from graphgear.core.types import SequenceType, TensorType, Type, loosen
from graphgear.operators.inference import UNKNOWN
from graphgear.passes.dead_code import remove_dead_code
from graphgear.passes.specialiser import functions, loops, lowered, sequences  # noqa: F401  (They fill HANDLERS.)
from graphgear.passes.specialiser.emitter import Emitter
from graphgear.passes.specialiser.knowledge import FoldOptions, Knowledge
from graphgear.passes.specialiser.layouts import materialise
from graphgear.passes.specialiser.walk import Walk, WalkState


class Specialiser:
    """Keeps what it learns, so that each gear after the first costs little more than a copy."""

    def __init__(self, opsets: Mapping[str, int], options: FoldOptions) -> None:
        self.knowledge = Knowledge(opsets, options)

    def run(self, program: Program, inputs: Mapping[str, Type | Constant]) -> Program:
        """Return a typed copy for inputs of these types or values. Raise `ShapeError` if it cannot run on them.

        After: no call, closure, tuple, no-op, duplicate or dead node is left, and every If and loop that is left is
        decided by something that is not known. An input that was given a value is gone.
        """
        source, state = program.main, WalkState()
        walk = Walk(Emitter(Graph(source.name), self.knowledge), state)
        walk.values.update(self.knowledge.canonical)
        walk.values[ABSENT] = ABSENT
        kept = [parameter for parameter in source.parameters if not isinstance(inputs.get(parameter.name), Constant)]
        walk.copy_signature(source, kept)
        for parameter in source.parameters:
            given = inputs.get(parameter.name, parameter.type)
            if isinstance(given, Constant):
                walk.values[parameter] = walk.values[given]
            else:
                walk.values[parameter].type = loosen(given) or UNKNOWN
        state.require_room(source.node_count, f'"{source.name}"')
        outputs = [materialise(walk.out, value, NO_LABEL) for value in walk.copy_body(source)]
        ports = [port._replace(type=_output_type(value.type, port.type)) for value, port in zip(outputs, source.ports)]
        walk.target.finish(outputs, ports)
        walk.copy_defaults(source, walk.target)
        result = dataclasses.replace(program, main=walk.target)
        remove_dead_code(result)
        return result


def require_inlinable(program: Program) -> None:
    """Refuse at once if calls multiply past the limit, as functions that double at each level do."""
    sizes: dict[Graph, int] = {}

    def size(graph: Graph) -> int:
        if graph not in sizes:
            sizes[graph] = 0  # The walk has its own guard against recursion.
            total = graph.node_count
            for node in graph.nodes:
                if node.op.bodies or node.op.kind == CALL:
                    total += max((size(value) for value in node.inputs if isinstance(value, Graph)), default=0)
            sizes[graph] = total
        return sizes[graph]

    WalkState().require_room(size(program.main), "the model's functions")


def _output_type(inferred: Type | None, declared: Type | None) -> Type | None:
    """ONNX wants a rank for each output. A declared one may serve, but declared sizes go stale."""
    if isinstance(inferred, SequenceType) and inferred.item is None:
        inferred = UNKNOWN
    if inferred is None or inferred == UNKNOWN:
        return loosen(declared, keep_sizes=False) or inferred
    if isinstance(inferred, TensorType) and inferred.dims is None and isinstance(declared, TensorType):
        return loosen(TensorType(inferred.dtype, declared.dims), keep_sizes=False)
    return loosen(inferred)
