"""ONNX's node tests, served from a larger gear.

For each size above 1 among a test's inputs, all axes of that size are freed and the gear is made three larger. The
trial counts if the original runs at both sizes. An input whose values set a size, such as a shape, axes, pads or
TopK's k, becomes a constant, since no static block can be fed one. All other inputs are fed. A trial that needs
a host block must be right too, but does not count as served.

The tests are dealt into seeded parts. One of twenty runs by default, and `--node-cases 1/1` runs all.
"""

import json
import random

import numpy as np
import pytest
from support.blocks import obstacles
from support.masking import MaskedOutputs
from support.node_cases import cases, passed_by_onnxruntime
from support.node_trials import MARGIN, trials

from graphgear.errors import MaskError, ModelError, NoGearError, UsageError

pytestmark = pytest.mark.recent_runtime


def refusal(trial, folder):
    """Why static blocks do not serve a trial, if they do not. A wrong answer raises."""
    is_half = any(getattr(value, "dtype", None) == np.float16 for value in trial.feeds.values())
    bounds, tolerance = {"n": trial.size + MARGIN}, 2e-3 if is_half else 1e-4
    try:
        masked = MaskedOutputs(folder, trial.model, bounds, tolerance=tolerance, full_check=False)
    except (MaskError, ModelError, UsageError) as error:
        return str(error).splitlines()[0]
    for feeds in (trial.feeds, trial.at_the_gear):
        try:
            masked.session.run(None, feeds)
        except NoGearError as error:
            masked.assert_refuses(feeds)
            return str(error).splitlines()[0]
        masked.assert_answers(feeds)
    if '"host": true' in json.dumps(json.loads((masked.bundle / "plan.json").read_text())):
        return "it needs a host block"
    fed_sizes = [obstacle for obstacle in obstacles(masked.bundle) if "is fed a size" in obstacle]
    return next(iter([*masked.compiled.dynamic.values(), *fed_sizes]), None)


@pytest.mark.dynamic
@pytest.mark.filterwarnings("ignore::graphgear.GraphgearWarning")
@pytest.mark.sweep
def test_no_trial_is_wrong_and_95_in_100_are_served(tmp_path, pytestconfig):
    part, parts = map(int, pytestconfig.getoption("--node-cases").split("/"))
    chosen = random.Random(0).sample(cases(), len(cases()))[part - 1 :: parts]
    count, wrong, unserved = 0, [], []
    for case, feeds, _ in passed_by_onnxruntime(chosen):
        for trial in trials(case, feeds):
            count += 1
            try:
                if reason := refusal(trial, tmp_path):
                    unserved.append(f"{trial.name}: {reason}")
            except Exception as error:
                wrong.append(f"{trial.name}: {' '.join(repr(error).split())[:300]}")
    print(f"{count - len(unserved) - len(wrong)} of {count} trials are served. Not these:", *sorted(unserved), sep="\n")
    assert not wrong, "\n".join(wrong)
    assert count > 2500 / parts
    assert len(unserved) <= 0.05 * count
