"""These tests need a C++ compiler's work, so they run only with `--native=FOLDER`."""

import ctypes
from pathlib import Path

import pytest
from support.graphgear_run import GraphgearRun


def pytest_ignore_collect(config):
    return None if config.getoption("--native") else True


@pytest.fixture(scope="session")
def native(pytestconfig):
    """The folder of the build under test. In CI it has the sanitizers."""
    return Path(pytestconfig.getoption("--native")).resolve()


@pytest.fixture
def library(native, unavailable):
    """Its library, loaded into this process."""
    if (native / "graphgear-fuzz").exists() and not hasattr(ctypes.CDLL(None), "__asan_init"):
        unavailable("to load a library with the address sanitizer, Python needs LD_PRELOAD as .ci/native sets it")
    return ctypes.CDLL(str(native / "libgraphgear.so"))


@pytest.fixture(autouse=True)
def programs_inherit_no_sanitizer(monkeypatch):
    for variable in "LD_PRELOAD", "ASAN_OPTIONS":
        monkeypatch.delenv(variable, raising=False)


@pytest.fixture
def graphgear_run(native, tmp_path):
    return GraphgearRun([native / "graphgear-run"], tmp_path)
