"""What specialising a gear left open, traced to the user's nodes."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import filterfalse

from onnx import TensorProto

from graphgear.compiler.analysis.branch_conditions import BranchConditions
from graphgear.core.analyses import needed_nodes
from graphgear.core.graph import ABSENT, Graph, Node, Value
from graphgear.core.op import FAIL
from graphgear.core.types import TensorType, is_static, is_tracked
from graphgear.operators.table import Effect, effect_of, is_known, operator_of
from graphgear.plan.findings import Dynamic

_MAX_INPUTS_NAMED = 3
_NO_TENSOR = "it is no tensor, and a gear fixes only the shapes of tensors"


class DynamicParts:
    """The sizes and the branches that are not decided, gathered over the gears."""

    def __init__(self) -> None:
        self.dynamic: dict[str, Dynamic] = {}
        self.branches: dict[str, None] = {}
        self._failures: dict[str, dict[int, str]] = {}

    def add_gear(self, index: int, graphs: Sequence[Graph]) -> None:
        main = graphs[0]
        conditions = cache(partial(BranchConditions, main))  # Most gears never ask, and one with loops may ask often.
        for parameter in main.parameters:
            if parameter.is_used and not is_static(parameter.type):
                self._add(index, f'the input "{parameter.name}"', parameter, lambda: _NO_TENSOR)
        for graph in graphs:
            nodes = graph.nodes
            types = {value.type for node in nodes for value in node.outputs}
            open_types = set(filterfalse(is_static, types))
            for node in nodes:
                if node.op.bodies:
                    self.branches[node.label.source_name] = None
                if node.op.kind == FAIL:
                    if not node.attrs.get("is_check"):  # A check of the real sizes fails only for some requests.
                        self._failures.setdefault(node.attrs["node"], {})[index] = node.attrs["message"]
                elif open_types:
                    for value in node.outputs:
                        if value.type in open_types and _is_first_cause(node, value):
                            self._add(index, source_node(node), value, partial(_cause, node, value, main, conditions))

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

    def _add(self, index: int, name: str, value: Value, cause: Callable[[], str]) -> None:
        if name not in self.dynamic:
            self.dynamic[name] = Dynamic(name, cause(), str(value.type), [])
        if index not in self.dynamic[name].gears:
            self.dynamic[name].gears.append(index)


def source_node(node: Node) -> str:
    """The user's node, under one name for all calls and trips."""
    return node.label._replace(scope="").describe(node.op.name, node.outputs[0].name if node.outputs else "")


def _is_first_cause(node: Node, value: Value) -> bool:
    """Whether a dynamic value starts here, and does not just follow from an earlier one."""
    for source in node.arguments:
        if source is not ABSENT and not is_static(source.type) and not _is_wrapper(source.producer):
            return False
    if _is_wrapper(node) or any(node.outputs[slot] is value for slot in node.op.omitted):
        return False
    return operator_of(node.op).sized_by_data or bool(node.op.bodies) or not _reads_a_measured_size(node)


def _is_wrapper(node: Node | None) -> bool:
    """Whether a node only wraps what it is given."""
    return node is not None and node.kind in ("SequenceEmpty", "SequenceConstruct", "Optional")


def _reads_a_measured_size(node: Node) -> bool:
    """Every Shape that is left measures a dynamic value. The search follows short vectors, as shapes are."""
    waiting, seen = [node], {node}
    for reader in waiting:
        for source in reader.inputs:
            maker = source.producer
            if maker and maker not in seen and isinstance(source.type, TensorType) and _is_short(source.type):
                if maker.kind in ("Shape", "Size"):
                    return True
                seen.add(maker)
                waiting.append(maker)
    return False


def _is_short(type_: TensorType) -> bool:
    return is_tracked(type_._replace(dtype=TensorProto.INT64))


def _cause(node: Node, value: Value, main: Graph, conditions: Callable[[], BranchConditions]) -> str:
    operator = operator_of(node.op)
    if node.kind in ("If", "Loop", "Scan", "SequenceMap"):
        return _control_cause(node, value, is_data=not conditions().is_decided_by_shapes(node))
    if not is_known(node.op) or node.op.bodies:
        return f"graphgear does not know the shapes of the operator {node.kind}"
    sizing = [source for slot, source in enumerate(node.inputs) if operator.sized_by_data or slot in operator.sizing]
    computed = [source for source in sizing if source.graph is not None]
    if not computed:
        return "its size cannot be inferred with certainty"
    if _follow_from_constants(computed):
        return "constants decide the size, but it is too costly to work out, or depends on how a runtime rounds"
    if operator.sized_by_data:
        return "data decides the size"
    read = {*computed, *(source for maker in needed_nodes(node.graph, computed) for source in maker.inputs)}
    inputs = [parameter for parameter in main.parameters if parameter in read]
    if inputs and all(parameter.default is not None for parameter in inputs):
        return f'the size depends on the default "{inputs[0].name}", which --freeze-defaults would fix'
    if 0 < len(inputs) <= _MAX_INPUTS_NAMED:
        return f"the size depends on the values in {', '.join(parameter.name for parameter in inputs)}"
    return "the size depends on computed values"


def _follow_from_constants(values: Sequence[Value]) -> bool:
    waiting, seen = list(values), set(values)
    while waiting:
        value = waiting.pop()
        maker = value.producer
        if maker is None and value.graph is not None:
            return False
        if maker is not None:
            if effect_of(maker.op, [source.type for source in maker.inputs]) is not Effect.PURE:
                return False
            waiting += [source for source in maker.inputs if source not in seen]
            seen.update(maker.inputs)
    return True


def _control_cause(node: Node, value: Value, *, is_data: bool) -> str:
    if node.kind == "If":
        chooser = "data chooses the arm" if is_data else "the choice is made at run time"
        return f"its arms give different shapes, and {chooser}"
    carried = len(node.arguments) - 2 if node.kind == "Loop" else 0
    if node.outputs.index(value) < carried and isinstance(value.type, TensorType):
        return "a carried shape changes from trip to trip"
    if is_data:
        return "data decides the number of trips"
    return "the loop is not unrolled, and its results cannot be sized without that: raise --unroll-limit"
