"""What is learnt about operators during one compile. Layers repeat, and so do gears, so each question is asked once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, cast

from graphgear.base.limits import DEFAULT_FOLD_LIMIT, DEFAULT_UNROLL_LIMIT, MAX_FOLDED_BYTES, WEIGHT_REWRITE_BYTES
from graphgear.core.graph import Constant, Value
from graphgear.core.op import Op
from graphgear.core.tensor import FileSlice, Tensor
from graphgear.core.types import TensorType, Type
from graphgear.errors import LimitError
from graphgear.operators.effects import Effect, effect_of
from graphgear.operators.folding import fold, may_fold
from graphgear.operators.identities import is_neutral, returns_first_input
from graphgear.operators.inference import SIZED_BY_DATA, Inference
from graphgear.operators.kernels import Kernels
from graphgear.operators.rules import elements_of
from graphgear.passes.specialiser.unfolded import compute


@dataclass(frozen=True)
class FoldOptions:
    fold_limit: int = DEFAULT_FOLD_LIMIT
    no_fold: frozenset[str] = frozenset()
    unroll_limit: int = DEFAULT_UNROLL_LIMIT


class Verdict(NamedTuple):
    """What follows from an op and its input types alone."""

    types: Sequence[Type]
    constants: Sequence[Value] | None
    """The results, where the types give every element."""
    is_identity: bool
    is_pure: bool
    can_fold: bool
    """Whether to fold it if its inputs are constants."""


class Knowledge:
    def __init__(self, opsets: Mapping[str, int], options: FoldOptions) -> None:
        self.opset = opsets.get("", 0)
        self.options = options
        self.kernels = Kernels(opsets)
        self.verdicts: dict[object, Verdict] = {}
        self.canonical: dict[Value, Value] = {}
        """Each constant met so far, to the first that is equal to it."""
        self.unfolded: set[Value] = set()
        """Values that could have been folded, but for their size."""
        self._inference = Inference(opsets, self.kernels)
        self._by_content: dict[object, Constant] = {}
        self._by_type: dict[TensorType, Constant] = {}
        self._folds: dict[object, Sequence[Value] | None] = {}
        self.is_neutral = cache(is_neutral)
        self._folded_bytes = 0

    def judge(self, op: Op, inputs: Sequence[Value], name: str) -> Verdict:
        """Raise `Clash` if the node cannot run. A constant that this makes is called `name`."""
        given = [value.type for value in inputs]
        types = self._inference.output_types(op, inputs, given)
        if effect_of(op, given) is not Effect.PURE or not types:
            return Verdict(types, None, False, False, False)
        first, is_allowed = types[0], op.name not in self.options.no_fold
        if len(types) == 1 and returns_first_input(op, given, first):
            return Verdict(types, None, True, True, False)
        is_known = isinstance(first, TensorType) and first.elements is not None and None not in first.elements
        if len(types) == 1 and is_allowed and is_known:
            return Verdict(types, [self.of_elements(cast(TensorType, first), name)], False, True, False)
        return Verdict(types, None, False, True, is_allowed and may_fold(op, given))

    def fold(self, op: Op, inputs: Sequence[Value], types: Sequence[Type], name: str) -> Sequence[Value] | None:
        """The results of an op on constants or unfolded values, unless they are large or cannot be trusted."""
        key = (op, *inputs)
        if key not in self._folds:
            tensors = self._compute(op, inputs, types)
            is_small = tensors and sum(tensor.nbytes for tensor in tensors) <= self.options.fold_limit
            self._folds[key] = [self.intern(Constant(t, name)) for t in tensors or ()] if is_small else None
        return self._folds[key]

    def exact_types(self, op: Op, inputs: Sequence[Value], types: Sequence[Type]) -> Sequence[Type]:
        """For such an op that is not folded. If its inputs' values decide its sizes, those are known all the same."""
        tensors = compute(op, inputs, types, self.kernels) if op.kind in SIZED_BY_DATA else None
        return [TensorType(tensor.dtype, tensor.shape) for tensor in tensors] if tensors else types

    def _compute(self, op: Op, inputs: Sequence[Value], types: Sequence[Type]) -> list[Tensor] | None:
        if op.kind in SIZED_BY_DATA:
            return compute(op, inputs, types, self.kernels)
        sizes = [type_.nbytes if isinstance(type_, TensorType) else None for type_ in types]
        made = sum(size or 0 for size in sizes)
        if None in sizes or made > self.options.fold_limit:
            return None
        if any(value.producer for value in inputs):
            may_decide = all(isinstance(type_, TensorType) and elements_of(type_) for type_ in types)
            return compute(op, inputs, types, self.kernels) if may_decide else None
        if sum(value.tensor.nbytes for value in inputs if isinstance(value, Constant)) > WEIGHT_REWRITE_BYTES:
            return None
        self._spend(made)
        return fold(op, inputs, types, self.kernels)

    def intern(self, constant: Constant) -> Constant:
        """One object for equal constants, so that nodes which read them can merge. Weights on disk are not read."""
        tensor, first = constant.tensor, constant
        if not isinstance(tensor.data, FileSlice) and tensor.nbytes <= DEFAULT_FOLD_LIMIT:
            first = self._by_content.setdefault((tensor.dtype, tensor.shape, tensor.data), constant)
        self.canonical[constant] = first
        return first

    def of_elements(self, type_: TensorType, name: str = "") -> Constant:
        if type_ not in self._by_type:
            self._by_type[type_] = self.intern(Constant(Tensor.of_elements(type_), name))
        return self._by_type[type_]

    def _spend(self, nbytes: int) -> None:
        self._folded_bytes += nbytes
        if self._folded_bytes > MAX_FOLDED_BYTES:
            raise LimitError(
                f"folding would make {self._folded_bytes:,} bytes, and the limit is {MAX_FOLDED_BYTES:,}",
                fix="Lower --fold-limit, or name the operator in --no-fold.",
            )
