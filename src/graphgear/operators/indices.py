"""Whether a lookup stays inside its table, as positions past a model's longest length do not."""

from graphgear.core.graph import Constant, Value
from graphgear.core.op import Op
from graphgear.core.types import TensorType
from graphgear.operators.folding import RESHAPES
from graphgear.operators.layout_rules import check_index

_KEEP_VALUES = RESHAPES | {"Expand", "Tile", "Transpose"}
_MAX_INSPECTED_BYTES = 1 << 20


def check_gather(op: Op, table: Value, indices: Value) -> None:
    """Raise `Clash` if the indices are known, and one is out of range."""
    asked = indices.type
    if isinstance(table.type, TensorType) and isinstance(asked, TensorType) and asked.elements is None and asked.nbytes:
        for index in _extremes(indices):
            check_index(index, table.type, op.attrs.get("axis", 0))


def _extremes(value: Value) -> list[int]:
    """The least and greatest element, also of a range that was too long to fold. Empty if they are not known."""
    offset = 0
    while (node := value.producer) is not None:
        numbers = [int(v.numpy().item()) for v in node.inputs if isinstance(v, Constant) and v.tensor.size == 1]
        if node.kind == "Range" and len(numbers) == 3:
            return [numbers[0] + offset, range(*numbers)[-1] + offset]
        if node.kind == "Add" and len(numbers) == 1 and not isinstance(node.inputs[0], Constant):
            offset += numbers[0]
        elif node.kind not in _KEEP_VALUES:
            return []
        value = node.inputs[0]
    if not isinstance(value, Constant) or value.tensor.nbytes > _MAX_INSPECTED_BYTES:
        return []
    array = value.numpy()
    return [int(array.min()) + offset, int(array.max()) + offset]
