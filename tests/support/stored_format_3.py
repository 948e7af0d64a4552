"""The files that were written as format 3, with requests that they serve. They are never written again."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from support.models import noise, run

FIXTURES = Path(__file__).parents[1] / "trust" / "format-3"

_TABLES = [{"height": np.array(h, np.float32), "width": np.array(w, np.float32)} for h, w in [(1, 1), (2, 5), (4, 2)]]
_PROMPTS = [{"x": noise(1, n, 2), "old": noise(1, past, 2, seed=1)} for n, past in [(1, 0), (3, 12), (9, 2)]]
_SIGNALS = [{"x": noise(batch, 2, n)} for batch, n in [(1, 9), (1, 61), (3, 40)]]

# Each with its requests and its tolerance.
BUNDLES = [
    pytest.param("inner/bundle", _TABLES, 0, id="inner sizes"),
    pytest.param("tiles/bundle", _SIGNALS, 1e-5, id="tiles, row by row"),
    pytest.param("tiles/quantised", [{"x": noise(2, 2, 11)}], 0.1, id="8 bits"),
    pytest.param("state/bundle", _PROMPTS, 1e-5, id="a cache, in pieces"),
    pytest.param("state/built", _PROMPTS, 2e-2, id="a build with a float16 cache", marks=pytest.mark.qnn),
]
SINGLE_FILES = [
    pytest.param("inner/one-file.onnx", _TABLES, 0, id="inner sizes in one file"),
    pytest.param("state/one-file.onnx", _PROMPTS, 1e-5, id="a cache in one file"),
]


def originals_answers(name, requests):
    model = onnx.load((FIXTURES / name).with_name("model.onnxtxt"))
    return [run(model, feeds) for feeds in requests]
