"""The graph library: the IR, and its analyses, clones, edits, builder, patterns, verifier and printer."""

from graphgear.core.analyses import (
    all_nodes,
    call_sites,
    children,
    free_variables,
    is_recursive,
    needed_nodes,
    scope,
    used_graphs,
    users,
)
from graphgear.core.graph import ABSENT, Constant, Graph, Node, Parameter, Use, Value, constant
from graphgear.core.labels import Label, Notes, Origin, Port
from graphgear.core.op import CALL, GET_ITEM, MAKE_TUPLE, PARTIAL, SWITCH, Op
from graphgear.core.program import Program
from graphgear.core.tensor import Tensor
from graphgear.core.types import (
    OpaqueType,
    OptionalType,
    SequenceType,
    TensorType,
    TupleType,
    Type,
    tensor_type,
    tuple_type,
)
from graphgear.ir.builder import Builder
from graphgear.ir.clones import Clone, Specialisation, clone, clone_with_map, inline, specialise, transformable
from graphgear.ir.edits import Edit
from graphgear.ir.finding import find_node, find_value
from graphgear.ir.lifting import lift
from graphgear.ir.printer import to_text
from graphgear.ir.rewriting import rewrite
from graphgear.ir.training import trains
from graphgear.ir.verifier import verify

__all__ = [
    "ABSENT", "CALL", "GET_ITEM", "MAKE_TUPLE", "PARTIAL", "SWITCH", "Builder", "Clone", "Constant", "Edit", "Graph",
    "Label", "Node", "Notes", "Op", "OpaqueType", "OptionalType", "Origin", "Parameter", "Port", "Program",
    "SequenceType", "Specialisation", "Tensor", "TensorType", "TupleType", "Type", "Use", "Value", "all_nodes",
    "call_sites", "children", "clone", "clone_with_map", "constant", "find_node", "find_value", "free_variables",
    "inline", "is_recursive", "lift", "needed_nodes", "rewrite", "scope", "specialise", "tensor_type", "to_text",
    "trains", "transformable", "tuple_type", "used_graphs", "users", "verify",
]  # fmt: skip
