"""Whether a node has the inputs, outputs and attributes of its operator. Every later layer relies on that."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx import AttributeProto

from graphgear.core.graph import Graph, Node
from graphgear.operators.bodies import FIRST_OPSET_WITH_PLAIN_SCAN

_REQUIRED = onnx.defs.OpSchema.FormalParameterOption.Single


class Signatures:
    def __init__(self, opsets: Mapping[str, int]) -> None:
        self._opsets = opsets
        self._schemas: dict[tuple[str, str], Any] = {}
        self._attributes: dict[tuple[str, str], list[tuple[str, bool, int]]] = {}

    def fault(self, node: onnx.NodeProto, domain: str, attributes: Sequence[AttributeProto]) -> str | None:
        """An operator that onnx does not define has no faults."""
        key = (node.op_type, domain)
        if key not in self._schemas:
            self._learn(*key)
        schema, inputs = self._schemas[key], node.input[:]
        if schema is None:
            return None
        if not schema.min_input <= len(inputs) <= schema.max_input:
            return f"it cannot have {len(inputs)} inputs"
        if not schema.min_output <= len(node.output) <= schema.max_output:
            return f"it cannot have {len(node.output)} outputs"
        for slot in [slot for slot, name in enumerate(inputs) if not name]:
            parameter = schema.inputs[min(slot, len(schema.inputs) - 1)]
            if parameter.option == _REQUIRED:
                return f'its input "{parameter.name}" is missing'
        given = {attribute.name: attribute.type for attribute in attributes}
        for name, is_required, kind in self._attributes[key]:
            if given.get(name, None if is_required else kind) != kind:
                return f'its attribute "{name}" is {"of the wrong type" if name in given else "missing"}'
        return None

    def _learn(self, name: str, domain: str) -> None:
        version = self._opsets.get(domain, 0)
        schema: Any = onnx.defs.get_schema(name, version, domain) if onnx.defs.has(name, version, domain) else None
        self._schemas[name, domain] = schema
        formal = schema.attributes.items() if schema else ()
        self._attributes[name, domain] = [(key, wanted.required, int(wanted.type)) for key, wanted in formal]


def body_fault(node: Node, opset: int) -> str | None:
    given, results = len(node.arguments), node.op.results
    wanted = {
        "If": (0, results),
        "Loop": (given, results + 1),
        "Scan": (given if opset >= FIRST_OPSET_WITH_PLAIN_SCAN else given - 1, results),
        "SequenceMap": (given, results),
    }.get(node.kind)
    for role, body in zip(node.op.bodies, node.bodies):
        if wanted and isinstance(body, Graph):
            required = sum(parameter.default is None for parameter in body.parameters)
            if not required <= wanted[0] <= len(body.parameters) or len(body.outputs) != wanted[1]:
                return f"its {role} should have {wanted[0]} inputs and {wanted[1]} outputs"
    return None
