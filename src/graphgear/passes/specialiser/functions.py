"""Tuples, closures, calls and branches."""

from collections.abc import Callable, Sequence

from graphgear.core.graph import Node, Value
from graphgear.core.labels import Label, Port
from graphgear.core.op import CALL, FAIL, GET_ITEM, MAKE_TUPLE, PARTIAL, SWITCH, Op
from graphgear.core.op import UNDEFINED as UNDEFINED_OP
from graphgear.core.types import TensorType, Type
from graphgear.errors import ModelError, ShapeError
from graphgear.ir.edits import Edit
from graphgear.passes.specialiser.crossings import crossing_of, leaf_types, merge, put_together, take_apart
from graphgear.passes.specialiser.emitter import Emitter
from graphgear.passes.specialiser.virtual import UNDEFINED, Closure, Either, Function, Pack, known_integer, only_element
from graphgear.passes.specialiser.walk import CANNOT_RUN, Handler, Walk

_Arm = Callable[[Emitter], Sequence[Value]]


def _make_tuple(walk: Walk, node: Node, inputs: list[Value]) -> list[Value]:
    return [Pack(inputs)]


def _get_item(walk: Walk, node: Node, inputs: list[Value]) -> list[Value]:
    items, index = inputs[0], node.attrs["index"]
    if items is UNDEFINED:
        return [UNDEFINED]
    if not isinstance(items, Pack):
        return [walk.at(node).SequenceAt(items, index)]
    if not -len(items.items) <= index < len(items.items):
        raise ModelError(f"a tuple of {len(items.items)} has no item {index}", node=node.describe())
    return [items.items[index]]


def _undefined(walk: Walk, node: Node, inputs: list[Value]) -> list[Value]:
    return [UNDEFINED]


def _fail(walk: Walk, node: Node, inputs: list[Value]) -> None:
    raise ShapeError(node.attrs["message"], node=node.attrs["node"], fix=CANNOT_RUN)


def _partial(walk: Walk, node: Node, inputs: list[Value]) -> list[Value]:
    function, *arguments = inputs
    if isinstance(function, Closure):
        return [Closure(function.body, function.captures, walk.target, [*function.bound, *arguments])]
    if isinstance(function, Either):
        return [Either(function.condition, function.arms, walk.target, [*function.bound, *arguments])]
    raise ModelError(f'"{function.name}" is not a function', node=node.describe())


def _switch(walk: Walk, node: Node, inputs: list[Value]) -> list[Value]:
    condition, if_true, if_false = inputs
    if isinstance(if_true, Function) and known_integer(condition) is None:
        return [Either(condition, inputs[1:], walk.target)]
    return _branch(walk, node, condition, lambda _: [if_true], lambda _: [if_false])


def _call(walk: Walk, node: Node, inputs: list[Value]) -> list[Value]:
    # Only the calls of a model's own functions have an origin. Naming the others would make scopes grow for ever.
    return _invoke(walk, node, inputs[0], inputs[1:], node.name or (node.origin.names[0] if node.origin.names else ""))


def _if(walk: Walk, node: Node, inputs: list[Value]) -> list[Value]:
    return _invoke(walk, node, Either(inputs[0], inputs[1:], walk.target), [], "")


def _invoke(walk: Walk, node: Node, function: Value, arguments: Sequence[Value], scope: str) -> list[Value]:
    if not isinstance(function, Either):
        results = walk.call(function, arguments, scope=scope)
        if len(results) != node.op.results:
            raise ModelError(
                f'"{function.name}" returns {len(results)} values, not {node.op.results}', node=node.describe()
            )
        return results
    given = [*function.bound, *arguments]

    def arm(callee: Value) -> _Arm:
        return lambda out: _invoke(Walk(out, walk.state, None, walk.scope), node, callee, given, scope)

    return _branch(walk, node, function.condition, *map(arm, function.arms))


def _branch(walk: Walk, node: Node, condition: Value, if_true: _Arm, if_false: _Arm) -> list[Value]:
    decided = known_integer(condition)
    if decided is not None:  # The other arm is not looked into: it may be ill-shaped at this gear.
        return list((if_true if decided else if_false)(walk.out))
    label = walk.label(node)
    outs = [walk.out.nested(name) for name in ("then", "else")]
    outcomes = [_attempt(arm, out) for arm, out in zip((if_true, if_false), outs)]
    survivors = [(out, outcome) for out, outcome in zip(outs, outcomes) if not isinstance(outcome, ShapeError)]
    if not survivors:
        for out in outs:
            Edit().discard(out.graph)
        raise next(outcome for outcome in outcomes if isinstance(outcome, ShapeError))
    if len(survivors) == 2:
        arrivals = [[crossing_of(value, out.graph) for value in results] for out, results in survivors]
        crossings = list(map(merge, *arrivals))
    else:  # Every result must pass through the If, or the failure would be skipped.
        crossings = [crossing_of(value) for value in survivors[0][1]]
    types = leaf_types(crossings)
    for out, outcome in zip(outs, outcomes):
        if isinstance(outcome, ShapeError):
            leaves = fail_instead(out, outcome, condition, types, label)
        else:
            leaves = take_apart(out, outcome, crossings, label)
        out.graph.finish(leaves, [Port(value.name, type_) for value, type_ in zip(leaves, types)])
    if len(survivors) == 2:
        types = [_by_condition(condition, *each) for each in zip(types, *(out.graph.outputs for out in outs))]
    op = Op("If", None, len(types), ("then_branch", "else_branch"))
    like = node.outputs if len(types) == len(node.outputs) else ()
    results = walk.out.append(op, [condition, *(out.graph for out in outs)], label, like, types)
    return put_together(iter(results), crossings)


def _by_condition(condition: Value, common: Type, if_true: Value, if_false: Value) -> Type:
    """Where sizes decide the arm, a size in which the arms differ is still a formula."""
    chosen, dims = only_element(condition), [getattr(type_, "dims", None) for type_ in (if_true.type, if_false.type)]
    if chosen is None or not isinstance(common, TensorType) or common.dims is None or None in dims:
        return common
    return common._replace(dims=tuple(other + chosen * (one - other) for one, other in zip(*dims)))


def fail_instead(out: Emitter, error: ShapeError, trigger: Value, types: Sequence[Type], label: Label) -> list[Value]:
    """Make a body that cannot run at this gear into one that says so, should data ever choose it."""
    op = Op(FAIL, {"message": error.cause, "node": error.where.get("node", "")}, len(types))
    return out.graph.append(op, [trigger], label.derived("specialise"), (), types).outputs


def _attempt(arm: _Arm, out: Emitter) -> Sequence[Value] | ShapeError:
    try:
        return arm(out)
    except ShapeError as error:
        return error


HANDLERS: dict[str, Handler] = {
    CALL: _call,
    FAIL: _fail,
    GET_ITEM: _get_item,
    MAKE_TUPLE: _make_tuple,
    PARTIAL: _partial,
    SWITCH: _switch,
    UNDEFINED_OP: _undefined,
    "If": _if,
}
