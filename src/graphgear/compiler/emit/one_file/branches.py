"""The Ifs of a one-file output: one for each gear, and for each variant of a section.

They stand side by side, because onnxruntime shares packed weights between siblings but not down a nest. Each passes on
the results of the one before it when it is not chosen.
"""

from collections.abc import Collection, Mapping, Sequence
from functools import reduce

import numpy as np

from graphgear.compiler.emit.one_file.choice import Choice
from graphgear.compiler.emit.one_file.dispatch import Dispatch
from graphgear.core.graph import Graph, Value, constant
from graphgear.core.labels import Port
from graphgear.core.opsets import FIRST_OPSET_WITH_SEQUENCE_IDENTITY
from graphgear.core.types import SequenceType, TensorType, Type, dims_of, is_static, join, loosen, numpy_dtype
from graphgear.errors import ModelError
from graphgear.ir.builder import Builder
from graphgear.ir.clones import append_body
from graphgear.passes.masking.sections import Section


def add_branches(
    root: Builder, dispatch: Dispatch, gears: Sequence[Sequence[Section]], opset: int, unneeded: Collection[str]
) -> dict[str, Value]:
    """Return, by name, what the chosen gear's sections give. The gear itself is just the first choice."""
    values: dict[str, Value] = {}
    inner_gears: dict[tuple[int, str], dict[int, Value]] = {}  # For each gear of an inner size, whether it is chosen.
    for depth in range(max(map(len, gears))):
        sections = {gear: each[depth] for gear, each in enumerate(gears) if depth < len(each)}
        conditions: dict[Graph, list[Value]] = {}
        names: dict[Graph, str] = {}
        for gear, section in sections.items():
            for sizes, variant in section.variants.items():
                inner = [inner_gears[gear, name][size] for name, size in zip(section.chosen_by, sizes)]
                conditions.setdefault(variant.main, []).append(reduce(root.And, inner, dispatch.choice.is_chosen(gear)))
                names.setdefault(variant.main, "_".join([f"gear{gear + 1}", *map(str, sizes)]))
        inputs = {**values, **dispatch.inputs}
        # Small outputs first, as each If that is not chosen copies the one before it.
        for graph in sorted(conditions, key=_output_bytes):
            ports = {port.name: port for port in graph.ports if port.name not in unneeded}
            branch = _Branch(root, graph, names[graph], list(ports.values()))
            values |= branch.add(reduce(root.Or, conditions[graph]), inputs, values, opset)
        for gear, section in sections.items():
            for name, found in section.finds.items():
                choice = Choice.of_inner_size(root, values[name], found.name, found.gears)
                inner_gears[gear, name] = {size: choice.is_chosen(index) for index, size in enumerate(found.gears)}
    return values


class _Branch:
    def __init__(self, root: Builder, graph: Graph, name: str, ports: list[Port]) -> None:
        self._root, self._graph, self._name, self._ports = root, graph, name, ports

    def add(
        self, condition: Value, inputs: Mapping[str, Value], earlier: Mapping[str, Value], opset: int
    ) -> dict[str, Value]:
        root, graph, ports = self._root, self._graph, self._ports
        if not ports:
            return {}
        chosen, other = Graph(self._name, root.graph), root.nested(f"not_{self._name}")
        outputs = dict(zip(graph.ports, append_body(graph, chosen, _sized_inputs(chosen, inputs, graph))))
        types = [_without_claimed_rank(port.type, outputs[port]) for port in ports]
        chosen.finish([outputs[port] for port in ports], [Port(port.name, type_) for port, type_ in zip(ports, types)])
        passed = [earlier.get(port.name) or _placeholder(other, port, opset) for port in ports]
        other.graph.finish(passed)
        made = root.op("If", condition, name=self._name, results=len(ports), then_branch=chosen, else_branch=other)
        results = made if isinstance(made, list) else [made]
        for value, before, type_ in zip(results, passed, types):
            value.type = loosen(join(type_, before.type), keep_sizes=False)
        return {port.name: value for port, value in zip(ports, results)}


def _sized_inputs(branch: Graph, inputs: Mapping[str, Value], gear: Graph) -> list[Value]:
    """The root's values, declared with a gear's sizes. From free sizes, ONNX infers 0 for some of Attention's."""
    b, sized = Builder.extending(branch), []
    for parameter in gear.parameters:
        value = inputs[parameter.name]
        if parameter.is_used and is_static(parameter.type) and not is_static(value.type):
            value = b.Identity(value)
            value.name, value.type = parameter.name, parameter.type
        sized.append(value)
    return sized


def _without_claimed_rank(declared: Type | None, value: Value) -> Type | None:
    """A rank that only the model's declaration gives need not hold for every request."""
    has_rank = dims_of(value.type) is not None
    return TensorType(declared.dtype) if isinstance(declared, TensorType) and not has_rank else declared


def _output_bytes(graph: Graph) -> int:
    return sum(port.type.nbytes or 0 for port in graph.ports if isinstance(port.type, TensorType))


def _placeholder(builder: Builder, port: Port, opset: int) -> Value:
    """What the first If gives when it is not chosen. OpenVINO needs it to have the right rank, and an element."""
    type_ = port.type
    if isinstance(type_, TensorType) and type_.dtype:
        dtype = numpy_dtype(type_.dtype)
        return constant(np.full((1,) * len(type_.dims or ()), "" if dtype.hasobject else 0, dtype))
    item = type_.item if isinstance(type_, SequenceType) else None
    if isinstance(item, TensorType) and opset >= FIRST_OPSET_WITH_SEQUENCE_IDENTITY:
        empty: Value = builder.SequenceEmpty(dtype=item.dtype)
        empty.type = SequenceType(TensorType(item.dtype))
        return empty
    raise ModelError(
        f'the output "{port.name}" is a {type_}, which an If cannot pass on at opset {opset}',
        fix="Write a bundle or one gear a file, or choose other outputs with --out-nodes.",
    )
