import pytest

import graphgear


@pytest.mark.parametrize(
    "module", [graphgear, graphgear.ir, graphgear.passes, graphgear.targets], ids=lambda module: module.__name__
)
def test_every_public_name_exists(module):
    assert [name for name in module.__all__ if not hasattr(module, name)] == []


def test_every_public_error_is_a_graphgear_error():
    errors = [getattr(graphgear, name) for name in graphgear.__all__ if name.endswith("Error")]
    assert len(errors) > 10
    assert all(issubclass(error, graphgear.GraphgearError) for error in errors)
