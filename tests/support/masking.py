"""A model compiled with masks to both outputs, and held against the original at any size."""

import onnx
import pytest

import graphgear
from support.models import assert_same, session, unoptimised


class MaskedOutputs:
    def __init__(self, folder, model, dims, *, tolerance=1e-5, full_check=True, **options):
        self.compiled = graphgear.compile(model, dims=dims, on_miss="mask", **options)
        self.file, self.bundle = folder / "masked.onnx", folder / "masked.gears"
        self.compiled.save(self.file)
        self.compiled.save(self.bundle)
        for program in self.compiled.programs:
            graphgear.ir.verify(program)
        for path in (self.file, *self.bundle.glob("*.onnx")):
            onnx.checker.check_model(path, full_check=full_check)
        self.tolerance = tolerance
        self.original = session(model)
        self.session = graphgear.Session(self.bundle, unoptimised())
        self.runs = [session(self.file).run, self.session.run]

    def assert_answers(self, feeds):
        wanted = self.original.run(None, feeds)
        for run in self.runs:
            assert_same(run(None, feeds), wanted, self.tolerance)

    def assert_refuses(self, feeds, match=None):
        for run in self.runs:
            with pytest.raises(Exception, match=match):
                run(None, feeds)
