"""A quantised program that rounds as another right implementation might.

Two of them differ by a step here and there, and each such step moves roundings in later layers. So only a run can
tell how far apart their answers may end.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from onnx import TensorProto

from graphgear.core.graph import Constant, Node, Value
from graphgear.core.program import Program
from graphgear.core.types import Array, TensorType
from graphgear.ir.builder import Builder
from graphgear.ir.clones import clone
from graphgear.ir.edits import Edit
from graphgear.passes.qdq.grids import QUANTISE, Grid, grid_of
from graphgear.passes.type_inference import infer_types
from graphgear.probing.reference import Run, run_program

DITHER_INPUT = "graphgear_dither"
_MOST_DITHER = 0.49
"""In steps. What lies on a step stays there, as a mask's zeros and ones must."""


def is_quantised(program: Program) -> bool:
    """Whether it rounds any activation to integers. The types must be known."""
    return bool(_quantisers(program))


def with_dither(program: Program) -> Program:
    """A clone in which a quantiser may round to the farther of two steps. Its last input takes a `dither_pattern`."""
    copy = clone(program)
    pattern = Builder.extending(copy.main).parameter(DITHER_INPUT, TensorType(TensorProto.FLOAT, ()))
    for node, grid in _quantisers(copy):
        Edit().set_input(node, 0, _dithered(Builder.extending(node.graph), node.inputs[0], grid, pattern))
    return copy


def dither_pattern(draw: int) -> Array:
    """How many radians the dither's wave turns in one step."""
    return np.array(41 + 7.3 * draw, np.float32)


class DitheredRuns:
    """Of a model as it was loaded, without types."""

    def __init__(self, program: Program) -> None:
        self.has_quantisers = any(graph.find(QUANTISE) for graph in program.graphs)
        self._program = program

    def run(self, feeds: Mapping[str, Any], draw: int) -> dict[str, Any]:
        return self._run({**feeds, DITHER_INPUT: dither_pattern(draw)})

    @cached_property
    def _run(self) -> Run:
        typed = clone(self._program)
        infer_types(typed)
        return run_program(with_dither(typed))


def _quantisers(program: Program) -> list[tuple[Node, Grid]]:
    nodes = [node for graph in program.graphs for node in graph.find(QUANTISE)]
    grids = [(node, grid_of(node, QUANTISE)) for node in nodes if not isinstance(node.inputs[0], Constant)]
    return [(node, grid) for node, grid in grids if grid]


def _dithered(b: Builder, value: Value, grid: Grid, pattern: Value) -> Value:
    """As on a chip, equal numbers round alike. So the error on a plain background does not average out."""
    clipped = b.Min(b.Max(value, np.float32(grid.lowest)), np.float32(grid.highest))
    steps = b.Div(clipped, np.float32(grid.scale))
    wave = b.Sin(b.Mul(b.Add(steps, np.float32(1)), pattern))
    dithered: Value = b.Add(clipped, b.Mul(wave, np.float32(_MOST_DITHER * grid.scale)))
    return dithered
