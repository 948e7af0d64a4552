"""ONNX's own node tests."""

import warnings
from functools import cache

import numpy as np
import onnx

from support.models import session


@cache
def cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        return collect_testcases(None)


def as_value(item):
    if isinstance(item, onnx.TensorProto):
        return onnx.numpy_helper.to_array(item)
    return np.asarray(item) if isinstance(item, np.generic) else item


def assert_expected(got, wanted, case):
    if isinstance(wanted, list):
        assert len(got) == len(wanted)
        for one, other in zip(got, wanted):
            assert_expected(one, as_value(other), case)
    elif wanted is None:
        assert got is None
    elif wanted.dtype.kind in "fc":
        np.testing.assert_allclose(got, wanted, case.rtol, case.atol, strict=True)
    else:
        np.testing.assert_array_equal(got, wanted, strict=wanted.dtype.kind not in "OU")


def passed_by_onnxruntime(chosen):
    for case in chosen:
        inputs, wanted = case.data_sets[0]
        feeds = {info.name: as_value(value) for info, value in zip(case.model.graph.input, inputs)}
        try:
            assert_expected(session(case.model).run(None, feeds), list(wanted), case)
        except Exception:
            continue
        yield case, feeds, wanted
