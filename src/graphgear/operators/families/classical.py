"""Classical machine learning, and text features."""

from onnx import TensorProto

from graphgear.core.types import TensorType
from graphgear.operators.call import OpCall
from graphgear.operators.masks.call import by_batch, unchanged
from graphgear.operators.record import Operator

_MEASURED = (
    "ArrayFeatureExtractor", "FeatureVectorizer", "Imputer", "LinearClassifier",
    "LinearRegressor", "Normalizer", "Scaler", "SVMClassifier", "SVMRegressor", "TreeEnsemble",
    "TreeEnsembleClassifier", "TreeEnsembleRegressor",
)  # fmt: skip


def _hashes(call: OpCall) -> TensorType:
    return call.result(call.dims(), TensorProto.UINT32 if call.attrs.get("positive", 1) else TensorProto.INT32)


OPERATORS = {
    **{f"ai.onnx.ml.{name}": Operator(measurable=True, mask=by_batch) for name in _MEASURED},
    **dict.fromkeys(("TfIdfVectorizer", "ai.onnx.ml.OneHotEncoder"), Operator(measurable=True)),
    "com.microsoft.MurmurHash3": Operator(_hashes, measurable=True, mask=unchanged),
}
