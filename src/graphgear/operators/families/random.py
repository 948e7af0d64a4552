"""Operators that draw random numbers."""

from collections.abc import Sequence

from graphgear.core.types import Type, known_elements
from graphgear.operators.call import OpCall, like_first
from graphgear.operators.masks.call import unchanged
from graphgear.operators.reach import pointwise
from graphgear.operators.record import Operator, always


def _may_train(inputs: Sequence[Type | None]) -> bool:
    mode = inputs[2] if len(inputs) > 2 else None
    return mode is not None and known_elements(mode) != (0,)


def _drawn_like_first(call: OpCall) -> Type:
    return call.result(call.dims(), call.attrs.get("dtype", 0))


OPERATORS = {
    **dict.fromkeys(("Multinomial", "RandomNormal", "RandomUniform"), Operator(is_random=always)),
    "Bernoulli": Operator(_drawn_like_first, is_random=always, mask=unchanged, reach=pointwise),
    **dict.fromkeys(
        ("RandomNormalLike", "RandomUniformLike"),
        Operator(
            _drawn_like_first,
            is_random=always,
            reads_only_shape=True,
            reach=pointwise,
            mask=unchanged,
        ),
    ),
    "Dropout": Operator(
        like_first, measurable=True, is_random=_may_train, is_identity=always, reach=pointwise, mask=unchanged
    ),
}
