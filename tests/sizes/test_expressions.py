"""Symbolic arithmetic against Python's own, on generated formulas."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphgear.sizes.arithmetic import substitute
from graphgear.sizes.expressions import bounds, symbol
from graphgear.sizes.formulas import evaluate_formula
from graphgear.sizes.ordering import is_at_most

SYMBOLS = {"a": symbol("a", 0, 40), "b": symbol("b", 1, 9), "c": symbol("c", -6, 6)}


def generate_formula(random, depth):
    if depth == 0 or random.random() < 0.15:
        return random.choice([*SYMBOLS, *SYMBOLS, str(random.randint(0, 8))])
    left, right = (generate_formula(random, depth - 1) for _ in range(2))
    divisor = random.choice(["2", "3", "4", "-2", "b", "(2 * b + 1)", "-b"])
    forms = [f"({left} {sign} {right})" for sign in "++-*"] + [
        f"({left} {sign} {divisor})" for sign in ("//", "//", "%")
    ]
    return random.choice([*forms, f"min({left}, {right})", f"max({left}, {right})"])


@settings(max_examples=10 * settings().max_examples)
@given(st.randoms(use_true_random=True))
def test_a_simplified_expression_keeps_its_value_its_bounds_and_its_order(random):
    texts = [generate_formula(random, 3) for _ in range(2)]
    sizes = [evaluate_formula(text, SYMBOLS) for text in texts]
    for _ in range(8):
        values = {name: random.randint(*bounds(size)) for name, size in SYMBOLS.items()}
        numbers = [eval(text, {}, values) for text in texts]
        for size, number in zip(sizes, numbers):
            assert substitute(size, {SYMBOLS[name].atom: value for name, value in values.items()}) == number
            assert eval(str(size), {}, values) == number
            assert bounds(size)[0] <= number <= bounds(size)[1]
        assert numbers[0] <= numbers[1] or not is_at_most(*sizes)


@pytest.mark.parametrize(
    ("formula", "simplified"),
    [
        ("(c + b) - c", "b"),
        ("((a - 1) // 2 + 1 - 1) // 2 + 1", "(a + 3) // 4"),
        ("(4 * a + 2) // 8", "a // 2"),
        ("(a * b + b * b) * 6 // (2 * a + 2 * b)", "3 * b"),
        ("(8 * a + 3) % 4", "3"),
        ("min(a, 512)", "a"),
        ("Max(a, min(a, b))", "a"),
        ("min(a // 2, a)", "a // 2"),
        ("ceil(a / 2)", "(a + 1) // 2"),
    ],
)
def test_equal_expressions_are_one_object(formula, simplified):
    size = evaluate_formula(formula, SYMBOLS)
    assert size == evaluate_formula(simplified, SYMBOLS)
    assert str(size) == simplified


@pytest.mark.parametrize("text", ["batch size", "a + other", "a ** 2", "a // 0", "f(a)", "", "p2o.Dimension.0"])
def test_a_name_that_is_no_formula_has_no_value(text):
    assert evaluate_formula(text, SYMBOLS) is None
