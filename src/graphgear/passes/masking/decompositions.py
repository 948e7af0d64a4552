"""Operators that have no mask rule of their own: those that ONNX defines by others, and those of the user's."""

from collections.abc import Collection, Mapping, Sequence

import onnx

from graphgear.core.graph import ABSENT, Node, Value
from graphgear.core.types import TensorType, is_static, without_symbols
from graphgear.ir.copier import ValueMap
from graphgear.operators.call import OpCall
from graphgear.operators.table import operator_of
from graphgear.passes.definitions import definition
from graphgear.passes.specialiser.virtual import Closure
from graphgear.passes.specialiser.walk import Handler, Walk

ElementwiseAxes = Mapping[str, Collection[int] | None]
"""By operator, the axes of its operands and results on which it treats each position alone. None means all."""

_DEFINED_BY_DEFINED = {"SoftmaxCrossEntropyLoss": ["NegativeLogLikelihoodLoss"]}


def elementwise_axes(given: ElementwiseAxes | Collection[str]) -> ElementwiseAxes:
    """An operator that is only named treats each position alone on all axes."""
    if isinstance(given, Mapping):
        return given
    return dict.fromkeys([given] if isinstance(given, str) else given)


def by_definition(kinds: Collection[str], opset: int) -> dict[str, Handler]:
    """Handlers that put ONNX's own definition in the place of such a node, where a size of its operands moves."""
    # A definition may use an operator that is itself only defined.
    kinds = {*kinds, *(inner for kind in kinds for inner in _DEFINED_BY_DEFINED.get(kind, ()))}
    schemas = [onnx.defs.get_schema(kind, opset) for kind in kinds if "." not in kind and onnx.defs.has(kind, opset)]
    return {
        schema.name: _spelled_out
        for schema in schemas
        if (schema.has_function or schema.has_context_dependent_function) and schema.name != "SequenceMap"  # type: ignore[attr-defined]
    }


def _spelled_out(walk: Walk, node: Node, inputs: list[Value]) -> Sequence[Value] | None:
    operator = operator_of(node.op)
    has_rule = operator.mask and not operator.prefers_definition(
        OpCall(node.op, inputs, opset=walk.out.knowledge.opset)
    )
    if has_rule or operator.rewrite or all(value is ABSENT or is_static(value.type) for value in inputs):
        return None
    body = definition(node.op, tuple(without_symbols(value.type) for value in inputs), walk.out.knowledge.opset)
    if body is None:
        return None
    walk.out.apply(node.op, inputs, walk.label(node))  # For its requirements. Nothing reads it.
    function = Closure(body, ValueMap(lambda value: value), None)
    given = [value for value in inputs if value is not ABSENT]
    results = iter(walk.call(function, given, scope=node.label.source_name))
    return [ABSENT if slot in node.op.omitted else next(results) for slot in range(node.op.results)]


def declared_elementwise(declared: ElementwiseAxes) -> dict[str, Handler]:
    """Handlers that give the results of such a node the sizes of its first operand on those axes."""

    def handler(walk: Walk, node: Node, inputs: list[Value]) -> Sequence[Value] | None:
        first, axes = inputs[0].type, declared[node.kind]
        if not isinstance(first, TensorType) or first.dims is None:
            return None
        given = node.inputs[0].type
        names = given.dims or () if isinstance(given, TensorType) else ()
        named = {name: size for name, size in zip(names, first.dims) if isinstance(name, str)}
        types = []
        for old in node.outputs:
            dtype, dims = old.type[:2] if isinstance(old.type, TensorType) else (0, None)
            as_declared = [
                named.get(n) if isinstance(n, str) else n if isinstance(n, int) else None for n in dims or ()
            ]
            sizes = list(first.dims) if axes is None else as_declared
            if axes is not None and dims is None:
                sizes = [None] * len(first.dims)
            for axis in axes or ():
                if -min(len(sizes), len(first.dims)) <= axis < min(len(sizes), len(first.dims)):
                    sizes[axis] = first.dims[axis]
            types.append(TensorType(dtype or first.dtype, tuple(sizes)))
        return walk.out.append(node.op, inputs, walk.label(node), node.outputs, types)

    return dict.fromkeys(declared, handler)
