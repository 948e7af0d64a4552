"""Branches and loops under masks. One that a real size decides is kept, as if data decided it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from graphgear.base.stack import may_nest_deeply
from graphgear.core.graph import Graph, Node, Value
from graphgear.core.labels import Label, Port
from graphgear.core.op import FAIL, Op
from graphgear.core.types import TensorType, Type, is_static
from graphgear.errors import ShapeError
from graphgear.operators.bodies import scan_layout
from graphgear.operators.call import axis_in
from graphgear.operators.masks.buffers import Buffer, NoMaskRule
from graphgear.operators.masks.size_nodes import SizeNodes, one_if_unmet
from graphgear.passes.masking.domains import open_requirements
from graphgear.passes.masking.hosting import real_value
from graphgear.passes.masking.inner_sizes import InnerSize
from graphgear.passes.masking.masker import ControlRule, Masker
from graphgear.passes.specialiser.symbols import Demand
from graphgear.passes.specialiser.virtual import only_element
from graphgear.passes.specialiser.walk import CANNOT_RUN
from graphgear.sizes.conditions import Requirement, at_most
from graphgear.sizes.expressions import Atom, Size, symbol

_Arm = Callable[[Masker], Sequence[Value]]
_Check = tuple[Requirement, Demand]


def _if(masker: Masker, node: Node) -> Sequence[Value]:
    condition, domain = only_element(node.inputs[0]), masker.state.domain
    arms = [_run(body, [value.type for value in node.outputs]) for body in node.bodies]
    if condition is not None and domain.covers(condition):
        masker.masks.works_along(condition)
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
    m.works_along(*(size for left, _, right in requirement.any_of for size in (left, right)))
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


def _idling(body: Graph, is_real: Callable[[Masker], Value], passed: Sequence[Value], label: Label) -> _Arm:
    """A loop that gathers items makes as many trips as its bound. Those past the real count only pass values on."""
    wanted = [port.type for port in body.ports]

    def trip(masker: Masker) -> Sequence[Value]:
        types: list[Any] = [masker.bounded(type_) for type_ in wanted]
        if not all(map(is_static, types[len(passed) :])):
            raise NoMaskRule("the items that it gathers have no static shape")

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
    trip: _Arm = _run(body, [port.type for port in body.ports])
    count = _moving_count(masker, node.outputs[len(initial) :], [0])
    if count is not None:
        real = masker.masks.number(count)
        leading = [masker.out.constant(masker.masks.bound(count)), masker.out.constant(True, bool)]
        working = _idling(body, lambda each: each.out.Less(parameters[0], real), parameters[1:], node.label)

        def trip(each: Masker) -> Sequence[Value]:
            return [parameters[1], *working(each)[1:]]  # The count already says when the body would have stopped.

    graph = _finished(inner, trip, [masker.bounded(port.type) for port in body.ports])
    types = [masker.bounded(value.type) for value in node.outputs]
    return masker.out.append(node.op, [*leading, *carried, graph], node.label, node.outputs, types)


def _moving_count(masker: Masker, gathered: Sequence[Value], axes: Sequence[int]) -> Size | None:
    """The trips of a loop that gathers items, if a real size decides them."""
    dims: Any = gathered[0].type.dims if gathered and isinstance(gathered[0].type, TensorType) else None
    count = dims[axes[0]] if dims else 0
    return count if not isinstance(count, int) and masker.has_buffer(TensorType(0, (count,))) else None


def _scan(masker: Masker, node: Node) -> Sequence[Value]:
    scan, body, m = scan_layout(node), node.inputs[-1], masker.masks
    assert isinstance(body, Graph)
    inner, parameters = _entered(masker, body)
    states = [
        _as_buffer_for(masker, value, old.type) for value, old in zip(node.inputs[: scan.states], body.parameters)
    ]
    scanned = [masker.buffer_of(value) for value in node.inputs[scan.states : -1]]
    types: list[Any] = [masker.bounded(value.type) for value in node.outputs]
    body_types = [masker.bounded(port.type) for port in body.ports]
    counts = {buffer.sizes[axis] for buffer, (axis, _) in zip(scanned, scan.inputs) if buffer.sizes}
    if not any(masker.is_padded(TensorType(0, (count,))) for count in counts):
        graph = _finished(inner, _run(body, [port.type for port in body.ports]), body_types)
        return masker.out.append(
            node.op, [*states, *(b.value for b in scanned), graph], node.label, node.outputs, types
        )
    if len(counts) > 1:
        raise NoMaskRule("its inputs are not known to be equally long")
    (count,) = counts

    def forwards(buffer: Buffer, axis: int, is_reversed: bool) -> Value:
        axis = axis_in(axis, len(buffer.sizes))
        return (m.take(buffer, axis, count, lambda position: count - 1 - position) if is_reversed else buffer).value

    is_real = inner.out.add_parameter("is_real", TensorType(TensorProto.BOOL, ()))
    graph = _finished(inner, _idling(body, lambda _: is_real, parameters[: scan.states], node.label), body_types)
    columns = [forwards(buffer, *way) for buffer, way in zip(scanned, scan.inputs)]
    columns.append(masker.out.Less(m.positions(m.bound(count)), m.number(count)))
    op = node.op.with_attrs(
        num_scan_inputs=len(columns),
        scan_input_axes=[*(axis for axis, _ in scan.inputs), 0],
        scan_input_directions=None,
        scan_output_directions=None,
    )
    results = masker.out.append(op, [*states, *columns, graph], node.label, node.outputs, types)
    gathered = map(masker.adopt, node.outputs[scan.states :], results[scan.states :])
    return [*results[: scan.states], *(forwards(buffer, *way) for buffer, way in zip(gathered, scan.outputs))]


CONTROL_RULES: dict[str, ControlRule] = {"If": _if, "Loop": _loop, "Scan": _scan, FAIL: _fail}
