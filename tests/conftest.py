import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["CI"] = "true"  # OpenVINO reports usage over the network unless it finds this.

os.environ["GRAPHGEAR_TRACEBACK"] = "1"  # A crash must not pass for a refusal.

import json
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import onnxruntime
import pytest
from hypothesis import HealthCheck, Phase, settings
from support.blocks import unsized_values

from benchmarks.corpus import MODELS
from graphgear import Compiled
from graphgear.cli import main

pytest.register_assert_rewrite("support.models", "support.nests", "support.programs")
onnxruntime.set_default_logger_severity(4)

settings.register_profile(
    "quick",
    phases=[Phase.generate],
    report_multiple_bugs=False,
    max_examples=60,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("hunt", settings.get_profile("quick"), max_examples=3000, derandomize=False, print_blob=True)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail where a download or Chromium is missing")
    parser.addoption(
        "--toolchain", action="append", default=[], metavar="NAME=PYTHON", help="test this toolchain besides qnn"
    )
    parser.addoption("--native", metavar="FOLDER", help="run tests/native too, on this build of the native runtime")
    parser.addoption(
        "--node-cases", default="1/20", metavar="PART/PARTS", help="which part of ONNX's node tests to serve with masks"
    )


def pytest_generate_tests(metafunc):
    if "toolchain" in metafunc.fixturenames:
        cases = [pytest.param("qnn", None, id="qnn", marks=pytest.mark.qnn)]
        for given in metafunc.config.getoption("--toolchain"):
            name, python = given.split("=", 1)
            cases.append(pytest.param(name, python, id=name))
        metafunc.parametrize(("toolchain", "python"), cases)


@pytest.fixture(autouse=True)
def qnn_is_installed_if_needed(request, unavailable):
    if request.node.get_closest_marker("qnn") and find_spec("onnxruntime_qnn") is None:
        unavailable("onnxruntime-qnn is not installed")


@pytest.fixture(autouse=True)
def everything_compiled_is_static(request, monkeypatch):
    """Watches each compile of each test, and each bundle that it writes. The mark `dynamic` makes exceptions."""
    mark, faults = request.node.get_closest_marker("dynamic"), []
    make, save = Compiled.__init__, Compiled.save

    def watched_make(compiled, *arguments):
        make(compiled, *arguments)
        for node, cause in compiled.dynamic.items():
            if mark is None or (mark.args and node.split()[0] not in mark.args):
                faults.append(f"{node}: {cause}")

    def watched_save(compiled, path):
        written, plan = save(compiled, path), Path(path).expanduser() / "plan.json"
        # A fallback's blocks lie beside those of the gears.
        if not compiled.dynamic and plan.is_file() and "fallback" not in json.loads(plan.read_bytes()):
            faults.extend(unsized_values(plan.parent))
        return written

    monkeypatch.setattr(Compiled, "__init__", watched_make)
    monkeypatch.setattr(Compiled, "save", watched_save)
    yield
    assert not faults, "not static: " + "; ".join(faults[:10])


@pytest.fixture
def unavailable(request):
    return pytest.fail if request.config.getoption("--no-skips") else pytest.skip


@pytest.fixture
def public(unavailable):
    """The path of a public model, by its name in the corpus."""

    def path(name):
        try:
            return MODELS[name].path()
        except Exception as error:
            unavailable(f"{name} cannot be downloaded: {error}")

    return path


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Run the command line in this process, in an empty folder, and require an exit code."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, code=0):
        monkeypatch.setattr(sys, "argv", ["graphgear", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        assert stop.value.code == code, err + out
        return SimpleNamespace(out=out, err=err)

    return run
