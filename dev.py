"""Set up .venv with nothing but Python and pip, and run one task in it. Further arguments go to the task."""

import os
import platform
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PROGRAMS = VENV / ("Scripts" if os.name == "nt" else "bin")
# Qualcomm's emulator is tested on x86 Linux only.
TEST_EXTRAS = "[test,qnn]" if (sys.platform, platform.machine()) == ("linux", "x86_64") else "[test]"

# Each task's extras and commands.
TASKS = {
    "example": ("", [["python", "examples/quickstart.py"]]),
    "test": (TEST_EXTRAS, [["pytest", "--numprocesses=auto", "--maxprocesses=4"]]),
    "toolchains": (TEST_EXTRAS, [["pytest", "tests/targets/test_building.py"]]),
    "lint": ("[lint]", [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"]]),
    "bench": ("[bench]", [["python", "-m", "benchmarks"]]),
}


def run(program: str, *arguments: str) -> None:
    if code := subprocess.run([PROGRAMS / program, *arguments], cwd=ROOT).returncode:
        sys.exit(code)


def install(extras: str) -> None:
    stamp = VENV / f"installed{extras}"
    wanted = b"".join((ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt"))
    if stamp.exists() and stamp.read_bytes() == wanted:
        return
    print(f"Installing graphgear{extras} into {VENV}", flush=True)
    if not VENV.exists():
        venv.create(VENV, with_pip=True)
    pip = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    run("python", *pip, "--constraint", "constraints.txt", "--editable", f".{extras}")
    stamp.write_bytes(wanted)


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036  (This runs before pip can say so.)
        sys.exit("graphgear needs Python 3.11 or later")
    if len(sys.argv) < 2 or sys.argv[1] not in TASKS:
        sys.exit(f"usage: python dev.py {'|'.join(TASKS)} [arguments]")
    extras, commands = TASKS[sys.argv[1]]
    install(extras)
    for command in commands:
        run(*command, *sys.argv[2:])
