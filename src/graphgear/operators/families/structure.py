"""Operators that pass values on, group them or measure them."""

from onnx import TensorProto

from graphgear.core.op import APPEND, FILL, GET_ITEM, INCREMENT, MAKE_TUPLE, REAL_MEAN
from graphgear.core.types import TensorType, TupleType, Type, loosen
from graphgear.operators.call import OpCall, like_first, with_elements
from graphgear.operators.reach import pointwise
from graphgear.operators.record import FIRST, Operator, always
from graphgear.sizes.expressions import product


def _same(call: OpCall) -> Type | None:
    same: Type | None = call.types[0]
    return same


def _same_but_for_contents(call: OpCall) -> Type | None:
    return loosen(call.types[0])


def _shape(call: OpCall) -> TensorType:
    if call.types[0].dims is None:
        return TensorType(TensorProto.INT64, (None,))
    sizes = call.dims()[call.attrs.get("start") : call.attrs.get("end")]
    return with_elements(TensorType(TensorProto.INT64, (len(sizes),)), sizes)


def _size(call: OpCall) -> TensorType:
    count = None if call.types[0].dims is None else product(call.dims())
    return with_elements(TensorType(TensorProto.INT64, ()), [count])


def _item(call: OpCall) -> Type | None:
    items = call.types[0]
    return items.items[call.attrs["index"]] if isinstance(items, TupleType) else None


def _real_mean(call: OpCall) -> TensorType:
    return call.result([1 if axis in call.attrs["axes"] else size for axis, size in enumerate(call.dims())])


OPERATORS = {
    "Identity": Operator(
        _same, takes_any_type=True, moves=FIRST, keeps_bytes=True, reach=pointwise, is_identity=always
    ),
    "Shape": Operator(_shape, takes_any_type=True, reads_only_shape=True),
    "Size": Operator(_size, takes_any_type=True, reads_only_shape=True),
    "SequenceLength": Operator(reads_only_shape=True),
    "SplitToSequence": Operator(sizing=(1,)),
    FILL: Operator(like_first),
    REAL_MEAN: Operator(_real_mean),
    MAKE_TUPLE: Operator(lambda call: TupleType(tuple(call.types)), takes_any_type=True),
    GET_ITEM: Operator(_item, takes_any_type=True),
    **dict.fromkeys((APPEND, INCREMENT), Operator(_same_but_for_contents, takes_any_type=True)),
}
