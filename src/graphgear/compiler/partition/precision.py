"""The light work that float16 would spoil, and that a target therefore leaves to the host.

In float16, 2,049 is 2,048, an angle of 1,000 is off by a quarter of a radian, and nothing lies beyond 65,504.
"""

import math
from collections.abc import Callable, Iterable, Sequence, Set
from functools import cache

import numpy as np
from onnx import TensorProto

from graphgear.base.limits import DEFAULT_FOLD_LIMIT
from graphgear.compiler.analysis.census import is_heavy, values_of
from graphgear.core.graph import RETURN, Constant, Node, Parameter, Value, element_type
from graphgear.core.types import TensorType, is_tracked
from graphgear.interpreting.builtin_steps import is_builtin
from graphgear.operators.table import has_own_stream, operator_of
from graphgear.passes.qdq.grids import QUANTISE

_MAX_FEW_INTEGERS = 8
_LARGEST_HALF = float(np.finfo(np.float16).max)
_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16)
_INTEGERS = (TensorProto.INT32, TensorProto.INT64)

_PERIODIC = {"Cos", "Sin", "Tan"}
_ROUNDINGS = {"Ceil", "Floor", "Mod", "Round"}
_COMPARISONS = {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}
_TOTALS = {"CumSum", "ReduceSum"}
_KEEPING_WHOLE = {"Add", "Cast", "Clip", "Max", "Min", "Mul", "Pad", "ReduceMax", "Sub", "Where", *_TOTALS}

# What operators make of a number beyond float16.
_SELECTIONS = {"Cast", "GatherElements", "GatherND", "Neg", "Pad", "ScatterElements", "ScatterND", "Trilu", "Where"}
_BOUNDS = {"Clip", "Max", "Min"}
_ARITHMETIC = {"Add", "Div", "Mul", "Sub", "Sum"}
_RANKINGS = {"ArgMax", "ArgMin", "Hardmax", "TopK"}
_SATURATING = {
    *("Exp", "LogCumSumExp", "LogSoftmax", "ReduceLogSumExp", "Sigmoid", "Softmax", "Tanh"),
    *("GlobalMaxPool", "MaxPool", "ReduceMax", "ReduceMin"),
}


def beyond_float16(nodes: Sequence[Node]) -> set[Node]:
    """None of them is heavy. Most need nothing from the accelerator, and so share one host block before it starts."""
    light = [node for node in nodes if not (is_heavy(node) or is_builtin(node.op) or has_own_stream(node.op))]
    # What has been quantised has no more digits to lose.
    cheap = [node for node in light if all(map(_is_small, node.inputs)) and not operator_of(node.op).quantises]
    doubles = {node for node in light if TensorProto.DOUBLE in map(element_type, values_of(node))}
    by_rule = [rule(cheap) for rule in (_sizes, _positions, _counts, _angles, _marks_to_quantise)]
    return doubles.union(*by_rule, _huge_numbers(light))


def is_few_integers(value: Value) -> bool:
    type_ = value.type
    is_whole = isinstance(type_, TensorType) and is_tracked(type_)
    return is_whole and math.prod(getattr(type_, "shape", ())) <= _MAX_FEW_INTEGERS


def _sizes(nodes: Sequence[Node]) -> set[Node]:
    """The masks, indices and factors that are made of a few fed integers, such as a request's real sizes."""

    def is_size(value: Value) -> bool:
        return _is_fed(value) and is_few_integers(value) and len(getattr(value.type, "dims", ())) < 2

    of_sizes = _made_of(nodes, is_size)
    return _with_makers(of_sizes - _made_of(nodes), of_sizes)


def _positions(nodes: Sequence[Node]) -> set[Node]:
    """Counting and comparing on what is fed, such as positions, token ids and the marks in a mask."""
    of_inputs = _made_of(nodes, _is_fed)
    return _with_makers(filter(_needs_every_digit, of_inputs - _made_of(nodes)), of_inputs)


def _needs_every_digit(node: Node) -> bool:
    if node.kind in _COMPARISONS or node.kind in _ROUNDINGS:
        return True
    if node.kind == "Cast":
        return _is_integer(node.output) and element_type(node.inputs[0]) in _FLOATS
    return any(map(_is_integer, node.outputs)) and not operator_of(node.op).moves


def _counts(nodes: Sequence[Node]) -> set[Node]:
    """Floats that a rounding makes whole, such as a voice's durations, if they are summed, compared or handed on.

    A total may pass 2,048, and Qualcomm's NPU hands back 1 as 1.0000001.
    """
    light, counting, exact = set(nodes), set[Node](), set[Node]()
    for node in nodes:
        makers = {value.producer for value in node.inputs if element_type(value) != TensorProto.BOOL}
        reads_a_count = not counting.isdisjoint(makers)
        if node.kind in _ROUNDINGS or (reads_a_count and _keeps_counting(node, counting)):
            counting.add(node)
            readers = [user for value in node.outputs if element_type(value) in _FLOATS for user in value.users]
            is_handed_on = any(reader not in light and not is_heavy(reader) for reader in readers)
            if node.kind in _TOTALS | _COMPARISONS or is_handed_on or not exact.isdisjoint(makers):
                exact.add(node)
    return _with_makers(exact, counting)


def _keeps_counting(node: Node, counting: Set[Node]) -> bool:
    if node.kind in _COMPARISONS:
        return True
    floats = [value for value in node.inputs if element_type(value) in _FLOATS and not isinstance(value, Constant)]
    keeps_whole = node.kind in _KEEPING_WHOLE or bool(operator_of(node.op).moves)
    return keeps_whole and all(value.producer in counting for value in floats)


def _angles(nodes: Sequence[Node]) -> set[Node]:
    """Rotary and sinusoidal angles, from their positions or time steps up to their cosines and sines."""
    of_positions = _made_of(nodes, lambda value: _is_fed(value) or _is_integer(value))
    return _with_makers([node for node in of_positions if node.kind in _PERIODIC], of_positions)


def _marks_to_quantise(nodes: Sequence[Node]) -> set[Node]:
    """The floats that a quantised model makes of fed integers, such as its attention mask. Its chip may have none."""
    of_marks = _made_of(nodes, lambda value: _is_fed(value) and element_type(value) not in _FLOATS)
    quantised = [node for node in of_marks for value in node.outputs if QUANTISE in (user.kind for user in value.users)]
    return _with_makers(set(quantised) - _made_of(nodes), of_marks) if quantised else set()


def _huge_numbers(nodes: Sequence[Node]) -> set[Node]:
    """The work on a constant beyond float16, unless it only marks places that a Softmax or the like then drops.

    Toolchains clamp such a constant, which keeps a mark a mark. But a sum with one can overflow, and QNN can neither
    compare nor rank what has overflowed.
    """
    is_huge_constant = cache(_is_huge_constant)
    carriers: set[Node] = set()
    may_overflow: set[Node] = set()
    misreaders: set[Node] = set()
    for node in nodes:
        makers = {value.producer for value in node.inputs}
        has_constant = any(is_huge_constant(value) for value in node.inputs if isinstance(value, Constant))
        if carriers.isdisjoint(makers) and (not has_constant or node.kind in _BOUNDS | _COMPARISONS):
            continue
        has_overflow = not may_overflow.isdisjoint(makers)
        if _carries_marks(node) and not (node.kind == "Div" and has_constant):
            carriers.add(node)
            if has_overflow or node.kind in _ARITHMETIC:
                may_overflow.add(node)
        elif node.kind not in _SATURATING and (has_overflow or node.kind not in _RANKINGS):
            misreaders.add(node)
    # The caller and heavy work, too, must get the number itself.
    last = [node for node in carriers for value in node.outputs if any(map(_is_result_or_heavy, value.users))]
    return _with_makers([*misreaders, *last], carriers)


def _carries_marks(node: Node) -> bool:
    is_carrier = node.kind in _SELECTIONS | _BOUNDS | _ARITHMETIC or bool(operator_of(node.op).moves)
    return is_carrier and element_type(node.outputs[0]) in _FLOATS


def _is_result_or_heavy(reader: Node) -> bool:
    return reader.op is RETURN or is_heavy(reader)


def _is_huge_constant(value: Constant) -> bool:
    is_candidate = element_type(value) in _FLOATS and _is_small(value)
    return is_candidate and bool((abs(value.numpy()) > _LARGEST_HALF).any())


def _made_of(nodes: Sequence[Node], is_source: Callable[[Value], bool] = lambda _: False) -> set[Node]:
    """The nodes that need only constants, sources and each other."""
    found: set[Node] = set()
    for node in nodes:
        if all(value.graph is None or value.producer in found or is_source(value) for value in node.inputs):
            found.add(node)
    return found


def _with_makers(nodes: Iterable[Node], among: Set[Node]) -> set[Node]:
    found, waiting = set(), list(nodes)
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting += [value.producer for value in node.inputs if value.producer and value.producer in among]
    return found


def _is_fed(value: Value) -> bool:
    return isinstance(value, Parameter)


def _is_integer(value: Value) -> bool:
    return element_type(value) in _INTEGERS


def _is_small(value: Value) -> bool:
    return not isinstance(value, Constant) or value.tensor.nbytes <= DEFAULT_FOLD_LIMIT
