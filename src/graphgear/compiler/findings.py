"""What specialising a gear left open, traced to the user's nodes."""

from collections import Counter
from collections.abc import Sequence

from graphgear.core.analyses import needed_nodes
from graphgear.core.graph import ABSENT, Constant, Graph, Node, Value
from graphgear.core.op import FAIL, Op
from graphgear.core.types import TensorType, is_static
from graphgear.operators.effects import Effect, effect_of
from graphgear.operators.inference import SIZED_BY_DATA
from graphgear.operators.rules import elements_of
from graphgear.plan.schema import Dynamic

_ALL_SIZES = ("ConstantOfShape", "Range")
"""Any other operator takes data first, and then what sizes its result."""


class Findings:
    def __init__(self) -> None:
        self.dynamic: dict[str, Dynamic] = {}
        self.branches: dict[str, None] = {}
        self._failures: dict[str, dict[int, str]] = {}

    def add_gear(self, index: int, graphs: Sequence[Graph]) -> None:
        for graph in graphs:
            for node in graph.nodes:
                if node.op.bodies:
                    self.branches[node.label.source_name] = None
                if node.op.kind == FAIL:
                    self._failures.setdefault(node.attrs["node"], {})[index] = node.attrs["message"]
                    continue
                for value in node.outputs:
                    type_ = value.type
                    is_open = type(type_) is not TensorType or type_.dims is None or None in type_.dims
                    if is_open and _is_first_cause(node, value):
                        self._add(index, node, value)

    def warnings(self) -> list[str]:
        """One for each node, with the shapes of the first gear at which it fails."""
        lines = []
        for node, messages in self._failures.items():
            first = min(messages)
            more = f" and {len(messages) - 1} more" if len(messages) > 1 else ""
            lines.append(
                f"a branch that data decides cannot run at gear {first + 1}{more}, and is a run-time error there: "
                f"{messages[first]}, at {node}"
            )
        return lines

    def _add(self, index: int, node: Node, value: Value) -> None:
        name = node.label._replace(scope="").describe(node.op.name, value.name)  # Once for all trips.
        if name not in self.dynamic:
            self.dynamic[name] = Dynamic(name, _cause(node, value), str(value.type), [])
        if index not in self.dynamic[name].gears:
            self.dynamic[name].gears.append(index)


def count_operators(graphs: Sequence[Graph]) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for op, count in Counter([node.op for graph in graphs for node in graph.nodes]).items():
        counts[_shown(op)] += count
    return dict(sorted(counts.items()))


def weight_bytes(graphs: Sequence[Graph]) -> int:
    tensors = {v.tensor for graph in graphs for node in graph.readers() for v in node.inputs if type(v) is Constant}
    return sum(tensor.nbytes for tensor in tensors)


def _shown(op: Op) -> str:
    return op.kind.removeprefix("graphgear.")


def _is_first_cause(node: Node, value: Value) -> bool:
    """Whether a dynamic value starts here, and does not just follow from an earlier one."""
    for source in node.arguments:
        if source is not ABSENT and not is_static(source.type) and not _is_wrapper(source.producer):
            return False
    if _is_wrapper(node) or any(node.outputs[slot] is value for slot in node.op.omitted):
        return False
    return node.kind in SIZED_BY_DATA or bool(node.op.bodies) or not _reads_a_measured_size(node)


def _is_wrapper(node: Node | None) -> bool:
    """Whether a node only wraps what it is given."""
    return node is not None and node.kind in ("SequenceEmpty", "SequenceConstruct", "Optional")


def _reads_a_measured_size(node: Node) -> bool:
    """Every Shape that is left measures a dynamic value. The search follows short vectors, as shapes are."""
    waiting, seen = [node], {node}
    for reader in waiting:
        for source in reader.inputs:
            maker = source.producer
            if maker and maker not in seen and isinstance(source.type, TensorType) and elements_of(source.type):
                if maker.kind in ("Shape", "Size"):
                    return True
                seen.add(maker)
                waiting.append(maker)
    return False


def _cause(node: Node, value: Value) -> str:
    if node.kind == "If":
        return "its arms give different shapes, and data chooses the arm"
    if node.kind in ("Loop", "Scan", "SequenceMap"):
        carried = len(node.arguments) - 2 if node.kind == "Loop" else 0
        is_carried = node.outputs.index(value) < carried and isinstance(value.type, TensorType)
        return "a carried shape changes from trip to trip" if is_carried else "data decides the number of trips"
    if node.kind in SIZED_BY_DATA:
        return "data decides the size"
    if effect_of(node.op, [source.type for source in node.inputs]) is Effect.OPAQUE:
        return f"graphgear does not know the shapes of the operator {node.kind}"
    operands = [source for source in node.inputs[node.kind not in _ALL_SIZES :] if source.graph is not None]
    read = {source for earlier in needed_nodes(node.graph, operands[-1:]) for source in earlier.inputs} | set(
        operands[-1:]
    )
    inputs = [parameter for parameter in node.graph.parameters if parameter in read and node.graph.parent is None]
    if inputs and all(parameter.default is not None for parameter in inputs):
        return f'the size depends on the default "{inputs[0].name}", which --freeze-defaults would fix'
    if 0 < len(inputs) <= 3:
        return f"the size depends on the values in {', '.join(parameter.name for parameter in inputs)}"
    return "the size depends on computed values" if operands else "its size cannot be inferred with certainty"
