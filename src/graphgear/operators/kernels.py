"""Running one operator on real values. graphgear has no kernels of its own."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from graphgear.core.op import Op
from graphgear.core.protos import write_node, write_type
from graphgear.core.types import SequenceType, TensorType, dtype_code
from graphgear.engines.isolated_session import IsolatedSession
from graphgear.engines.messages import EngineFailed
from graphgear.operators.table import operator_of

_IR_VERSION = 10
# Every onnxruntime that graphgear supports loads these opsets. It refuses a whole model for one that it does not know.
_LOADABLE_OPSETS = {"": 23, "ai.onnx.ml": 5}
_TYPES_NUMPY_LACKS = re.compile(r"float[468]|int[24]\)|bfloat")
_UNSUPPORTED = re.compile("NOT_IMPLEMENTED|not a registered|No Op registered|support .* till opset|[Nn]umpy|MLDataType")


class KernelFailed(Exception):
    """The operator refused its inputs, or crashed on them."""


class NoKernel(Exception):
    """There is no kernel for this operator and these element types."""


class Kernels:
    """Inputs and results are arrays, or lists of arrays for sequences. An absent input is None."""

    def __init__(self, opsets: Mapping[str, int], *, is_safe: bool = False) -> None:
        """With `is_safe` they run in this process, which is for inputs that the worker has survived."""
        self._opsets = opsets
        self._is_safe = is_safe
        self._sessions: dict[object, IsolatedSession] = {}

    def run(self, op: Op, inputs: Sequence[Any], owner: object = None) -> list[Any]:
        """Run on onnxruntime, in the worker process.

        Nodes with state, such as a seeded generator, each give themselves as `owner`.
        """
        types = tuple(map(_type_of, inputs))
        if any(isinstance(value, np.ndarray) and value.dtype.isbuiltin != 1 for value in inputs):
            raise NoKernel("onnxruntime takes only numpy's own element types from Python")
        try:
            session = self._sessions.get((op, types, owner))
            if session is None:
                model = self._model(op, types).SerializeToString()
                session = self._sessions[op, types, owner] = IsolatedSession(
                    model, threads=1, is_safe=self._is_safe or operator_of(op).cannot_crash
                )
            if any(map(_TYPES_NUMPY_LACKS.search, session.output_types)):
                raise NoKernel("onnxruntime returns only numpy's own element types to Python")
            return _with_gaps(op, session.run(None, _feeds(inputs)))
        except EngineFailed as error:
            raise (NoKernel if _UNSUPPORTED.search(str(error)) else KernelFailed)(_gist(error)) from error

    def run_reference(self, op: Op, inputs: Sequence[Any]) -> list[Any]:
        from onnx.reference import ReferenceEvaluator  # Slow to import, and seldom needed.

        try:
            evaluator = ReferenceEvaluator(self._model(op, tuple(map(_type_of, inputs))))
            results = evaluator.run(None, _feeds(inputs))
        except Exception as error:
            raise KernelFailed(_gist(error)) from error
        return _with_gaps(op, [item if isinstance(item, list) else np.asarray(item) for item in results])

    def _model(self, op: Op, types: Sequence[TensorType | SequenceType | None]) -> onnx.ModelProto:
        inputs = [f"input{slot}" if type_ else "" for slot, type_ in enumerate(types)]
        outputs = ["" if slot in op.omitted else f"output{slot}" for slot in range(op.results)]
        graph = onnx.GraphProto(
            name=op.name,
            node=[write_node(op, inputs, outputs)],
            input=[onnx.ValueInfoProto(name=name, type=write_type(t)) for name, t in zip(inputs, types) if name],
            output=[onnx.ValueInfoProto(name=name) for name in outputs if name],
        )
        opsets = [onnx.helper.make_opsetid(domain, self._opset_for(op, domain)) for domain in sorted({"", op.domain})]
        return onnx.ModelProto(ir_version=_IR_VERSION, opset_import=opsets, graph=graph)

    def _opset_for(self, op: Op, domain: str) -> int:
        """The model's opset, lowered towards one that onnxruntime loads as far as the operator stays the same.

        It goes no lower than it must: where onnxruntime lacks a kernel it runs the operator's function body, and many
        bodies came in a later opset than their operators.
        """
        opset = self._opsets.get(domain, 1)
        loadable = min(opset, _LOADABLE_OPSETS.get(domain, opset))
        if domain == op.domain and onnx.defs.has(op.name, opset, domain):
            return max(loadable, onnx.defs.get_schema(op.name, opset, domain).since_version)
        return loadable


def _type_of(value: Any) -> TensorType | SequenceType | None:
    if isinstance(value, list):
        return SequenceType(_type_of(value[0]) if value else TensorType(onnx.TensorProto.FLOAT))
    return None if value is None else TensorType(dtype_code(value.dtype))


def _feeds(inputs: Sequence[Any]) -> dict[str, Any]:
    return {f"input{slot}": value for slot, value in enumerate(inputs) if value is not None}


def _with_gaps(op: Op, results: Sequence[Any]) -> list[Any]:
    given = iter(results)
    return [None if slot in op.omitted else next(given) for slot in range(op.results)]


def _gist(error: Exception) -> str:
    """An error without the C++ file and function in which it arose."""
    message = " ".join(str(error).rpartition("Status Message: ")[2].split())
    return re.sub(r"^/\S+:\d+ .*?(was false\. |\) const )", "", message)[:300]
