"""A model compiled with `--on-miss pad`, and what its plan says of each axis."""

import json
import warnings

import graphgear
from support.models import assert_same, session, unoptimised


class Padded:
    def __init__(self, folder, model, **options):
        with warnings.catch_warnings(action="ignore", category=graphgear.GraphgearWarning):
            graphgear.compile(model, on_miss="pad", **options).save(folder / "out")
        self.plan = json.loads((folder / "out" / "plan.json").read_text())
        self.axes = {axis["name"]: axis for axis in self.plan["padding"]["axes"]}
        self.session = graphgear.Session(folder / "out", unoptimised())
        self.original = session(model)

    @property
    def verdicts(self):
        return {name: "proved" if axis.get("proved") else axis["verdict"] for name, axis in self.axes.items()}

    @property
    def splitting(self):
        return [name for name, axis in self.axes.items() if axis["splits"]]

    def assert_serves(self, feeds):
        assert_same(self.session.run(None, feeds), self.original.run(None, feeds), 1e-4)
