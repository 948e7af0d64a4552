"""Which operators run on the host, between blocks, and as which of the plan's steps."""

from typing import Any

from graphgear.core.op import APPEND, DOMAIN, MAKE_TUPLE, STACK, Op, RawAttribute
from graphgear.core.types import numpy_dtype
from graphgear.plan.host import HOST_OPS

_AS_SEQUENCE_STEPS = {APPEND: "SequenceInsert", MAKE_TUPLE: "SequenceConstruct"}


def is_host(op: Op) -> bool:
    return op.kind in _AS_SEQUENCE_STEPS or (op.domain in ("", DOMAIN) and op.name in HOST_OPS)


def host_step(op: Op) -> tuple[str, dict[str, Any]]:
    """The step's name and attributes."""
    attrs = {name: value for name, value in op.attrs.items() if not isinstance(value, RawAttribute)}
    if op.kind in (STACK, "SequenceEmpty") and "dtype" in attrs:
        attrs["dtype"] = numpy_dtype(attrs["dtype"]).name
    return _AS_SEQUENCE_STEPS.get(op.kind, op.name), attrs
