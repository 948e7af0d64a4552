"""The manual's list of the operators that have no mask rule."""

import re
from pathlib import Path

import onnx
import pytest

from graphgear.operators.table import OPERATORS
from graphgear.passes.masking.control import CONTROL_RULES
from graphgear.passes.masking.decompositions import by_definition


@pytest.mark.recent_runtime
def test_the_manual_lists_exactly_the_operators_without_a_rule():
    page = (Path(__file__).parents[2] / "docs" / "masks.md").read_text(encoding="utf-8")
    section = page.split("### Operators without a rule")[1].split("###")[0]
    standard = {schema.name for schema in onnx.defs.get_all_schemas() if schema.domain == ""}
    with_a_rule = {kind for kind, operator in OPERATORS.items() if operator.mask} | set(CONTROL_RULES)
    defined = set(by_definition(standard, onnx.defs.onnx_opset_version()))
    assert set(re.findall(r"`(\w+)`", section)) == standard - with_a_rule - defined
