"""The same work on tensors of another rank."""

from graphgear.core.graph import Constant, Node, Value
from graphgear.core.tensor import Tensor
from graphgear.targets.rewrites.queries import shape_of
from graphgear.targets.target import Rewriter


def vector_product_as_matrices(b: Rewriter, node: Node) -> Value | None:
    """A MatMul's operand of rank 1 becomes a row or a column."""
    if node.kind != "MatMul" or all(len(shape_of(operand)) > 1 for operand in node.inputs):
        return None
    if any(0 in shape_of(operand) for operand in node.inputs):
        return None
    left, right = node.inputs
    left = b.along("Unsqueeze", left, 0) if len(shape_of(left)) == 1 else left
    right = b.along("Unsqueeze", right, 1) if len(shape_of(right)) == 1 else right
    product: Value = b.Reshape(b.MatMul(left, right), b.constant(shape_of(node.output)))
    return product


def column_convolution_in_one_dimension(b: Rewriter, node: Node) -> Value | None:
    """A Conv over an image that is one pixel wide, as TensorFlow's Conv1D is exported, loses that axis.

    With a batch of more than two and a Squeeze after it, QNN takes minutes to compile the column.
    """
    if node.kind != "Conv" or not isinstance(node.inputs[1], Constant):
        return None
    image, weight, bias = node.inputs[0], node.inputs[1], node.inputs[2:]
    if shape_of(image)[3:] != (1,) or shape_of(weight)[3:] != (1,) or 0 in shape_of(image):
        return None
    top, left, bottom, right = node.attrs.get("pads", (0, 0, 0, 0))
    if left or right:
        return None
    attrs = {name: node.attrs[name][:1] for name in ("dilations", "kernel_shape", "strides") if name in node.attrs}
    op = node.op.with_attrs(**attrs, pads=(top, bottom) if "pads" in node.attrs else None)
    line = b.Reshape(image, b.constant(shape_of(image)[:3]))
    # The same bytes under another shape, so that they are neither read nor stored twice.
    kernel = Constant(Tensor(weight.tensor.dtype, shape_of(weight)[:3], weight.tensor.data), weight.name)
    convolved = b.apply(op, [line, kernel, *bias], b.label)[0]
    column: Value = b.Reshape(convolved, b.constant(shape_of(node.output)))
    return column


def scatter_by_a_list(b: Rewriter, node: Node) -> Value | None:
    """A ScatterND's indices become a matrix with a row for each update."""
    if node.kind != "ScatterND" or len(shape_of(node.inputs[1])) <= 2:
        return None
    if any(0 in shape_of(operand) for operand in node.inputs):
        return None
    data, indices, updates = node.inputs
    depth = shape_of(indices)[-1]
    rows = b.Reshape(indices, b.constant([-1, depth]))
    items = b.Reshape(updates, b.constant([-1, *shape_of(data)[depth:]]))
    return b.apply(node.op, [data, rows, items], b.label)[0]
