"""Rewrites that a file with branches needs for runtimes to load it."""

import numpy as np
from onnx import TensorProto

from graphgear.core.graph import ABSENT, Constant, Node, Value
from graphgear.core.op import FAIL
from graphgear.core.program import Program
from graphgear.core.types import SequenceType, TensorType, Type
from graphgear.errors import ModelError
from graphgear.ir.builder import Builder
from graphgear.ir.edits import Edit


def spell_failures(program: Program) -> None:
    """Write each Fail as a lookup that is out of range, named so that the runtime's error gives the reason."""
    with Edit() as edit:
        for node in [node for graph in program.graphs for node in graph.find(FAIL)]:
            b = Builder.extending(node.graph)
            # From the trigger, so that no optimiser can meet the error while it folds constants.
            outside = b.Add(b.Cast(b.Reshape(node.inputs[0], np.array([1])), to=TensorProto.INT64), 1)
            reason = f"this branch cannot run at this gear: {node.attrs['message']}, at {node.attrs['node']}"
            never = b.Gather(np.array([0]), outside, name=reason)
            for value in node.outputs:
                edit.replace_uses(value, _never_made(b, never, value.type))
            edit.remove(node)


def hoist_dequantised_weights(program: Program) -> None:
    """onnxruntime refuses a branch that dequantises an outer weight and multiplies by it. So the root does it."""
    hoisted: dict[object, Node] = {}
    with Edit() as edit:
        for node in [node for graph in program.graphs[1:] for node in graph.find("DequantizeLinear")]:
            if all(isinstance(value, Constant) or value is ABSENT for value in node.inputs):
                key = (node.op, *node.inputs)
                if key not in hoisted:
                    hoisted[key] = edit.add(program.main, node.op, node.inputs, node.label)
                    hoisted[key].output.name, hoisted[key].output.type = node.output.name, node.output.type
                edit.replace_uses(node.output, hoisted[key].output)
                edit.remove(node)


def _never_made(b: Builder, never: Value, type_: Type | None) -> Value:
    """A value of a type, which depends on `never` so that the failure cannot be dropped as dead code."""
    item = type_.item if isinstance(type_, SequenceType) else type_
    if not isinstance(item, TensorType) or not item.dtype:
        raise ModelError(f"a branch that cannot run returns a {type_}", fix="Write a bundle, or pin what chooses it.")
    sizes = [size or 0 for size in item.dims or ()]
    single = b.Reshape(never, np.ones(len(sizes), np.int64))
    made: Value = b.Cast(b.Tile(single, np.array(sizes, np.int64)) if sizes else single, to=item.dtype)
    if isinstance(type_, SequenceType):
        made = b.SequenceConstruct(made)
    made.type = type_
    return made
