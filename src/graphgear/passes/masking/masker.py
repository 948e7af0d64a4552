"""The walk that writes a symbolic graph as a static one, node by node, by each operator's mask rule."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from onnx import TensorProto

from graphgear.core.graph import ABSENT, Node, Value
from graphgear.core.op import FAIL, Op
from graphgear.core.types import UNKNOWN, Dim, TensorType, is_static, map_dims
from graphgear.errors import MaskError, ShapeError
from graphgear.operators.call import AskKernel, AskOnnx, Clash
from graphgear.operators.masks.buffers import Buffer, NoMaskRule
from graphgear.operators.masks.call import MaskCall, Masked, exact_but
from graphgear.operators.record import Operator
from graphgear.operators.table import has_own_stream, is_known, operator_of
from graphgear.passes.masking.buffer_graph import BufferGraph
from graphgear.passes.masking.host_nodes import on_host, received
from graphgear.passes.masking.state import MaskState, is_formula
from graphgear.passes.masking.symbolic_program import symbols_of
from graphgear.passes.specialiser.emitter import Emitter
from graphgear.passes.specialiser.walk import CANNOT_RUN
from graphgear.sizes.expressions import Expr, symbols_in

ControlRule = Callable[["Masker", Node], Sequence[Value]]


class Masker(BufferGraph):
    def __init__(self, out: Emitter, state: MaskState, control: Mapping[str, ControlRule]) -> None:
        super().__init__(out, state)
        self.control = control

    def copy(self, nodes: Sequence[Node]) -> None:
        pointwise = self.state.symbolic.pointwise
        for node in nodes:
            if node in pointwise and self._copy_pointwise(node):
                continue
            if node.kind != FAIL and all(self._is_formula(value) for value in node.outputs):
                continue  # It is written from the formula, if anything reads it as data.
            self.out.label = node.label.derived("mask")
            with self.state.working_for(node):
                try:
                    results = self._results(node)
                except (NoMaskRule, AskOnnx, AskKernel, Clash) as error:
                    results = self._without_a_rule(node, error)
            self.state.buffers.update(zip(node.outputs, results))

    def _copy_pointwise(self, node: Node) -> bool:
        """Most nodes only work on each element of whole buffers, and are copied without asking their rule."""
        buffers, inputs, result = self.state.buffers, [], node.outputs[0]
        for value in node.inputs:
            buffer = buffers.get(value)
            if buffer is None and value.graph is None:
                inputs.append(self.value_of(value))
            elif buffer is not None and not buffer.holds and self.out.is_data(buffer.value):
                inputs.append(buffer.value)
            else:
                return False
        if not self.has_buffer(result.type):
            return False
        copy = self.out.graph.append(node.op, inputs, node.label, node.outputs, [self._buffer_type(result.type)])
        buffers[result] = self.adopt(result, copy.outputs[0])
        return True

    def _results(self, node: Node) -> Sequence[Buffer]:
        if node.kind in self.control:
            results = self.control[node.kind](self, node)
            return [received(self, old, new) for old, new in zip(node.outputs, results)]
        if node.op.bodies:
            raise NoMaskRule("nothing is known of how it calls its body")
        if has_own_stream(node.op) and not self.state.goes_on:
            return on_host(self, node)
        try:
            return self._by_rule(node)
        except (NoMaskRule, AskOnnx, AskKernel):
            if self.state.goes_on or not self._may_run_on_host(node):
                raise
            return on_host(self, node)

    def _may_run_on_host(self, node: Node) -> bool:
        """Whether a node cannot be static for a reason of its own, and not just for want of a mask rule."""
        operator, values = operator_of(node.op), [*self._operands(node), *(v for v in node.outputs if v.is_used)]
        if node.kind in self.state.on_host or not any(self.is_padded(value.type) for value in self._operands(node)):
            return True
        sizing = [value for slot, value in enumerate(node.inputs) if slot in operator.sizing and value.graph]
        return is_known(node.op) and (
            operator.sized_by_data
            or operator.is_random([value.type for value in node.inputs])
            or not all(map(self._is_formula, sizing))
            or not all(self.has_buffer(value.type) for value in self._operands(node))
            or any(not isinstance(v.type, TensorType) or v.type.dtype == TensorProto.STRING for v in values)
        )

    def _operands(self, node: Node) -> list[Value]:
        return [value for value in node.inputs if value is not ABSENT]

    def _by_rule(self, node: Node) -> Sequence[Buffer]:
        operator, call = operator_of(node.op), MaskCall(node, self.out, self.buffer_of)
        finds_its_size = operator.sized_by_data and operator.mask is not None
        for value in (*self._operands(node), *(value for value in node.outputs if value.is_used)):
            is_found = finds_its_size and value.producer is node and self._is_bounded(value.type)
            if not is_found and not self.has_buffer(value.type):
                has_no_rule = operator.mask is None and node.kind not in self.state.elementwise
                raise NoMaskRule("" if has_no_rule else "the shape of an operand or of its result is not known")
        if not self._is_reached(node, operator):
            made: Masked = self.out.apply(node.op, list(map(self.value_of, node.inputs)), node.label, node.outputs)
        elif node.kind in self.state.elementwise:
            axes = self.state.elementwise[node.kind]
            made = exact_but(lambda call: {slot: _axes(call, slot, axes) for slot in call.slots})(call, self.masks)
        elif operator.mask is None:
            raise NoMaskRule
        else:
            made = operator.mask(call, self.masks)
        self.state.scalars |= {atom: value for size, value in self.masks.found.items() for atom in symbols_in(size)}
        results = [made] if isinstance(made, Buffer | Value) else made
        return [self._finished(old, new, node) for old, new in zip(node.outputs, results)]

    def _finished(self, old: Value, new: Buffer | Value, node: Node) -> Buffer:
        value = new.value if isinstance(new, Buffer) else new
        if value.type is UNKNOWN and value.producer is not None:
            value.type = self.bounded(old.type)
        buffer = self.adopt(old, value)
        is_omitted = bool(node.op.omitted) and node.outputs.index(old) in node.op.omitted
        if is_omitted or not (self.is_padded(old.type) or is_static(old.type)):
            return buffer
        if not is_static(value.type):
            if not self.is_padded(old.type):
                return buffer
            raise NoMaskRule("onnx and onnxruntime disagree on the size of its result at this gear")
        if isinstance(new, Buffer):
            buffer = buffer._replace(holds=new.holds)
        return self.masks.fitted(buffer, buffer.sizes)

    def _is_reached(self, node: Node, operator: Operator) -> bool:
        if any(self.is_padded(value.type) for value in (*node.outputs, *node.inputs)):
            return True
        sizing = [value for slot, value in enumerate(node.inputs) if slot in operator.sizing]
        computed = [value for value in sizing if value.graph is not None]
        return any(operator.ignores_sizing(node.op) or self._is_formula(value) for value in computed)

    def _is_formula(self, value: Value) -> bool:
        return is_formula(value, self.state.domain)

    def _without_a_rule(self, node: Node, error: Exception) -> Sequence[Buffer]:
        if self.state.goes_on:
            return self._noted(node)
        if isinstance(error, Clash) and not any(self.is_padded(value.type) for value in node.inputs):
            raise ShapeError(str(error), node=node.describe(), fix=CANNOT_RUN) from None
        reason = str(error) if isinstance(error, NoMaskRule | Clash) else "an operand that sets its sizes is not known"
        symbols = {atom for value in (*node.inputs, *node.outputs) for atom in symbols_of(value.type)}
        moving = ", ".join(sorted(atom.text for atom in symbols if atom in self.state.domain.values))
        along = f" along {moving}" if moving else ""
        declare = "" if is_known(node.op) else f" If it treats each position alone, add --elementwise {node.kind}."
        raise MaskError(
            f"{node.kind} cannot be masked{along}: {reason or 'it has no mask rule'}",
            node=node.describe(),
            fix=f"Run it at its real size with --on-host {node.kind}, give that axis as a number in --input-shape, or "
            f"cut the model before this node with --out-nodes.{declare}",
        ) from None

    def _noted(self, node: Node) -> Sequence[Buffer]:
        """Results of which nothing is known, from a stand-in that no rewrite looks through."""
        symbols = set(self.state.domain.values)
        if not node.op.bodies:  # A body may capture any value.
            symbols &= {atom for value in (*node.inputs, *node.outputs) for atom in symbols_of(value.type)}
        self.state.used |= symbols
        types = [map_dims(value.type, self._bound_or_unknown) or UNKNOWN for value in node.outputs]
        results = self.out.append(Op("Unmasked", None, len(types)), [], node.label, node.outputs, types)
        return list(map(self.adopt, node.outputs, results))

    def _bound_or_unknown(self, size: Dim) -> Dim:
        return self.masks.bound(size) if isinstance(size, int | Expr) and self.state.domain.covers(size) else None


def _axes(call: MaskCall, slot: int, declared: Any) -> list[int]:
    rank = len(call.dims(slot))
    return list(range(rank)) if declared is None else [axis % rank for axis in declared if -rank <= axis < rank]
