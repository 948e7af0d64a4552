"""Finding the first node at which a padded run leaves the plain one."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from graphgear.core.graph import Node, Value
from graphgear.core.program import Program
from graphgear.errors import RunError
from graphgear.interpreting.interpreter import Interpreter
from graphgear.operators.table import operator_of
from graphgear.probing.comparing import compare


def first_parting(program: Program, feeds: Mapping[str, Any], padded: Mapping[str, Any]) -> Node | None:
    """The first node that makes different numbers from inputs that agree.

    Values agree if the plain one is the leading corner of the padded one. Sizes and indices are expected to differ, and
    a reshape only moves the padding elsewhere, so those are blamed only if nothing else can be.
    """
    plain: dict[Value, Any] = {}
    parted: dict[Value, Node] = {}
    culprits: list[Node] = []

    def compare_with_plain(node: Node, results: list[Any]) -> None:
        for value, result in zip(node.outputs, results):
            if value in plain and not _is_corner(plain[value], result):
                is_fresh = not any(source in parted and _is_real(plain[source]) for source in node.inputs)
                if is_fresh and _is_real(result) and not operator_of(node.op).keeps_bytes:
                    culprits.append(node)
                parted[value] = node

    interpreter = Interpreter(program)
    try:
        interpreter.run(feeds, lambda node, results: plain.update(zip(node.outputs, results)))
        interpreter.run(padded, compare_with_plain)
    except RunError:
        return None
    return next(iter([*culprits, *(node for v, node in parted.items() if _is_real(plain[v])), *parted.values()]), None)


def _is_real(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"


def _is_corner(plain: Any, padded: Any) -> bool:
    if isinstance(plain, np.ndarray) and isinstance(padded, np.ndarray) and plain.ndim == padded.ndim:
        return compare(plain, np.asarray(padded[tuple(map(slice, plain.shape))])).is_rounding
    return True
