"""The symbolic program that masking starts from: each size is a formula of the request's, and its limits are known."""

from collections.abc import Callable, Collection, Container, Mapping, Sequence
from functools import cache, partial
from types import MappingProxyType
from typing import NamedTuple

from graphgear.base.limits import MAX_MASKED_SIZE
from graphgear.core.analyses import all_nodes, reachable_graphs
from graphgear.core.graph import ABSENT, Graph, Node, Value
from graphgear.core.program import Program
from graphgear.core.types import TensorType, Type, numpy_dtype
from graphgear.errors import LimitError, UsageError
from graphgear.operators.table import operator_of
from graphgear.passes.masking import traced_sizes
from graphgear.passes.masking.caches import cache_products, give_only_new_rows
from graphgear.passes.masking.decompositions import ElementwiseAxes, by_definition, declared_elementwise
from graphgear.passes.masking.inner_sizes import InnerGears, InnerSize, InnerSymbols
from graphgear.passes.reach.analysis import trace_dimension
from graphgear.passes.reach.tracks import Dependence
from graphgear.passes.specialiser import FoldOptions, Specialiser
from graphgear.passes.specialiser.emitter import Emitter
from graphgear.passes.specialiser.symbols import Demand
from graphgear.passes.specialiser.walk import Handler
from graphgear.sizes.conditions import Requirement
from graphgear.sizes.domain import Domain
from graphgear.sizes.expressions import Atom, Expr, Size, symbol, symbols_in

OLDEST_OPSET = 9

Requirements = Mapping[Requirement, Demand]
InputsFor = Callable[[Mapping[str, Size]], Mapping[str, Type]]
"""From a size for each named dimension to the inputs' types."""


class Symbolic(NamedTuple):
    program: Program
    symbols: dict[str, Atom]
    """By dimension. None of them is below its `low` in a request that can run."""
    requirements: Mapping[Graph, Requirements]
    inner: dict[Atom, InnerSize]
    """The inner sizes that the program has, each after those that its limit mentions."""
    elements: dict[Atom, tuple[Value, int]]
    """For each symbol that stands for an element of a tensor, the first such tensor and the element's index."""
    trace: Callable[[Atom], list[Dependence]]
    """How each output depends on the positions along a dimension. It is worked out when it is first asked for."""
    appended: Mapping[str, int] = MappingProxyType({})
    """The carried outputs that were cut down to their new rows, each with its axis."""
    carried: Collection[str] = ()
    """The carried inputs. Their padding must hold zeros, so that no step has to copy one in order to fill it."""
    pointwise: Container[Node] = ()
    """The nodes that work on each float alone, and broadcast in the same way at every size."""


def analyse(
    program: Program,
    inputs_for: InputsFor,
    largest: Mapping[str, int],
    options: FoldOptions,
    elementwise: ElementwiseAxes,
    inner_gears: InnerGears | None = None,
    carry: Mapping[str, str] = MappingProxyType({}),
    least: Mapping[str, int] = MappingProxyType({}),
    *,
    is_least_known: bool = False,
    more_handlers: Mapping[str, Handler] = MappingProxyType({}),
) -> Symbolic:
    """The result holds for sizes from `least`, or else from 0, up to `largest`, each of which is at least 2."""
    opset = program.opsets.get("", 0)
    if opset < OLDEST_OPSET:
        raise UsageError(
            f"masks need opset {OLDEST_OPSET}, and the model has {opset}", fix=f"Add --opset {OLDEST_OPSET}."
        )
    for name, size in largest.items():
        if size > MAX_MASKED_SIZE:
            raise LimitError(
                f'a gear has {size:,} for "{name}", and the limit for a masked size is {MAX_MASKED_SIZE:,}',
                fix="Every request costs as much as its gear, so list the sizes that real requests have.",
            )
    handlers = size_handlers(program, elementwise) | cache_products(carry.values())
    handlers |= {kind: _or_else(handler, handlers.get(kind)) for kind, handler in more_handlers.items()}
    specialiser = Specialiser(program.opsets, options, may_assume=True)

    def walk(least: Mapping[str, int], gears: InnerGears, implied: Mapping[str, Size] | None = None) -> Symbolic:
        sizes = {name: symbol(name, least[name], largest[name]) for name in largest}
        atoms = {name: atom for name in sizes for atom in symbols_in(sizes[name])}
        symbols = InnerSymbols(atoms.values(), gears, implied or {})
        result = specialiser.run_symbolically(program, inputs_for(sizes), symbols, handlers)
        if implied is None and (limits := symbols.implied_limits(result.main)):
            return walk(least, gears, limits)
        appended = give_only_new_rows(result, carry, Emitter(result.main, specialiser.knowledge, symbols))
        inner, elements = _in_use(result, symbols)
        pointwise = set(filter(_is_pointwise, all_nodes(result.main)))
        trace, carried = cache(partial(trace_dimension, result, elementwise)), set(carry.values())
        return Symbolic(result, atoms, symbols.requirements, inner, elements, trace, appended, carried, pointwise)

    gears = inner_gears or {}
    lowest = {name: least.get(name, 0) for name in largest}
    first = walk(lowest, gears)
    if is_least_known:
        return first
    # Formulas are much simpler once it is known that, say, an image is not empty.
    least = {name: min(size, largest[name] - 1) for name, size in _least_sizes(first).items()}
    if None in gears and len(first.inner) == 1 and not next(iter(first.inner.values())).gears:
        return walk(least, {next(iter(first.inner)).text: gears[None]})  # The gears can only be meant for that one.
    return walk(least, gears) if least != lowest else first


def _or_else(first: Handler, second: Handler | None) -> Handler:
    return first if second is None else lambda *call: first(*call) or second(*call)


def size_handlers(program: Program, elementwise: ElementwiseAxes) -> dict[str, Handler]:
    """With these, a walk knows more sizes as formulas, and leaves fewer operators that have no rules."""
    kinds = {node.kind for node in all_nodes(program.main)}
    return {
        **by_definition(kinds, program.opsets.get("", 0)),
        **traced_sizes.HANDLERS,
        **declared_elementwise(elementwise),
    }


def symbols_of(type_: Type | None, *, with_elements: bool = True) -> set[Atom]:
    if not isinstance(type_, TensorType):
        return set()
    sizes = [*(type_.dims or ()), *((type_.elements or ()) if with_elements else ())]
    return {atom for size in sizes if isinstance(size, Expr) for atom in symbols_in(size)}


def _is_pointwise(node: Node) -> bool:
    result = node.outputs[0].type if operator_of(node.op).is_pointwise else None
    if not isinstance(result, TensorType) or result.dims is None or numpy_dtype(result.dtype).kind != "f":
        return False
    operands = [getattr(value.type, "dims", None) for value in node.inputs if value is not ABSENT]
    return any(value.graph for value in node.inputs) and all(
        dims is not None and all(size in (1, whole) for size, whole in zip(dims[::-1], result.dims[::-1]))
        for dims in operands
    )


def _least_sizes(symbolic: Symbolic) -> dict[str, int]:
    domain = Domain.up_to({atom: atom.high for atom in symbolic.symbols.values()})
    for requirement in symbolic.requirements.get(symbolic.program.main, {}):
        narrower = domain.under(requirement)
        domain = domain if narrower.is_empty else narrower  # Each gear will say why it cannot run.
    return {name: int(domain.values[atom][0]) for name, atom in symbolic.symbols.items()}


def _in_use(program: Program, symbols: InnerSymbols) -> tuple[dict[Atom, InnerSize], dict[Atom, tuple[Value, int]]]:
    elements: dict[Atom, tuple[Value, int]] = {}
    types: set[Type | None] = set()
    for graph in reachable_graphs(program.main):
        for value in _defined_in(graph):
            if value.type not in types and isinstance(value.type, TensorType):
                types.add(value.type)
                for index, element in enumerate(value.type.elements or ()):
                    if isinstance(element, Expr) and element.atom is not None and symbols.is_element(element.atom):
                        elements.setdefault(element.atom, (value, index))
    used = set[Atom]().union(*map(symbols_of, types)) if symbols.inner else set()
    for atom, inner in reversed(symbols.inner.items()):
        if atom in used:
            used |= symbols_in(inner.limit or 0) | symbols_in(inner.formula or 0)
    return {atom: inner for atom, inner in symbols.inner.items() if atom in used}, elements


def _defined_in(graph: Graph) -> Sequence[Value]:
    return [*graph.parameters, *(value for node in graph.nodes for value in node.outputs)]
