"""Masking a whole program for one set of bounds."""

import dataclasses
import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from onnx import TensorProto

from graphgear.core.graph import Constant, Graph, Node, Parameter, Value
from graphgear.core.labels import Port
from graphgear.core.naming import NamePool
from graphgear.core.program import Program
from graphgear.core.types import TensorType, Type, dims_of, is_static, without_symbols
from graphgear.ir.edits import Edit
from graphgear.operators.masks.buffers import Buffer
from graphgear.passes.dead_code import remove_dead_code
from graphgear.passes.masking.control import CONTROL_RULES
from graphgear.passes.masking.cuts import Cut, Cutter, Passed
from graphgear.passes.masking.decompositions import ElementwiseAxes
from graphgear.passes.masking.domains import at_inner_gears, gear_domain
from graphgear.passes.masking.masker import Masker
from graphgear.passes.masking.sections import Found, Section, joined
from graphgear.passes.masking.state import MaskState, buffer_type, is_formula
from graphgear.passes.masking.symbolic_program import Requirements, Symbolic, symbols_of
from graphgear.passes.specialiser.emitter import Emitter
from graphgear.passes.specialiser.knowledge import Knowledge
from graphgear.passes.specialiser.symbols import Symbols
from graphgear.sizes.domain import Domain
from graphgear.sizes.expressions import Atom, Expr, Size, symbols_in

_SIZES_INPUT = "real_sizes"
_SCALAR = TensorType(TensorProto.INT64, ())


class MaskedGear(NamedTuple):
    program: Program
    """It has one more input, the last: the request's size on each dimension. Each inner size has its largest gear."""
    sections: list[Section]
    """The same, with every gear of the inner sizes."""
    reported: list[Atom]
    """The numbers that data decides and the caller needs. The program gives them after the model's outputs."""
    output_shapes: list[tuple[Size | None, ...] | None]
    """The real sizes of the outputs. What is None here is not padded."""
    domain: Domain
    requirements: Requirements
    """A request that fails one must be refused, as the original would refuse it."""
    seeing: dict[Node, set[Atom]]
    """The nodes of the symbolic program that would have seen the padding, each with the symbols of its axes."""


class _Variant(NamedTuple):
    """A section at one set of bounds."""

    program: Program
    state: MaskState


@dataclasses.dataclass
class GearMasker:
    """Keeps what the gears can share."""

    knowledge: Knowledge
    elementwise: ElementwiseAxes
    on_host: Collection[str] = ()
    """Operators that are to run on the host if they have no mask rule."""
    variants: dict[object, _Variant] = dataclasses.field(default_factory=dict)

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
        return _GearWriter(self, symbolic, bounds, shapes, fillers).write()


class _GearWriter:
    def __init__(
        self,
        shared: GearMasker,
        symbolic: Symbolic,
        bounds: Mapping[str, int],
        shapes: Mapping[str, tuple[int, ...]],
        fillers: Mapping[str, float] | None,
    ) -> None:
        self._shared, self._symbolic, self._shapes, self._fillers = shared, symbolic, shapes, fillers
        self._source = source = symbolic.program.main
        self._domain, self._requirements = gear_domain(symbolic, bounds, with_inner=fillers is None)
        self._slots = {symbolic.symbols[name]: slot for slot, name in enumerate(bounds) if name in symbolic.symbols}
        self._sizes_type = TensorType(TensorProto.INT64, (len(bounds),))
        self._reported = self._numbers_to_report()
        self._cuts = Cutter(symbolic, self._domain.values.keys(), lambda value: is_formula(value, self._domain)).cut(
            self._reported
        )
        self._bounding = [self._bounding_gears(index) for index in range(len(self._cuts))]
        pool = NamePool()
        pool.taken.update([value.name for value in source.parameters], [port.name for port in source.ports])
        self._sizes_name = pool.fresh(_SIZES_INPUT)
        self._names: dict[Passed, str] = {parameter: parameter.name for parameter in source.parameters}
        for passed in (passed for cut in self._cuts for passed in cut.gives):
            self._names[passed] = pool.fresh(passed.text if isinstance(passed, Atom) else passed.name or "value")
        self._used: list[_Variant] = []

    def write(self) -> MaskedGear:
        sections = [self._section(index) for index in range(len(self._cuts))]
        results = [*(port.name for port in self._source.ports), *(self._names[atom] for atom in self._reported)]
        return MaskedGear(
            joined(sections, results) if len(sections) > 1 else self._used[0].program,
            sections,
            self._reported,
            [_real_shape(value, self._domain) for value in self._source.outputs],
            self._domain,
            self._requirements,
            {node: atoms for variant in self._used for node, atoms in variant.state.seeing.items()},
        )

    def _numbers_to_report(self) -> list[Atom]:
        inner, needed = self._symbolic.inner, {atom for each in self._requirements for atom in each.symbols}
        needed.update(*(symbols_of(value.type, with_elements=False) for value in self._source.outputs))
        needed.update(atom for atom in inner if inner[atom].gears and inner[atom].node.graph is self._source)
        bounded = [atom for atom in inner if atom in self._domain.values]
        return [atom for atom in (*bounded, *self._symbolic.elements) if atom in needed]

    def _section(self, index: int) -> Section:
        cut, inner = self._cuts[index], self._symbolic.inner
        choosers = self._choosers(index)
        variants = {}
        for gears in itertools.product(*(inner[atom].gears for atom in choosers)):
            self._used.append(self._variant(index, self._reachable(dict(zip(choosers, gears)))))
            variants[gears] = self._used[-1].program
        finds = {self._names[atom]: Found(atom.text, inner[atom].gears) for atom in cut.finds}
        return Section([self._names[atom] for atom in choosers], variants, finds)

    def _choosers(self, index: int) -> list[Atom]:
        """The inner sizes whose gears decide a cut's own bounds, or those of a buffer that it takes."""
        needed = set(self._bounding[index])
        for passed in self._cuts[index].takes:
            if isinstance(passed, Value):
                sizes = self._with_limits(symbols_of(passed.type, with_elements=False))
                needed |= sizes & self._bounding[self._giver(passed)]
        return [atom for cut in self._cuts[:index] for atom in cut.finds if atom in needed]

    def _bounding_gears(self, index: int) -> set[Atom]:
        """A size whose gear is chosen needs no other bound. Else each in a row would depend on all before it."""
        chosen = {atom for cut in self._cuts[:index] for atom in cut.finds}
        return chosen & self._with_limits(self._cuts[index].symbols, but_for=chosen)

    def _with_limits(self, symbols: Collection[Atom], but_for: Collection[Atom] = ()) -> set[Atom]:
        """The symbols, and those that limit them, directly or not."""
        found = set(symbols)
        for atom, inner in reversed(self._symbolic.inner.items()):
            if atom in found and atom not in but_for:
                found |= symbols_in(inner.limit or 0)
        return found

    def _giver(self, value: Value) -> int:
        return next((index for index, cut in enumerate(self._cuts) if value in cut.gives), 0)

    def _reachable(self, chosen: Mapping[Atom, int]) -> dict[Atom, int]:
        """No request takes a larger gear than a size's limit needs, so such a choice gets no program of its own."""
        values, inner = at_inner_gears(self._symbolic, self._domain, chosen).values, self._symbolic.inner
        return {
            atom: min([gear, *(other for other in inner[atom].gears if other >= values[atom][-1])])
            for atom, gear in chosen.items()
        }

    def _domain_of(self, index: int, chosen: Mapping[Atom, int]) -> Domain:
        own = {atom: gear for atom, gear in chosen.items() if atom in self._bounding[index]}
        return at_inner_gears(self._symbolic, self._domain, own)

    def _variant(self, index: int, chosen: Mapping[Atom, int]) -> _Variant:
        cut, domain = self._cuts[index], self._domain_of(index, chosen)
        taken: Sequence[Passed] = [*cut.takes] if index else self._source.parameters
        types = {passed: self._type_of(passed, chosen) for passed in taken}
        if index == 0:
            return self._masked(cut, domain, types, takes_sizes=True)
        ranges = frozenset((atom, *domain.values[atom][[0, -1]]) for atom in cut.symbols if atom in domain.values)
        names = tuple(self._names[passed] for passed in (*cut.takes, *cut.gives))
        key = (tuple(cut.nodes), tuple(cut.outputs), names, tuple(types.items()), ranges)
        if key not in self._shared.variants:
            takes_sizes = not cut.symbols.isdisjoint(self._slots)
            self._shared.variants[key] = self._masked(cut, domain, types, takes_sizes=takes_sizes)
        return self._shared.variants[key]

    def _type_of(self, passed: Passed, chosen: Mapping[Atom, int]) -> Type:
        """As the section that gives it has it, which may be before some of these gears are chosen."""
        if isinstance(passed, Atom):
            return _SCALAR
        if isinstance(passed, Parameter) and passed.name in self._shapes:
            return TensorType(Buffer(passed, ()).dtype, self._shapes[passed.name])
        return buffer_type(passed.type, self._domain_of(self._giver(passed), chosen))

    def _masked(self, cut: Cut, domain: Domain, types: Mapping[Passed, Type], *, takes_sizes: bool) -> _Variant:
        source, shared, symbols = self._source, self._shared, Symbols(names_elements=False)
        out = Emitter(Graph(source.name), shared.knowledge, symbols)
        out.graph.flags, out.graph.notes = dict(source.flags), source.notes
        state = MaskState(self._symbolic, domain, shared.elementwise, shared.on_host, self._fillers is not None)
        masker = Masker(out, state, CONTROL_RULES)
        given = {passed: self._parameter(out, passed, types[passed]) for passed in types}
        if takes_sizes:
            sizes = out.graph.add_parameter(self._sizes_name, self._sizes_type)
            state.scalars |= {atom: out.Gather(sizes, slot) for atom, slot in self._slots.items()}
        state.scalars |= {passed: value for passed, value in given.items() if isinstance(passed, Atom)}
        for passed, value in given.items():
            if isinstance(passed, Value):
                is_carried = isinstance(passed, Parameter) and passed.name in self._symbolic.carried
                filler = 0 if is_carried else (self._fillers or {}).get(passed.name)
                state.buffers[passed] = _input_buffer(masker, masker.adopt(passed, value), filler)
        masker.copy(cut.nodes)
        outputs = [_output(masker, source.outputs[slot]) for slot in cut.outputs]
        ports = [_port(source.ports[slot], value) for slot, value in zip(cut.outputs, outputs)]
        for passed in cut.gives:
            outputs.append(masker.needed(passed) if isinstance(passed, Atom) else masker.value_of(passed))
            ports.append(_port(Port(self._names[passed]), outputs[-1]))
        out.graph.finish(outputs, ports)
        program = dataclasses.replace(self._symbolic.program, main=out.graph)
        remove_dead_code(program)
        symbols.spell_out(program.graphs if symbols.are_in_use else [])
        return _Variant(program, state)

    def _parameter(self, out: Emitter, passed: Passed, type_: Type) -> Parameter:
        parameter = out.add_parameter(self._names[passed], type_)
        if isinstance(passed, Parameter):
            parameter.notes = passed.notes
            if isinstance(passed.default, Constant):
                Edit().set_default(parameter, passed.default)
        return parameter


def _input_buffer(masker: Masker, buffer: Buffer, filler: float | None) -> Buffer:
    if not is_static(buffer.value.type) or not all(map(masker.state.domain.covers, buffer.sizes)):
        return buffer
    if filler is not None:
        buffer = buffer._replace(holds=dict.fromkeys(masker.masks.padded_axes(buffer), filler))
    return masker.masks.fitted(buffer, buffer.sizes)


def _output(masker: Masker, value: Value) -> Value:
    with masker.state.working_for(value.producer):
        return masker.value_of(value)


def _port(declared: Port, value: Any) -> Port:
    has_rank = dims_of(value.type) is not None
    return declared._replace(type=without_symbols(value.type if has_rank else declared.type or value.type))


def _real_shape(value: Value, domain: Domain) -> tuple[Size | None, ...] | None:
    if not isinstance(value.type, TensorType) or value.type.dims is None:
        return None
    return tuple(size if isinstance(size, int | Expr) and domain.covers(size) else None for size in value.type.dims)
