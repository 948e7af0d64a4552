"""Control-flow lowering: If, Loop, Scan and SequenceMap become Partial, Switch and tail Calls."""

from collections.abc import Callable, Sequence

import numpy as np
from onnx import TensorProto

from graphgear.base.stack import may_nest_deeply
from graphgear.core.analyses import resolve_function
from graphgear.core.graph import ABSENT, Graph, Node, Value, constant
from graphgear.core.labels import Label
from graphgear.core.op import APPEND, CALL, CONTINUES, INCREMENT, MAKE_TUPLE, MAPPED_ITEM, PARTIAL, STACK, SWITCH, Op
from graphgear.core.opsets import FIRST_OPSET_WITH_PLAIN_SCAN
from graphgear.core.program import Program
from graphgear.core.types import SequenceType, TensorType, Type
from graphgear.errors import ModelError
from graphgear.ir.copier import BodyCopier, ValueMap, order
from graphgear.ir.edits import Edit
from graphgear.ir.lifting import lift
from graphgear.ir.typed import append_typed
from graphgear.operators.bodies import counter_shapes, scan_layout
from graphgear.passes.inlining import inline_calls

_SCALAR = TensorType(TensorProto.INT64, ())


def lower_control_flow(program: Program, *, keep_captures: bool = False) -> None:
    """Split graphs at each If and loop into what runs before and a continuation, joined by tail calls.

    Each node is copied once. What a continuation needs travels as parameters. With `keep_captures` it is captured
    instead, so that a value which lives across many branches is not named in each of them.
    After: no If, Loop, Scan or SequenceMap is left. The graphs are new objects.
    """
    with Edit(program) as edit:
        inline_calls(program)
        edit.assign(program, "main", lift(program.main))
        lowered = _Lowering(program).run()
        edit.assign(program, "main", lowered if keep_captures else lift(lowered))


class _Lowering:
    def __init__(self, program: Program) -> None:
        self.main = program.main
        self.lowers_scan = program.opsets.get("", 0) >= FIRST_OPSET_WITH_PLAIN_SCAN
        self.copies: dict[Graph, Graph] = {}
        self.waiting: list[Graph] = []

    def run(self) -> Graph:
        entry = self.copy_of(self.main)
        for graph in self.waiting:
            home = self.copies[graph]
            splitter = _Splitter(self, home, len(graph.outputs))
            splitter.copy_signature(graph)
            early = set(splitter.copy_needed(graph, [p.default for p in graph.parameters if p.default]))
            splitter.copy_defaults(graph, home)
            outputs = splitter.copy_body(graph, [node for node in graph.nodes if node not in early])
            splitter.target.finish(outputs, graph.ports)
            home.ports = graph.ports
        return entry

    def copy_of(self, graph: Graph) -> Graph:
        if graph not in self.copies:
            self.copies[graph] = Graph(graph.name)
            self.waiting.append(graph)
        return self.copies[graph]


class _Body(Value):
    """A graph that is only ever a body. It is copied into the place where it runs."""

    __slots__ = ("bound", "source")

    def __init__(self, source: Graph, bound: Sequence[Value]) -> None:
        super().__init__(source.name)
        self.source = source
        self.bound = list(bound)


class _Splitter(BodyCopier):
    """Its target is the graph being filled, and moves on to a continuation at each split."""

    def __init__(self, lowering: _Lowering, target: Graph, results: int) -> None:
        super().__init__(target, ValueMap(self._outside))
        self.lowering = lowering
        self.results = results

    def emit(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node.kind == PARTIAL and isinstance(inputs[0], _Body):
            return [_Body(inputs[0].source, inputs[0].bound + inputs[1:])]
        if not self._is_lowered(node):
            return super().emit(node, inputs)
        lower = {"If": self._if, "Loop": self._loop, "Scan": self._scan, "SequenceMap": self._map}[node.kind]
        return lower(node, inputs, node.label.derived("lower_control_flow"))

    def order_across(self, first: Node) -> None:
        """The node's graph has ended in a jump. Ordered before that, it stays alive and runs before the rest."""
        graph = first.graph
        (jump,) = graph.added_since(graph.node_count - 1)
        order(first, graph.result if first is jump else jump)

    def _if(self, node: Node, inputs: list[Value], label: Label) -> Sequence[Value]:
        condition, *bodies = inputs
        after = self._nested(node, "after", self.target)
        results = [after.add_parameter(value.name, value.type) for value in node.outputs]
        arms = [self._nested(node, role, self.target) for role in ("then", "else")]
        self._fork(condition, arms, label)
        for arm, body in zip(arms, bodies):
            self.target = arm
            self._jump(after, self._enter(body, [], len(results), label), label)
        self.target = after
        return results

    def _loop(self, node: Node, inputs: list[Value], label: Label) -> Sequence[Value]:
        limit, condition, *initial, body = inputs
        known = resolve_function(node.inputs[-1])
        shapes = counter_shapes(known[0].parameters[len(known[1]) :] if known else [])
        going = constant(np.ones(shapes[1], bool))

        def step(trip: Value, carried: list[Value]) -> list[Value]:
            return self._enter(body, [trip, going, *carried], 1 + node.op.results, label)

        # An omitted condition starts as true, but the body's still ends the loop, as in onnxruntime.
        first = going if condition is ABSENT else condition
        finals, lists = self._repeat(node, label, limit, first, initial, step, shapes[0])
        return finals + self._stack(node, label, lists, [(0, False)] * len(lists))

    def _scan(self, node: Node, inputs: list[Value], label: Label) -> Sequence[Value]:
        scan, body = scan_layout(node), inputs[-1]
        scanned, axis = inputs[scan.states : -1], scan.inputs[0][0]
        type_ = scanned[0].type
        length = type_.dims[axis] if isinstance(type_, TensorType) and type_.dims else None
        if isinstance(length, int):
            count: Value = constant(length, np.int64)
        else:
            count = self._add(
                "Gather", [self._add("Shape", scanned[:1], label), constant(axis, np.int64)], label, _SCALAR
            )
        known = resolve_function(node.inputs[-1])
        slices = [p.type for p in known[0].parameters[-len(scanned) :]] if known else [None] * len(scanned)

        def step(trip: Value, states: list[Value]) -> list[Value]:
            backwards = trip
            if any(reverse for _, reverse in scan.inputs):
                last = self._add("Sub", [count, trip], label)
                backwards = self._add("Sub", [last, constant(1, np.int64)], label)
            items = [
                self._add("Gather", [value, backwards if reverse else trip], label, type_, axis=axis)
                for value, (axis, reverse), type_ in zip(scanned, scan.inputs, slices)
            ]
            return self._enter(body, states + items, node.op.results, label)

        finals, lists = self._repeat(node, label, count, None, inputs[: scan.states], step)
        return finals + self._stack(node, label, lists, scan.outputs)

    def _map(self, node: Node, inputs: list[Value], label: Label) -> Sequence[Value]:
        *given, body = inputs

        def step(trip: Value, _: list[Value]) -> list[Value]:
            items = [self._item_of(value, trip, slot == 0, label) for slot, value in enumerate(given)]
            return self._enter(body, items, node.op.results, label)

        return self._repeat(node, label, self._add("SequenceLength", given[:1], label, _SCALAR), None, [], step)[1]

    def _item_of(self, value: Value, trip: Value, is_sequence: bool, label: Label) -> Value:
        if isinstance(value.type, TensorType) and not is_sequence:
            return value
        item = value.type.item if isinstance(value.type, SequenceType) else None
        return self._add("SequenceAt" if item or is_sequence else MAPPED_ITEM, [value, trip], label, item)

    def _repeat(
        self,
        node: Node,
        label: Label,
        limit: Value,
        condition: Value | None,
        initial: Sequence[Value],
        step: Callable[[Value, list[Value]], list[Value]],
        trip_shape: tuple[int, ...] = (),
    ) -> tuple[list[Value], list[Value]]:
        """Emit a loop, and return the carried values and the lists as the continuation sees them.

        `step` emits one trip. It returns the next condition if there is a `condition`, then the carried values, then
        an item for each list.
        """
        head = self._nested(node, "head", self.target)
        conditions = [] if condition is None else [condition]
        trip = head.add_parameter("trip", TensorType(TensorProto.INT64, trip_shape))
        going: list[Value] = [head.add_parameter("going", value.type) for value in conditions]
        carried: list[Value] = [head.add_parameter(value.name, value.type) for value in node.outputs[: len(initial)]]
        lists: list[Value] = [
            head.add_parameter(value.name, value.type if isinstance(value.type, SequenceType) else None)
            for value in node.outputs[len(initial) :]
        ]
        empty = [self._add(MAKE_TUPLE, [], label) for _ in lists]
        self._jump(head, [constant(np.zeros(trip_shape, np.int64)), *conditions, *initial, *empty], label)
        self.target = head
        body, after = (self._nested(node, role, head) for role in ("body", "after"))
        self._fork(self._add(CONTINUES, [trip, limit, *(going or [ABSENT])], label), [body, after], label)
        self.target = body
        results = step(trip, carried)
        split = len(conditions) + len(carried)
        longer = [self._add(APPEND, [items, item], label) for items, item in zip(lists, results[split:])]
        self._jump(head, [self._add(INCREMENT, [trip], label), *results[:split], *longer], label)
        self.target = after
        return list(carried), lists

    def _stack(self, node: Node, label: Label, lists: list[Value], ways: list[tuple[int, bool]]) -> list[Value]:
        known = resolve_function(node.inputs[-1])
        declared = [port.type for port in known[0].ports] if known else [None] * len(lists)
        stacked = []
        for slot, (items, (axis, reverse)) in enumerate(zip(lists, ways), -len(lists)):
            item = declared[slot]
            dtype, dims = item[:2] if isinstance(item, TensorType) else (TensorProto.FLOAT, None)
            shape = [size if isinstance(size, int) else 0 for size in dims or ()]
            op = Op(STACK, {"axis": axis, "reverse": reverse, "dtype": dtype, "shape": shape})
            stacked.append(self.target.append(op, [items], label, [node.outputs[slot]]).output)
        return stacked

    @may_nest_deeply
    def _enter(self, body: Value, arguments: list[Value], results: int, label: Label) -> list[Value]:
        if not isinstance(body, _Body):
            return list(self.target.append(Op(CALL, results=results), [body, *arguments], label).outputs)
        inner = _Splitter(self.lowering, self.target, self.results)
        outputs = inner.copy_applied(body.source, body.bound + arguments)
        if len(outputs) != results:
            raise ModelError(f'the body "{body.name}" returns {len(outputs)} values, not {results}')
        self.target = inner.target
        return outputs

    def _fork(self, condition: Value, arms: Sequence[Graph], label: Label) -> None:
        closures = [self._add(PARTIAL, [arm], label) for arm in arms]
        self._jump(self._add(SWITCH, [condition, *closures], label), [], label)

    def _jump(self, function: Value, arguments: Sequence[Value], label: Label) -> None:
        self.target.finish(self.target.append(Op(CALL, results=self.results), [function, *arguments], label).outputs)

    def _add(self, kind: str, inputs: list[Value], label: Label, type_: Type | None = None, **attrs: int) -> Value:
        """`type_` serves where the inputs' types do not tell."""
        return append_typed(self.target, Op(kind, attrs), inputs, label, [Value("", type_)]).output

    def _nested(self, node: Node, role: str, parent: Graph) -> Graph:
        return Graph(f"{node.label.source_name or node.op.name}.{role}", parent)

    def _is_lowered(self, node: Node) -> bool:
        return node.kind in ("If", "Loop", "SequenceMap") or (node.kind == "Scan" and self.lowering.lowers_scan)

    def _outside(self, value: Value) -> Value:
        if not isinstance(value, Graph):
            return value
        is_body = value is not self.lowering.main and self._is_one_body(value)
        return _Body(value, []) if is_body else self.lowering.copy_of(value)

    def _is_one_body(self, function: Value) -> bool:
        uses = function.uses
        if len(uses) != 1:
            return False
        user, slot = uses[0]
        if user.kind == PARTIAL:
            return slot == 0 and self._is_one_body(user.output)
        return self._is_lowered(user) and slot >= len(user.arguments)
