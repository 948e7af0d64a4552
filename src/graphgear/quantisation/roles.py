"""Which nodes go into integers, and how. The structure of the program decides that, and no request does."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, auto

from onnx import TensorProto

from graphgear.core.analyses import scope
from graphgear.core.graph import ABSENT, Constant, Graph, Node, Value, element_type
from graphgear.core.program import Program
from graphgear.core.tensor import Tensor
from graphgear.operators.table import operator_of
from graphgear.quantisation.layers import RECURRENCES, Weight, weights_of

MASK_LEVEL = -9e3
"""A model adds a number below this to a score that is not to count."""

ROUNDINGS = ("Ceil", "Floor", "Round", "Sign")
_PRODUCTS = ("Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul")
_ON_ALL_OPERANDS = ("Add", "Concat", "Div", "LayerNormalization", "Max", "Min", "Mul", "PRelu", "Sub", "Where")
_ON_FIRST_OPERAND = (
    "Abs", "AveragePool", "Clip", "Elu", "Gelu", "GlobalAveragePool", "HardSigmoid", "HardSwish", "LeakyRelu", "Neg",
    "ReduceMean", "Relu", "Resize", "Sigmoid", "Softmax", "Tanh",
)  # fmt: skip
"""With those above, what NPUs run in integers. A sum is not among them, since its range grows with the request."""
_PICKS = ("DepthToSpace", "GlobalMaxPool", "MaxPool", "ReduceMax", "ReduceMin", "SpaceToDepth")
_DELICATE = ("LayerNormalization", "Softmax")
_STEEP = ("Log", "Reciprocal", "Sqrt")
"""Near zero they need a relative precision, which a grid cannot give."""
_KEEP_MASKS = ("Add", "Cast", "Clip", "Concat", "Div", "Max", "Min", "Mul", "Sub", "Where")


class Role(Enum):
    HEAVY = auto()
    LOOKUP = auto()
    """It takes rows from an embedding table."""
    LIGHT = auto()
    MOVE = auto()
    """Each element of its results is one of its operand's, so they share a grid."""


@dataclass(frozen=True)
class Roles:
    of: dict[Node, Role]
    """In the order in which they run. A node that is not here stays in float."""
    weights: dict[Node, dict[int, Weight]]
    signal: set[Value]
    """What comes of a heavy node or a lookup. Sizes, positions and masks do not."""
    masked: set[Value]
    """Masks, and the scores that they have been applied to."""

    def nodes(self, *roles: Role) -> list[Node]:
        return [node for node, role in self.of.items() if role in roles]

    def activation_slots(self, node: Node) -> list[int]:
        """The operands that lie on a grid of the node's width. Some may be constants, but none is a weight."""
        if node.kind in _PRODUCTS:
            slots = range(len(node.inputs) if node.kind == "Einsum" else 2)
        else:
            slots = range(len(node.inputs) if node.kind in _ON_ALL_OPERANDS else 1)
        return [slot for slot in slots if is_float(node.inputs[slot]) and slot not in self.weights.get(node, ())]

    def activations(self, node: Node) -> list[Value]:
        """Those operands, and the results."""
        return [*(node.inputs[slot] for slot in self.activation_slots(node)), *results_of(node)]

    def is_delicate(self, node: Node) -> bool:
        """Whether 8 bits never do for it."""
        return node.kind in _DELICATE or node.output in self.masked or self.of[node] is Role.LOOKUP

    def maker(self, value: Value) -> Node | None:
        """The node that computed its elements, before any moved them."""
        node = value.producer
        return self.maker(node.inputs[0]) if node and self.of.get(node) is Role.MOVE else node

    def takers(self, reader: Node) -> list[Node]:
        """The node itself, or if it only moves elements, those that compute with them afterwards."""
        if self.of.get(reader) is not Role.MOVE:
            return [reader]
        return [taker for value in reader.outputs for user in readers_of(value) for taker in self.takers(user)]


def find_roles(program: Program, carry: Mapping[str, str]) -> Roles:
    nodes = list(in_order(program.main))
    roles = Roles({}, {}, set(), set())
    inputs: set[Value] = {each for graph in program.graphs for each in graph.parameters if is_float(each)}
    _find_signal(nodes, inputs, roles)
    scores = _ending_in_softmax(nodes)
    _find_masked(nodes, scores, roles)
    wanted, states = _feeding_floats(program, nodes), _states(program, carry)
    for node in nodes:
        if node in roles.weights:
            roles.of[node] = Role.LOOKUP if node.kind == "Gather" else Role.HEAVY
        elif not roles.signal.isdisjoint(node.outputs) and not wanted.isdisjoint(node.outputs):
            # On a grid a mask saturates, and only a softmax takes that for minus infinity.
            needs_infinity = not roles.masked.isdisjoint(node.inputs) and not _leads_to_softmax(node, scores)
            if node.output not in states and not needs_infinity and (role := _light_role(node)):
                roles.of[node] = role
    return roles


def in_order(graph: Graph) -> Iterable[Node]:
    """With the nodes of each body before the node that runs it."""
    for node in graph.nodes:
        for body in node.bodies:
            if isinstance(body, Graph):
                yield from in_order(body)
        yield node


def is_float(value: Value) -> bool:
    return element_type(value) == TensorProto.FLOAT


def results_of(node: Node) -> list[Value]:
    """A recurrence's states stay in float."""
    results = node.outputs[:1] if node.kind in RECURRENCES else node.outputs
    return [value for value in results if is_float(value) and value.is_used]


def readers_of(value: Value) -> list[Node]:
    """The users that look at its elements."""
    return [user for user in value.users if not operator_of(user.op).reads_only_shape]


def _find_signal(nodes: Iterable[Node], data: set[Value], roles: Roles) -> None:
    """Fill in `signal`, and `weights` for each heavy node and lookup. `data` grows by what comes of float inputs."""
    for node in nodes:
        results = [value for value in node.outputs if is_float(value)] if node.kind not in ROUNDINGS else []
        if results and node.kind in (*_PRODUCTS, *RECURRENCES, "Gather"):
            weights = weights_of(node)
            # Rotary positions are a product too, but of a vector and of integers.
            is_learnt = any(sorted(weight.constant.tensor.shape)[-2] > 1 for weight in weights.values())
            is_heavy = node.kind != "Gather" and (is_learnt or not data.isdisjoint(node.inputs))
            if is_heavy or (node.kind == "Gather" and weights):
                roles.weights[node] = weights
        if node in roles.weights or not roles.signal.isdisjoint(node.inputs):
            roles.signal.update(results)
        if node in roles.weights or node.bodies or not data.isdisjoint(node.inputs):
            data.update(results)


def _find_masked(nodes: Iterable[Node], scores: set[Value], roles: Roles) -> None:
    """A mask is known by its constant, or by being added to a softmax's scores. Requests may never show it."""
    for node in nodes:
        if node.kind == "ConstantOfShape" and _is_masking(node.attrs.get("value")):
            roles.masked.add(node.output)
        elif node.outputs and is_float(node.output) and _keeps_masks(node):
            others = [value for value in node.inputs if is_float(value) and value not in roles.signal]
            if node.kind == "Add" and node.output in scores:
                roles.masked.update(value for value in others if not isinstance(value, Constant))
            roles.masked.update(value for value in others if isinstance(value, Constant) and _is_masking(value.tensor))
            if not roles.masked.isdisjoint(node.inputs):
                roles.masked.update(node.outputs)


def _is_masking(tensor: Tensor | None) -> bool:
    return tensor is not None and tensor.dtype == TensorProto.FLOAT and tensor.numpy().min(initial=0) < MASK_LEVEL


def _keeps_masks(node: Node) -> bool:
    return node.kind in (*_KEEP_MASKS, "Trilu") or 0 in operator_of(node.op).moves


def _ending_in_softmax(nodes: list[Node]) -> set[Value]:
    """The values that are only ever scores, or masks for them. A comparison may read one too."""
    scores: set[Value] = set()
    for node in reversed(nodes):
        for value in node.outputs:
            if all(each.kind == "Equal" or _leads_to_softmax(each, scores) for each in readers_of(value)):
                scores.add(value)
    return scores


def _leads_to_softmax(node: Node, scores: set[Value]) -> bool:
    return node.kind == "Softmax" or (_keeps_masks(node) and scores.issuperset(node.outputs))


def _feeding_floats(program: Program, nodes: list[Node]) -> set[Value]:
    """The values that reach an output or a heavy node. Others only decide sizes and branches, or make a divisor."""
    wanted = {value for graph in program.graphs for value in graph.outputs if is_float(value)}
    for node in reversed(nodes):
        is_heavy = operator_of(node.op).multiply_adds is not None
        if is_heavy or node.bodies or (node.kind not in (*ROUNDINGS, *_STEEP) and not wanted.isdisjoint(node.outputs)):
            wanted.update(filter(is_float, node.inputs[:1] if node.kind == "Div" else node.inputs))
    return wanted


def _states(program: Program, carry: Mapping[str, str]) -> Collection[Value]:
    """What is fed back. It would be rounded again on each step, and a cache could not be written in place."""
    main = program.main
    states = {value for port, value in zip(main.ports, main.outputs) if port.name in carry}
    for graph in scope(main)[1:]:
        if graph.parameters:
            states.update(graph.outputs)
    return states


def _light_role(node: Node) -> Role | None:
    return Role.MOVE if _only_moves(node) else Role.LIGHT if _runs_in_integers(node) else None


def _only_moves(node: Node) -> bool:
    if node.kind == "Resize":
        return node.attrs.get("mode", "nearest") == "nearest" and not node.attrs.get("extrapolation_value")
    if node.kind == "Pad":
        filler = [*node.inputs, ABSENT][2]
        return filler is ABSENT or (isinstance(filler, Constant) and not filler.numpy().any())
    return node.kind in _PICKS or (node.kind != "Concat" and 0 in operator_of(node.op).moves)


def _runs_in_integers(node: Node) -> bool:
    has_one_result = not any(value.is_used for value in node.outputs[1:])
    return node.kind in (*_ON_ALL_OPERANDS, *_ON_FIRST_OPERAND) and has_one_result and not _divides_by_data(node)


def _divides_by_data(node: Node) -> bool:
    """A divisor needs the same relative precision at every size, which a grid cannot give."""
    if node.kind == "Div":
        return not isinstance(node.inputs[1], Constant)
    return node.kind == "Mul" and any(_is_reciprocal(value.producer) for value in node.inputs if value.producer)


def _is_reciprocal(node: Node) -> bool:
    return node.kind == "Reciprocal" or (node.kind == "Div" and isinstance(node.inputs[0], Constant))
