"""ONNX's node cases, varied to the ranks, broadcasts and types that real models use.

Variations are made blindly. onnxruntime decides which of them are valid, and what their answers are.
"""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, permutations
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from graphgear.core.op import Op
from graphgear.operators.table import operator_of

_USUAL_OPSET = 20
_IR_VERSION = 10
_FATAL = 4
_USUAL_TYPES = ("float32", "int64", "int32", "bool")
_LARGEST_FLOAT = 60_000
_MAX_ELEMENTS = 1 << 16

_COMPARING = {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}
_BROADCASTING = {"Add", "Sub", "Mul", "Div", "Pow", "Mod", "Min", "Max", "And", "Or", "Xor", "Where", *_COMPARING}
_BROADCASTS = {
    "a scalar": [(2, 6, 8), ()],
    "a bias": [(2, 6, 8), (8,)],
    "channels": [(2, 4, 6, 8), (4, 1, 1)],
    "a mask": [(2, 1, 1, 8), (2, 4, 6, 8)],
    "rows by columns": [(2, 6, 1), (2, 1, 8)],
    "both ways at rank 4": [(1, 1, 6, 1), (2, 1, 1, 8)],
}
# Models compute on the other operands too. For any other operator, all but the first are weights or settings.
_ALL_FED = {*_BROADCASTING, "Concat", "Sum", "Mean", "MatMul", "Einsum", "Attention"}
_INDEXING = {"Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND"}


@dataclass(frozen=True)
class Case:
    name: str
    node: onnx.NodeProto
    opset: int
    operands: dict[str, Any]
    fed: tuple[str, ...]
    """The other operands are constants."""
    wanted: Sequence[Any] = ()

    @property
    def feeds(self) -> dict[str, Any]:
        return {name: self.operands[name] for name in self.fed}

    def model(self) -> onnx.ModelProto:
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in self.feeds.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in self.node.output if name]
        weights = [numpy_helper.from_array(a, name) for name, a in self.operands.items() if name not in self.fed]
        graph = helper.make_graph([self.node], "case", inputs, outputs, weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=_IR_VERSION)


def survey_cases(operators: Sequence[str], most: int | None) -> Iterator[list[Case]]:
    """The cases of each of these operators, or of all. `most` bounds how many of ONNX's own each starts from."""
    onnxruntime.set_default_logger_severity(_FATAL)
    chosen = [case for case in (*_onnx_cases(), *_casts()) if not operators or case.node.op_type in operators]
    for _, group in groupby(sorted(chosen, key=_operator), _operator):
        if originals := _spread([*filter(None, map(_answered, group))], most):
            varied = [each for case in _spread(originals, 2) for each in _at_higher_ranks(case)]
            varied += [*_broadcast(originals[0]), *_with_fed_indices(originals)]
            varied += [_in_int64(case) for case in (originals[0], *varied) if _has_floats(case)]
            yield [*originals, *filter(None, map(_answered, varied))]


def _operator(case: Case) -> str:
    return case.node.op_type


def _spread(cases: list[Case], most: int | None) -> list[Case]:
    return cases if most is None or len(cases) <= most else [cases[n * len(cases) // most] for n in range(most)]


def _onnx_cases() -> Iterator[Case]:
    """Those of one standard node on plain tensors."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        tests = collect_testcases(None)
    for test in tests:
        graph, (inputs, _) = test.model.graph, test.data_sets[0]
        node, arrays = graph.node[0], list(map(_as_array, inputs))
        has_bodies = any(attribute.HasField("g") for attribute in node.attribute)
        if len(graph.node) == 1 and not node.domain and not has_bodies and arrays and all(map(_is_usual, arrays)):
            operands = {port.name: _in_float16_digits(array) for port, array in zip(graph.input, arrays)}
            fed = tuple(operands) if node.op_type in _ALL_FED else tuple(operands)[:1]
            if 0 not in operator_of(Op(node.op_type)).sizing:
                yield Case(test.name.removeprefix("test_"), node, test.model.opset_import[0].version, operands, fed)


def _casts() -> Iterator[Case]:
    """ONNX's own are all between rare types."""
    values = np.float32([[-2.5, -0.5, 0, 0.5], [1, 1.5, 7, 300]])
    for source, result in permutations(_USUAL_TYPES, 2):
        node = helper.make_node("Cast", ["x"], ["y"], to=helper.np_dtype_to_tensor_dtype(np.dtype(result)))
        yield Case(f"cast_{source}_to_{result}", node, _USUAL_OPSET, {"x": values.astype(source)}, ("x",))


def _as_array(item: Any) -> Any:
    """Some operators, such as Einsum, have cases only in doubles."""
    if isinstance(item, onnx.TensorProto):
        item = numpy_helper.to_array(item)
    if not isinstance(item, np.generic | np.ndarray):
        return item
    return np.asarray(item, np.float32 if item.dtype == np.float64 else item.dtype)


def _is_usual(array: Any) -> bool:
    """Whether an NPU that computes in float16 can fairly be asked to hold it."""
    if not isinstance(array, np.ndarray) or array.dtype.name not in _USUAL_TYPES or not 0 < array.size <= _MAX_ELEMENTS:
        return False
    return array.dtype.kind != "f" or bool(np.abs(array).max() <= _LARGEST_FLOAT)


def _in_float16_digits(array: Any) -> Any:
    """Or rounding the inputs would rightly change a comparison or a Floor."""
    return array.astype(np.float16).astype(array.dtype) if array.dtype.kind == "f" else array


def _answered(case: Case) -> Case | None:
    """The case with its answers, at the opset that exporters write if it runs there."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    for opset in dict.fromkeys([_USUAL_OPSET, case.opset]):
        tried = replace(case, opset=opset)
        try:
            wanted = onnxruntime.InferenceSession(tried.model().SerializeToString(), options).run(None, tried.feeds)
        except Exception:  # onnxruntime's exceptions share no base class.
            continue
        return replace(tried, wanted=wanted) if all(map(_is_usual, wanted)) else None
    return None


def _at_higher_ranks(case: Case) -> Iterator[Case]:
    """Each fed operand gets the same new leading axes. Its values are shuffled, so that mixing those up shows."""
    random, own_rank = np.random.default_rng(0), max(array.ndim for array in case.feeds.values())
    for rank in range(max(own_rank + 1, 3), 6):
        leading = (2,) * (rank - own_rank)
        feeds = {
            name: random.permutation(np.resize(array, array.size * 2 ** len(leading))).reshape(*leading, *array.shape)
            for name, array in case.feeds.items()
        }
        yield replace(case, name=f"{case.name} at rank {rank}", operands=case.operands | feeds)


def _broadcast(case: Case) -> Iterator[Case]:
    if case.node.op_type not in _BROADCASTING:
        return
    random = np.random.default_rng(0)
    for what, (first, others) in _BROADCASTS.items():
        shapes = [first, *[others] * len(case.operands)]
        operands = {
            name: np.asarray(random.choice(array.ravel(), shape))
            for (name, array), shape in zip(case.operands.items(), shapes)
        }
        yield replace(case, name=f"{case.name} with {what}", operands=operands)
        yield replace(case, name=f"{case.name} with {what}, constant", operands=operands, fed=case.fed[:-1] or case.fed)


def _with_fed_indices(cases: Sequence[Case]) -> Iterator[Case]:
    for case in cases:
        if case.node.op_type in _INDEXING:
            yield replace(case, name=f"{case.name}, all fed", fed=tuple(case.operands))
            yield replace(case, name=f"{case.name}, of a table", fed=tuple(case.operands)[1:])


def _has_floats(case: Case) -> bool:
    return any(array.dtype.kind == "f" for array in case.feeds.values())


def _in_int64(case: Case) -> Case:
    """As token numbers, positions and masks are. None is 0, on which a division would crash onnxruntime."""
    operands = {
        name: np.asarray(np.ceil(np.abs(array) * 4) % 100 + 1, np.int64) if array.dtype.kind == "f" else array
        for name, array in case.operands.items()
    }
    return replace(case, name=f"{case.name} in int64", operands=operands)
