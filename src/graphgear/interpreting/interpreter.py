"""Running a program at any stage. It is slow and plain, so that it can check the passes.

Each activation is a generator that yields the calls it wants made. One loop makes them, so Python's stack never grows.
"""

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from graphgear.base.limits import MAX_INTERPRETED_DEPTH
from graphgear.base.name_groups import list_names
from graphgear.core.analyses import ancestors
from graphgear.core.graph import ABSENT, Constant, Graph, Node, Parameter, Value
from graphgear.core.op import CALL, GET_ITEM, MAKE_TUPLE, PARTIAL, SWITCH, UNDEFINED
from graphgear.core.opsets import FIRST_OPSET_WITH_PLAIN_SCAN
from graphgear.core.program import Program
from graphgear.core.types import SequenceType, TensorType, TupleType, Type, numpy_dtype
from graphgear.errors import LimitError, RunError, UsageError
from graphgear.interpreting.builtin_steps import builtin_step, is_builtin
from graphgear.operators.bodies import counter_shapes, scan_layout
from graphgear.operators.kernels import KernelFailed, Kernels, NoKernel
from graphgear.operators.table import has_own_stream
from graphgear.plan.data import GrowingList
from graphgear.plan.steps import stack

KernelSource = Literal["onnxruntime", "reference"]
Apply: TypeAlias = Callable[[Node, list[Any]], list[Any]]
"""From a node that has no body and its inputs to its results."""


class _Frame(NamedTuple):
    graph: Graph
    values: dict[Value, Any]
    outer: "_Frame | None"


@dataclass(frozen=True)
class _Closure:
    graph: Graph
    frame: _Frame | None
    bound: tuple[Any, ...] = ()


class _Call(NamedTuple):
    function: Any
    arguments: Sequence[Any]


_Activation: TypeAlias = Generator[_Call, list[Any], list[Any] | _Call]
"""It returns its results, or a tail call that will give them."""
_Steps: TypeAlias = Generator[_Call, list[Any], list[Any]]


def interpret(program: Program, feeds: Mapping[str, Any], *, kernels: KernelSource = "onnxruntime") -> list[Any]:
    """Run a program and return its outputs: arrays, lists for sequences, tuples for tuples, None for empty optionals.

    What onnxruntime has no kernel for runs on `onnx.reference`. With `kernels="reference"` everything does.
    """
    return Interpreter(program, kernels).run(feeds)


class Interpreter:
    def __init__(self, program: Program, kernels: KernelSource = "onnxruntime", *, is_safe: bool = False) -> None:
        if kernels not in ("onnxruntime", "reference"):
            raise UsageError(f'there are no kernels "{kernels}"', fix="Choose onnxruntime or reference.")
        self.entered: set[Graph] = set()
        """The graphs that have run."""
        self._program = program
        self._uses_reference = kernels == "reference"
        self._kernels = Kernels(program.opsets, is_safe=is_safe)
        self._arrays: dict[Constant, Any] = {}
        self._observe: Callable[[Node, list[Any]], None] | None = None
        self._intercept: Callable[[Node, list[Any], Apply], list[Any]] | None = None
        self._last_reads = cache(_last_reads)

    def run(
        self,
        feeds: Mapping[str, Any],
        observe: Callable[[Node, list[Any]], None] | None = None,
        intercept: Callable[[Node, list[Any], Apply], list[Any]] | None = None,
    ) -> list[Any]:
        """`observe` is given each node that has run, with its results.

        `intercept` gives the results of each node that has no body. It is handed the inputs and the usual way.
        """
        main, self._observe, self._intercept = self._program.main, observe, intercept
        stack = [self._activate(_Frame(main, _bind_feeds(main, feeds), None))]
        results: Any = None
        while stack:
            try:
                call = stack[-1].send(results)
            except StopIteration as stop:
                stack.pop()
                call = results = stop.value
            if isinstance(call, _Call):
                if len(stack) >= MAX_INTERPRETED_DEPTH:
                    raise LimitError(
                        f"calls nest deeper than the limit of {MAX_INTERPRETED_DEPTH:,}",
                        fix="See that the recursion ends, or make its calls tail calls.",
                    )
                stack.append(self._activate(_frame_for(call)))
                results = None
        return [_plain(value, port.type) for value, port in zip(results, main.ports)]

    def _activate(self, frame: _Frame) -> _Activation:
        graph = frame.graph
        self.entered.add(graph)
        nodes, last_reads = graph.nodes, self._last_reads(graph)
        for node in nodes:
            inputs = [self._look_up(value, frame) for value in node.inputs]
            if node.kind in (CALL, "If"):
                call = _Call(inputs[0], inputs[1:]) if node.kind == CALL else _Call(inputs[1 if inputs[0] else 2], ())
                if node is nodes[-1] and node.outputs == graph.outputs:
                    return call
                results = yield call
            elif node.op.bodies:
                results = yield from self._repeat(node, inputs)
            elif self._intercept is not None:
                results = self._intercept(node, inputs, self._apply)
            else:
                results = self._apply(node, inputs)
            if len(results) != len(node.outputs):
                raise RunError(f"a function gave {len(results)} values for {len(node.outputs)}", node=node.describe())
            frame.values.update(zip(node.outputs, results))
            if self._observe is not None:
                self._observe(node, results)
            for value in last_reads.get(node, ()):
                del frame.values[value]
        return [self._look_up(value, frame) for value in graph.outputs]

    def _look_up(self, value: Value, frame: _Frame) -> Any:
        if value is ABSENT:
            return None
        if isinstance(value, Constant):
            if value not in self._arrays:
                self._arrays[value] = value.numpy()
            return self._arrays[value]
        home: _Frame | None = frame
        if isinstance(value, Graph):
            # Frames that it cannot see are let go, or a loop of tail calls would keep every one.
            around = set(ancestors(value)) - {value}
            while home is not None and home.graph not in around:
                home = home.outer
            return _Closure(value, home)
        while home is not None and home.graph is not value.graph:
            home = home.outer
        if home is not None and value in home.values:
            return home.values[value]
        if home is not None and isinstance(value, Parameter) and value.default is not None:
            return self._look_up(value.default, home)
        raise RunError(f'"{value.name}" is read out of its scope', fix="Check the program with ir.verify.")

    def _apply(self, node: Node, inputs: list[Any]) -> list[Any]:
        op = node.op
        try:
            if op.kind in _PRIMITIVES:
                return [_PRIMITIVES[op.kind](*inputs, **op.attrs)]
            if is_builtin(op):
                return [builtin_step(node, range(len(inputs)), []).apply(*inputs)]
            arrays = [list(value) if isinstance(value, tuple | GrowingList) else value for value in inputs]
            if not self._uses_reference:
                try:
                    return self._kernels.run(op, arrays, node if has_own_stream(op) else None)
                except NoKernel:
                    pass
            return self._kernels.run_reference(op, arrays)
        except (KernelFailed, AttributeError, IndexError, TypeError, ValueError) as error:
            raise RunError(f"{op.name} failed: {error}", node=node.describe(), fix="Check the inputs.") from error

    def _repeat(self, node: Node, inputs: list[Any]) -> _Steps:
        if node.kind == "Scan" and self._program.opsets[""] >= FIRST_OPSET_WITH_PLAIN_SCAN:
            return _scan(node, inputs)
        if node.kind in ("Loop", "SequenceMap"):
            return _loop(node, inputs) if node.kind == "Loop" else _map(node, inputs)
        raise RunError(f"the interpreter does not know how {node.op.name} runs its body", node=node.describe())


def _last_reads(graph: Graph) -> dict[Node, list[Value]]:
    """By node, the results that are not needed once it has run. A closure may read what it captures at any time."""
    nodes = graph.nodes
    last = {value: node for node in nodes for value in node.inputs if value.producer and value.graph is graph}
    found: dict[Node, list[Value]] = {}
    for value, node in last.items():
        if all(map(graph.holds, value.users)):
            found.setdefault(node, []).append(value)
    return found


def _loop(node: Node, inputs: list[Any]) -> _Steps:
    limit, condition, *carried, body = inputs
    trip_shape, going_shape = counter_shapes(body.graph.parameters[len(body.bound) :])
    rows: list[list[Any]] = []
    trip = 0
    while (condition is None or condition.item()) and (limit is None or trip < limit.item()):
        counters = [np.full(trip_shape, trip, np.int64), np.ones(going_shape, bool)]
        condition, *results = yield _Call(body, counters + carried)
        carried, row = results[: len(carried)], results[len(carried) :]
        if row:
            rows.append(row)
        trip += 1
    return carried + _stacked(body.graph, rows, [(0, False)] * (node.op.results - len(carried)))


def _scan(node: Node, inputs: list[Any]) -> _Steps:
    scan, body = scan_layout(node), inputs[-1]
    states, rows = inputs[: scan.states], []
    columns = [
        np.moveaxis(array, axis, 0)[:: -1 if backwards else 1]
        for array, (axis, backwards) in zip(inputs[scan.states : -1], scan.inputs)
    ]
    for items in zip(*columns):
        results = yield _Call(body, states + [np.array(item) for item in items])
        states = results[: scan.states]
        rows.append(results[scan.states :])
    return states + _stacked(body.graph, rows, scan.outputs)


def _map(node: Node, inputs: list[Any]) -> _Steps:
    *given, body = inputs
    rows = []
    for trip in range(len(given[0])):
        rows.append((yield _Call(body, [value if isinstance(value, np.ndarray) else value[trip] for value in given])))
    return [[row[slot] for row in rows] for slot in range(node.op.results)]


def _stacked(body: Graph, rows: list[list[Any]], ways: list[tuple[int, bool]]) -> list[Any]:
    results = []
    for slot, (axis, reverse) in enumerate(ways, -len(ways)):
        declared = body.ports[slot].type  # With no trips, nothing else tells what an item is like.
        dtype, dims = declared[:2] if isinstance(declared, TensorType) else (0, None)
        shape = [size if isinstance(size, int) else 0 for size in dims or ()]
        items = [row[slot] for row in rows]
        results.append(stack(items, axis, bool(reverse), numpy_dtype(dtype) if dtype else "float32", shape))
    return results


_PRIMITIVES: dict[str, Callable[..., Any]] = {
    GET_ITEM: lambda items, index: items[index],
    MAKE_TUPLE: lambda *items: items,
    PARTIAL: lambda function, *arguments: _Closure(function.graph, function.frame, function.bound + arguments),
    SWITCH: lambda condition, if_true, if_false: if_true if condition else if_false,
    UNDEFINED: lambda: None,
    "Identity": lambda value: value,
}


def _frame_for(call: _Call) -> _Frame:
    function = call.function
    if not isinstance(function, _Closure):
        raise RunError("a value that is no function was called")
    graph, arguments = function.graph, [*function.bound, *call.arguments]
    if len(arguments) > len(graph.parameters) or any(p.default is None for p in graph.parameters[len(arguments) :]):
        raise RunError(f'"{graph.name}" takes {len(graph.parameters)} arguments, but was given {len(arguments)}')
    return _Frame(graph, dict(zip(graph.parameters, arguments)), function.frame)


def _bind_feeds(main: Graph, feeds: Mapping[str, Any]) -> dict[Value, Any]:
    parameters = {parameter.name: parameter for parameter in main.parameters}
    missing = [name for name, parameter in parameters.items() if name not in feeds and parameter.default is None]
    if wrong := [name for name in feeds if name not in parameters] or missing:
        cause = "missing" if wrong is missing else "unknown"
        raise RunError(f'the input "{wrong[0]}" is {cause}', fix=f"The inputs are: {list_names(parameters)}.")
    return {parameters[name]: _as_type(value, parameters[name].type) for name, value in feeds.items()}


def _as_type(value: Any, type_: Type | None) -> Any:
    """Plain Python numbers and lists take the declared element type. Arrays keep their own."""
    if isinstance(value, tuple) and not isinstance(type_, TensorType):
        items = type_.items if isinstance(type_, TupleType) else [None] * len(value)
        return tuple(map(_as_type, value, items))
    if isinstance(type_, TensorType) and type_.dtype and not isinstance(value, np.ndarray):
        return np.asarray(value, numpy_dtype(type_.dtype))
    return np.asarray(value) if isinstance(value, int | float | np.generic) else value


def _plain(value: Any, type_: Type | None = None) -> Any:
    if isinstance(value, tuple) and not isinstance(type_, SequenceType):
        return tuple(map(_plain, value))
    return list(map(_plain, value)) if isinstance(value, tuple | GrowingList) else value
