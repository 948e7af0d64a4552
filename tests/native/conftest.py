"""These tests need a C++ compiler's work, so they run only with `--native=FOLDER`."""

from pathlib import Path

import pytest
from support.graphgear_run import GraphgearRun


def pytest_ignore_collect(config):
    return None if config.getoption("--native") else True


@pytest.fixture(scope="session")
def native(pytestconfig):
    """The folder of the build under test. In CI it has the sanitizers."""
    return Path(pytestconfig.getoption("--native")).resolve()


@pytest.fixture(scope="session")
def release(pytestconfig):
    """The folder of the plain build, whose library Python can load."""
    return pytestconfig.rootpath / "build" / "native"


@pytest.fixture
def graphgear_run(native, tmp_path):
    return GraphgearRun([native / "graphgear-run"], tmp_path)
