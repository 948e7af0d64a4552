"""Blocks: the programs without control flow that a gear's code runs."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from graphgear.compiler.analysis.census import Census
from graphgear.core.graph import ABSENT, Constant, Graph, Node, Value
from graphgear.core.program import Program
from graphgear.core.types import TensorType
from graphgear.errors import ModelError
from graphgear.ir.copier import BodyCopier, ValueMap


@dataclass(frozen=True, eq=False)
class BlockProgram:
    """Its ports are its main graph's typed parameters and outputs. Partitions share it, so edit only a clone."""

    program: Program
    on_host: bool = False
    is_whole_gear: bool = False
    """Then its ports keep the model's names."""

    @cached_property
    def census(self) -> Census:
        return Census(self.program.main)


class Cutout(NamedTuple):
    """Some nodes as a program, and the values around them for which its ports stand."""

    program: Program
    inputs: list[Value]
    outputs: list[Value]


def cut_out(source: Program, graph: Graph, nodes: Sequence[Node], outputs: Sequence[Value] | None = None) -> Cutout:
    """Copy nodes of one of the source's graphs. By default the outputs are all their results that others read."""
    if with_bodies := [node for node in nodes if node.op.bodies]:
        raise ModelError(
            "a block cannot hold a subgraph, and this node's can be neither unrolled nor lowered",
            node=with_bodies[0].describe(),
            fix="Write one .onnx file instead of a bundle. For a Scan, convert the model to opset 9 or later.",
        )
    main, inputs = Graph(graph.name), []

    def as_input(value: Value) -> Value:
        if value is ABSENT or isinstance(value, Constant):
            return value
        if not isinstance(value.type, TensorType) or not value.type.dtype:
            raise ModelError(
                f'the value "{value.name}" must pass between blocks, but is no tensor of a known element type',
                fix="Write one .onnx file instead of a bundle.",
            )
        inputs.append(value)
        return main.add_parameter(value.name, value.type)

    copier = BodyCopier(main, ValueMap(as_input))
    copier.copy(nodes)
    if outputs is None:
        inside = set(nodes)
        outputs = [value for node in nodes for value in node.outputs if not inside.issuperset(value.users)]
    main.finish([copier.values[value] for value in outputs])
    return Cutout(dataclasses.replace(source, main=main), inputs, list(outputs))
