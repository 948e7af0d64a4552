"""Tuple flattening."""

from collections.abc import Iterator, Sequence

from graphgear.core.analyses import reachable_graphs
from graphgear.core.graph import Graph, Node, Parameter, Value
from graphgear.core.labels import Label, Origin, Port
from graphgear.core.op import CALL, GET_ITEM, MAKE_TUPLE, PARTIAL, SWITCH, Op
from graphgear.core.program import Program
from graphgear.core.types import TupleType, Type
from graphgear.errors import EditError
from graphgear.ir.arguments import require_kind
from graphgear.ir.clones import specialise
from graphgear.ir.copier import BodyCopier, ValueMap
from graphgear.ir.edits import Edit
from graphgear.passes.dead_code import remove_dead_code

_LABEL = Label(origin=Origin(made_by="flatten_tuples"))

_Nesting = tuple["_Nesting", ...] | None
"""The structure of a parameter: None for a leaf."""


def flatten_tuples(program: Program, graph: Graph | None = None, *, entry: bool = False) -> None:
    """Give each parameter of tuple type one parameter a leaf, in every graph or in `graph`, and make callers follow.

    A graph that escapes as a value keeps its signature in a wrapper that calls the flat graph. So does the entry graph,
    unless `entry` is set or it is `graph`: then the program takes and gives leaves, named as in "x.0" and "x.1.0".
    After: `GetItem` of `MakeTuple` is folded, and dead code is gone. The graphs are new objects.
    """
    require_kind(graph, Graph | None, "flatten_tuples")
    main, graphs = program.main, program.graphs
    if graph is not None and graph not in graphs:
        raise EditError(f'"{graph.name}" is not a graph of the program', fix="Look it up again after a pass.")
    chosen = set(graphs) if graph is None else {graph, main} if entry else {graph}
    with Edit(program) as edit:
        flattening = _Flattening(main, chosen)
        edit.assign(program, "main", flattening.run(flat_entry=entry or graph is main))
        remove_dead_code(program)


class _Flattening:
    def __init__(self, main: Graph, chosen: set[Graph]) -> None:
        self.main = main
        self.chosen = chosen
        self.values = ValueMap(self._outside)
        self.flat = {graph: Graph(graph.name) for graph in reachable_graphs(main)}
        self.pending: dict[Value, tuple[_Nesting, ...]] = {}
        self.flat_functions: dict[Value, Value] = {}

    def run(self, *, flat_entry: bool) -> Graph:
        for graph, copy in self.flat.items():
            copy.graph = self.flat.get(graph.parent) if graph.parent else None
        for graph, copy in self.flat.items():  # A graph comes after those whose values it captures.
            _Flattener(self, copy).fill(graph)
        if flat_entry:
            return self._with_flat_outputs(self.flat[self.main])
        entry = self.values[self.main]
        assert isinstance(entry, Graph)
        return entry

    def nesting_of(self, parameter: Parameter) -> _Nesting:
        return _nesting(parameter.type) if parameter.graph in self.chosen else None

    def parameters_left(self, function: Value) -> tuple[_Nesting, ...] | None:
        """The structure of the parameters that a function value still takes, if it is known."""
        if isinstance(function, Graph):
            return tuple(map(self.nesting_of, function.parameters))
        return self.pending.get(function)

    def _with_flat_outputs(self, flat: Graph) -> Graph:
        """If it calls itself, those calls still want tuples back, and the entry becomes a copy."""
        entry = specialise(flat).graph if flat.is_used else flat
        leaves = [leaf for pair in zip(entry.outputs, entry.ports) for leaf in _Flattener(self, entry).outputs(*pair)]
        with Edit() as edit:
            edit.set_outputs(entry, [value for value, _ in leaves])
            edit.assign(entry, "ports", tuple(port for _, port in leaves))
        return entry

    def _outside(self, value: Value) -> Value:
        if not isinstance(value, Graph):
            return value
        if all(self.nesting_of(parameter) is None for parameter in value.parameters):
            return self.flat[value]
        wrapper = _Flattener(self, Graph(value.name, self.flat[value].parent))
        wrapper.wrap(value)
        return wrapper.target


class _Flattener(BodyCopier):
    def __init__(self, flattening: _Flattening, target: Graph) -> None:
        super().__init__(target, flattening.values)
        self.flattening = flattening

    def fill(self, graph: Graph) -> None:
        self.copy_signature(graph, ())
        spans, nesting_of = [], self.flattening.nesting_of
        for old in graph.parameters:
            start = len(self.target.parameters)
            if nesting_of(old) is None:
                self.copy_signature(graph, [old])
            else:
                self.values[old] = self._add_parameters(old.name, old.type)
            spans.append(self.target.parameters[start:])
        self.target.finish(self.copy_body(graph), graph.ports)
        for old, leaves in zip(graph.parameters, spans):
            if old.default is not None:
                for leaf, default in zip(leaves, self._leaves([self.values[old.default]], [nesting_of(old)])):
                    Edit().set_default(leaf, default)

    def wrap(self, graph: Graph) -> None:
        """Keep a graph's signature, defaults included, in front of its flat form."""
        whole = [self.target.add_parameter(old.name, old.type, old.notes) for old in graph.parameters]
        leaves = self._leaves(whole, [_nesting(parameter.type) for parameter in whole])
        call = self.target.append(Op(CALL, results=len(graph.outputs)), [self.flattening.flat[graph], *leaves], _LABEL)
        self.target.finish(call.outputs, graph.ports)
        self.target.flags, self.target.notes = dict(graph.flags), graph.notes
        defaults = BodyCopier(self.target, ValueMap(self.values.__getitem__))
        defaults.values.update(zip(graph.parameters, whole))
        defaults.copy_needed(graph, [old.default for old in graph.parameters if old.default])
        defaults.copy_defaults(graph, self.target)

    def outputs(self, value: Value, port: Port) -> Iterator[tuple[Value, Port]]:
        """The leaves of an output, as far as it is known to be a tuple."""
        declared = port.type or value.type
        if value.producer is not None and value.producer.kind == MAKE_TUPLE and not isinstance(declared, TupleType):
            declared = TupleType((None,) * len(value.producer.inputs))
        if not isinstance(declared, TupleType):
            yield value, port
            return
        for index, type_ in enumerate(declared.items):
            yield from self.outputs(self._item(value, index), Port(f"{port.name}.{index}", type_))

    def emit(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        flattening = self.flattening
        if node.kind == GET_ITEM and (maker := inputs[0].producer) and maker.kind == MAKE_TUPLE:
            return [maker.inputs[node.attrs["index"]]]
        if node.kind == SWITCH:
            left = [flattening.parameters_left(arm) for arm in node.inputs[1:]]
            if left[0] is not None and left[0] == left[1]:
                flat = [inputs[0], *map(self._flat, node.inputs[1:])]
                return self._both_forms(node, inputs, flat, left[0])
        elif node.kind in (CALL, PARTIAL) and (nestings := flattening.parameters_left(node.inputs[0])) is not None:
            flat = [self._flat(node.inputs[0]), *self._leaves(inputs[1:], nestings)]
            if node.kind == CALL:
                return super().emit(node, flat)
            return self._both_forms(node, inputs, flat, nestings[len(inputs) - 1 :])
        return super().emit(node, inputs)

    def _both_forms(
        self, node: Node, whole: list[Value], flat: list[Value], left: tuple[_Nesting, ...]
    ) -> Sequence[Value]:
        """A function that still takes a tuple is made flat for its callers, and whole in case it escapes."""
        self.flattening.pending[node.output] = left
        results = super().emit(node, flat)
        self.flattening.flat_functions[node.output] = results[0]
        return results if all(nesting is None for nesting in left) else super().emit(node, whole)

    def _flat(self, function: Value) -> Value:
        return (
            self.flattening.flat[function] if isinstance(function, Graph) else self.flattening.flat_functions[function]
        )

    def _add_parameters(self, name: str, type_: Type | None) -> Value:
        if not isinstance(type_, TupleType):
            return self.target.add_parameter(name, type_)
        items = [self._add_parameters(f"{name}.{index}", item) for index, item in enumerate(type_.items)]
        return self.target.append(Op(MAKE_TUPLE), items, _LABEL, [Value(name, type_)]).output

    def _leaves(self, values: Sequence[Value], nestings: Sequence[_Nesting]) -> Iterator[Value]:
        for value, nesting in zip(values, nestings):
            if nesting is None:
                yield value
            else:
                yield from self._leaves([self._item(value, index) for index in range(len(nesting))], nesting)

    def _item(self, items: Value, index: int) -> Value:
        if items.producer is not None and items.producer.kind == MAKE_TUPLE:
            return items.producer.inputs[index]
        type_ = items.type.items[index] if isinstance(items.type, TupleType) else None
        like = Value(f"{items.name}.{index}", type_)
        return self.target.append(Op(GET_ITEM, {"index": index}), [items], _LABEL, [like]).output


def _nesting(type_: Type | None) -> _Nesting:
    return tuple(map(_nesting, type_.items)) if isinstance(type_, TupleType) else None
