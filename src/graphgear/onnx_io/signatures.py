"""Whether a node has the inputs, outputs and attributes of its operator. Every later layer relies on that."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx import AttributeProto

from graphgear.ir.core import Graph, Node

_OPTIONAL = onnx.defs.OpSchema.FormalParameterOption.Optional


class Signatures:
    def __init__(self, opsets: Mapping[str, int]) -> None:
        self._opsets = opsets
        self._schemas: dict[tuple[str, str], tuple[Any, dict[str, Any]] | None] = {}

    def fault(self, node: onnx.NodeProto, domain: str, attributes: Sequence[AttributeProto]) -> str | None:
        """An operator that onnx does not define has no faults."""
        name, version = node.op_type, self._opsets.get(domain, 0)
        if (name, domain) not in self._schemas:
            found = onnx.defs.get_schema(name, version, domain) if onnx.defs.has(name, version, domain) else None
            self._schemas[name, domain] = (found, found.attributes) if found else None
        known = self._schemas[name, domain]
        if known is None:
            return None
        (schema, formal), inputs = known, node.input[:]
        if not schema.min_input <= len(inputs) <= schema.max_input:
            return f"it cannot have {len(inputs)} inputs"
        if not schema.min_output <= len(node.output) <= schema.max_output:
            return f"it cannot have {len(node.output)} outputs"
        for slot in [slot for slot, given in enumerate(inputs) if not given]:
            parameter = schema.inputs[min(slot, len(schema.inputs) - 1)]
            # Exporters leave out the unused inputs of opset 11's Resize, and runtimes accept that.
            if parameter.option != _OPTIONAL and name != "Resize":
                return f'its input "{parameter.name}" is missing'
        kinds = {attribute.name: attribute.type for attribute in attributes}
        for key, wanted in formal.items():
            if (wanted.required and key not in kinds) or (key in kinds and kinds[key] != int(wanted.type)):
                return f'its attribute "{key}" is {"of the wrong type" if key in kinds else "missing"}'
        return None


def body_fault(node: Node, opset: int) -> str | None:
    given, results = len(node.arguments), node.op.results
    wanted = {
        "If": (0, results),
        "Loop": (given, results + 1),
        "Scan": (given - (opset < 9), results),
        "SequenceMap": (given, results),
    }.get(node.kind)
    for role, body in zip(node.op.bodies, node.bodies):
        if wanted and isinstance(body, Graph):
            required = sum(parameter.default is None for parameter in body.parameters)
            if not required <= wanted[0] <= len(body.parameters) or len(body.outputs) != wanted[1]:
                return f"its {role} should have {wanted[0]} inputs and {wanted[1]} outputs"
    return None
