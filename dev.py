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
# These need a Python of their own.
TOOLCHAINS = ("rknn", "nncase")
FAULTS = ROOT.parent / "shared" / "faults"

# Each task's extras and commands.
TASKS = {
    "example": ("", [["python", "examples/quickstart.py"]]),
    "test": (TEST_EXTRAS, [["pytest", "--numprocesses=auto", "--maxprocesses=4"]]),
    "toolchains": (TEST_EXTRAS, [["pytest", "tests/targets"]]),
    "survey": (TEST_EXTRAS, [["python", "-m", "benchmarks.survey"]]),
    "lint": ("[lint]", [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"]]),
    "bench": ("[bench]", [["python", "-m", "benchmarks"]]),
}


def run(program: str | Path, *arguments: str) -> None:
    """A bare name is that of a program in .venv."""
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


def install_toolchain(name: str) -> str:
    """Return its Python, and name that in RKNN_PYTHON or NNCASE_PYTHON. If the variable is set, install nothing."""
    variable, folder = f"{name.upper()}_PYTHON", ROOT / f".venv-{name}"
    if not os.environ.get(variable):
        run(ROOT / ".ci" / "install-toolchains", name)
        os.environ[variable] = str(folder / "bin" / "python")
        if (folder / "dotnet").exists():
            os.environ.setdefault("DOTNET_ROOT", str(folder / "dotnet" / "lib" / "dotnet"))
    return os.environ[variable]


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036  (This runs before pip can say so.)
        sys.exit("graphgear needs Python 3.11 or later")
    if len(sys.argv) < 2 or sys.argv[1] not in TASKS:
        sys.exit(f"usage: python dev.py {'|'.join(TASKS)} [arguments]")
    task, *arguments = sys.argv[1:]
    extras, commands = TASKS[task]
    install(extras)
    if task == "toolchains":
        arguments += [f"--toolchain={name}={install_toolchain(name)}" for name in TOOLCHAINS]
    if task == "survey" and arguments and arguments[0] in TOOLCHAINS:
        install_toolchain(arguments[0])
    for command in commands:
        run(*command, *arguments)
    if task == "toolchains" and (FAULTS / "boards").is_dir():
        run("python", "-B", str(FAULTS / "run.py"), str(FAULTS / "boards"))
