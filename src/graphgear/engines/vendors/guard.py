"""A program that clears up after an emulator, even if graphgear's own process is killed.

Its argument is a scratch folder. Each line of its input is the id of the toolchain's process group, or 0 for none.
"""

import os
import shutil
import signal
import sys
from contextlib import suppress


def main() -> None:
    group = 0
    for line in sys.stdin:
        group = int(line)
    if group:
        kill_group(group)
    shutil.rmtree(sys.argv[1], ignore_errors=True)


def kill_group(leader: int) -> None:
    with suppress(OSError):  # It has ended already.
        if sys.platform == "win32":
            os.kill(leader, signal.SIGTERM)
        else:
            os.killpg(leader, signal.SIGKILL)


if __name__ == "__main__":
    main()
