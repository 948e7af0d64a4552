"""Recursion as deep as a model nests, without touching the recursion limit, which all threads share."""

import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial, wraps
from typing import ParamSpec, TypeVar

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_SPARE_FRAMES = 300
"""For what is called between two checks, such as an import."""


def may_nest_deeply(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """When the stack is nearly used up, the call goes on in a new thread, whose own stack is empty."""

    @wraps(function)
    def with_room(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        if _has_room():
            return function(*args, **kwargs)
        with ThreadPoolExecutor(1, "graphgear-stack") as thread:
            return thread.submit(copy_context().run, partial(function, *args, **kwargs)).result()

    return with_room


def _has_room() -> bool:
    limit = sys.getrecursionlimit()
    try:
        sys._getframe(max(limit - _SPARE_FRAMES, limit // 2))
    except ValueError:
        return True
    return False
