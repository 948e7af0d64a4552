"""The models that a session has loaded: each once, at most so many at a time, and anew in a forked child."""

import ctypes
import os
import threading
import weakref
from collections import OrderedDict

from graphgear.errors import UsageError
from graphgear.runtime.backends.contract import Backend, Loaded, ModelFile
from graphgear.runtime.compiled_files import CompiledFiles


class LoadedModels:
    def __init__(self, files: CompiledFiles, backend: Backend, max_loaded: int | None) -> None:
        self.backend = backend
        self.max_loaded = max_loaded
        self._files = files
        self._loaded: OrderedDict[ModelFile, Loaded] = OrderedDict()
        """The one that was last used comes last."""
        self._lock = threading.Lock()
        self._is_closed = False
        _IN_USE.add(self)

    def get(self, model: ModelFile) -> Loaded:
        """A model that fails to load raises the backend's own exception."""
        if self.max_loaded is None and (loaded := self._loaded.get(model)) is not None:
            return loaded
        with self._lock:
            if self._is_closed:
                raise UsageError("the session is closed", fix="Open a new Session.")
            if model not in self._loaded:
                self._make_room_for(model)
                self._loaded[model] = self._load(model)
            self._loaded.move_to_end(model)
            return self._loaded[model]

    def move_to(self, backend: Backend) -> None:
        with self._lock:
            self.backend = backend
            self._loaded.clear()

    def close(self) -> None:
        """A run that is under way keeps its model until it ends."""
        with self._lock:
            self._is_closed = True
            self._loaded.clear()
        if close_backend := getattr(self.backend, "close", None):
            close_backend()

    def forget_after_fork(self) -> None:
        """A model's threads stay behind in the parent. Freeing it would wait for them for ever, so it never is."""
        for loaded in self._loaded.values():
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(loaded))
        self._loaded, self._lock = OrderedDict(), threading.Lock()

    def _load(self, model: ModelFile) -> Loaded:
        try:
            return self.backend.load(model)
        finally:
            self._files.require_unchanged(model.source)

    def _make_room_for(self, model: ModelFile) -> None:
        """Light models stay: they take little, and a seeded random operator keeps its state in one."""
        heavy = [each for each in self._loaded if not each.is_light]
        if self.max_loaded is not None and not model.is_light and len(heavy) >= self.max_loaded:
            del self._loaded[heavy[0]]


_IN_USE: weakref.WeakSet[LoadedModels] = weakref.WeakSet()


def _after_fork() -> None:
    for models in _IN_USE:
        models.forget_after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
