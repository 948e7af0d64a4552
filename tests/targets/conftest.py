import pytest
from support.faulty_toolchain import FaultyToolchain

import graphgear


@pytest.fixture
def faulty(tmp_path_factory):
    return lambda faults: FaultyToolchain(tmp_path_factory.mktemp("toolchain"), faults)


@pytest.fixture
def bundle_of(tmp_path):
    """For a target that knows no fault, and so leaves all of them to `build`."""

    def compiled(model, toolchain="nncase", **options):
        graphgear.compile(model, target=graphgear.Target(toolchain), **options).save(tmp_path / "in.gears")
        return tmp_path / "in.gears"

    return compiled
