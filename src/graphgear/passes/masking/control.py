"""Branches and loops under masks. One that a real size decides is kept, as if data decided it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from graphgear.base.stack import may_nest_deeply
from graphgear.core.graph import Graph, Node, Value
from graphgear.core.labels import Label, Port
from graphgear.core.op import FAIL, Op
from graphgear.core.types import TensorType, Type
from graphgear.errors import ShapeError
from graphgear.operators.bodies import scan_layout
from graphgear.operators.call import axis_in
from graphgear.operators.masks.buffers import Buffer, NoMaskRule
from graphgear.operators.masks.size_nodes import SizeNodes, one_if_unmet
from graphgear.passes.masking.domains import open_requirements
from graphgear.passes.masking.host_nodes import real_value
from graphgear.passes.masking.inner_sizes import InnerSize
from graphgear.passes.masking.masker import ControlRule, Masker
from graphgear.passes.masking.stacks import StackedResult, real_slices, stacks_of
from graphgear.passes.specialiser.symbols import Demand
from graphgear.passes.specialiser.virtual import only_element
from graphgear.passes.specialiser.walk import CANNOT_RUN
from graphgear.sizes.conditions import Requirement, at_most
from graphgear.sizes.expressions import Atom, Expr, symbol

_Arm = Callable[[Masker], Sequence[Value]]
_Check = tuple[Requirement, Demand]


def _if(masker: Masker, node: Node) -> Sequence[Value]:
    condition, domain = only_element(node.inputs[0]), masker.state.domain
    arms = [_run(body, [value.type for value in node.outputs]) for body in node.bodies]
    if condition is not None and domain.covers(condition):
        never, always = domain.extremes(condition)[1] == 0, domain.extremes(condition)[0] == 1
        if never or always:
            return arms[0](masker) if always else arms[1](masker)
    types = [masker.bounded(value.type) for value in node.outputs]
    return _branch(masker, masker.value_of(node.inputs[0]), arms, types, node.label, node.outputs)


def _run(body: Any, wanted: Sequence[Type | None]) -> _Arm:
    """A body that checks what its nodes require of the sizes, and gives what holds results of these types."""

    def arm(masker: Masker) -> Sequence[Value]:
        symbolic, types = masker.state.symbolic, [masker.bounded(type_) for type_ in wanted]
        required = symbolic.requirements.get(body, {}) if not body.find(FAIL) else {}
        inner = {atom: each for atom, each in symbolic.inner.items() if each.node.graph is body}
        own = {*inner, *(atom for atom, (value, _) in symbolic.elements.items() if value.graph is body)}
        before: list[_Check] = []
        after = [_within_gears(atom, each) for atom, each in inner.items() if each.gears and not masker.state.goes_on]
        for requirement, demand in open_requirements(symbolic, required, masker.state.domain).items():
            (before if own.isdisjoint(requirement.symbols) else after).append((requirement, demand))

        def results(each: Masker) -> Sequence[Value]:
            each.copy(body.nodes)
            held = [_as_buffer_for(each, value, type_) for value, type_ in zip(body.outputs, wanted)]
            return _checked(each, after, lambda _: held, types)

        return _checked(masker, before, results, types)

    return arm


def _within_gears(atom: Atom, inner: InnerSize) -> _Check:
    """In a body, an inner size has only its largest gear."""
    message = f'the inner size "{atom.text}" is past its largest gear, {inner.gears[-1]}'
    return Requirement((at_most(symbol(atom.text), inner.gears[-1]),), message), Demand(inner.node.describe(), message)


@may_nest_deeply
def _checked(masker: Masker, checks: Sequence[_Check], then: _Arm, types: Sequence[Type]) -> Sequence[Value]:
    if not checks:
        return then(masker)
    (requirement, demand), m = checks[0], masker.masks
    inner = {atom.text: atom for atom in masker.state.symbolic.inner}
    m.used |= requirement.symbols
    nodes = SizeNodes(masker.out, m.opset, lambda atom: masker.needed(inner.get(atom.text, atom)))
    fails = masker.out.Cast(nodes.of(one_if_unmet(requirement)), to=TensorProto.BOOL)
    failure = Op(FAIL, {"message": demand.message, "node": demand.node, "is_check": 1}, len(types))

    def failing(each: Masker) -> Sequence[Value]:
        return each.out.append(failure, [fails], masker.out.label, (), types)

    arms = [failing, lambda each: _checked(each, checks[1:], then, types)]
    return _branch(masker, fails, arms, types, masker.out.label)


def _as_buffer_for(masker: Masker, value: Value, type_: Any) -> Value:
    if not masker.has_buffer(type_):
        return real_value(masker, value)
    if not masker.has_buffer(value.type):
        raise NoMaskRule("data decides a size of one of its results")
    return masker.masks.fitted(masker.buffer_of(value), type_.dims).value


def _branch(
    masker: Masker,
    condition: Value,
    arms: Sequence[_Arm],
    types: Sequence[Type],
    label: Label,
    like: Sequence[Value] = (),
) -> Sequence[Value]:
    graphs = [_finished(_nested(masker, name), arm, types) for name, arm in zip(("then", "else"), arms)]
    op = Op("If", None, len(types), ("then_branch", "else_branch"))
    return masker.out.append(op, [condition, *graphs], label, like, types)


def _nested(masker: Masker, name: str) -> Masker:
    inner = Masker(masker.out.nested(name), masker.state, masker.control)
    inner.out.label = masker.out.label
    return inner


def _finished(masker: Masker, body: _Arm, types: Sequence[Type]) -> Graph:
    results = body(masker)
    masker.out.graph.finish(results, [Port(value.name, type_) for value, type_ in zip(results, types)])
    return masker.out.graph


def _fail(masker: Masker, node: Node) -> Sequence[Value]:
    if masker.out.graph.parent is None:
        raise ShapeError(node.attrs["message"], node=node.attrs["node"], fix=CANNOT_RUN)
    types = [masker.bounded(value.type) for value in node.outputs]
    return masker.out.append(node.op, [masker.value_of(node.inputs[0])], node.label, (), types)


def _entered(masker: Masker, body: Graph) -> tuple[Masker, list[Value]]:
    inner = _nested(masker, body.name)
    parameters: list[Value] = [inner.out.add_parameter(old.name, masker.bounded(old.type)) for old in body.parameters]
    masker.state.buffers.update({old: inner.adopt(old, new) for old, new in zip(body.parameters, parameters)})
    return inner, parameters


def _idling(
    body: Graph, wanted: Sequence[Any], is_real: Callable[[Masker], Value], passed: Sequence[Value], label: Label
) -> _Arm:
    """A loop that gathers items makes as many trips as its bound. Those past the real count only pass values on."""

    def trip(masker: Masker) -> Sequence[Value]:
        types: list[Any] = [masker.bounded(type_) for type_ in wanted]

        def idle(inner: Masker) -> Sequence[Value]:
            blanks = [(inner.masks.constant(0, t.dtype), np.array(t.shape, np.int64)) for t in types[len(passed) :]]
            return [*passed, *(inner.out.Expand(zero, shape) for zero, shape in blanks)]

        return _branch(masker, is_real(masker), [_run(body, wanted), idle], types, label)

    return trip


def _loop(masker: Masker, node: Node) -> Sequence[Value]:
    limit, condition, *initial, body = node.inputs
    assert isinstance(body, Graph)
    inner, parameters = _entered(masker, body)
    leading = [masker.value_of(limit), masker.value_of(condition)]
    carried = [_as_buffer_for(masker, value, old.type) for value, old in zip(initial, body.parameters[2:])]
    stacks = stacks_of(node, body, [0] * (node.op.results - len(initial)))
    wanted = _body_results(body, stacks)
    trip: _Arm = _run(body, wanted)
    count: Any = stacks[0].trips if stacks else None
    idles = isinstance(count, Expr) and all(masker.has_buffer(stack.result.type) for stack in stacks)
    if idles:
        real = masker.masks.number(count)
        leading = [masker.out.constant(masker.masks.bound(count)), masker.out.constant(True, bool)]
        working = _idling(body, wanted, lambda each: each.out.Less(parameters[0], real), parameters[1:], node.label)

        def trip(each: Masker) -> Sequence[Value]:
            return [parameters[1], *working(each)[1:]]  # The count already says when the body would have stopped.

    graph = _finished(inner, trip, [masker.bounded(type_) for type_ in wanted])
    return _appended(masker, node, node.op, [*leading, *carried, graph], stacks, idles=idles)


def _scan(masker: Masker, node: Node) -> Sequence[Value]:
    scan, body, m = scan_layout(node), node.inputs[-1], masker.masks
    assert isinstance(body, Graph)
    inner, parameters = _entered(masker, body)
    states = [
        _as_buffer_for(masker, value, old.type) for value, old in zip(node.inputs[: scan.states], body.parameters)
    ]
    scanned = list(zip(node.inputs[scan.states : -1], scan.inputs))
    stacks = stacks_of(node, body, [axis for axis, _ in scan.outputs])
    wanted = _body_results(body, stacks)
    body_types = [masker.bounded(type_) for type_ in wanted]
    along_trips = [*node.inputs[scan.states : -1], *(stack.result for stack in stacks)]
    are_buffers = all(masker.has_buffer(value.type) for value in along_trips)
    counts = {masker.buffer_of(value).sizes[axis] for value, (axis, _) in scanned} if are_buffers else set()
    if not any(masker.is_padded(TensorType(0, (count,))) for count in counts):
        slices = body.parameters[scan.states :]
        columns = [real_slices(masker, value, axis, one.type) for (value, (axis, _)), one in zip(scanned, slices)]
        graph = _finished(inner, _run(body, wanted), body_types)
        return _appended(masker, node, node.op, [*states, *columns, graph], stacks, idles=False)
    if len(counts) > 1:
        raise NoMaskRule("its inputs are not known to be equally long")
    (count,) = counts

    def forwards(buffer: Buffer, axis: int, is_reversed: bool) -> Value:
        axis = axis_in(axis, len(buffer.sizes))
        return (m.take(buffer, axis, count, lambda position: count - 1 - position) if is_reversed else buffer).value

    is_real = inner.out.add_parameter("is_real", TensorType(TensorProto.BOOL, ()))
    trip = _idling(body, wanted, lambda _: is_real, parameters[: scan.states], node.label)
    graph = _finished(inner, trip, body_types)
    columns = [forwards(masker.buffer_of(value), *way) for value, way in scanned]
    columns.append(masker.out.Less(m.positions(m.bound(count)), m.number(count)))
    op = node.op.with_attrs(
        num_scan_inputs=len(columns),
        scan_input_axes=[*(axis for axis, _ in scan.inputs), 0],
        scan_input_directions=None,
        scan_output_directions=None,
    )
    results = _appended(masker, node, op, [*states, *columns, graph], stacks, idles=True)
    gathered = map(masker.adopt, node.outputs[scan.states :], results[scan.states :])
    return [*results[: scan.states], *(forwards(buffer, *way) for buffer, way in zip(gathered, scan.outputs))]


def _body_results(body: Graph, stacks: Sequence[StackedResult]) -> list[Type | None]:
    return [*(port.type for port in body.ports[: len(body.ports) - len(stacks)]), *(stack.item for stack in stacks)]


def _appended(
    masker: Masker, node: Node, op: Op, inputs: list[Value], stacks: Sequence[StackedResult], *, idles: bool
) -> list[Value]:
    """The results of the masked loop. One that `idles` makes as many trips as its bound."""
    carried = node.op.results - len(stacks)
    types = [masker.bounded(value.type) for value in node.outputs[:carried]]
    types += [masker.bounded(stack.result.type) if idles else stack.type_after_real_trips(masker) for stack in stacks]
    results = masker.out.append(op, inputs, node.label, node.outputs, types)
    return [*results[:carried], *(stack.received(masker, value) for stack, value in zip(stacks, results[carried:]))]


CONTROL_RULES: dict[str, ControlRule] = {"If": _if, "Loop": _loop, "Scan": _scan, FAIL: _fail}
