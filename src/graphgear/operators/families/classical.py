"""Classical machine learning, and text features."""

from graphgear.operators.masks.call import by_batch
from graphgear.operators.record import Operator

_MEASURED = (
    "ArrayFeatureExtractor", "FeatureVectorizer", "Imputer", "LinearClassifier",
    "LinearRegressor", "Normalizer", "Scaler", "SVMClassifier", "SVMRegressor", "TreeEnsemble",
    "TreeEnsembleClassifier", "TreeEnsembleRegressor",
)  # fmt: skip

OPERATORS = {
    **{f"ai.onnx.ml.{name}": Operator(measurable=True, mask=by_batch) for name in _MEASURED},
    **dict.fromkeys(
        ("TfIdfVectorizer", "ai.onnx.ml.OneHotEncoder", "com.microsoft.MurmurHash3"), Operator(measurable=True)
    ),
}
