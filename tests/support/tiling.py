"""A model compiled with tiles, beside its original."""

import warnings

import numpy as np

import graphgear
from graphgear.plan.reader import read_plan
from support.blocks import obstacles, unsized_values
from support.models import assert_same, session, unoptimised


class Tiled:
    def __init__(self, folder, model, dims, tolerance=1e-4, **options):
        self.bundle, self.original, self._tolerance = folder / "tiled.gears", session(model), tolerance
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* is not tiled")
            graphgear.compile(model, dims=dims, on_miss="mask", tile=True, **options).save(self.bundle)
        assert unsized_values(self.bundle) == []
        assert options.get("target") or obstacles(self.bundle) == []
        self.session = graphgear.Session(self.bundle, unoptimised())
        self.findings = {each.name: each for each in read_plan(self.bundle).report.tiles}

    def assert_answers(self, **feeds):
        assert_same(self.session.run(None, feeds), self.original.run(None, feeds), self._tolerance)

    def joined_pieces(self, axis, names=None, **feeds):
        """The outputs, and the number of pieces."""
        pieces = list(self.session.run_in_pieces(names, feeds))
        return [np.concatenate(parts, axis) for parts in zip(*pieces)], len(pieces)
