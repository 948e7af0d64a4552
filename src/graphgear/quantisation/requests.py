"""The user's requests: checked, split into two sets, and read only when they are needed."""

import pickle
import random
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from graphgear.base.name_groups import list_names
from graphgear.base.wording import counted
from graphgear.core.graph import Graph, Parameter
from graphgear.core.program import Program
from graphgear.core.types import TensorType, numpy_dtype, show_dims
from graphgear.errors import RunError, UsageError
from graphgear.files.array_files import read_arrays
from graphgear.files.request_files import Feeds, Requests, request_readers
from graphgear.probing.reference import run_program

FEWEST_REQUESTS = 4
_ONE_HELD_OUT_IN = 4
_GIVE_REAL_ONES = "Give requests that the model answers, as they come in use."


class Request(NamedTuple):
    name: str
    read: Callable[[], Feeds]


@dataclass(frozen=True)
class RequestSets:
    calibration: list[Request]
    held_out: list[Request]
    """They decide nothing, so the error on them is what new requests will see."""


def split_requests(given: Requests, main: Graph, pinned: Collection[str]) -> RequestSets:
    """Both sets are shuffled, so that the first few of either stand for all."""
    requests = [Request(name, partial(_checked, name, read, main, pinned)) for name, read in _named_readers(given)]
    if len(requests) < FEWEST_REQUESTS:
        raise UsageError(
            f"{counted(len(requests), 'request')} cannot calibrate a model and test it too",
            fix=f"Give at least {FEWEST_REQUESTS} real ones, and better 32 or more, of all the sizes that will come.",
        )
    random.Random(0).shuffle(requests)
    held_out = len(requests) // _ONE_HELD_OUT_IN
    return RequestSets(requests[held_out:], requests[:held_out])


def require_answers(program: Program, requests: Sequence[Request], progress: Callable[[str, int, int], None]) -> None:
    """Run each request in the worker process. After that, the same kernels may run in this one."""
    run = run_program(program)
    for done, request in enumerate(requests):
        progress("checking the requests", done, len(requests))
        try:
            outputs = run(request.read())
        except RunError as error:
            raise UsageError(f"the model refuses {request.name}: {error.cause}", fix=_GIVE_REAL_ONES) from None
        for name, value in outputs.items():
            if _is_float_array(value) and np.isnan(value).any():
                raise UsageError(f'the model gives NaN in "{name}" for {request.name}', fix=_GIVE_REAL_ONES)


def _named_readers(given: Requests) -> Iterator[tuple[str, Callable[[], Feeds]]]:
    """A list is the caller's to keep. What an iterator yields goes to disk, as it need not fit in memory."""
    if isinstance(given, list | tuple) and all(isinstance(each, Mapping) for each in given):
        yield from ((f"request {number}", partial(dict, each)) for number, each in enumerate(given, 1))
        return
    spool = tempfile.TemporaryDirectory(prefix="graphgear-", ignore_cleanup_errors=True)
    for number, read in enumerate(request_readers(given), 1):
        if isinstance(read, partial) and read.func is read_arrays:
            yield str(read.args[0]), read
        else:
            Path(spool.name, str(number)).write_bytes(pickle.dumps(read()))
            yield f"request {number}", partial(_unspooled, spool, number)


def _unspooled(spool: "tempfile.TemporaryDirectory[str]", number: int) -> Feeds:
    feeds: Feeds = pickle.loads(Path(spool.name, str(number)).read_bytes())
    return feeds


def _checked(name: str, read: Callable[[], Feeds], main: Graph, pinned: Collection[str]) -> Feeds:
    feeds = {key: value for key, value in read().items() if key not in pinned}
    inputs = {parameter.name: parameter for parameter in main.parameters}
    fix = f"The inputs are: {list_names(inputs)}."
    if unknown := [key for key in feeds if key not in inputs]:
        raise UsageError(f'{name} has "{unknown[0]}", which is no input of the model', fix=fix)
    if missing := [key for key, parameter in inputs.items() if key not in feeds and parameter.default is None]:
        raise UsageError(f'{name} lacks the input "{missing[0]}"', fix=fix)
    return {key: _fitting(value, inputs[key], f'"{key}" in {name}') for key, value in feeds.items()}


def _fitting(value: Any, parameter: Parameter, what: str) -> Any:
    type_ = parameter.type
    if not isinstance(type_, TensorType):
        return value
    dtype = numpy_dtype(type_.dtype)
    try:
        array = np.asarray(value, None if isinstance(value, np.ndarray) and not dtype.hasobject else dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise UsageError(f"{what} is no array of {dtype}: {error}", fix="Give a numpy array.") from None
    if array.dtype != dtype:
        raise UsageError(f"{what} is {array.dtype}, not {dtype}", fix=f'Convert it with .astype("{dtype}").')
    if type_.dims is not None:
        differs = (isinstance(wanted, int) and wanted != size for wanted, size in zip(type_.dims, array.shape))
        if array.ndim != len(type_.dims) or any(differs):
            raise UsageError(
                f"{what} has the shape {list(array.shape)}, but the model takes {show_dims(type_.dims)}",
                fix=_GIVE_REAL_ONES,
            )
    if _is_float_array(array) and not np.isfinite(array).all():
        raise UsageError(
            f"{what} holds NaN or infinity, which no scale can cover",
            fix="Leave that request out. In a mask, write -10000 for minus infinity.",
        )
    return array


def _is_float_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"
