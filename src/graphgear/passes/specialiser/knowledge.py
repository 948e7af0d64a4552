"""What is learnt about operators during one compile. Layers repeat, and so do gears, so each question is asked once."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from onnx import TensorProto

from graphgear.base.limits import DEFAULT_FOLD_LIMIT, DEFAULT_UNROLL_LIMIT, MAX_FOLDED_BYTES, WEIGHT_REWRITE_BYTES
from graphgear.core.graph import Constant, Value
from graphgear.core.op import Op
from graphgear.core.tensor import FileSlice, Tensor
from graphgear.core.types import MAX_TRACKED_ELEMENTS, TensorType, Type, is_tracked, known_elements
from graphgear.errors import LimitError
from graphgear.operators.call import AskOnnx, OpCall
from graphgear.operators.folding import fold, may_fold
from graphgear.operators.inference import Inference
from graphgear.operators.kernels import Kernels
from graphgear.operators.record import Operand
from graphgear.operators.table import Effect, effect_of, operator_of
from graphgear.passes.specialiser.symbols import is_complete
from graphgear.passes.specialiser.unfolded import Unfolded
from graphgear.sizes.conditions import Requirement


@dataclass(frozen=True)
class FoldOptions:
    fold_limit: int = DEFAULT_FOLD_LIMIT
    no_fold: frozenset[str] = frozenset()
    unroll_limit: int = DEFAULT_UNROLL_LIMIT


class OpFacts(NamedTuple):
    """What follows from an op and its input types alone."""

    types: Sequence[Type]
    needs_symbols: bool
    requirements: Sequence[Requirement]
    holds_for_numbers: bool
    is_pure: bool = False
    is_identity: bool = False
    constants: Sequence[Value] | None = None
    """The results, where the types give every element."""
    contents: TensorType | None = None
    """The one result's type, if it gives every element at least as an expression. Equal ones mean equal results."""


class Knowledge:
    def __init__(self, opsets: Mapping[str, int], options: FoldOptions, *, may_assume: bool = False) -> None:
        self.may_assume = may_assume
        self.opsets = opsets
        self.opset = opsets.get("", 0)
        self.options = options
        self.kernels = Kernels(opsets)
        self.op_facts: dict[object, OpFacts] = {}
        self.canonical: dict[Value, Value] = {}
        """Each constant met so far, to the first that is equal to it."""
        self.rewritten_weights: dict[object, Constant] = {}
        """What a rewrite has made of some weights, so that all gears share it."""
        self.unfolded = Unfolded(self.kernels)
        self._inference = Inference(opsets, self.kernels)
        self._by_content: dict[object, Constant] = {}
        self._by_type: dict[TensorType, Constant] = {}
        self._folds: dict[object, Sequence[Value] | None] = {}
        self._folded_bytes = 0

    def facts_of(self, op: Op, inputs: Sequence[Value], name: str) -> OpFacts:
        """Raise `Clash` if the node cannot run. A constant that this makes is called `name`."""
        call = OpCall(op, inputs, may_assume=self.may_assume, opset=self.opset)
        types = self._inference.output_types(call)
        may_have_inner_sizes = self.may_assume and bool(operator_of(op).sizing)
        inferred = (
            types,
            may_have_inner_sizes or not all(map(is_complete, types)),
            call.requirements,
            call.holds_for_numbers,
        )
        if effect_of(op, call.types) is not Effect.PURE or not types:
            return OpFacts(*inferred)
        if len(types) == 1 and _is_identity(call, types[0]):
            return OpFacts(*inferred, is_pure=True, is_identity=True)
        if None in map(known_elements, types) or op.name in self.options.no_fold:
            return OpFacts(*inferred, is_pure=True, contents=_if_described(types))
        constants = [self.of_elements(type_, name) for type_ in types if isinstance(type_, TensorType)]
        return OpFacts(*inferred, is_pure=True, constants=constants)

    def fold(self, op: Op, inputs: Sequence[Value], types: Sequence[Type], name: str) -> Sequence[Value] | None:
        """The results of an op on constants or unfolded values, unless they are large or cannot be trusted."""
        key = (op, *inputs)
        if key not in self._folds:
            tensors = self._compute(op, inputs, types) if self._may_store(op, inputs, types) else None
            is_small = tensors and sum(tensor.nbytes for tensor in tensors) <= self.options.fold_limit
            self._folds[key] = [self.intern(Constant(t, name)) for t in tensors or ()] if is_small else None
        return self._folds[key]

    def exact_types(self, op: Op, inputs: Sequence[Value], types: Sequence[Type]) -> Sequence[Type]:
        """For such an op that is not folded. If its inputs' values decide its sizes, those are known all the same."""
        tensors = self.unfolded.compute(op, inputs, types) if operator_of(op).sized_by_data else None
        return [TensorType(tensor.dtype, tensor.shape) for tensor in tensors] if tensors else types

    def may_replace(self, unfolded: Value, constant: Constant) -> bool:
        is_allowed = unfolded.producer is not None and unfolded.producer.op.name not in self.options.no_fold
        return is_allowed and constant.tensor.nbytes <= self.options.fold_limit

    def intern(self, constant: Constant) -> Constant:
        """One object for equal constants, so that nodes which read them can merge. Weights on disk are not read."""
        tensor, first = constant.tensor, constant
        if not isinstance(tensor.data, FileSlice) and tensor.nbytes <= DEFAULT_FOLD_LIMIT:
            first = self._by_content.setdefault((tensor.dtype, tensor.shape, tensor.data), constant)
        self.canonical[constant] = first
        return first

    def of_elements(self, type_: TensorType, name: str = "") -> Constant:
        found = self._by_type.get(type_)
        if found is None:
            found = self._by_type[type_] = self.intern(Constant(Tensor.of_elements(type_), name))
        return found

    def vector(self, numbers: tuple[int, ...]) -> Constant:
        return self.of_elements(TensorType(TensorProto.INT64, (len(numbers),), numbers))

    def as_values(self, operands: Sequence[Operand]) -> list[Value]:
        return [self.vector(operand) if isinstance(operand, tuple) else operand for operand in operands]

    def _may_store(self, op: Op, inputs: Sequence[Value], types: Sequence[Type]) -> bool:
        """What comes of a quantised weight stays a computation, unless it is a few integers such as sizes."""
        if op.name in self.options.no_fold:
            return False
        if may_fold(op, [value.type for value in inputs]) and self.unfolded.quantised.isdisjoint(inputs):
            return True
        return not operator_of(op).quantises and all(isinstance(t, TensorType) and is_tracked(t) for t in types)

    def _compute(self, op: Op, inputs: Sequence[Value], types: Sequence[Type]) -> list[Tensor] | None:
        if operator_of(op).sized_by_data:
            return self.unfolded.compute(op, inputs, types)
        sizes = [type_.nbytes if isinstance(type_, TensorType) else None for type_ in types]
        made = sum(size or 0 for size in sizes)
        if None in sizes or made > self.options.fold_limit:
            return None
        if any(value.producer for value in inputs):
            return self.unfolded.compute(op, inputs, types) if all(map(_is_short, types)) else None
        if sum(value.tensor.nbytes for value in inputs if isinstance(value, Constant)) > WEIGHT_REWRITE_BYTES:
            return None
        self._spend(made)
        return fold(op, inputs, types, self.kernels)

    def _spend(self, nbytes: int) -> None:
        self._folded_bytes += nbytes
        if self._folded_bytes > MAX_FOLDED_BYTES:
            raise LimitError(
                f"folding would make {self._folded_bytes:,} bytes, and the limit is {MAX_FOLDED_BYTES:,}",
                fix="Lower --fold-limit, or name the operator in --no-fold.",
            )


def _is_identity(call: OpCall, result: Type) -> bool:
    try:
        return operator_of(call.op).is_identity(call, result)
    except AskOnnx:
        return False


def _if_described(types: Sequence[Type]) -> TensorType | None:
    first = types[0]
    if len(types) == 1 and isinstance(first, TensorType) and first.elements and None not in first.elements:
        return first
    return None


def _is_short(type_: Type) -> bool:
    """As a shape or a condition is."""
    shape = type_.shape if isinstance(type_, TensorType) else None
    return shape is not None and math.prod(shape) <= MAX_TRACKED_ELEMENTS
