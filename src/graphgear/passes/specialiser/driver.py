"""Specialising a whole program for given input types."""

import dataclasses
from collections.abc import Mapping

from graphgear.base.stack import may_nest_deeply
from graphgear.core.graph import ABSENT, Graph
from graphgear.core.labels import NO_LABEL
from graphgear.core.op import CALL
from graphgear.core.program import Program
from graphgear.core.types import UNKNOWN, SequenceType, TensorType, Type, loosen
from graphgear.passes.dead_code import remove_dead_code
from graphgear.passes.specialiser import functions, loops, lowered, no_ops, optionals, scans, sequences
from graphgear.passes.specialiser.binding import BindingWalk, Settled
from graphgear.passes.specialiser.crossings import materialise
from graphgear.passes.specialiser.emitter import Emitter
from graphgear.passes.specialiser.knowledge import FoldOptions, Knowledge
from graphgear.passes.specialiser.symbols import Symbols, with_declared_names
from graphgear.passes.specialiser.walk import Handler, Walk, WalkState

_HANDLERS: Mapping[str, Handler] = {
    kind: handler
    for module in (functions, loops, lowered, no_ops, optionals, scans, sequences)
    for kind, handler in module.HANDLERS.items()
}


class Specialiser:
    """Keeps what it learns, so that each gear after the first costs little more than a copy."""

    def __init__(self, opsets: Mapping[str, int], options: FoldOptions, *, may_assume: bool = False) -> None:
        """With `may_assume`, a program is right only for sizes that meet the requirements in its `Symbols`."""
        self.knowledge = Knowledge(opsets, options, may_assume=may_assume)

    def run(self, program: Program, inputs: Mapping[str, Type]) -> Program:
        """Return a typed copy for inputs of these types. Raise `ShapeError` if it cannot run on them.

        A size in `inputs` may be an expression. An input that is left out has the type that it declares.
        After: no call, closure, tuple, no-op, duplicate or dead node is left, and every If and loop that is left is
        decided by something that is not known.
        """
        symbols = Symbols()
        return _spelled_out(self.run_symbolically(program, inputs, symbols), program, symbols)

    def run_for_gears(self, program: Program, inputs: Mapping[str, Type]) -> tuple[Program, Settled]:
        """The same, with what `bind` can reuse as long as no node's meaning is changed."""
        symbols = Symbols()
        result = self.run_symbolically(program, inputs, symbols)
        settled = Settled(result.main, self.knowledge)
        return _spelled_out(result, program, symbols), settled

    def bind(self, program: Program, settled: Settled, inputs: Mapping[str, TensorType]) -> Program:
        """As `run`, for static inputs and a program that `run_for_gears` made."""
        symbols, main = Symbols(), Graph(program.main.name)
        shapes = {name: type_.shape or () for name, type_ in inputs.items()}
        walk = BindingWalk(Emitter(main, self.knowledge, symbols), WalkState(_HANDLERS, main), settled, shapes)
        return _spelled_out(self._follow(walk, program, inputs), program, symbols)

    def run_symbolically(
        self, program: Program, inputs: Mapping[str, Type], symbols: Symbols, handlers: Mapping[str, Handler] = {}
    ) -> Program:
        """As `run`, but the types keep their expressions. `handlers` take over some operators."""
        main = Graph(program.main.name)
        walk = Walk(Emitter(main, self.knowledge, symbols), WalkState({**_HANDLERS, **handlers}, main))
        return self._follow(walk, program, inputs)

    def _follow(self, walk: Walk, program: Program, inputs: Mapping[str, Type]) -> Program:
        source = program.main
        walk.values.update(self.knowledge.canonical)
        walk.values[ABSENT] = ABSENT
        walk.copy_signature(source)
        for parameter in source.parameters:
            given = loosen(inputs.get(parameter.name, parameter.type)) or UNKNOWN
            walk.out.symbols.admit(walk.values[parameter], given, parameter.type)
        walk.state.require_room(source.node_count, f'"{source.name}"')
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

    @may_nest_deeply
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


def _spelled_out(result: Program, source: Program, symbols: Symbols) -> Program:
    symbols.spell_out(result.graphs if symbols.are_in_use else [])
    ports = zip(result.main.ports, source.main.ports)
    result.main.ports = tuple(new._replace(type=with_declared_names(new.type, old.type)) for new, old in ports)
    return result


def _output_type(inferred: Type | None, declared: Type | None) -> Type | None:
    """ONNX wants a rank for each output. A declared one may serve, but declared sizes go stale."""
    if isinstance(inferred, SequenceType) and inferred.item is None:
        inferred = UNKNOWN
    if inferred is None or inferred == UNKNOWN:
        return loosen(declared, keep_sizes=False) or inferred
    if isinstance(inferred, TensorType) and inferred.dims is None and isinstance(declared, TensorType):
        return loosen(TensorType(inferred.dtype, declared.dims), keep_sizes=False)
    return loosen(inferred)
