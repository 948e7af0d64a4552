"""Whether a node has the inputs, outputs and attributes of its operator. Every later layer relies on that."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import onnx
from onnx import AttributeProto

from graphgear.core.analyses import resolve_function
from graphgear.core.graph import ABSENT, Node, Value
from graphgear.core.op import Op
from graphgear.core.opsets import FIRST_OPSET_WITH_PLAIN_SCAN
from graphgear.core.protos import write_attribute
from graphgear.core.tensor import Tensor
from graphgear.core.types import OptionalType, SequenceType, TensorType, Type, dtype_name
from graphgear.operators.table import is_known

_REQUIRED = onnx.defs.OpSchema.FormalParameterOption.Single
_TAKES_ANY_ATTRIBUTE = ("LayerNormalization",)
_PLAIN_KINDS = {
    int: AttributeProto.INT,
    float: AttributeProto.FLOAT,
    str: AttributeProto.STRING,
    Tensor: AttributeProto.TENSOR,
}
_DEFINED_DOMAINS = frozenset(onnx.defs.C.schema_version_map())


class _Definition(NamedTuple):
    schema: Any
    inputs: list[Any]
    attributes: dict[str, tuple[bool, int]]
    """Whether each is required, and its kind."""
    defaults: Mapping[str, Any]


class Signatures:
    """The operators of some opsets. Each method gives what is wrong, or None, as it does for an unknown operator."""

    def __init__(self, opsets: Mapping[str, int]) -> None:
        self._opsets = opsets

    def absence(self, op: Op) -> str | None:
        """Runtimes define the other domains. graphgear knows a few operators that they add to ONNX's own."""
        if op.domain not in _DEFINED_DOMAINS:
            return None
        known, version = self._definition(op), self._opsets.get(op.domain, 0)
        if known is not None:
            return f"opset {version} has withdrawn {op.name}" if known.schema.deprecated else None
        if not onnx.defs.has(op.name, op.domain):
            return None if is_known(op) else f"ONNX has no operator {op.name}"
        later = range(version, onnx.defs.onnx_opset_version() + 1)
        since = next((opset for opset in later if onnx.defs.has(op.name, opset, op.domain)), None)
        return f"opset {version} has no {op.name}, which came with opset {since}"

    def fault(self, op: Op, arguments: Sequence[Value]) -> str | None:
        known = self._definition(op)
        if known is None:
            return None
        if not known.schema.min_input <= len(arguments) <= known.schema.max_input:
            return f"it cannot have {len(arguments)} inputs"
        if not known.schema.min_output <= op.results <= known.schema.max_output:
            return f"it cannot have {op.results} outputs"
        for value, formal in zip(arguments, known.inputs):
            if value is ABSENT and formal.option == _REQUIRED:
                return f'its input "{formal.name}" is missing'
        given = {name: _attribute_kind(value) for name, value in op.attrs.items()}
        given |= dict.fromkeys(op.bodies, AttributeProto.GRAPH)
        for name, (is_required, kind) in known.attributes.items():
            if given.get(name, None if is_required else kind) != kind:
                wanted = f"of the wrong type: it must be {AttributeProto.AttributeType.Name(kind).lower()}"
                return f'its attribute "{name}" is {wanted if name in given else "missing"}'
        return None

    def unknown_attribute(self, op: Op) -> str | None:
        known = self._definition(op)
        if known is None or op.kind in _TAKES_ANY_ATTRIBUTE:
            return None
        for name in (*op.attrs, *op.bodies):
            if name not in known.attributes and not name.startswith("__"):  # ONNX leaves those to runtimes.
                return (
                    f'it has no attribute "{name}" in this opset, only: {", ".join(sorted(known.attributes)) or "none"}'
                )
        return None

    def type_fault(self, op: Op, types: Sequence[Type | None]) -> str | None:
        """Of the inputs. Shapes are not looked at, and neither is a type that is not known."""
        known, first = self._definition(op), dict[str, Type | None]()
        if known is None or not known.inputs:
            return None
        for slot, type_ in enumerate(types):
            formal, name = _formal_at(known.inputs, slot), _schema_name(type_)
            if name is None:
                continue
            if name not in _allowed_types(known.schema, formal):
                return f'its input "{formal.name}" cannot be {_in_words(type_)}'
            peer = first.setdefault(formal.type_str, type_)
            if formal.is_homogeneous and _schema_name(peer) != name:
                return f"its inputs are {_short_name(peer)} and {_short_name(type_)}, but must be of one type"
        return None

    def result_fault(self, op: Op, types: Sequence[Type | None]) -> str | None:
        """The same for the results."""
        known = self._definition(op)
        if known is None:
            return None
        for slot, type_ in enumerate(types):
            formal, name = _formal_at(known.schema.outputs, slot), _schema_name(type_)
            if name is not None and name not in _allowed_types(known.schema, formal):
                return f'its result "{formal.name}" cannot be {_in_words(type_)}'
        return None

    def defaults(self, op: Op) -> Mapping[str, Any]:
        """The attributes that have a default, in the form that an `Op` holds them in."""
        known = self._definition(op)
        return {} if known is None else known.defaults

    def of_one_type(self, op: Op, slot: int, other: int) -> bool:
        """Whether two inputs must have the same element type."""
        known = self._definition(op)
        if known is None or not known.inputs:
            return False
        first, second = _formal_at(known.inputs, slot), _formal_at(known.inputs, other)
        return bool(first.type_str == second.type_str and first.is_homogeneous)

    def _definition(self, op: Op) -> _Definition | None:
        return _definition(op.name, op.domain, self._opsets.get(op.domain, 0))


def body_fault(node: Node, opset: int) -> str | None:
    given, results = len(node.arguments), node.op.results
    wanted = {
        "If": (0, results),
        "Loop": (given, results + 1),
        "Scan": (given if opset >= FIRST_OPSET_WITH_PLAIN_SCAN else given - 1, results),
        "SequenceMap": (given, results),
    }.get(node.kind)
    for role, function in zip(node.op.bodies, node.bodies):
        if wanted and (known := resolve_function(function)):
            body, parameters = known[0], known[0].parameters[len(known[1]) :]
            required = sum(parameter.default is None for parameter in parameters)
            if not required <= wanted[0] <= len(parameters) or len(body.outputs) != wanted[1]:
                return f"its {role} should have {wanted[0]} inputs and {wanted[1]} outputs"
    return None


@lru_cache(1024)
def _definition(name: str, domain: str, version: int) -> _Definition | None:
    if not onnx.defs.has(name, version, domain):
        return None
    schema: Any = onnx.defs.get_schema(name, version, domain)
    attributes = {key: (formal.required, int(formal.type)) for key, formal in schema.attributes.items()}
    given = {key: formal.default_value for key, formal in schema.attributes.items() if formal.default_value.type}
    defaults = Op(name, {key: onnx.helper.get_attribute_value(proto) for key, proto in given.items()}).attrs
    return _Definition(schema, list(schema.inputs), attributes, defaults)


def _formal_at(formals: Sequence[Any], slot: int) -> Any:
    """The last one may be variadic."""
    return formals[min(slot, len(formals) - 1)]


def _allowed_types(schema: Any, formal: Any) -> list[str]:
    """Of an input or a result. Its own field `types` cannot be read in onnx 1.20."""
    by_variable = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}
    return list(by_variable.get(formal.type_str, [formal.type_str]))


def _schema_name(type_: Type | None) -> str | None:
    """As schemas spell a type. None if it is not known."""
    if isinstance(type_, TensorType):
        return f"tensor({dtype_name(type_.dtype)})" if type_.dtype else None
    if isinstance(type_, SequenceType | OptionalType) and (item := _schema_name(type_.item)):
        return f"{'seq' if isinstance(type_, SequenceType) else 'optional'}({item})"
    return None


def _short_name(type_: Type | None) -> str | None:
    return dtype_name(type_.dtype) if isinstance(type_, TensorType) else _schema_name(type_)


def _in_words(type_: Type | None) -> str:
    return f"{'a tensor of' if isinstance(type_, TensorType) else 'of the type'} {_short_name(type_)}"


def _attribute_kind(value: Any) -> int:
    if type(value) in _PLAIN_KINDS:
        return _PLAIN_KINDS[type(value)]
    if isinstance(value, tuple) and set(map(type, value)) <= {int}:
        return AttributeProto.INTS
    try:
        return write_attribute("attribute", value).type
    except (TypeError, ValueError):  # A list of mixed kinds.
        return AttributeProto.UNDEFINED
