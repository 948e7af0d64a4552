"""Which operators a driver does itself, between blocks, and as which of the plan's steps."""

from collections.abc import Callable, Sequence
from typing import get_args

from graphgear.core.graph import Node
from graphgear.core.op import APPEND, DOMAIN, MAKE_TUPLE, Op
from graphgear.core.types import numpy_dtype
from graphgear.plan import steps
from graphgear.plan.steps import BuiltinStep

_MakeStep = Callable[..., BuiltinStep]
_STEPS: dict[str, _MakeStep] = {step.__name__: step for step in get_args(BuiltinStep)}
_AS_SEQUENCE_STEPS: dict[str, _MakeStep] = {APPEND: steps.SequenceInsert, MAKE_TUPLE: steps.SequenceConstruct}


def is_builtin(op: Op) -> bool:
    return op.kind in _AS_SEQUENCE_STEPS or (op.domain in ("", DOMAIN) and op.name in _STEPS)


def builtin_step(node: Node, inputs: Sequence[int | None], outputs: list[int]) -> BuiltinStep:
    """The step that does a node's work on these slots. None stands for an absent input."""
    attrs, given = node.op.attrs, [slot for slot in inputs if slot is not None]
    step = _AS_SEQUENCE_STEPS.get(node.kind) or _STEPS[node.op.name]
    match step:
        case steps.Continues:
            return steps.Continues((given[0], inputs[1], inputs[2]), outputs, node.label.source_name)
        case steps.Stack:
            dtype = numpy_dtype(attrs["dtype"]).name
            return steps.Stack(given, outputs, attrs["axis"], bool(attrs["reverse"]), dtype, attrs["shape"])
        case steps.Fail:
            return steps.Fail(given, outputs, attrs["message"], attrs["node"], bool(attrs.get("is_check")))
        case steps.SplitToSequence:
            return steps.SplitToSequence(given, outputs, attrs.get("axis", 0), bool(attrs.get("keepdims", 1)))
        case steps.ConcatFromSequence:
            return steps.ConcatFromSequence(given, outputs, attrs["axis"], bool(attrs.get("new_axis")))
    return step(given, outputs)
