"""What an input's values are for, judging by the nodes that read them. A probe must suit that to be fair."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from graphgear.core.analyses import resolve_function
from graphgear.core.graph import Constant, Node, Parameter, Value
from graphgear.core.op import CALL
from graphgear.core.types import dims_of
from graphgear.operators.table import operator_of

_ORDERINGS = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_LENGTH_SLOTS = {"GRU": 4, "LSTM": 4, "RNN": 4, "ReverseSequence": 1}
_MAX_INSPECTED_BYTES = 1 << 16


class Role(NamedTuple):
    kind: Literal["mask", "index", "length", "choice", "data"]
    values: range | tuple[int, ...] = ()
    """The valid indices, or the constants with which the input is compared."""


Handovers = Mapping[Value, Sequence[Parameter]]
"""For a value that goes on to other blocks, the parameters that take it there."""


def role_of(parameter: Parameter, handovers: Handovers | None = None) -> Role:
    if "mask" in parameter.name.casefold():
        return Role("mask")
    reads = list(_reads(parameter, handovers or {}))
    tables = [size for node, slot in reads if (size := _table_size(node, slot)) is not None]
    if tables:
        return Role("index", range(max(min(tables), 1)))
    compared = [
        other.numpy()
        for node, slot in reads
        if node.kind == "Equal" and (other := _source(node.inputs[1 - slot])) is not None
    ]
    if choices := sorted(
        {int(n) for array in compared if array.dtype.kind in "iuf" for n in array.flat if np.isfinite(n)}
    ):
        return Role("choice", tuple(choices))
    is_length = any(node.kind in _ORDERINGS or _LENGTH_SLOTS.get(node.kind) == slot for node, slot in reads)
    return Role("length" if is_length else "data")


def _reads(parameter: Parameter, handovers: Handovers) -> Iterator[tuple[Node, int]]:
    """The uses of the input's values, wherever they are moved to first."""
    values: list[Value] = [parameter]
    seen = set(values)
    for value in values:
        values += [taker for taker in handovers.get(value, ()) if taker not in seen]
        seen.update(handovers.get(value, ()))
        for node, slot in value.uses:
            moved: list[Value] = []
            if node.kind == CALL and slot and (known := resolve_function(node.inputs[0])):
                moved = [*known[0].parameters[len(known[1]) + slot - 1 :][:1]]
            elif _passes_on(node, slot):
                moved = node.outputs
            else:
                yield node, slot
            values += [value for value in moved if value not in seen]
            seen.update(moved)


def _passes_on(node: Node, slot: int) -> bool:
    return node.kind == "Cast" or (node.kind == "Where" and slot > 0) or slot in operator_of(node.op).moves


def _table_size(node: Node, slot: int) -> int | None:
    """How many entries the table has, if the input in this slot picks from one. 2 stands for an unknown number."""
    if node.kind == "OneHot" and slot == 0:
        depth = _source(node.inputs[1])
        return int(depth.numpy().item()) if depth else 2
    if slot != 1 or node.op.name not in ("Gather", "GatherBlockQuantized", "GatherElements", "GatherND"):
        return None
    table = node.inputs[0]
    while table.producer is not None and table.producer.kind in ("Cast", "DequantizeLinear", "Identity"):
        table = table.producer.inputs[0]
    dims = dims_of(table.type)
    size = dims[node.attrs.get("axis", 0)] if dims and node.kind != "GatherND" else None
    return size if isinstance(size, int) else 2


def _source(value: Value) -> Constant | None:
    """The small constant whose values a value holds."""
    while value.producer is not None and value.producer.kind != "Concat" and _passes_on(value.producer, 0):
        value = value.producer.inputs[0]
    return value if isinstance(value, Constant) and value.tensor.nbytes <= _MAX_INSPECTED_BYTES else None
