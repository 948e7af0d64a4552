"""Classical machine learning, and text features."""

from onnx import TensorProto

from graphgear.core.types import TensorType
from graphgear.operators.call import OpCall
from graphgear.operators.masks.buffers import NoMaskRule
from graphgear.operators.masks.call import MaskCall, Masked, by_batch, by_rows, unchanged
from graphgear.operators.masks.toolkit import Masks
from graphgear.operators.reach import along_last_axis, by_first_axis, pointwise
from graphgear.operators.record import Operator

_MEASURED = (
    "ArrayFeatureExtractor", "FeatureVectorizer", "Imputer", "LinearClassifier",
    "LinearRegressor", "Normalizer", "Scaler", "SVMClassifier", "SVMRegressor", "TreeEnsemble",
    "TreeEnsembleClassifier", "TreeEnsembleRegressor",
)  # fmt: skip


def _hashes(call: OpCall) -> TensorType:
    return call.result(call.dims(), TensorProto.UINT32 if call.attrs.get("positive", 1) else TensorProto.INT32)


def _mask_one_hot(call: MaskCall, m: Masks) -> Masked:
    if call.attrs.get("zeros", 1):
        return call.native()
    # Here a value that is no category is an error, so the padding must hold one.
    categories = call.attrs.get("cats_int64s")
    if not categories:
        raise NoMaskRule("it fails on a text that is no category")
    return call.native({0: m.fill_all(call.buffer(), categories[0])})


OPERATORS = {
    **{f"ai.onnx.ml.{name}": Operator(measurable=True, mask=by_batch, reach=by_first_axis) for name in _MEASURED},
    # A vector is one text, and a matrix has one in each row.
    "TfIdfVectorizer": Operator(measurable=True, mask=by_rows, reach=by_first_axis),
    "ai.onnx.ml.OneHotEncoder": Operator(measurable=True, mask=_mask_one_hot, reach=along_last_axis),
    "com.microsoft.MurmurHash3": Operator(_hashes, measurable=True, mask=unchanged, reach=pointwise),
}
