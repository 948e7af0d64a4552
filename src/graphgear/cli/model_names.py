"""What reading the flags needs to know of the model."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from graphgear.cli.name_parser import Names, bare
from graphgear.cli.shape_flags import Template
from graphgear.compiler.frontend.dimensions import DimensionIndex, declared_dimensions
from graphgear.compiler.frontend.subgraph import choose_inputs
from graphgear.compiler.frontend.switches import switch_inputs
from graphgear.core.analyses import all_nodes
from graphgear.core.types import TensorType
from graphgear.ir.finding import tensors_by_name, tensors_by_node
from graphgear.onnx_io.loading import load
from graphgear.passes.extraction import choose_outputs
from graphgear.plan.routes import Place


class ModelNames:
    def __init__(self, path: Path) -> None:
        self._program = load(path)
        self._graph = self._program.main

    def cut(self, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        """Call it before `inputs` or `dimensions` is read, which are then those of the tail."""
        if outputs:
            choose_outputs(self._graph, outputs)
        choose_inputs(self._program, inputs)

    @cached_property
    def inputs(self) -> Names:
        return Names(parameter.name for parameter in self._graph.parameters)

    @cached_property
    def dimensions(self) -> Names:
        return Names([*DimensionIndex(self._graph).places, *switch_inputs(self._graph)], ignore_case=True)

    @cached_property
    def tensors(self) -> Names:
        return Names([*tensors_by_name(self._graph), *tensors_by_node(self._graph)])

    def inner_size(self, typed: str) -> str:
        """TENSOR or TENSOR:AXIS as the model spells it. The tensor may be in a branch or a loop."""
        tensors = Names(value.name for node in all_nodes(self._graph) for value in node.outputs if value.name)
        if whole := tensors.find(typed):
            return whole
        tensor, _, axis = typed.rpartition(":")
        return f"{found}:{bare(axis)}" if (found := tensors.find(tensor)) else bare(typed)

    def derived_places(self) -> set[Place]:
        return {place for dimension in declared_dimensions(self._graph).derived for place in dimension.places}

    def declared_shapes(self) -> Template:
        return {
            parameter.name: [size if isinstance(size, int) else -1 for size in parameter.type.dims]
            for parameter in self._graph.parameters
            if isinstance(parameter.type, TensorType) and parameter.type.dims and parameter.default is None
        }
