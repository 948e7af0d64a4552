"""Classical machine learning, and text features."""

from graphgear.operators.record import Operator

_MEASURED = (
    "ArrayFeatureExtractor", "CategoryMapper", "FeatureVectorizer", "Imputer", "LabelEncoder", "LinearClassifier",
    "LinearRegressor", "Normalizer", "OneHotEncoder", "Scaler", "SVMClassifier", "SVMRegressor", "TreeEnsemble",
    "TreeEnsembleClassifier", "TreeEnsembleRegressor",
)  # fmt: skip

OPERATORS = {
    **{f"ai.onnx.ml.{name}": Operator(measurable=True) for name in _MEASURED},
    **dict.fromkeys(("TfIdfVectorizer", "com.microsoft.MurmurHash3"), Operator(measurable=True)),
}
