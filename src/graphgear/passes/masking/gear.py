"""Masking a whole program for one set of bounds."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from onnx import TensorProto

from graphgear.core.graph import Constant, Graph, Node, Value
from graphgear.core.naming import NamePool
from graphgear.core.program import Program
from graphgear.core.types import TensorType, is_static, without_symbols
from graphgear.errors import MaskError
from graphgear.ir.edits import Edit
from graphgear.operators.masks.buffers import Buffer, Content, NoMaskRule
from graphgear.passes.dead_code import remove_dead_code
from graphgear.passes.masking.analysis import Requirements, Symbolic, narrowed
from graphgear.passes.masking.control import CONTROL_RULES
from graphgear.passes.masking.masker import Masker, MaskState
from graphgear.passes.masking.spelling import ElementwiseAxes
from graphgear.passes.specialiser.emitter import Emitter
from graphgear.passes.specialiser.knowledge import Knowledge
from graphgear.passes.specialiser.symbols import Symbols
from graphgear.sizes.domain import Domain
from graphgear.sizes.expressions import Atom, Expr, Size

_SIZES_INPUT = "real_sizes"


class MaskedGear(NamedTuple):
    program: Program
    """It has one more input, the last: the request's size on each dimension."""
    output_shapes: list[tuple[Size | None, ...] | None]
    """The real sizes of the outputs. What is None here is not padded."""
    domain: Domain
    requirements: Requirements
    """A request that fails one must be refused, as the original would refuse it."""
    seeing: list[Node]
    """The nodes of the symbolic program that would have seen the padding."""
    mixed: set[Atom]
    """The symbols of the axes along which one position may depend on another, or on how many there are."""


class GearMasker:
    """Keeps what it learns of constants, for all gears."""

    def __init__(self, knowledge: Knowledge, own: ElementwiseAxes) -> None:
        self._knowledge = knowledge
        self._own = own
        self._contents: dict[Constant, Content] = {}

    def run(
        self,
        symbolic: Symbolic,
        bounds: Mapping[str, int],
        shapes: Mapping[str, tuple[int, ...]],
        fillers: Mapping[str, float] | None = None,
    ) -> MaskedGear:
        """`bounds` has every dimension, in the order of the new input, and `shapes` the inputs' buffers.

        With `fillers`, the inputs' padding is known to hold those, and the run is only an analysis of who sees it.
        """
        source, symbols = symbolic.program.main, Symbols()
        domain, requirements = narrowed(symbolic, bounds)
        out = Emitter(Graph(source.name), self._knowledge, symbols)
        out.graph.flags, out.graph.notes = dict(source.flags), source.notes
        given = [out.graph.add_parameter(old.name, None, old.notes) for old in source.parameters]
        taken = NamePool()
        taken.taken.update([value.name for value in source.parameters], [port.name for port in source.ports])
        sizes = out.graph.add_parameter(taken.fresh(_SIZES_INPUT), TensorType(TensorProto.INT64, (len(bounds),)))
        slots = {symbolic.symbols[name]: slot for slot, name in enumerate(bounds) if name in symbolic.symbols}
        read = {atom: out.Gather(sizes, slot) for atom, slot in slots.items()}
        state = MaskState(
            symbolic, domain, read.__getitem__, self._own, CONTROL_RULES, self._contents, fillers is not None
        )
        masker = Masker(out, state)
        for old, new in zip(source.parameters, given):
            type_: Any = old.type
            new.type = TensorType(type_.dtype, shapes[old.name]) if old.name in shapes else masker.bounded(type_)
            state.buffers[old] = _input_buffer(masker, masker.adopt(old, new), (fillers or {}).get(old.name))
            if isinstance(old.default, Constant):
                Edit().set_default(new, old.default)
        masker.copy(source)
        outputs = [_output(masker, value, port.name) for value, port in zip(source.outputs, source.ports)]
        ports = [port._replace(type=_port_type(value, port.type)) for value, port in zip(outputs, source.ports)]
        out.graph.finish(outputs, ports)
        program = dataclasses.replace(symbolic.program, main=out.graph)
        remove_dead_code(program)
        symbols.spell_out(program.graphs if symbols.are_in_use else [])
        output_shapes = [_real_shape(value, domain) for value in source.outputs]
        return MaskedGear(program, output_shapes, domain, requirements, list(state.seeing), state.mixed)


def _input_buffer(masker: Masker, buffer: Buffer, filler: float | None) -> Buffer:
    if not is_static(buffer.value.type):
        return buffer
    if filler is not None:
        content = Content.FINITE if math.isfinite(filler) else buffer.content
        buffer = buffer._replace(content=content, holds=dict.fromkeys(masker.masks.padded_axes(buffer), filler))
    return masker.masks.fitted(buffer, buffer.sizes)


def _output(masker: Masker, value: Any, name: str) -> Any:
    masker.masks.has_used_a_size = False
    try:
        masker.bounded(value.type)
    except NoMaskRule as error:
        if not masker.state.goes_on:
            raise MaskError(f'the output "{name}" cannot be masked: {error}', fix="Use --on-miss dynamic.") from None
    result = masker.value_of(value)
    if masker.masks.has_used_a_size and value.producer is not None:
        masker.state.seeing[value.producer] = None
    return result


def _port_type(value: Any, declared: Any) -> Any:
    has_rank = isinstance(value.type, TensorType) and value.type.dims is not None
    return without_symbols(value.type if has_rank else declared)


def _real_shape(value: Value, domain: Domain) -> tuple[Size | None, ...] | None:
    if not isinstance(value.type, TensorType) or value.type.dims is None:
        return None
    return tuple(size if isinstance(size, int | Expr) and domain.covers(size) else None for size in value.type.dims)
