"""Whether the probes move an output at all. One that stays as it is, such as an empty list of boxes, shows nothing."""

import pickle
from collections.abc import Mapping
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np

from graphgear.core.analyses import free_variables
from graphgear.core.graph import Graph, Parameter, Value
from graphgear.operators.table import is_known, operator_of


class Variety:
    def __init__(self) -> None:
        self._first: dict[tuple[object, str], int] = {}
        self._has_two_probes = False
        self._between_probes: set[str] = set()
        self._first_elements: dict[str, Any] = {}
        self._between_elements: set[str] = set()

    def note(self, request: object, outputs: Mapping[str, Any]) -> None:
        for name, value in outputs.items():
            if name in self._between_probes:
                continue
            digest = crc32(pickle.dumps(value))
            self._has_two_probes |= (request, name) in self._first
            if self._first.setdefault((request, name), digest) != digest:
                self._between_probes.add(name)
            is_tensor = isinstance(value, np.ndarray)
            if not is_tensor or (value.size and (value != self._first_elements.setdefault(name, value.flat[0])).any()):
                self._between_elements.add(name)

    @property
    def varying(self) -> set[str]:
        """A full sample is one probe a request. It is then enough that an output does not hold one value only."""
        return self._between_probes if self._has_two_probes else self._between_elements


def inputs_read(main: Graph) -> dict[str, set[str]]:
    """For each output, the inputs whose values, and not just whose shapes, it may depend on."""
    found = {}
    for port, output in zip(main.ports, main.outputs):
        reads = [_Read(output, of_values=True)]
        seen = set(reads)
        for read in reads:
            fresh = [source for source in dict.fromkeys(_sources(read)) if source not in seen]
            reads += fresh
            seen.update(fresh)
        found[port.name] = {value.name for value, of_values in reads if of_values and isinstance(value, Parameter)}
    return found


class _Read(NamedTuple):
    value: Value
    of_values: bool


def _sources(read: _Read) -> list[_Read]:
    if isinstance(read.value, Graph):
        return [_Read(value, of_values=True) for value in free_variables(read.value, total=True)]
    if (node := read.value.producer) is None:
        return []
    operator = operator_of(node.op)
    is_opaque = operator.sized_by_data or not is_known(node.op) or any(isinstance(v, Graph) for v in node.inputs)
    reads_all = (read.of_values or is_opaque) and not operator.reads_only_shape
    return [_Read(value, reads_all or slot in operator.sizing) for slot, value in enumerate(node.inputs)]
