import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["CI"] = "true"  # OpenVINO reports usage over the network unless it finds this.

os.environ["GRAPHGEAR_TRACEBACK"] = "1"  # A crash must not pass for a refusal.

import sys
from types import SimpleNamespace

import onnxruntime
import pytest
from hypothesis import HealthCheck, Phase, settings

from benchmarks.corpus import MODELS
from graphgear.cli import main

pytest.register_assert_rewrite("support")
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
