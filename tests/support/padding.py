"""A model compiled with `--on-miss pad`, and what its plan says of each axis."""

import json
import warnings

import graphgear
from support.models import assert_same, session, unoptimised


class Padded:
    def __init__(self, folder, model, **options):
        with warnings.catch_warnings():
            if options.get("pad_anyway"):
                warnings.filterwarnings("ignore", ".*padded without a proof", graphgear.GraphgearWarning)
            graphgear.compile(model, on_miss="pad", **options).save(folder / "out")
        self.plan = json.loads((folder / "out" / "plan.json").read_text())
        self.axes = {axis["name"]: axis for axis in self.plan.get("padding", {}).get("axes", [])}
        self.why_masked = self.plan["report"].get("why_masked", {})
        self.session = graphgear.Session(folder / "out", unoptimised())
        self.original = session(model)

    @property
    def proved(self):
        """The axes that are padded plainly, with a proof."""
        return [name for name, axis in self.axes.items() if axis.get("proved")]

    @property
    def splitting(self):
        return [name for name, axis in self.axes.items() if axis["splits"]]

    def assert_serves(self, feeds):
        assert_same(self.session.run(None, feeds), self.original.run(None, feeds), 1e-4)
