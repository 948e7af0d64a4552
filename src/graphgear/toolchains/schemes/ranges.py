"""The entries of a scheme file."""

from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from graphgear.core.graph import Constant, Graph, Value, element_type
from graphgear.passes.qdq.grids import Grid, moved_slots

WIDTHS = {1: "u8", 2: "i16"}
"""nncase's name for the integers of so many bytes."""


class Range(NamedTuple):
    width: str
    limits: list[tuple[float, float]]
    """One pair, or one for each channel of a weight."""

    @classmethod
    def of(cls, grid: Grid) -> "Range":
        return cls(WIDTHS[grid.dtype.itemsize], [(grid.lowest, grid.highest)])

    def over(self, divisor: float) -> "Range":
        return Range(self.width, [(low / divisor, high / divisor) for low, high in self.limits])


Ranges = dict[Value, Range]


def scheme_entry(name: str, range_: Range) -> dict[str, Any]:
    return {
        "Name": name,
        "DataType": range_.width,
        "DataRangeMode": "by_channel" if len(range_.limits) > 1 else "by_tensor",
        "DataRange": [{"Min": low, "Max": high, "IsFull": False} for low, high in range_.limits],
    }


def add_plain_ranges(main: Graph, ranges: Ranges) -> None:
    """Those of constants, and of what is only moved. A node stays on the CPU unless all its tensors have one."""
    for node in main.nodes:
        for value in node.inputs:
            if isinstance(value, Constant) and element_type(value) == TensorProto.FLOAT and value not in ranges:
                numbers = value.numpy()
                if np.isfinite(numbers).all():
                    ranges[value] = Range("i16", [(float(numbers.min(initial=0)), float(numbers.max(initial=0)))])
        moved = [node.inputs[slot] for slot in moved_slots(node)]
        if len(moved) == 1 and moved[0] in ranges and len(ranges[moved[0]].limits) == 1:
            for value in node.outputs:
                ranges.setdefault(value, ranges[moved[0]])
