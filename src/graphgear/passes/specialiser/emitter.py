"""Adding a node to a specialised graph, unless it can be folded, dropped or merged."""

from collections.abc import Sequence
from operator import attrgetter

import numpy as np
import numpy.typing as npt

from graphgear.core.graph import Constant, Graph, Value, constant
from graphgear.core.labels import Label
from graphgear.core.op import Op
from graphgear.operators.inference import VALUE_OPERANDS
from graphgear.passes.specialiser.knowledge import Knowledge
from graphgear.passes.specialiser.peepholes import PEEPHOLES

_FIRST_OPSET_WITH_AXES_INPUTS = 13
_TYPE = attrgetter("type")


class Emitter:
    def __init__(self, graph: Graph, knowledge: Knowledge) -> None:
        self.graph = graph
        self.knowledge = knowledge
        self._verdicts = knowledge.verdicts
        self._unfolded = knowledge.unfolded
        self._computed: dict[object, Sequence[Value]] = {}

    def nested(self, name: str) -> "Emitter":
        return Emitter(Graph(name, self.graph), self.knowledge)

    def apply(self, op: Op, inputs: list[Value], label: Label, like: Sequence[Value] = ()) -> Sequence[Value]:
        """Return the results of `op`. New ones are named as `like` is. Raise `Clash` if it cannot run."""
        kind = op.kind
        key: tuple[object, ...] = (op, *map(_TYPE, inputs))
        if kind in VALUE_OPERANDS:
            key += tuple([value for value in inputs if isinstance(value, Constant)])
        verdict = self._verdicts.get(key)
        if verdict is None:
            verdict = self._verdicts[key] = self.knowledge.judge(op, inputs, like[0].name if like else "")
        types, constants, is_identity, is_pure, can_fold = verdict
        if constants:
            return constants
        if is_identity:
            return inputs[:1]
        if not is_pure:
            return self.graph.append(op, inputs, label, like, types).outputs
        if kind in PEEPHOLES and (rewrite := PEEPHOLES[kind](op, inputs, types[0], self.knowledge)):
            return [rewrite] if isinstance(rewrite, Value) else self.apply(*rewrite, label, like)
        for value in inputs:
            if value.graph is not None and value not in self._unfolded:
                can_fold = False
                break
        if can_fold:
            if folded := self.knowledge.fold(op, inputs, types, like[0].name if like else ""):
                return folded
            types = self.knowledge.exact_types(op, inputs, types)
        twin = (op, *inputs)
        results = self._computed.get(twin)
        if results is None:
            results = self._computed[twin] = self.graph.append(op, inputs, label, like, types).outputs
            if can_fold:
                self._unfolded.update(results)
        return results

    def make(
        self, kind: str, inputs: Sequence[Value], label: Label, like: Sequence[Value] = (), **attrs: object
    ) -> Value:
        return self.apply(Op(kind, attrs), list(inputs), label, like)[0]

    def constant(self, values: npt.ArrayLike, dtype: npt.DTypeLike = np.int64) -> Constant:
        return self.knowledge.intern(constant(values, dtype))

    def along(self, kind: str, value: Value, axis: int, label: Label) -> Value:
        """Squeeze or Unsqueeze, as the model's opset spells it."""
        if self.knowledge.opset >= _FIRST_OPSET_WITH_AXES_INPUTS:
            return self.make(kind, [value, self.constant([axis])], label)
        return self.make(kind, [value], label, axes=[axis])

    def stack(self, items: Sequence[Value], axis: int, label: Label, like: Sequence[Value] = ()) -> Value:
        return self.make(
            "Concat", [self.along("Unsqueeze", item, axis, label) for item in items], label, like, axis=axis
        )
