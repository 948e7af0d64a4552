"""Set up .venv with nothing but Python and pip, and run one task in it. Further arguments go to the task."""

import os
import platform
import shutil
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
NATIVE = ROOT / ".venv-native"
# From conda-forge. The header is of the oldest onnxruntime that we allow, so that any later library serves.
NATIVE_HEADERS = ["onnxruntime-cpp=1.24.2", "nlohmann_json=3.12.0", "xxhash=0.8.3"]

# Each task's extras and commands.
TASKS = {
    "example": ("", [["python", "examples/quickstart.py"]]),
    "test": (TEST_EXTRAS, [["pytest", "--numprocesses=auto", "--maxprocesses=4"]]),
    "toolchains": (TEST_EXTRAS, [["pytest", "tests/targets"]]),
    "survey": (TEST_EXTRAS, [["python", "-m", "benchmarks.survey"]]),
    "lint": ("[lint]", [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"]]),
    "bench": ("[bench]", [["python", "-m", "benchmarks"]]),
    "native": ("", []),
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


def install_native_tools() -> None:
    """Without micromamba, CMake must find the headers on the system or under CMAKE_PREFIX_PATH."""
    packages = NATIVE_HEADERS + ([] if shutil.which("cmake") and shutil.which("ninja") else ["cmake", "ninja"])
    stamp, micromamba = NATIVE / "installed", shutil.which("micromamba")
    if micromamba and not (stamp.exists() and stamp.read_text() == str(packages)):
        print(f"Installing {', '.join(packages)} into {NATIVE}", flush=True)
        channel = ["--override-channels", "--channel=conda-forge"]
        run(micromamba, "create", "--yes", "--quiet", f"--prefix={NATIVE}", *channel, *packages)
        stamp.write_text(str(packages))
    os.environ["PATH"] += os.pathsep + str(NATIVE / "bin")


def build_native(options: list[str]) -> None:
    """Build in build/native, or where `-B` says. The program loads the C library that onnxruntime's wheel holds."""
    install_native_tools()
    cmake = shutil.which("cmake") or sys.exit("The native build needs micromamba, or else CMake and Ninja")
    libraries = list(VENV.glob("lib/python*/site-packages/onnxruntime/capi/libonnxruntime.so*"))
    if not libraries:
        sys.exit("The native build needs Linux, and an onnxruntime wheel that holds libonnxruntime.so")
    folder = next((option[2:] for option in options if option.startswith("-B")), "build/native")
    paths = [f"-DCMAKE_PREFIX_PATH={NATIVE}", f"-DGRAPHGEAR_ONNXRUNTIME_LIBRARY={libraries[0]}"]
    # It need not be installed yet: only a build for Qualcomm loads it.
    paths += [f"-DGRAPHGEAR_QNN_LIBRARY={libraries[0].parents[2]}/onnxruntime_qnn/libonnxruntime_providers_qnn.so"]
    # Optimising for size halves the library, and nearly all of a request's time is the backend's.
    run(cmake, "-Snative", f"-B{folder}", "-GNinja", "-DCMAKE_BUILD_TYPE=MinSizeRel", *paths, *options)
    run(cmake, "--build", folder)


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
        if (ROOT / "build/native/libgraphgear.so").exists():
            arguments += ["--native=build/native", "tests/native/test_simulated_boards.py"]
    if task == "survey" and arguments and arguments[0] in TOOLCHAINS:
        install_toolchain(arguments[0])
    if task == "native":
        build_native(arguments)
    for command in commands:
        run(*command, *arguments)
    if task == "toolchains" and (FAULTS / "boards").is_dir():
        run("python", "-B", str(FAULTS / "run.py"), str(FAULTS / "boards"))
