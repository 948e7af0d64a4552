"""An emulator's scratch folder, which outlives any one process of the toolchain."""

import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import IO, cast

from graphgear.engines.vendors import guard


class Workspace:
    """If this process dies, the guard sees its input end. It then kills the toolchain and removes the folder."""

    def __init__(self, parent: Path | None) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="graphgear-", dir=parent)).absolute()
        self._guard = subprocess.Popen(
            [sys.executable, "-I", "-S", guard.__file__, self.folder],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._lifeline = cast(IO[bytes], self._guard.stdin)

    def watch(self, group: int) -> None:
        """Name the toolchain's process group, or 0 once there is none."""
        with suppress(OSError):
            self._lifeline.write(b"%d\n" % group)

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        self._guard.kill()
        self._guard.wait()
        self.disown()

    def disown(self) -> None:
        """Close this side's files, as a forked child must."""
        self._guard.poll()  # In a forked child, this tells `Popen` that there is nothing to wait for.
        self._lifeline.close()
