"""Seeded damage to plans and .npy files. None may crash or hang the readers, or upset a sanitizer.

FUZZ_SEED and FUZZ_ROUNDS make a longer search.
"""

import copy
import io
import json
import os
import random
import subprocess
from collections import Counter

import numpy as np
import pytest
from support.graphgear_run import saved_request
from support.models import forget_checksums, noise, parse
from support.speech import spread_model, spread_request
from support.vendor_ports import WIDTHS, ports_model, ports_request, turn_into_build

import graphgear

SEED, ROUNDS = int(os.environ.get("FUZZ_SEED", 0)), int(os.environ.get("FUZZ_ROUNDS", 250))
NUMBERS = [-(2**63), -2, -1, 0, 1, 2, 3, 7, 1000, 2**31, 2**32 + 1, 2**62, 2**63 - 1, 2**64 - 1]
ODD_VALUES = [None, True, False, 0.5, "", "int8", "float64", [], {}, [[]], ["//", -(2**63), -1]]

ROWS = "g (float[b, n] x, float[2] k) => (float[b, n] y, float[2] z) { y = Softmax(x) z = Neg(k) }"
ELEMENTS = "g (float[b, n] x) => (float[b, n] y) { y = Relu(x) }"
FILTER = """g (float[1, 2, n] x) => (float[1, 2, ?] y) {
    a = Conv<pads = [1, 1], strides = [2]>(x, w)
    mean = GlobalAveragePool(a)
    y = Sub(a, mean)
}"""
CACHE = """g (float[1, n] x, float[1, past] old) => (float[1, n] y, float[1, ?] new) {
    new = Concat<axis = 1>(old, x)
    y = Relu(x)
}"""
LOOP = """g (float[n] x, int64 trips) => (float[?] joined, float[?, n] all) <int64 zero = {0}> {
    none = SequenceEmpty()
    items, all = Loop(trips, "", none) <body = g (int64 i, bool go, seq(float[n]) old) => (bool go, new, float[n] v) {
        scale = Cast<to = 1>(i)
        v = Mul(x, scale)
        new = SequenceInsert(old, v)
    }>
    joined = ConcatFromSequence<axis = 0>(items)
}"""

# For each part of a plan: a model, how it is compiled, and requests that it serves.
CASES = {
    "masks": (
        lambda: parse(ROWS, k=noise(2)),
        {"dims": {"b": 2, "n": [4, 8]}, "on_miss": "mask", "fallback": True},
        [[noise(1, 3)], [noise(5, 7), noise(2)], [noise(1, 9)]],
    ),
    "padding": (
        lambda: parse(ELEMENTS),
        {"dims": {"b": 1, "n": [4, 8]}, "on_miss": "pad"},
        [[noise(1, 3)], [noise(1, 19)]],
    ),
    "inner sizes": (
        spread_model,
        {"dims": {"n": 4}, "on_miss": "mask", "inner_dims": [4, 8]},
        [list(spread_request(*lengths).values()) for lengths in [(1, 2), (2, 2, 3)]],
    ),
    "tiles": (
        lambda: parse(FILTER, w=noise(2, 2, 3)),
        {"dims": {"n": 16}, "on_miss": "mask", "tile": True},
        [[noise(1, 2, 9)], [noise(1, 2, 41)]],
    ),
    "inner tiles": (
        spread_model,
        {"dims": {"n": 4}, "on_miss": "mask", "inner_dims": [8], "tile": True},
        [list(spread_request(*lengths).values()) for lengths in [(1, 2), (9, 2, 8)]],
    ),
    "states": (
        lambda: parse(CACHE),
        {"dims": {"n": 2, "past": [4, 12]}, "on_miss": "mask", "carry": {"new": "old"}, "causal": "n"},
        [[noise(1, length), noise(1, 0)] for length in (2, 5, 1)],
    ),
    "a vendor's ports": (ports_model, {"dims": {"n": WIDTHS}}, [list(ports_request(n).values()) for n in WIDTHS]),
    "control flow": (lambda: parse(LOOP), {"dims": {"n": 2}}, [[noise(2), np.int64(3)]]),
}


@pytest.fixture
def fuzz(native, tmp_path, unavailable):
    """How each of the files fared."""
    if not (native / "graphgear-fuzz").exists():
        unavailable("only a build with -DGRAPHGEAR_SANITIZE=ON has the fuzzer")

    def run(kind, files, *arguments):
        (folder := tmp_path / "damaged").mkdir()
        for number, content in enumerate(files):
            (folder / f"{number:06}").write_bytes(content)
        command = [native / "graphgear-fuzz", kind, folder, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        lines = done.stdout.splitlines()
        assert done.returncode == 0, f"{lines[-1:]}\n{done.stderr[-6000:]}"
        assert len(lines) == len(files)
        return [line.rsplit(": ", 1)[1] for line in lines]

    return run


def places(value):
    """Each container in a JSON value, with each of its keys."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def damaged_plan(plan, chance):
    """Most damage is a small change to a number, which is the likeliest to get past the reader."""
    plan = copy.deepcopy(plan)
    everywhere = list(places(plan))
    for _ in range(chance.choice([1, 1, 2])):
        container, key = chance.choice(everywhere)
        value = container[key]
        if type(value) is int and chance.random() < 0.9:
            container[key] = chance.choice([value - 1, value + 1, chance.choice(NUMBERS)])
        elif isinstance(value, list | dict) and value and chance.random() < 0.7:
            if isinstance(value, list) and chance.random() < 0.5:
                value.append(copy.deepcopy(chance.choice(value)))
            else:
                del value[chance.choice(list(value) if isinstance(value, dict) else range(len(value)))]
        else:
            alike = [other[name] for other, name in everywhere if type(other[name]) is type(value)]
            container[key] = copy.deepcopy(chance.choice(chance.choice([alike, alike, ODD_VALUES])))
        everywhere = list(places(plan))
    return json.dumps(plan).encode()


def damaged_bytes(content, chance):
    start = chance.randrange(len(content))
    filler = chance.choice([chance.randbytes(1), str(chance.choice(NUMBERS)).encode(), b"0, ", b"[" * 9, b""])
    rest = content[start + chance.choice([0, 1, len(filler), len(content)]) :]
    return content[:start] + filler + rest


@pytest.mark.dynamic
@pytest.mark.filterwarnings("ignore:.* is not tiled")
@pytest.mark.parametrize("case", CASES)
def test_no_plan_crashes_the_library(case, fuzz, tmp_path):
    (model, options, requests), bundle, chance = CASES[case], tmp_path / "bundle", random.Random(SEED)
    graphgear.compile(model(), **options).save(bundle)
    if model is ports_model:
        turn_into_build(bundle)
    whole = (bundle / "plan.json").read_bytes()
    forget_checksums(bundle)
    plan = json.loads((bundle / "plan.json").read_text())
    del plan["report"]  # No driver reads it.
    plans = [damaged_plan(plan, chance) for _ in range(ROUNDS)]
    plans += [damaged_bytes(whole, chance) for _ in range(ROUNDS // 10)]
    folders = [saved_request(tmp_path / str(number), arrays) for number, arrays in enumerate(requests)]
    first, *others = fuzz("plan", [whole, *plans], bundle, *folders)
    assert first == f"served {len(requests)}"
    assert {"refused", "served 0", first} <= set(others), Counter(others)


def test_no_npy_file_crashes_the_reader(fuzz):
    chance, files = random.Random(SEED), []
    for array in (noise(2, 3).T, noise(3).astype(">f8"), np.bool_(True), np.zeros((0, 2), np.int16)):
        for version in (1, 2):
            np.lib.format.write_array(file := io.BytesIO(), np.asarray(array), (version, 0))
            files += [damaged_bytes(file.getvalue(), chance) for _ in range(2 * ROUNDS)]
    assert set(fuzz("npy", files)) == {"read", "refused"}
