"""What a block should give on the emulator, and how far off it is."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from graphgear.base.wording import one_line
from graphgear.core.types import TensorType
from graphgear.engines.isolated_session import IsolatedSession
from graphgear.engines.messages import EngineFailed
from graphgear.errors import UsageError
from graphgear.files.npz import read_npz
from graphgear.onnx_io.loading import load
from graphgear.plan.data import Array
from graphgear.plan.schema import Plan, gear_shapes
from graphgear.probing.probes import Probes


def made_up_requests(plan: Plan) -> Iterator[dict[str, Any]]:
    """One for each gear. Ones suit a token, a mask and a length alike."""
    random = np.random.default_rng(0)
    for gear in plan.gears:
        shapes, request = gear_shapes(gear), {}
        for port in (port for port in plan.inputs if port.dtype and not port.overridable):
            shape, is_real = shapes[port.name], np.dtype(port.dtype).kind == "f"
            values = random.uniform(0.1, 1, shape) if is_real else np.full(shape, gear.switches.get(port.name, 1))
            request[port.name] = values.astype(port.dtype)
        yield request


def made_up_sample(model: Path) -> dict[str, Any]:
    """Inputs on which onnxruntime runs a block, and if there are any such, gives finite results."""
    main, session = load(model).main, IsolatedSession(model)
    shapes = {p.name: p.type.shape for p in main.parameters if isinstance(p.type, TensorType) and p.type.shape}
    usable, refusal = [], ""
    for feeds in Probes(main, None).at(shapes):
        try:
            if all(np.isfinite(value).all() for value in session.run(None, feeds) if value.dtype.kind == "f"):
                return feeds
            usable.append(feeds)
        except EngineFailed as error:
            refusal = one_line(error)
    if not usable:
        raise UsageError(
            f"{model.name} does not run on made-up inputs: {refusal:.300}", fix="Give requests that reach it."
        )
    return usable[0]


def largest_error(model: Path, sample: Path, got: Sequence[Array]) -> float:
    """Against onnxruntime. Infinite if the emulator's outputs differ in their number, sizes or NaNs."""
    wanted = IsolatedSession(model).run(None, read_npz(sample))
    return max(map(_error, wanted, got), default=0.0) if _sizes(wanted) == _sizes(got) else math.inf


def _sizes(arrays: Sequence[Array]) -> list[int]:
    return [array.size for array in arrays]


def _error(wanted: Array, got: Array) -> float:
    """Emulators change element types, and add or drop axes of 1."""
    wanted, got = wanted.astype(float).ravel(), got.astype(float).ravel()
    differing = (wanted != got) & ~(np.isnan(wanted) & np.isnan(got))
    errors = np.abs(wanted[differing] - got[differing])
    return math.inf if np.isnan(errors).any() else float(errors.max(initial=0))
