"""A model compiled with masks to both outputs, and held against the original at any size."""

import re
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

import graphgear
from graphgear.core.op import FAIL
from support.models import assert_same, save_checked, session, unoptimised

_RUNTIME_ERRORS = (Fail, InvalidArgument, RuntimeException)
# One file refuses by a node that is named with the reason, or by the sizes that its inputs declare.
_GIVES_A_REASON = re.compile(r"Name:'[^']*(no gear takes|cannot run|past its largest gear)|Got invalid dimensions")


class MaskedOutputs:
    def __init__(self, folder, model, dims, *, tolerance=1e-5, full_check=True, **options):
        self.compiled = graphgear.compile(model, dims=dims, on_miss="mask", **options)
        self.file, self.bundle = folder / "masked.onnx", folder / "masked.gears"
        save_checked(self.compiled, self.file, self.bundle, full_check)
        self.tolerance = tolerance
        self.original = session(model)
        self.session = graphgear.Session(self.bundle, unoptimised())
        self.runs = [session(self.file).run, self.session.run]

    def assert_answers(self, feeds):
        wanted = self.original.run(None, feeds)
        for run in self.runs:
            assert_same(run(None, feeds), wanted, self.tolerance)

    def assert_refuses(self, feeds, match=None):
        """Each output gives a reason of ours. A kernel may fail in its place only if the original fails too."""
        on_the_file, on_the_bundle = self.runs
        with pytest.raises(_RUNTIME_ERRORS, match=match) as refusal:
            on_the_file(None, feeds)
        if not _GIVES_A_REASON.search(str(refusal.value)):
            self._assert_original_fails(feeds, refusal.value)
        with pytest.raises(graphgear.RunError, match=match) as refusal:
            on_the_bundle(None, feeds)
        if (cause := refusal.value.__cause__) is not None:
            assert isinstance(cause, _RUNTIME_ERRORS), f"the session crashed: {cause!r}"
            self._assert_original_fails(feeds, cause)

    def _assert_original_fails(self, feeds, error):
        try:
            self.original.run(None, feeds)
        except _RUNTIME_ERRORS:
            return
        raise AssertionError(f"the original answers, and the compiled model crashed: {error}")


class NaNPadded:
    """The result of the public pass, run like the original. NaN is put in the padding of every float input."""

    def __init__(self, model, bounds):
        program = graphgear.load(model)
        self.bounds, self.real = bounds, graphgear.passes.mask_padding(program, bounds)
        self.dimensions = {i.name: [d.dim_param for d in i.type.tensor_type.shape.dim] for i in model.graph.input}
        with tempfile.TemporaryDirectory() as folder:
            # Only a compile can write a branch that refuses some sizes.
            save = (
                graphgear.compile(program).save
                if any(g.find(FAIL) for g in program.graphs)
                else partial(graphgear.save, program)
            )
            save(Path(folder) / "static.onnx")
            self.session = session(onnx.load(Path(folder) / "static.onnx"))

    def run(self, names, feeds):
        sizes = {name: n for key, array in feeds.items() for name, n in zip(self.dimensions[key], array.shape) if name}
        for requirement in self.real.requirements:
            if not eval(requirement, dict(sizes)):
                raise ValueError(f"{sizes} fails {requirement}")
        padded = {key: self._padded(array, self.dimensions[key]) for key, array in feeds.items()}
        results = self.session.run(names, padded | {self.real.input: np.array([sizes[name] for name in self.bounds])})
        return [
            result[(*(slice(eval(str(size), dict(sizes))) for size in shape or ()), ...)]
            for result, shape in zip(results, self.real.outputs.values())
        ]

    def _padded(self, array, dimensions):
        pads = [(0, self.bounds.get(name, size) - size) for name, size in zip(dimensions, array.shape)]
        return np.pad(array, pads, constant_values=np.nan if array.dtype.kind == "f" else 0) if pads else array
