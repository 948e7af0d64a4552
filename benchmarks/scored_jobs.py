"""Enough requests to calibrate a trained model and to score it. A score of 1 means the float model's answers.

The text is that of Python's own `help`, so it differs a little between versions of Python.
"""

import random
import re
import textwrap
from collections.abc import Callable
from dataclasses import dataclass, replace
from pydoc_data.topics import topics
from typing import Any

import numpy as np

from benchmarks.corpus import MODELS, PublicModel
from benchmarks.jobs import Answers, Feeds, cosines, is_text, letters, printed_label, printed_line, sentence

_SAMPLES = 32


@dataclass(frozen=True)
class ScoredJob:
    model: PublicModel
    options: dict[str, Any]
    """For `graphgear.compile`."""
    excerpt: Callable[[str], str]
    """The part of a sentence that one request holds."""
    request: Callable[[str, random.Random], Feeds]
    score: Callable[[Answers, Answers], float]
    trials: int

    def requests(self) -> tuple[list[Feeds], list[Feeds]]:
        """Those for the quantiser, and those for the score. No two have the same text."""
        draws = random.Random(0)
        texts = draws.sample(sorted(set(map(self.excerpt, _sentences()))), _SAMPLES + self.trials)
        requests = [self.request(text, draws) for text in texts]
        return requests[:_SAMPLES], requests[_SAMPLES:]


def _sentences() -> list[str]:
    """Those that hold no code."""
    prose = " ".join(" ".join(topics.values()).split())
    return re.findall(r"(?<=\. )[A-Z][a-z]* [A-Za-z0-9 ,;-]{20,200}\.", prose)


def _first_lines(count: int, width: int) -> Callable[[str], str]:
    """Of a narrow column. A longer sentence gives more lines, up to `count`."""
    return lambda text: "\n".join(textwrap.wrap(text, width)[: min(1 + len(text) // 40, count)])


def _scanned(feeds: list[Feeds], draws: random.Random) -> Feeds:
    """With the contrast, the tint and the noise of a camera."""
    pixels, noise = feeds[0]["x"], np.random.default_rng(draws.getrandbits(32))
    pixels = (
        pixels * noise.uniform(0.5, 1) + noise.uniform(-0.15, 0.15, (3, 1, 1)) + noise.normal(0, 0.02, pixels.shape)
    )
    return {"x": np.float32(pixels.clip(-1, 1))}


def _line_turned_or_not(text: str, draws: random.Random) -> Feeds:
    pixels = _scanned(printed_line(text), draws)["x"][..., :192]
    return {"x": np.rot90(pixels, draws.choice([0, 2]), axes=(2, 3)).copy()}


def _mean_cosine(wanted: Answers, got: Answers) -> float:
    return float(np.mean(cosines(wanted, got)))


def _share_read_the_same(wanted: Answers, got: Answers) -> float:
    """A space at either end does not count. It is the last class."""

    def reading(probabilities: np.ndarray) -> str:
        return "".join(map(chr, letters(probabilities))).strip(chr(probabilities.shape[-1] - 1))

    return float(np.mean([reading(a) == reading(b) for a, b in zip(wanted, got)]))


def _overlap_of_text(wanted: Answers, got: Answers) -> float:
    a, b = is_text(wanted), is_text(got)
    return float((a & b).sum() / (a | b).sum())


def _closeness_of_probabilities(wanted: Answers, got: Answers) -> float:
    return 1 - float(np.abs(np.subtract(wanted, got)).mean())


SCORED_JOBS = {
    "minilm": ScoredJob(
        MODELS["minilm"],
        {"dims": {"batch_size": 1, "sequence_length": [32, 64]}},
        str,
        lambda text, _: sentence(text)[0],
        _mean_cosine,
        trials=100,
    ),
    "ocr_recognise": ScoredJob(
        MODELS["ocr_recognise"],
        {"gears": [{"x": [1, 3, 48, width]} for width in (192, 320)]},
        _first_lines(1, 16),
        lambda text, draws: _scanned(printed_line(text), draws),
        _share_read_the_same,
        trials=100,
    ),
    "ocr_detect": ScoredJob(
        MODELS["ocr_detect"],
        {"gears": [{"x": [1, 3, height, 128]} for height in (96, 160)]},
        _first_lines(4, 11),
        lambda text, draws: _scanned(printed_label(text), draws),
        _overlap_of_text,
        trials=100,
    ),
    "ocr_direction": ScoredJob(
        replace(MODELS["ocr_recognise"], file="rapidocr_onnxruntime/models/ch_ppocr_mobile_v2.0_cls_infer.onnx"),
        {"gears": [{"x": [1, 3, 48, width]} for width in (128, 192)]},
        _first_lines(1, 14),
        _line_turned_or_not,
        _closeness_of_probabilities,
        trials=200,
    ),
}
