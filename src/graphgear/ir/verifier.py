"""The invariants of the IR:

1. A node and its results name their graph and each other, and there are as many results as its op says.
2. A value's recorded users are nodes that read it, and every node that reads it is recorded.
3. Whatever a node reads, itself or through a closure, is in scope, has not been removed and comes earlier.
4. A control edge joins two nodes of one graph, is recorded at both ends and points forwards.
5. A graph declares each of its outputs, and the entry graph captures nothing.
6. A primitive has its inputs, and a call of a known graph has the right numbers of arguments and results.

A program must also say only what its opsets allow, which `conformance` checks.
"""

from collections.abc import Iterator

from graphgear.core.analyses import ancestors, definition_of, free_variable_table, resolve_function
from graphgear.core.graph import Graph, Node, Value
from graphgear.core.op import CALL, GET_ITEM, PARTIAL, SWITCH
from graphgear.core.program import Program
from graphgear.errors import InvariantError
from graphgear.ir.arguments import require_kind
from graphgear.ir.conformance import TypeCheck, name_faults, operator_faults

_INPUT_COUNTS = {SWITCH: 3, GET_ITEM: 1, "If": 3}
_MAX_SHOWN = 10


def verify(program: Program | Graph, *, types: bool = True) -> None:
    """Raise `InvariantError`, listing what is wrong and where, if an invariant is broken.

    A program is held to ONNX too: the names of its interface, its operators, and with `types` what each node reads.
    """
    require_well_formed(program)
    if isinstance(program, Program):
        refuse_invalid([*name_faults(program.main), *operator_faults(program, program.graphs)])
        if types:
            refuse_invalid(TypeCheck(program).faults)


def require_well_formed(program: Program | Graph) -> None:
    require_kind(program, Program | Graph, "verify")
    root = program.main if isinstance(program, Program) else program
    captures = free_variable_table(root)
    faults = [f'in "{graph.name}": {fault}' for graph in captures for fault in _graph_faults(graph, captures)]
    if isinstance(program, Program):
        faults += [f'the entry graph captures "{value.name}"' for value in captures[root]]
    fix = "Change graphs through ir.Edit, and when a signature changes, change its callers too."
    _refuse("the program is not well formed:", faults, fix)


def refuse_invalid(faults: list[str]) -> None:
    _refuse(
        "the program is not valid ONNX:", faults, "Correct each, or convert the program to an opset that allows it."
    )


def _refuse(heading: str, faults: list[str], fix: str) -> None:
    if faults:
        more = [f"and {len(faults) - _MAX_SHOWN} more"] if len(faults) > _MAX_SHOWN else []
        raise InvariantError("\n  ".join([heading, *faults[:_MAX_SHOWN], *more]), fix=fix)


def _graph_faults(graph: Graph, captures: dict[Graph, list[Value]]) -> Iterator[str]:
    if len(graph.ports) != len(graph.outputs):
        yield f"{len(graph.ports)} outputs are declared, but {len(graph.outputs)} are returned"
    visible = set(ancestors(graph))
    for value in captures[graph]:
        if value.graph not in visible:
            yield f'"{value.name}" is read out of its scope'
    for parameter in graph.parameters:
        if parameter.graph is not graph:
            yield f'the parameter "{parameter.name}" belongs to another graph'
        yield from _stale_users(parameter)
    yield from _stale_users(graph)
    parameters: set[Value] = set(graph.parameters)
    for node in graph.readers():
        for faults in (_read_faults(node, parameters, captures), _link_faults(node, graph), _primitive_faults(node)):
            yield from (f"{node.describe()} {fault}" for fault in faults)


def _stale_users(value: Value) -> Iterator[str]:
    for user in value.users:
        if value not in user.inputs:
            yield f'"{value.name}" records {user.describe()} as a user, which it is not'


def _read_faults(node: Node, parameters: set[Value], captures: dict[Graph, list[Value]]) -> Iterator[str]:
    for operand in node.inputs:
        if operand.records_users and not operand._has_user(node):
            yield f'is not recorded as a user of "{operand.name}"'
        for value in captures[operand] if isinstance(operand, Graph) else [operand]:
            if value.graph is not node.graph:
                continue
            if not (node.graph.holds(value.producer) if value.producer else value in parameters):
                yield f'reads "{value.name}", which has been removed'
            elif (definition := definition_of(value)) and not _precedes(definition, node):
                yield f'reads "{value.name}" before it is made'


def _link_faults(node: Node, graph: Graph) -> Iterator[str]:
    if node.graph is not graph:
        yield "belongs to another graph"
    if len(node.outputs) != node.op.results:
        yield f"has {len(node.outputs)} results, but its op has {node.op.results}"
    for value in node.outputs:
        if definition_of(value) is not node or value.graph is not graph:
            yield f'has a result, "{value.name}", that belongs elsewhere'
        yield from _stale_users(value)
    for first in node.after:
        if not (graph.holds(first) and node in first.before and _precedes(first, node)):
            yield f"has a broken control edge from {first.describe()}"
    for then in node.before:
        if node not in then.after:
            yield f"has a broken control edge to {then.describe()}"


def _primitive_faults(node: Node) -> Iterator[str]:
    least = 1 if node.kind in (CALL, PARTIAL) else len(node.op.bodies)
    if len(node.inputs) < least or len(node.inputs) != _INPUT_COUNTS.get(node.kind, len(node.inputs)):
        yield f"cannot have {len(node.inputs)} inputs"
    elif node.kind in (CALL, PARTIAL) and (known := resolve_function(node.inputs[0])):
        callee, given = known[0], len(known[1]) + len(node.inputs) - 1
        is_short = node.kind == CALL and any(parameter.default is None for parameter in callee.parameters[given:])
        if is_short or given > len(callee.parameters):
            yield f'gives {given} arguments to "{callee.name}", which takes {len(callee.parameters)}'
        if node.kind == CALL and len(node.outputs) != len(callee.outputs):
            yield f'takes {len(node.outputs)} results from "{callee.name}", which returns {len(callee.outputs)}'


def _precedes(first: Node, then: Node) -> bool:
    return then is then.graph.result or first._position < then._position
