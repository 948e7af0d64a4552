"""Interpreter settings under which large graphs are built."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from graphgear.base.limits import MAX_CALL_DEPTH

_FRAMES_PER_CALL = 24


@contextmanager
def headroom() -> Iterator[None]:
    """Pause the cycle collector, and make the stack deep enough for `MAX_CALL_DEPTH` nested calls.

    The collector would scan a growing graph again and again, and free nothing.
    """
    was_collecting, depth = gc.isenabled(), sys.getrecursionlimit()
    gc.disable()
    sys.setrecursionlimit(max(depth, MAX_CALL_DEPTH * _FRAMES_PER_CALL))
    try:
        yield
    finally:
        sys.setrecursionlimit(depth)
        if was_collecting:
            gc.enable()
