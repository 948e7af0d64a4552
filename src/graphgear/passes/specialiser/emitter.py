"""The builder with which a specialised graph is written. It adds a node only if it cannot fold, drop or merge it."""

from collections.abc import Sequence
from operator import attrgetter

import numpy as np
import numpy.typing as npt

from graphgear.core.graph import Constant, Graph, Parameter, Value, constant
from graphgear.core.labels import NO_LABEL, Label
from graphgear.core.op import Op
from graphgear.core.opsets import FIRST_OPSET_WITH_AXES_INPUTS
from graphgear.core.types import Type
from graphgear.ir.builder import Builder, Operand
from graphgear.operators.call import OpCall
from graphgear.operators.record import Operator
from graphgear.operators.table import operator_of
from graphgear.passes.specialiser.knowledge import Knowledge, OpFacts
from graphgear.passes.specialiser.symbols import Demand, Symbols
from graphgear.sizes.conditions import Requirement

_TYPE = attrgetter("type")


class Emitter(Builder):
    def __init__(self, graph: Graph, knowledge: Knowledge, symbols: Symbols) -> None:
        self.graph = graph
        self.knowledge = knowledge
        self.symbols = symbols
        self._op_facts = knowledge.op_facts
        self._unfolded = knowledge.unfolded.values
        self._computed: dict[object, Sequence[Value]] = {}

    def nested(self, name: str) -> "Emitter":
        return Emitter(Graph(name, self.graph), self.knowledge, self.symbols)

    def apply(
        self, op: Op, inputs: list[Value], label: Label = NO_LABEL, like: Sequence[Value] = ()
    ) -> Sequence[Value]:
        """Raise `Clash` if the op cannot run."""
        operator = operator_of(op)
        key: tuple[object, ...] = (op, *map(_TYPE, inputs))
        operands = inputs
        if operator.sizing:
            inputs, operands, arrays = self._with_sizing_constants(operator, inputs)
            key = (op, *map(_TYPE, operands), *arrays) if arrays else key
        facts = self._op_facts.get(key)
        if facts is None:
            facts = self._op_facts[key] = self.knowledge.facts_of(op, operands, like[0].name if like else "")
        types, needs_symbols, requirements, _, is_pure, is_identity, constants, contents = facts
        if requirements and self.knowledge.may_assume:
            self.record(requirements, op, inputs, label)
        if constants:
            return constants
        if is_identity:
            return inputs[:1]
        if not is_pure:
            return self.append(op, inputs, label, like, types)
        if operator.rewrite is not None and (rewritten := operator.rewrite(op, inputs, types[0])) is not None:
            if isinstance(rewritten, Value):
                return [rewritten]
            return self.apply(rewritten[0], self.knowledge.as_values(rewritten[1]), label, like)
        for value in inputs:
            if value.graph is not None and value not in self._unfolded:
                break
        else:
            return self._apply_to_constants(op, inputs, label, like, facts)
        twin = contents or (op, *inputs)
        results = self._computed.get(twin)
        if results is None:
            if needs_symbols:
                results = self.append(op, inputs, label, like, types)
            else:
                results = self.graph.append(op, inputs, label, like, types).outputs
            if operator.may_merge:
                self._computed[twin] = results
        return results

    def append(
        self, op: Op, inputs: list[Value], label: Label, like: Sequence[Value], types: Sequence[Type]
    ) -> Sequence[Value]:
        """Add a node whose types the caller has worked out."""
        node = self.graph.append(op, inputs, label, like)
        for value, type_ in zip(node.outputs, self.symbols.of_results(node, types)):
            value.type = self.symbols.completed(type_, value.name or op.name)
        return node.outputs

    def is_data(self, value: Value) -> bool:
        """Whether it depends on more than constants, so that nothing which reads it can be folded."""
        return value.graph is not None and value not in self._unfolded

    def add_parameter(self, name: str, type_: Type) -> Parameter:
        return self.graph.add_parameter(name, self.symbols.completed(type_, name))

    def value(self, operand: Operand) -> Value:
        made = super().value(operand)
        return self.knowledge.intern(made) if made is not operand and isinstance(made, Constant) else made

    def constant(self, values: npt.ArrayLike, dtype: npt.DTypeLike = np.int64) -> Constant:
        return self.knowledge.intern(constant(values, dtype))

    def along(self, kind: str, value: Value, axis: int) -> Value:
        """Squeeze or Unsqueeze, as the model's opset spells it."""
        is_input = self.knowledge.opset >= FIRST_OPSET_WITH_AXES_INPUTS
        made: Value = self.op(kind, value, [axis]) if is_input else self.op(kind, value, axes=[axis])
        return made

    def stack(self, items: Sequence[Value], axis: int, like: Sequence[Value] = ()) -> Value:
        rows = [self.along("Unsqueeze", item, axis) for item in items]
        return self.apply(Op("Concat", {"axis": axis}), rows, self.label, like)[0]

    def record(self, requirements: Sequence[Requirement], op: Op, inputs: list[Value], label: Label) -> None:
        known = self.symbols.requirements[self.graph]
        for requirement in requirements:
            if requirement not in known:
                known[requirement] = Demand(label.describe(op.name), str(OpCall(op, inputs).clash(requirement.message)))

    def _apply_to_constants(
        self, op: Op, inputs: list[Value], label: Label, like: Sequence[Value], facts: OpFacts
    ) -> Sequence[Value]:
        knowledge = self.knowledge
        if folded := knowledge.fold(op, inputs, facts.types, like[0].name if like else ""):
            return folded
        twin = (op, *inputs) if operator_of(op).may_merge else object()
        if twin not in self._computed:
            types = knowledge.exact_types(op, inputs, facts.types)
            self._computed[twin] = self.append(op, inputs, label, like, types)
            knowledge.unfolded.add(op, inputs, self._computed[twin])
        return self._computed[twin]

    def _with_sizing_constants(
        self, operator: Operator, inputs: list[Value]
    ) -> tuple[list[Value], list[Value], list[Value]]:
        """The node's inputs, the same as inference sees them, and the sizing constants whose types lack their values.

        An unfolded value that sets a size is computed. Only a small one is also stored.
        """
        stored, seen = inputs, inputs
        arrays: list[Value] = []
        for slot in operator.sizing:
            value = inputs[slot] if slot < len(inputs) else None
            if value in self._unfolded and (known := self.knowledge.unfolded.as_constant(value)):
                value = self.knowledge.intern(known)
                seen = [*seen[:slot], value, *seen[slot + 1 :]]
                if self.knowledge.may_replace(inputs[slot], known):
                    stored = [*stored[:slot], value, *stored[slot + 1 :]]
                arrays.append(value)
            elif type(value) is Constant and value.type.elements is None:
                arrays.append(value)
        return stored, seen, arrays
