"""The output types of a node: from our own rule, or else from onnx, and where that is in doubt from the kernel."""

from collections.abc import Mapping, Sequence

from graphgear.core.types import (
    UNKNOWN,
    Array,
    TensorType,
    Type,
    is_static,
    is_tracked,
    join,
    known_elements,
    loosen,
    numpy_dtype,
)
from graphgear.operators.call import AskKernel, AskOnnx, OpCall, element_array, with_elements
from graphgear.operators.kernel_inference import measure
from graphgear.operators.kernels import Kernels
from graphgear.operators.onnx_inference import OnnxInference, OnnxObjects
from graphgear.operators.record import Operator
from graphgear.operators.table import operator_of


class Inference:
    """Without `kernels` nothing is run, and what only a run could tell stays unknown."""

    def __init__(self, opsets: Mapping[str, int], kernels: Kernels | None = None) -> None:
        self._onnx = OnnxInference(opsets)
        self._kernels = kernels

    def output_types(self, call: OpCall) -> Sequence[Type]:
        """Raise `Clash` if the node cannot run. The answer depends only on input types and on sizing constants."""
        operator, results = operator_of(call.op), call.op.results
        in_doubt = operator.distrusts_onnx
        if operator.infer is not None and (operator.takes_any_type or _have_ranks(call.types)):
            try:
                found = operator.infer(call)
                types = found[:results] if isinstance(found, list) else [found] if found is not None else []
                if len(types) == results:
                    return _with_moved_elements(operator, call, types) if operator.moves else types
            except AskOnnx:
                pass
            # A malformed node trips a rule; onnx and the kernel can say what is wrong with it.
            except (AskKernel, LookupError, AttributeError, TypeError, ValueError, ArithmeticError):
                in_doubt = True
        return self._ask_others(operator, call, in_doubt)

    def _ask_others(self, operator: Operator, call: OpCall, in_doubt: bool) -> Sequence[Type]:
        call.holds_for_numbers = False
        unknown = [UNKNOWN] * call.op.results
        if any(isinstance(type_, TensorType) and not type_.dtype for type_ in call.types):
            return unknown
        try:
            inferred = self._onnx.output_types(call)
        except OnnxObjects:
            # A failed inference alone proves nothing: it rejects some nodes that run.
            return self._measure(call, onnx_objects=True) or unknown
        wanted = [type_ for slot, type_ in enumerate(inferred) if slot not in call.op.omitted]
        if not operator.measurable or (all(map(is_static, wanted)) and not in_doubt):
            return inferred
        measured = self._measure(call, onnx_objects=False)
        if measured is None:
            return [loosen(type_, keep_sizes=not in_doubt) or UNKNOWN for type_ in inferred]
        # Where the two disagree, neither size can be declared: a checker or a runtime would object.
        return [
            (join(theirs, real) or UNKNOWN) if is_static(theirs) and real != UNKNOWN else real
            for theirs, real in zip(inferred, measured)
        ]

    def _measure(self, call: OpCall, *, onnx_objects: bool) -> list[Type] | None:
        return measure(call, self._kernels, onnx_objects=onnx_objects) if self._kernels else None


def _have_ranks(types: Sequence[Type | None]) -> bool:
    for type_ in types:
        if type_ is not None and (type(type_) is not TensorType or type_.dims is None or not type_.dtype):
            return False
    return True


def _with_moved_elements(operator: Operator, call: OpCall, types: list[Type]) -> list[Type]:
    """An operator that only moves values does the same to what is known of them."""
    results = [type_ for type_ in types if isinstance(type_, TensorType) and is_tracked(type_)]
    if len(results) < len(types) or not all(type_ is None or is_tracked(type_) for type_ in call.types):
        return types
    if operator.keeps_bytes:
        return [with_elements(results[0], call.wrapping_elements(0))]
    arrays: list[Array | None] = []
    for slot, type_ in enumerate(call.types):
        if type_ is None:
            arrays.append(None)
        elif slot in operator.moves:
            arrays.append(element_array(call.wrapping_elements(slot), type_.dims))
        elif (numbers := known_elements(type_)) is not None:
            arrays.append(element_array(numbers, type_.dims).astype(numpy_dtype(type_.dtype)))
        else:
            return types
    moved = operator.fold(call.op, arrays, results[0].shape or ()) if operator.fold else None
    if moved is None:
        return types
    parts = moved if isinstance(moved, list) else [moved]
    return [with_elements(type_, part.flat) for type_, part in zip(results, parts)]
