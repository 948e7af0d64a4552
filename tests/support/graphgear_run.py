"""The native runtime's program, and the folders that it reads and writes."""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

# By default a sanitizer exits 1, which would pass for a difference.
SANITIZERS = {"ASAN_OPTIONS": "exitcode=99", "UBSAN_OPTIONS": "exitcode=99:print_stacktrace=1"}


def saved_request(folder, arrays):
    """`arrays` are in the order of the inputs. None leaves one out."""
    folder.mkdir(parents=True, exist_ok=True)
    for position, array in enumerate(arrays):
        if array is not None:
            np.save(folder / f"{position}.npy", array)
    return folder


def loaded_answer(folder):
    return [np.load(folder / f"{position}.npy") for position in range(len(list(folder.iterdir())))]


class GraphgearRun:
    def __init__(self, command, scratch):
        self._command, self._scratch = command, scratch

    def __call__(self, *arguments, code=0):
        """What it prints. It must exit with `code`."""
        command, environment = [*self._command, *arguments], os.environ | SANITIZERS
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", env=environment, timeout=300)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stderr if code == 2 else done.stdout

    def new_folder(self):
        return Path(tempfile.mkdtemp(dir=self._scratch))

    def request(self, *arrays):
        return saved_request(self.new_folder(), arrays)

    def answers(self, bundle, requests, *flags):
        """The outputs of each request, which is a folder or a list of arrays."""
        folders = [each if isinstance(each, Path) else self.request(*each) for each in requests]
        out = self.new_folder()
        self(bundle, "--no-optimise", *flags, "-o", out, *folders)
        return [loaded_answer(out / str(number)) for number in range(len(folders))]

    def refusal(self, bundle, request, *flags):
        return self(bundle, *flags, "-o", self.new_folder(), request, code=2)
