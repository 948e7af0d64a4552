"""What is known of the numbers in each buffer: whether they are finite, and their signs."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from graphgear.core.graph import Constant, Node, Value
from graphgear.core.types import TensorType, Type, bit_width, numpy_dtype
from graphgear.operators.masks.buffers import Buffer, Content
from graphgear.operators.masks.call import MaskCall
from graphgear.operators.table import operator_of

_FLOATS = "fV"  # numpy's kinds for its own floats, and for those that it lacks.
_NO_FLOATS = {code for code in TensorProto.DataType.values() if code and numpy_dtype(code).kind not in _FLOATS}


class ResultContent(NamedTuple):
    real: Content
    """Of the real elements alone, which is often more."""
    whole: Content


class ContentMemo:
    """What holds in every gear."""

    def __init__(self) -> None:
        self.of_constants: dict[Constant, Content] = {}
        self.of_results: dict[object, ResultContent] = {}


class Contents:
    """Follows the contents through one gear."""

    def __init__(self, memo: ContentMemo, buffers: Mapping[Value, Buffer]) -> None:
        self._memo = memo
        self._buffers = buffers
        self._real: dict[Value, Content] = {}

    def of(self, value: Value) -> Content:
        """A constant is read only now, so that the weights of products need never be."""
        if not isinstance(value, Constant):
            return self._buffers[value].content if value in self._buffers else Content.FINITE
        if value not in self._memo.of_constants:
            self._memo.of_constants[value] = _of_constant(value)
        return self._memo.of_constants[value]

    def of_results(self, node: Node, filled: Mapping[int, Content] | None = None) -> Content:
        """`filled` has the contents of the operands that were filled before the node itself ran on them.

        One fill with a Where makes all finite, so that the fills of later layers can be multiplications.
        """
        buffers, real = self._buffers, self._real
        computed = [value for value in node.inputs if value in buffers]
        key = (node, *[(buffers[value].content, real.get(value)) for value in computed])
        found = self._memo.of_results.get(key)
        if found is None:
            found = self._memo.of_results[key] = self._by_rule(node)
        for value in node.outputs:
            real[value] = found.real
        if found.whole == Content.UNKNOWN and filled and self._is_finite_once_filled(node, filled):
            return Content.FINITE
        return found.whole

    def _by_rule(self, node: Node) -> ResultContent:
        real = _ask_rule(node, self._of_real_elements)
        whole = real if real < Content.UNKNOWN else max(_ask_rule(node, self.of), Content.UNKNOWN)
        return ResultContent(real, whole)

    def _of_real_elements(self, value: Value) -> Content:
        content = self._real[value] if value in self._real else self.of(value)
        return Content.FINITE if content == Content.UNKNOWN else content

    def _is_finite_once_filled(self, node: Node, filled: Mapping[int, Content]) -> bool:
        if len(set(node.inputs)) < len(node.inputs):
            return False  # One operand may be filled in one slot and not in the other.
        after = {value: filled[slot] for slot, value in enumerate(node.inputs) if slot in filled}
        return _ask_rule(node, lambda value: after[value] if value in after else self.of(value)) >= Content.FINITE


def is_always_finite(type_: Type | None) -> bool:
    return isinstance(type_, TensorType) and type_.dtype in _NO_FLOATS


def _ask_rule(node: Node, content_of: Callable[[Value], Content]) -> Content:
    if node.op.results == 1 and is_always_finite(node.output.type):
        return Content.FINITE
    operator, call = operator_of(node.op), MaskCall(node, None, lambda value: Buffer(value, ()), content_of)
    if operator.content is not None:
        return operator.content(call)
    moved = [slot for slot in call.slots if slot in operator.moves]
    return call.least_content(moved) if moved else Content.INFINITE


def _of_constant(constant: Constant) -> Content:
    if is_always_finite(constant.type) or not constant.tensor.size:
        return Content.FINITE
    tensor = constant.tensor
    # A table of embeddings may be large, and is not held in memory whole.
    is_packed = bit_width(tensor.dtype) < 8
    parts = [tensor.numpy()] if is_packed else (np.frombuffer(c, numpy_dtype(tensor.dtype)) for c in tensor.chunks())
    extremes = np.array([(part.min(), part.max()) for part in parts], float)
    low, high = extremes[:, 0].min(), extremes[:, 1].max()
    if not np.isfinite([low, high]).all():
        return Content.INFINITE
    return Content.POSITIVE if low > 0 else Content.NON_NEGATIVE if low == 0 else Content.FINITE
