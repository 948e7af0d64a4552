"""The output types of a node: from our own rule, or else from onnx, and where that is in doubt from the kernel."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

from graphgear.core.graph import ABSENT, Constant, Value
from graphgear.core.op import Op
from graphgear.core.protos import read_type, write_node, write_tensor, write_type
from graphgear.core.tensor import Tensor
from graphgear.core.types import Array, TensorType, Type, dtype_code, is_static, join, loosen, numpy_dtype
from graphgear.operators import elementwise_rules, layout_rules, network_rules  # noqa: F401  (They fill RULES.)
from graphgear.operators.kernels import KernelFailed, Kernels, NoKernel
from graphgear.operators.rules import RULES, Clash, Doubt, Unknown

UNKNOWN = TensorType(0)

VALUE_OPERANDS = {
    "Compress": (1,),
    "OneHot": (1,),
    "Range": (0, 1, 2),
    "Resize": (1, 2),
    "Split": (1,),
    "Upsample": (1,),
}
"""Operands that set sizes but whose values no type carries: floats, and long lists."""

SIZED_BY_DATA = frozenset(
    {"Compress", "ImageDecoder", "NonMaxSuppression", "NonZero", "StringNormalizer", "StringSplit", "Unique"}
)

_ANY_RANK = frozenset({"Cast", "Identity", "Shape", "Size"})
_MAX_MEASURED_BYTES = 1 << 30
_MAX_OPERAND_BYTES = 1 << 23

# Operators whose output shapes follow from their input shapes and the values of the listed operands, so that one run
# on zeros measures them.
# fmt: off
_MEASURABLE: dict[str, tuple[int, ...]] = {
    **VALUE_OPERANDS, "Resize": (1, 2, 3), "DFT": (1, 2), "STFT": (1, 3), "Pad": (1, 3), "MaxUnpool": (2,),
    **dict.fromkeys(
        ("ReduceL1", "ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum", "ReduceSumSquare"),
        (1,),
    ),
    **dict.fromkeys((
        *network_rules.POOLS, "Attention", "Conv", "ConvTranspose", "Dropout", "Einsum", "Gemm", "GlobalAveragePool",
        "GlobalMaxPool", "GroupNormalization", "GRU", "LayerNormalization", "LSTM", "RMSNormalization", "RNN",
        "SimplifiedLayerNormalization", "BatchNormalization", "ai.onnx.ml.ArrayFeatureExtractor",
        "ai.onnx.ml.Imputer", "ai.onnx.ml.LinearClassifier", "ai.onnx.ml.LinearRegressor", "ai.onnx.ml.Normalizer",
        "ai.onnx.ml.Scaler", "ai.onnx.ml.SVMClassifier", "ai.onnx.ml.SVMRegressor",
        "ai.onnx.ml.TreeEnsembleClassifier", "ai.onnx.ml.TreeEnsembleRegressor",
    ), ()),
    **{f"com.microsoft.{name}": () for name in (
        "Attention", "CDist", "DequantizeLinear", "DynamicQuantizeLSTM", "DynamicQuantizeMatMul",
        "EmbedLayerNormalization", "FusedConv", "FusedGemm", "FusedMatMul", "GatherBlockQuantized", "GatherND",
        "GridSample", "Inverse", "MatMulBnb4", "MatMulInteger16", "MatMulIntegerToFloat", "MultiHeadAttention",
        "NhwcMaxPool", "QAttention", "QEmbedLayerNormalization", "QGemm", "QLinearAdd", "QLinearAveragePool",
        "QLinearConcat", "QLinearConv", "QLinearGlobalAveragePool", "QLinearMul", "QLinearWhere", "QuantizeLinear",
        "SkipLayerNormalization", "SkipSimplifiedLayerNormalization", "TransposeMatMul", "Trilu",
    )},
}
# fmt: on
# onnx is known to be wrong about these, or to accept inputs that cannot run.
_ALWAYS_IN_DOUBT = frozenset({"DFT", "GRU", "LSTM", "MaxUnpool", "Range", "RNN", "STFT"})


class Inference:
    def __init__(self, opsets: Mapping[str, int], kernels: Kernels) -> None:
        self._opsets = opsets
        self._kernels = kernels
        self._opset_ids = [onnx.helper.make_opsetid(domain, version) for domain, version in opsets.items()]
        self._schemas: dict[str, Any] = {}
        # Building protos costs more than the inference that reads them.
        self._node_proto, self._type_proto, self._tensor_proto = (
            cache(write_node),
            cache(write_type),
            cache(write_tensor),
        )

    def output_types(self, op: Op, inputs: Sequence[Value], types: Sequence[Type | None]) -> Sequence[Type]:
        """Raise `Clash` if the node cannot run. The answer depends only on the inputs' `types` and `VALUE_OPERANDS`."""
        rule, in_doubt = RULES.get(op.kind), False
        if rule is not None and (op.kind in _ANY_RANK or _have_ranks(types)):
            try:
                found = rule(op, types)
                if found is not None and len(results := found if isinstance(found, list) else [found]) == op.results:
                    return results
            except Unknown:
                pass
            # A malformed node trips a rule; onnx and the kernel can say what is wrong with it.
            except (Doubt, LookupError, AttributeError, TypeError, ValueError, ArithmeticError):
                in_doubt = True
        if op.kind == "Resize" and (resized := _resized_by_whole_factors(op, inputs)) is not None:
            return [resized]
        return self._ask_onnx(op, inputs, in_doubt or op.kind in _ALWAYS_IN_DOUBT or _rounds_sizes(op, inputs))

    def _ask_onnx(self, op: Op, inputs: Sequence[Value], in_doubt: bool) -> Sequence[Type]:
        unknown = [UNKNOWN] * op.results
        if any(isinstance(value.type, TensorType) and not value.type.dtype for value in inputs):
            return unknown
        try:
            inferred = self._infer(op, inputs)
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError) as error:
            # A failed inference alone proves nothing: it rejects some nodes that run.
            return self._measure(op, inputs, complaint=str(error)) or unknown
        wanted = [type_ for slot, type_ in enumerate(inferred) if slot not in op.omitted]
        if op.kind not in _MEASURABLE or (all(map(is_static, wanted)) and not in_doubt):
            return inferred
        measured = self._measure(op, inputs)
        if measured is None:
            return [loosen(type_, keep_sizes=not in_doubt) or UNKNOWN for type_ in inferred]
        # Where the two disagree, neither size can be declared: a checker or a runtime would object.
        return [
            (join(theirs, real) or UNKNOWN) if is_static(theirs) and real != UNKNOWN else real
            for theirs, real in zip(inferred, measured)
        ]

    def _infer(self, op: Op, inputs: Sequence[Value]) -> list[Type]:
        if op.kind not in self._schemas:
            version = self._opsets.get(op.domain, 1)
            is_known = onnx.defs.has(op.name, version, op.domain)
            self._schemas[op.kind] = onnx.defs.get_schema(op.name, version, op.domain) if is_known else None
        if self._schemas[op.kind] is None:
            return [UNKNOWN] * op.results
        names = tuple(["" if value is ABSENT else f"input{slot}" for slot, value in enumerate(inputs)])
        outputs = tuple(["" if slot in op.omitted else f"output{slot}" for slot in range(op.results)])
        types, data = {}, {}
        for slot, (name, value) in enumerate(zip(names, inputs)):
            if name:
                types[name] = self._type_proto(value.type)
                if (known := _known_operand(op, slot, value)) is not None:
                    data[name] = self._tensor_proto(known)
        node, schema = self._node_proto(op, names, outputs), self._schemas[op.kind]
        found = onnx.shape_inference.infer_node_outputs(schema, node, types, data, None, self._opset_ids)
        return [(loosen(read_type(found[name])) if name in found else None) or UNKNOWN for name in outputs]

    def _measure(self, op: Op, inputs: Sequence[Value], complaint: str = "") -> list[Type] | None:
        """Run the kernel on zeros. Return None if that cannot tell the types."""
        arrays = _stand_in_arrays(op, inputs)
        needed = [slot for slot in _MEASURABLE.get(op.kind, ()) if slot < len(inputs) and inputs[slot] is not ABSENT]
        if arrays is None or any(_known_operand(op, slot, inputs[slot]) is None for slot in needed):
            return None
        try:
            results = self._kernels.run(op, arrays)
        except NoKernel:
            return None
        except KernelFailed as error:
            # Zeros may not suit an operator of another domain, whose integer inputs can be lengths.
            if op.domain and not complaint:
                return None
            shown = ", ".join(str(value.type) for value in inputs if value is not ABSENT)
            raise Clash(f"{op.name} cannot run on {shown}: {error}") from error
        if op.kind not in _MEASURABLE:
            return [TensorType(dtype_code(r.dtype)) if isinstance(r, np.ndarray) else UNKNOWN for r in results]
        return [TensorType(dtype_code(r.dtype), r.shape) if isinstance(r, np.ndarray) else UNKNOWN for r in results]


def _have_ranks(types: Sequence[Type | None]) -> bool:
    for type_ in types:
        if type_ is not None and (type(type_) is not TensorType or type_.dims is None or not type_.dtype):
            return False
    return True


def _known_operand(op: Op, slot: int, value: Value) -> Tensor | None:
    type_ = value.type
    if isinstance(value, Constant) and (slot in VALUE_OPERANDS.get(op.kind, ()) or value.type.elements is not None):
        return value.tensor if value.tensor.nbytes <= _MAX_OPERAND_BYTES else None
    if isinstance(type_, TensorType) and type_.elements is not None and None not in type_.elements:
        return Tensor.of_elements(type_)
    return None


def _resized_by_whole_factors(op: Op, inputs: Sequence[Value]) -> TensorType | None:
    """The usual Resize. It has no rule, as a rule sees types, and these do not carry floats."""
    image, scales = inputs[0].type, inputs[-1]
    if len(inputs) > 3 or not isinstance(image, TensorType) or not image.shape or not isinstance(scales, Constant):
        return None
    is_plain = "axes" not in op.attrs and op.attrs.get("coordinate_transformation_mode") != "tf_crop_and_resize"
    if not is_plain or scales.type[:2] != (TensorProto.FLOAT, (len(image.shape),)):
        return None
    factors = scales.numpy().tolist()
    if not all(factor >= 1 and factor.is_integer() for factor in factors):
        return None
    return TensorType(image.dtype, tuple([size * int(factor) for size, factor in zip(image.shape, factors)]))


def _rounds_sizes(op: Op, inputs: Sequence[Value]) -> bool:
    """Whether sizes come from arithmetic in which onnx and onnxruntime may round or pad differently."""
    if op.kind == "ConvTranspose":
        return "output_shape" in op.attrs or op.attrs.get("auto_pad", "NOTSET") != "NOTSET"
    if op.kind not in ("Resize", "Upsample"):
        return False
    floats = [v.numpy() for v in inputs[1:3] if isinstance(v, Constant) and v.type.dtype == TensorProto.FLOAT]
    is_exact = all((scale * 64).is_integer() for scales in floats for scale in scales.ravel().tolist())
    return not is_exact or "scales" in op.attrs or op.attrs.get("keep_aspect_ratio_policy", "stretch") != "stretch"


def _stand_in_arrays(op: Op, inputs: Sequence[Value]) -> list[Array | None] | None:
    arrays: list[Array | None] = []
    for slot, value in enumerate(inputs):
        type_ = value.type
        if value is ABSENT:
            arrays.append(None)
        elif (known := _known_operand(op, slot, value)) is not None:
            arrays.append(known.numpy())
        elif not isinstance(type_, TensorType) or type_.shape is None or (type_.nbytes or 0) > _MAX_MEASURED_BYTES:
            return None
        elif type_.dtype == TensorProto.STRING:
            arrays.append(np.full(type_.shape, "", object))
        else:
            # A single float is often a scale, which must not be 0.
            dtype = numpy_dtype(type_.dtype)
            arrays.append(
                (np.ones if dtype.kind == "f" and not any(n > 1 for n in type_.shape) else np.zeros)(type_.shape, dtype)
            )
    return arrays
