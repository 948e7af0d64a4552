"""Masks are written with operators that old opsets lack, so such a program is moved to a newer one first."""

import numpy as np

from graphgear.core.analyses import all_nodes
from graphgear.core.graph import Node, Value, constant
from graphgear.core.op import Op
from graphgear.core.program import Program
from graphgear.errors import UsageError
from graphgear.ir.edits import Edit
from graphgear.operators.bodies import FIRST_OPSET_WITH_PLAIN_SCAN

MASKING_OPSET = 10
_WITHDRAWN = (
    "Affine", "Crop", "DynamicSlice", "GivenTensorFill", "GRUUnit", "ImageScaler", "ParametricSoftplus", "Scale",
    "ScaledTanh",
)  # fmt: skip


def raise_opset(program: Program) -> None:
    """After: the standard domain's opset is at least `MASKING_OPSET`, and every node means what it did.

    The operators that are not named here only gained types or attributes on the way.
    """
    opset = program.opsets.get("", MASKING_OPSET)
    if opset >= MASKING_OPSET:
        return
    with Edit() as edit:
        for node in list(all_nodes(program.main)):
            if _is_lost(node, opset):
                raise UsageError(
                    f"masks need opset {MASKING_OPSET}, and this node of opset {opset} has no equal there",
                    node=node.describe(),
                    fix="Convert the model with onnx.version_converter.",
                )
            if (newer := _newer_form(node)) is not None:
                edit.assign(node, "op", newer[0])
                edit.set_inputs(node, [*node.inputs, *newer[1]])
        edit.assign(program, "opsets", {**program.opsets, "": MASKING_OPSET})


def _is_lost(node: Node, opset: int) -> bool:
    if node.kind == "Dropout":  # Its mask was of floats.
        return any(mask.is_used for mask in node.outputs[1:])
    if node.kind == "BatchNormalization":
        return not node.attrs.get("spatial", 1)
    return node.kind in _WITHDRAWN or (node.kind == "Scan" and opset < FIRST_OPSET_WITH_PLAIN_SCAN)


def _newer_form(node: Node) -> tuple[Op, list[Value]] | None:
    """An op, and the operands that it takes in place of attributes."""
    op, attrs = node.op, node.attrs
    match node.kind:
        case "BatchNormalization":
            return op.with_attrs(spatial=None), []
        case "Slice":
            lists = [attrs[name] for name in ("starts", "ends", "axes") if name in attrs]
            return Op("Slice"), [constant(numbers, np.int64) for numbers in lists]
        case "TopK":
            return op.with_attrs(k=None), [constant([attrs["k"]], np.int64)]
        case "Upsample":
            scales: list[Value] = [constant(attrs["scales"], np.float32)] if "scales" in attrs else []
            return Op("Resize", {"mode": attrs.get("mode", "nearest")}), scales
    return None
