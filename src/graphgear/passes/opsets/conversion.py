"""Each node is taken through the versions of its operator, one step at a time, until it stands in the target."""

import copy
from collections.abc import Sequence
from typing import Self

import onnx

from graphgear.core.graph import ABSENT, Graph, Node, Value, without_trailing_gaps
from graphgear.core.labels import NO_LABEL, Label
from graphgear.core.op import Op
from graphgear.core.program import DEFAULT_OPSET, Program
from graphgear.core.types import without_symbols
from graphgear.errors import ModelError, UsageError
from graphgear.ir.builder import Builder
from graphgear.ir.copier import BodyCopier, ValueMap
from graphgear.ir.edits import Edit
from graphgear.ir.replacing import take_over
from graphgear.ir.typed import result_types
from graphgear.operators.signatures import Signatures
from graphgear.passes.definitions import definition
from graphgear.passes.opsets import rules
from graphgear.passes.opsets.onnx_converter import converted_by_onnx
from graphgear.passes.opsets.schemas import Inexpressible, next_change, schema_at
from graphgear.passes.type_inference import infer_types

_OLDEST_TARGET_BELOW = 11
"""Older opsets leave negative indices undefined, and only a run could tell that a model has none."""
_NEWEST_REVIEWED = 25
"""Up to here a version that has no rule only adds types, inputs or attributes, but for the operators below."""
_CHANGED_IN_MEANING = frozenset({"Attention", "DFT", "GroupNormalization"})
_FIRST_OPSET_WITHOUT_EXPERIMENTS = 10
_EXPERIMENTS = (
    "Affine", "Crop", "DynamicSlice", "GivenTensorFill", "GRUUnit", "ImageScaler", "ParametricSoftplus", "Scale",
    "ScaledTanh",
)  # fmt: skip


def convert_opset(program: Program, opset: int) -> None:
    """Rewrite the standard operators, in bodies too, for a newer or an older opset. No weight is read.

    An operator that the opset lacks is spelled out in others. A node that has no form there raises `ModelError`, and
    the program is left as it was.
    """
    source = program.opsets.get("", DEFAULT_OPSET)
    _require_reachable(source, opset)
    if opset == source:
        return
    with Edit() as edit:
        nodes = [node for graph in program.graphs for node in graph.nodes]
        if any(value.type is None for node in nodes for value in node.outputs):
            infer_types(program)
        for node in nodes:
            if source < _FIRST_OPSET_WITHOUT_EXPERIMENTS <= opset and (reason := _why_left_behind(node)):
                raise _refusal(node, source, opset, reason)
            if not node.op.domain and schema_at(node.kind, source) and next_change(node.kind, source, opset):
                _convert(edit, node, source, opset)
        edit.assign(program, "opsets", program.opsets | {"": opset})
        edit.assign(program, "header", _header_for(program, is_raised=opset > source))


def _require_reachable(source: int, target: int) -> None:
    oldest, newest = min(source, _OLDEST_TARGET_BELOW), onnx.defs.onnx_opset_version()
    if not isinstance(target, int) or not oldest <= target <= newest:
        raise UsageError(
            f"a model of opset {source} cannot be converted to opset {target!r}",
            fix=f"Give a number from {oldest} to {newest}, the newest that the installed onnx knows.",
        )


def _header_for(program: Program, *, is_raised: bool) -> bytes:
    """A runtime that knows only an old opset knows only the old versions of the file format, too."""
    header = onnx.ModelProto.FromString(program.header)
    if header.ir_version:
        opsets = [onnx.helper.make_opsetid(domain, version) for domain, version in program.opsets.items()]
        needed = onnx.helper.find_min_ir_version_for(opsets, ignore_unknown=True)
        header.ir_version = max(header.ir_version, needed) if is_raised else min(header.ir_version, needed)
    return header.SerializeToString()


def _convert(edit: Edit, node: Node, source: int, target: int) -> None:
    converter = _Converter(node, source, target)
    try:
        results = converter.apply(node.op, node.inputs)
        made, types = converter.made, [value.type for value in node.outputs]
        is_same_operator = len(made) == 1 and made[0].kind == node.kind
        if is_same_operator and (fault := Signatures({"": target}).result_fault(node.op, types)):
            raise Inexpressible(fault)
    except Inexpressible as reason:
        raise _refusal(node, source, target, str(reason)) from None
    if len(made) == 1 and made[0].outputs == list(results) and len(results) == len(node.outputs):
        if (made[0].op, made[0].inputs) != (node.op, node.inputs):
            edit.assign(node, "op", made[0].op)
            edit.set_inputs(node, made[0].inputs)
        edit.remove(made[0])
    else:
        take_over(edit, [node], made, {old: new for old, new in zip(node.outputs, results) if old.is_used})


def _fault_in(opset: int, op: Op, inputs: Sequence[Value]) -> str | None:
    signatures, arguments = Signatures({"": opset}), inputs[: len(inputs) - len(op.bodies)]
    return (
        signatures.unknown_attribute(op)
        or signatures.fault(op, arguments)
        or signatures.type_fault(op, [value.type for value in arguments])
    )


def _why_left_behind(node: Node) -> str | None:
    """What runtimes take up to opset 9 only, and onnx's converter does not notice."""
    if node.kind in _EXPERIMENTS:
        return "it was withdrawn"
    has_mask = node.kind == "Dropout" and any(mask.is_used for mask in node.outputs[1:])
    return "its mask is of booleans there" if has_mask else None


def _refusal(node: Node, source: int, target: int, reason: str) -> ModelError:
    return ModelError(
        f"{node.op.name} cannot be converted from opset {source} to {target}: {reason}",
        node=node.describe(),
        fix="Choose an opset nearer to the model's own, or replace the node first.",
    )


class _Converter(Builder):
    """Takes nodes as `opset` spells them, and adds them as the target does."""

    def __init__(self, node: Node, opset: int, target: int) -> None:
        self.graph = node.graph
        self.label = node.label.derived("convert_opset")
        self.made: list[Node] = []
        self._opset = opset
        self._target = target

    def apply(
        self, op: Op, inputs: list[Value], label: Label = NO_LABEL, like: Sequence[Value] = ()
    ) -> Sequence[Value]:
        inputs = without_trailing_gaps(inputs)
        there = schema_at(op.kind, self._target)
        if self._target < self._opset and (there is None or there.deprecated):
            return self._spell_out(op, inputs)
        other = next_change(op.kind, self._opset, self._target)
        if other is None:
            return self._add(op, inputs)
        return self._step_up(op, inputs, other) if other > self._opset else self._step_down(op, inputs, other)

    def _at(self, opset: int) -> Self:
        converter = copy.copy(self)
        converter._opset = opset
        return converter

    def _step_up(self, op: Op, inputs: list[Value], newer: int) -> Sequence[Value]:
        if rule := rules.UPWARDS.get((op.kind, newer)):
            return rule(self._at(newer), op, inputs)
        return self._at(newer).apply(op, inputs) if op.bodies else self._ask_onnx(op, inputs, newer)

    def _step_down(self, op: Op, inputs: list[Value], older: int) -> Sequence[Value]:
        if rule := rules.DOWNWARDS.get((op.kind, older + 1)):
            return rule(self._at(older), op, inputs)
        if not op.bodies and (older >= _NEWEST_REVIEWED or op.kind in _CHANGED_IN_MEANING):
            return self._ask_onnx(op, inputs, older)
        added = [name for name in op.attrs if name not in schema_at(op.kind, older).attributes]
        defaults = Signatures({"": older + 1}).defaults(op)
        plain = op.with_attrs(**{name: None for name in added if op.attrs[name] == defaults.get(name)})
        fault = _fault_in(older, plain, inputs)
        if fault is None:
            return self._at(older).apply(plain, inputs)
        if op.kind not in ("Pad", "Resize"):  # onnx can do without their lists of axes.
            raise Inexpressible(fault)
        return self._ask_onnx(op, inputs, older)

    def _ask_onnx(self, op: Op, inputs: list[Value], other: int) -> Sequence[Value]:
        start = other - 1 if other > self._opset else other + 1
        return self._at(other)._follow(converted_by_onnx(op, inputs, start, other), op, inputs)

    def _spell_out(self, op: Op, inputs: list[Value]) -> Sequence[Value]:
        if rule := rules.SPELLED_OUT.get(op.kind):
            return rule(self._at(rules.SPELLING_OPSET), op, inputs)
        types = tuple(without_symbols(value.type) for value in inputs)
        is_typed = all(type_ or value is ABSENT for type_, value in zip(types, inputs))
        body = definition(op, types, self._opset) if is_typed and not op.bodies else None
        if body is None:
            raise Inexpressible(f"there is no {op.name} there, and ONNX does not define this one by other operators")
        return self._follow(body, op, inputs)

    def _follow(self, body: Graph, op: Op, inputs: list[Value]) -> list[Value]:
        """Add the nodes of a graph that stands for `op`, and has neither its absent inputs nor its omitted results."""
        results = iter(_ConvertingCopier(self).inline(body, [value for value in inputs if value is not ABSENT]))
        return [ABSENT if slot in op.omitted else next(results) for slot in range(op.results)]

    def _add(self, op: Op, inputs: list[Value]) -> Sequence[Value]:
        if fault := _fault_in(self._target, op, inputs):
            raise Inexpressible(fault)
        node = Edit().add(self.graph, op, inputs, self.label)
        for value, type_ in zip(node.outputs, result_types(op, inputs, {"": self._target})):
            value.type = type_
        self.made.append(node)
        return node.outputs


class _ConvertingCopier(BodyCopier):
    """Hands each node of a body to a converter, and inlines the functions that the body calls."""

    def __init__(self, converter: _Converter) -> None:
        super().__init__(converter.graph, ValueMap(lambda value: value))
        self._converter = converter

    def inline(self, body: Graph, arguments: Sequence[Value]) -> list[Value]:
        self.values.update(zip(body.parameters, arguments))
        return self.copy_body(body)

    def emit(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node.op.bodies:
            raise Inexpressible(f"its definition needs the operator {node.op.name}")
        if inputs and isinstance(inputs[0], Graph):
            return _ConvertingCopier(self._converter).inline(inputs[0], inputs[1:])
        return self._converter.apply(node.op, inputs)
