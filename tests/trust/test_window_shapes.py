"""The sizes that are declared for convolutions and pools are those that onnxruntime computes."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support.models import Outputs, noise, parse, run


def generate_window(random):
    kind = random.choice(["Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool"])
    window, stride = random.randint(1, 4), random.randint(1, 3)
    attrs = {"kernel_shape": [window], "strides": [stride], "dilations": [random.choice([1, 1, 2])]}
    if random.random() < 0.3:
        attrs["auto_pad"] = random.choice(['"SAME_UPPER"', '"SAME_LOWER"', '"VALID"'])
    else:
        attrs["pads"] = [random.randrange(window), random.randrange(window)]
    if "Pool" in kind:
        attrs["ceil_mode"] = random.randint(0, 1)
    if kind == "AveragePool":
        attrs["count_include_pad"] = random.randint(0, 1)
    if kind == "ConvTranspose":
        attrs["output_padding"] = [random.randrange(stride)]
    spelled = ", ".join(f"{name}={value}" for name, value in attrs.items())
    node = f"y = {kind}<{spelled}>(x{', w' * ('Conv' in kind)})"
    text = f"g (float[1,2,L] x) => (float[1,2,?] y, int64[3] s) {{ {node} s = Shape(y) }}"
    return parse(text, random.choice([19, 22]), w=noise(2, 2, window))


@settings(max_examples=5 * settings().max_examples)
@given(st.randoms(use_true_random=True), st.integers(1, 12))
@pytest.mark.dynamic()
def test_a_window_operator_keeps_its_values_and_its_shape(random, length):
    model, feeds = generate_window(random), {"x": noise(1, 2, length)}
    try:
        run(model, feeds)
    except Exception:
        assume(False)
    with tempfile.TemporaryDirectory() as folder:
        Outputs(Path(folder), model, feeds, tolerance=1e-6)
