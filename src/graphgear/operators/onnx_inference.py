"""Asking onnx for the output types of one node."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import onnx

from graphgear.core.graph import ABSENT, Constant
from graphgear.core.protos import read_type, write_node, write_tensor, write_type
from graphgear.core.tensor import Tensor
from graphgear.core.types import UNKNOWN, Dim, Type, known_elements, map_dims
from graphgear.operators.call import MAX_OPERAND_BYTES, OpCall
from graphgear.operators.table import operator_of
from graphgear.sizes.expressions import Expr


class OnnxObjects(Exception):
    """onnx takes the node for wrong."""


class OnnxInference:
    def __init__(self, opsets: Mapping[str, int]) -> None:
        self._opsets = opsets
        self._schemas: dict[str, Any] = {}
        # Building protos costs more than the inference that reads them.
        self._node_proto = cache(write_node)
        self._type_proto = cache(write_type)

    def output_types(self, call: OpCall) -> list[Type]:
        """onnx carries a named size from an input to an output, so each expression goes in under a name."""
        op, schema = call.op, self._schema(call)
        if schema is None:
            return [UNKNOWN] * op.results
        inputs = tuple(["" if value is ABSENT else f"input{slot}" for slot, value in enumerate(call.inputs)])
        outputs = tuple(["" if slot in op.omitted else f"output{slot}" for slot in range(op.results)])
        names: dict[Dim, str] = {}

        def named(size: Dim) -> Dim:
            return names.setdefault(size, f"size{len(names)}") if isinstance(size, Expr) else size

        types, data = {}, {}
        for slot, name in enumerate(inputs):
            if name:
                types[name] = self._type_proto(map_dims(call.types[slot], named))
                if (known := known_operand(call, slot)) is not None:
                    data[name] = write_tensor(known)
        opsets = [onnx.helper.make_opsetid(domain, version) for domain, version in self._opsets.items()]
        node = self._node_proto(op, inputs, outputs)
        try:
            found = onnx.shape_inference.infer_node_outputs(schema, node, types, data, None, opsets)
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError) as error:
            raise OnnxObjects from error
        sizes = {name: size for size, name in names.items()}

        def unnamed(size: Dim) -> Dim:
            return sizes.get(size) if isinstance(size, str) else size

        return [(map_dims(read_type(found[name]), unnamed) if name in found else None) or UNKNOWN for name in outputs]

    def _schema(self, call: OpCall) -> Any:
        op = call.op
        if op.kind not in self._schemas:
            version = self._opsets.get(op.domain, 1)
            is_known = onnx.defs.has(op.name, version, op.domain)
            self._schemas[op.kind] = onnx.defs.get_schema(op.name, version, op.domain) if is_known else None
        return self._schemas[op.kind]


def known_operand(call: OpCall, slot: int) -> Tensor | None:
    """An operand's value, if the node's types may depend on it."""
    value = call.inputs[slot]
    if isinstance(value, Constant) and (value.type.elements is not None or slot in operator_of(call.op).sizing):
        return value.tensor if value.tensor.nbytes <= MAX_OPERAND_BYTES else None
    return None if known_elements(value.type) is None else Tensor.of_elements(call.types[slot])
