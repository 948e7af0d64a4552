"""Rewrites that a file with branches needs for runtimes to load it and run it well."""

from functools import reduce

import numpy as np
from onnx import TensorProto

from graphgear.core.graph import ABSENT, Constant, Graph, Node, Value
from graphgear.core.labels import Label
from graphgear.core.op import FAIL
from graphgear.core.opsets import FIRST_OPSET_WITH_EXPAND
from graphgear.core.program import Program
from graphgear.core.types import SequenceType, TensorType, Type, dims_of, is_static, join, loosen
from graphgear.errors import ModelError
from graphgear.ir.builder import Builder
from graphgear.ir.edits import Edit

OUR_LABEL = Label("dispatch", scope="graphgear")
"""Each node that one file has beside those of its gears is called graphgear/..."""
FIRST_OPSET_WITH_UNEQUAL_BRANCHES = 11
_FIRST_OPSET_WITH_UNEQUAL_RANKS = 13  # Before it, a scalar and a result of unknown rank merge to a scalar.

_QUANTISING = ("QuantizeLinear", "com.microsoft.QuantizeLinear")
_DEQUANTISING = ("DequantizeLinear", "com.microsoft.DequantizeLinear")
_FUSED_THROUGH = ("Cast", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")


def spell_failures(program: Program) -> None:
    """Write each Fail as a lookup that is out of range, named so that the runtime's error gives the reason."""
    with Edit() as edit:
        for node in [node for graph in program.graphs for node in graph.find(FAIL)]:
            b = Builder.extending(node.graph).labelled(OUR_LABEL)
            # From the trigger, so that no optimiser can meet the error while it folds constants.
            outside = b.Add(b.Cast(b.Reshape(node.inputs[0], np.array([1])), to=TensorProto.INT64), 1)
            where = "on its sizes" if node.attrs.get("is_check") else "at this gear"
            reason = f"this branch cannot run {where}: {node.attrs['message']}, at {node.attrs['node']}"
            never = zero_or_refusal(b, outside, reason)
            for value in node.outputs:
                edit.replace_uses(value, _never_made(b, never, value.type))
            edit.remove(node)


def zero_or_refusal(b: Builder, excess: Value, reason: str) -> Value:
    """0, unless `excess` is above 0. ONNX has no assert, but runtimes name a lookup that is out of range."""
    return also_failing_on_openvino(b, b.Gather(np.array([0]), excess, name=reason), excess, reason)


def after_check(b: Builder, value: Value, zero: Value) -> Value:
    """The same value, for which `zero` must be computed first.

    By an If, as an optimiser drops a Reshape or a sum that it can tell to change nothing, and the check with it.
    """
    arms = [b.nested(name) for name in ("checked", "also_checked")]
    for arm in arms:
        same = arm.Identity(value)
        same.type = value.type
        arm.graph.finish([same])
    passed: Value = b.op("If", b.Equal(zero, 0), results=1, then_branch=arms[0], else_branch=arms[1])
    passed.type = value.type
    return passed


def also_failing_on_openvino(b: Builder, looked_up: Value, excess: Value, reason: str) -> Value:
    """The one element of `looked_up`, unless `excess` is above 0.

    OpenVINO answers a lookup that is out of range with 0, and trusts a Reshape that has only one open size.
    """
    square = b.Reshape(looked_up, b.Add(excess, [1, 1]), name=f"refused, as {reason}")
    checked: Value = b.ReduceMax(square, keepdims=0)
    return checked


def dequantised_weights(graph: Graph) -> list[Node]:
    """The nodes that dequantise what constants alone decide."""
    return [node for node in graph.find(*_DEQUANTISING) if _is_weight(node.inputs[0])]


def hoist_weights_of_float_products(program: Program) -> None:
    """Move to the root the dequantising of each weight by which a branch multiplies floats.

    onnxruntime fuses such a pair, and then refuses the file as the weight is not the branch's own. Any other weight is
    dequantised beside its reader, or onnxruntime would not see that the two make an integer kernel.
    """
    copies: dict[object, Value] = {}

    def in_root(value: Value) -> Value:
        if (node := value.producer) is None or node.graph is program.main:
            return value
        inputs = [in_root(source) for source in node.inputs]
        key = (node.op, *inputs)
        if key not in copies:
            copies[key] = copy = edit.add(program.main, node.op, inputs, node.label).output
            copy.name, copy.type = value.name, value.type
        return copies[key]

    with Edit() as edit:
        for node in [node for branch in program.graphs[1:] for node in dequantised_weights(branch)]:
            readers = [reader for reader in node.output.users if _leads_to_a_float_product(reader, node.output)]
            if readers and all(map(_is_weight, node.inputs)):
                edit.replace_uses(node.output, in_root(node.output), readers)
                _remove_if_unread(edit, node)


def hide_branch_sizes(program: Program) -> None:
    """Keep a runtime from inferring those sizes of an If's results that would mislead it.

    It allocates a result by the size that it infers, and where we know none, that size may be wrong. And an old If's
    branches may not be seen to differ in shape.
    """
    opset = program.opsets.get("", 0)
    for node in [node for graph in program.graphs for node in graph.find("If")]:
        branches = [body for body in node.bodies if isinstance(body, Graph)]
        for slot, values in enumerate(zip(*(branch.outputs for branch in branches))):
            common = reduce(join, [value.type for value in values])
            must_look_alike = not _can_merge(common, opset)
            for branch, value in zip(branches, values):
                shown = loosen(common if must_look_alike else value.type, keep_sizes=False)
                may_mislead = must_look_alike or (value.graph is branch and not is_static(value.type))
                if may_mislead and isinstance(shown, TensorType) and shown.dtype:
                    hidden = _hidden(Builder.extending(branch), value, shown, node.inputs[0], opset)
                    _set_result(branch, slot, hidden, shown)


def _can_merge(common: Type | None, opset: int) -> bool:
    """Whether the inference of this opset's If copes with results that have only so much in common."""
    if isinstance(common, TensorType) and common.dims is None:
        return opset >= _FIRST_OPSET_WITH_UNEQUAL_RANKS
    return opset >= FIRST_OPSET_WITH_UNEQUAL_BRANCHES or is_static(common)


def _hidden(b: Builder, value: Value, shown: TensorType, condition: Value, opset: int) -> Value:
    """The same value, of which inference can tell no size, and a rank only if `shown` has one."""
    dims = dims_of(value.type)
    if dims is None and opset < FIRST_OPSET_WITH_EXPAND:
        return value
    # Made from the condition, so that inference cannot tell that it is 0.
    zero = b.Mul(b.Cast(b.Reshape(condition, [1]), to=TensorProto.INT64), 0)
    if dims is None:
        same: Value = b.Expand(value, b.Tile(zero, zero))  # Broadcasts it with the shape of a scalar.
    else:
        rank = [len(dims)] if shown.dims is not None else b.Add(zero, len(dims))
        same = b.Reshape(value, b.Tile(zero, rank))  # Zeros copy every size.
    same.type = shown
    return same


def _set_result(branch: Graph, slot: int, value: Value, declared: Type) -> None:
    Edit().set_input(branch.result, slot, value)
    branch.ports = tuple(port._replace(type=declared) if at == slot else port for at, port in enumerate(branch.ports))


def _is_weight(value: Value) -> bool:
    """Whether it is a constant, or one that the model quantises as it runs."""
    if (node := value.producer) is None:
        return isinstance(value, Constant) or value is ABSENT
    return node.kind in _QUANTISING and all(isinstance(v, Constant) or v is ABSENT for v in node.inputs)


def _leads_to_a_float_product(reader: Node, weight: Value) -> bool:
    waiting = [(reader, weight)]
    for node, value in waiting:
        if node.kind in _FUSED_THROUGH:
            waiting += [(user, node.output) for user in node.output.users]
        elif node.kind in ("MatMul", "Gemm") and node.inputs[1] is value:
            maker = node.inputs[0].producer
            if maker is None or maker.kind not in _DEQUANTISING or maker.graph is not node.graph:
                return True
    return False


def _remove_if_unread(edit: Edit, node: Node) -> None:
    if node.graph.holds(node) and not node.output.is_used:
        makers = [value.producer for value in node.inputs if value.producer is not None]
        edit.remove(node)
        for maker in makers:
            _remove_if_unread(edit, maker)


def _never_made(b: Builder, never: Value, type_: Type | None) -> Value:
    """A value of a type, which depends on `never` so that the failure cannot be dropped as dead code."""
    item = type_.item if isinstance(type_, SequenceType) else type_
    if not isinstance(item, TensorType) or not item.dtype:
        raise ModelError(f"a branch that cannot run returns a {type_}", fix="Write a bundle, or pin what chooses it.")
    sizes = [size if isinstance(size, int) else 0 for size in item.dims or ()]
    single = b.Reshape(never, np.ones(len(sizes), np.int64))
    made: Value = b.Cast(b.Tile(single, np.array(sizes, np.int64)) if sizes else single, to=item.dtype)
    if isinstance(type_, SequenceType):
        made = b.SequenceConstruct(made)
    made.type = type_
    return made
