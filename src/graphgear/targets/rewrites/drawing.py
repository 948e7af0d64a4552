"""Other spellings of random operators."""

from graphgear.core.graph import Node, Value
from graphgear.core.op import Op
from graphgear.core.types import dtype_code
from graphgear.targets.rewrites.reading import dtype_of, shape_of
from graphgear.targets.target import Rewriter


def noise_without_an_operand(b: Rewriter, node: Node) -> Value | None:
    """Noise that waits for no tensor can be drawn before the accelerator starts, and so does not cut its work."""
    if node.kind not in ("RandomNormalLike", "RandomUniformLike") or not shape_of(node.output):
        return None
    attrs = {**node.attrs, "shape": shape_of(node.output), "dtype": dtype_code(dtype_of(node.output))}
    op, type_ = Op(node.kind.removesuffix("Like"), attrs), node.output.type
    assert type_ is not None
    return b.append(op, [], b.label, (), [type_])[0]
