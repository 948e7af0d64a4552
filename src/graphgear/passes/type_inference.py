"""Type inference that rewrites nothing."""

from collections.abc import Sequence
from functools import cache

from graphgear.base.stack import may_nest_deeply
from graphgear.core.analyses import is_recursive
from graphgear.core.graph import ABSENT, Constant, Graph, Node, Value
from graphgear.core.op import CALL
from graphgear.core.opsets import FIRST_OPSET_WITH_PLAIN_SCAN
from graphgear.core.program import Program
from graphgear.core.types import (
    UNKNOWN,
    Dim,
    SequenceType,
    TensorType,
    Type,
    join,
    loosen,
    map_dims,
    spelled_out,
    without_symbols,
)
from graphgear.errors import ShapeError
from graphgear.ir.edits import Edit
from graphgear.operators.bodies import scan_layout
from graphgear.operators.call import Clash, OpCall, axis_in
from graphgear.operators.inference import Inference
from graphgear.operators.table import is_known, operator_of
from graphgear.passes.specialiser import require_inlinable
from graphgear.passes.specialiser.symbols import Symbols
from graphgear.sizes.expressions import Size
from graphgear.sizes.formulas import evaluate_formula


def infer_types(program: Program) -> None:
    """Give each value the type that follows from the inputs' types, in bodies too. No node is changed.

    A size is a number, a formula of the inputs' names, or None. Input axes of one name are taken to be equal, and no
    axis to be empty where that would hide a size. Raise `ShapeError` if a node of the entry graph cannot run.
    """
    require_inlinable(program)
    inferrer = _Inferrer(program)
    inferrer.run()
    spelled = cache(lambda type_: None if type_ == UNKNOWN else spelled_out(type_, inferrer.named))
    with Edit() as edit:
        for value, type_ in inferrer.found.items():
            edit.assign(value, "type", spelled(type_))


class _Inferrer:
    def __init__(self, program: Program) -> None:
        self.named: dict[str, Size] = {}
        """The symbols that go by the model's own names."""
        self.found: dict[Value, Type] = {}
        """What holds on every run of the value's graph."""
        self._program = program
        self._opset = program.opsets.get("", 0)
        self._symbols = Symbols()
        self._inference = Inference(program.opsets)
        self._now: dict[Value, Type] = {}
        self._answers: dict[object, Sequence[Type]] = {}
        self._escaped: set[Graph] = set()
        self._is_recursive = cache(is_recursive)

    def run(self) -> None:
        main = self._program.main
        for parameter in main.parameters:
            declared = parameter.type or getattr(parameter.default, "type", None)
            self._now[parameter] = self._symbols.completed(map_dims(_bare(declared), self._size) or UNKNOWN, "?")
        self._nodes(main)

    def _size(self, size: Dim) -> Dim:
        if not isinstance(size, str):
            return size
        if size not in self.named and (formula := evaluate_formula(size, self.named)) is not None:
            return formula
        if size not in self.named and size.isidentifier():
            self.named[size] = self._symbols.fresh(size)
        return self.named.get(size)

    def _type(self, value: Value) -> Type:
        return value.type if isinstance(value, Constant) else self._now.get(value, UNKNOWN)

    def _record(self, values: Sequence[Value], types: Sequence[Type | None]) -> None:
        for value, type_ in zip(values, [*types, *[None] * (len(values) - len(types))]):
            now = self._now[value] = self._symbols.completed(type_ or UNKNOWN, "?")
            self.found[value] = _either(self.found.get(value, now), now)

    def _nodes(self, graph: Graph) -> None:
        for node in graph.nodes:
            try:
                self._record(node.outputs, self._results(node))
            except Clash as clash:
                if graph is self._program.main:
                    raise ShapeError(str(clash), node=node.describe(), fix="Correct the node or its inputs.") from None
                self._record(node.outputs, ())  # A body need not run.

    @may_nest_deeply
    def _apply(self, graph: Graph, arguments: Sequence[Type | None]) -> list[Type]:
        declared = [loosen(parameter.type, keep_sizes=False) for parameter in graph.parameters]
        given = [None if type_ == UNKNOWN else type_ for type_ in arguments] + [None] * len(declared)
        self._record(graph.parameters, [type_ or claim for type_, claim in zip(given, declared)])
        self._nodes(graph)
        return [self._type(value) for value in graph.outputs]

    def _results(self, node: Node) -> Sequence[Type | None]:
        graphs = [value for value in node.inputs if isinstance(value, Graph)]
        if not graphs:
            return self._of_operator(node)
        arguments = [self._type(value) for value in node.inputs if not isinstance(value, Graph)]
        runs_them = graphs == (node.inputs[:1] if node.kind == CALL else node.bodies)
        if runs_them and not any(map(self._is_recursive, graphs)):
            if node.kind == CALL:
                return self._apply(graphs[0], arguments)
            if node.kind == "If":
                return list(map(_either, *(self._apply(arm, ()) for arm in graphs)))
            if node.kind == "Loop":
                return self._of_loop(graphs[0], arguments[2:])
            if node.kind == "Scan" and self._opset >= FIRST_OPSET_WITH_PLAIN_SCAN:
                return self._of_scan(node, graphs[0], arguments)
            if node.kind == "SequenceMap":
                items = [type_.item if isinstance(type_, SequenceType) else type_ for type_ in arguments]
                return [SequenceType(_bare(type_)) for type_ in self._apply(graphs[0], items)]
        for graph in graphs:  # Nothing is known of what it will be called with, but for what it declares.
            if graph not in self._escaped:
                self._escaped.add(graph)
                self._apply(graph, [without_symbols(parameter.type) for parameter in graph.parameters])
        return self._as_recorded(node)

    def _of_operator(self, node: Node) -> Sequence[Type | None]:
        sizing = [node.inputs[slot] for slot in operator_of(node.op).sizing if slot < len(node.inputs)]
        key = (
            node.op,
            *[None if value is ABSENT else self._type(value) for value in node.inputs],
            *[value for value in sizing if isinstance(value, Constant)],
        )
        if key not in self._answers:
            operands = [v if v.graph is None else Value(v.name, self._type(v)) for v in node.inputs]
            call = OpCall(node.op, operands, may_assume=True, opset=self._opset)
            self._answers[key] = self._inference.output_types(call)
        types = self._answers[key]
        if UNKNOWN not in types:
            return types
        return [old if new == UNKNOWN else new for new, old in zip(types, self._as_recorded(node))]

    def _as_recorded(self, node: Node) -> list[Type | None]:
        """Recorded sizes go stale, so they serve only behind an operator of which nothing else can tell."""
        if is_known(node.op):
            return [loosen(value.type, keep_sizes=False) for value in node.outputs]
        return [map_dims(value.type, self._size) for value in node.outputs]

    def _of_loop(self, body: Graph, initial: Sequence[Type]) -> list[Type | None]:
        counters = [without_symbols(parameter.type) for parameter in body.parameters[:2]]
        carried, items = self._settle(body, counters, initial, [], returned_first=1)
        return [*carried, *(_stacked(item, 0, None) for item in items)]

    def _of_scan(self, node: Node, body: Graph, arguments: Sequence[Type]) -> list[Type | None]:
        layout, count = scan_layout(node), None
        rows: list[Type] = []
        for type_, (axis, _) in zip(arguments[layout.states :], layout.inputs):
            if isinstance(type_, TensorType) and type_.dims is not None:
                dims = list(type_.dims)
                count = dims.pop(axis_in(axis, len(dims)))
                type_ = TensorType(type_.dtype, tuple(dims))
            rows.append(type_)
        carried, items = self._settle(body, [], arguments[: layout.states], rows)
        return [*carried, *(_stacked(item, axis, count) for item, (axis, _) in zip(items, layout.outputs))]

    def _settle(
        self,
        body: Graph,
        before: Sequence[Type | None],
        initial: Sequence[Type],
        after: Sequence[Type],
        returned_first: int = 0,
    ) -> tuple[list[Type], list[Type]]:
        """Widen what a body carries until a trip no longer changes it. Return that, and the body's other results."""
        carried = list(initial)
        while True:
            results = self._apply(body, [*before, *carried, *after])[returned_first:]
            wider = list(map(_either, carried, results))
            if wider == carried:
                return carried, results[len(carried) :]
            carried = wider


def _either(one: Type, other: Type) -> Type:
    return join(one, other) or UNKNOWN


def _bare(type_: Type | None) -> Type | None:
    """Without known contents."""
    return map_dims(type_, lambda size: size)


def _stacked(item: Type, axis: int, count: Dim) -> Type | None:
    if not isinstance(item, TensorType) or item.dims is None:
        return item
    axis = axis_in(axis, len(item.dims) + 1)
    return TensorType(item.dtype, (*item.dims[:axis], count, *item.dims[axis:]))
