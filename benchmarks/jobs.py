"""Trained models at their own tasks: real requests, and how far two sets of answers mean the same."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby
from typing import Any

import numpy as np
import onnxruntime
from PIL import Image, ImageDraw, ImageFont
from tokenizers import Tokenizer

from benchmarks.corpus import MODELS

Feeds = dict[str, Any]
Answers = list[np.ndarray]


@dataclass(frozen=True)
class Job:
    options: dict[str, Any]
    """For `graphgear.compile`."""
    samples: list[str]
    """What `build` is given."""
    trials: list[str]
    """What the build is judged on."""
    steps: Callable[[str], list[Feeds]]
    """The requests for a text. There are several only if the model has a state."""
    agreement: Callable[[Answers, Answers], str]
    """Of the first output, over all steps: the original's, and then the build's."""


@cache
def _tokenizer() -> Tokenizer:
    tokenizer = Tokenizer.from_file(str(replace(MODELS["minilm"], file="tokenizer.json").path()))
    tokenizer.no_padding()
    return tokenizer


def sentence(text: str) -> list[Feeds]:
    tokens = np.array([_tokenizer().encode(text).ids])
    return [{"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": np.zeros_like(tokens)}]


def cosines(wanted: Answers, got: Answers) -> list[float]:
    def embedding(tokens: np.ndarray) -> np.ndarray:
        mean = tokens[0].mean(axis=0, dtype=np.float64)
        return mean / np.linalg.norm(mean)

    return [embedding(a) @ embedding(b) for a, b in zip(wanted, got)]


def _least_cosine(wanted: Answers, got: Answers) -> str:
    return f"least cosine {np.min(cosines(wanted, got)):.6f}"


def printed_line(text: str) -> list[Feeds]:
    height, margin, font = 48, 4, ImageFont.load_default(28)
    image = Image.new("RGB", (int(font.getlength(text)) + 2 * margin, height), "ivory")
    ImageDraw.Draw(image).text((margin, height // 2), text, "black", font, anchor="lm")
    return [_pixels(image)]


def _pixels(image: Image.Image) -> Feeds:
    return {"x": np.float32(image).transpose(2, 0, 1)[None].copy() / 127.5 - 1}


def letters(probabilities: np.ndarray) -> list[int]:
    """A run of one class is one letter, and class 0 is the gap between two."""
    return [best for best, _ in groupby(probabilities[0].argmax(axis=-1)) if best]


def _lines_read_the_same(wanted: Answers, got: Answers) -> str:
    same = sum(letters(a) == letters(b) for a, b in zip(wanted, got))
    return f"{same} of {len(wanted)} lines read the same, with {sum(len(letters(a)) for a in wanted)} letters"


def printed_label(text: str) -> list[Feeds]:
    """The detector takes sides that are multiples of 32."""
    image = Image.new("RGB", (128, 32 * (len(text.splitlines()) + 1)), "ivory")
    ImageDraw.Draw(image).text((8, 16), text, "black", ImageFont.load_default(18), spacing=16)
    return [_pixels(image)]


def is_text(maps: Answers) -> np.ndarray:
    return np.concatenate(maps, axis=None) > 0.3


def _pixels_decided_otherwise(wanted: Answers, got: Answers) -> str:
    return f"{(is_text(wanted) != is_text(got)).sum()} pixels decided otherwise, with text in {is_text(wanted).sum()}"


_RATE, _HOP, _CONTEXT = 16000, 512, 64


@cache
def _speech(phonemes: str) -> np.ndarray:
    """From the Piper voice with its noise off, between two half seconds of faint hiss."""
    voice = MODELS["piper"]
    settings = json.loads(replace(voice, file=f"{voice.file}.json").path().read_bytes())
    ids = np.array([[settings["phoneme_id_map"][symbol][0] for symbol in "_".join(f"^{phonemes}$")]])
    feeds = {"input": ids, "input_lengths": np.array([ids.size]), "scales": np.float32([0, 1, 0])}
    sound = onnxruntime.InferenceSession(voice.path()).run(None, feeds)[0].ravel()
    times = np.arange(0, sound.size, settings["audio"]["sample_rate"] / _RATE)
    sound = np.pad(np.interp(times, np.arange(sound.size), sound), _RATE // 2)
    return np.float32(sound + np.random.default_rng(0).normal(0, 0.002, sound.size))


def _frames(phonemes: str) -> list[Feeds]:
    windows = np.lib.stride_tricks.sliding_window_view(_speech(phonemes), _CONTEXT + _HOP)[::_HOP]
    return [{"input": window[None].copy()} for window in windows]


def _frames_decided_the_same(wanted: Answers, got: Answers) -> str:
    is_speech, seems_speech = np.ravel(wanted) > 0.5, np.ravel(got) > 0.5
    same = (is_speech == seems_speech).sum()
    return f"{same} of {is_speech.size} frames decided the same, with speech in {is_speech.sum()}"


JOBS = {
    "silero_vad": Job(
        {"gears": MODELS["silero_vad"].gears[:1], "pin": MODELS["silero_vad"].pin, "carry": {"stateN": "state"}},
        ["həlˈoʊ."],  # noqa: RUF001
        ["ðə dˈoʊɹ ɪz ˈoʊpən.", "kˈʌm bˈæk sˈuːn."],  # noqa: RUF001
        _frames,
        _frames_decided_the_same,
    ),
    "minilm": Job(
        {"dims": {"batch_size": 1, "sequence_length": 16}},
        ["The library stays open late on the first Monday of every month."],
        ["Who left the window open?", "Heavy snow has shut both roads into the town since early on Sunday.", "Thanks!"],
        sentence,
        _least_cosine,
    ),
    "ocr_recognise": Job(
        {"gears": [{"x": [1, 3, 48, 160]}]},
        ["Platform 12"],
        ["Total 48.90", "Way out", "Fragile"],
        printed_line,
        _lines_read_the_same,
    ),
    "ocr_detect": Job(
        {"gears": [{"x": [1, 3, 96, 128]}]},
        ["Best before\n12 March"],
        ["Keep dry", "Gate 4\nBoarding", "Net weight\n250 g"],
        printed_label,
        _pixels_decided_otherwise,
    ),
}
