"""Merging the gears of a block into one model, which RKNN compiles for several input shapes."""

import numpy as np
import onnx
import pytest
from support.models import assert_same, noise, parse, run, saved

from graphgear.toolchains.siblings import find_siblings, write_merged

WEIGHT = noise(256, 256)


def gear(rows, weight=WEIGHT, alpha=0.3, opset=18):
    """At two rows, one constant serves both divisions."""
    text = f"""
        g (float[{rows}, 256] x, float gain) => (float[{rows}, 2, 128] y) {{
            placed = Add(x, places)
            product = MatMul(placed, w)
            bent = LeakyRelu<alpha={alpha}>(product)
            mean = Div(bent, count)
            halved = Div(mean, {"count" if rows == 2 else "two"})
            scaled = Mul(halved, gain)
            y = Reshape(scaled, shape)
        }}"""
    constants = {"places": noise(rows, 256, seed=rows), "count": np.array(rows, np.float32), "w": weight}
    constants |= {"shape": np.array([rows, 2, 128])} | ({} if rows == 2 else {"two": np.array(2, np.float32)})
    return parse(text, opset, **constants)


def groups_of(models, folder):
    return find_siblings([saved(model, folder / f"{number}.onnx") for number, model in enumerate(models)])


@pytest.mark.parametrize("opset", [11, 18])
def test_the_merged_model_answers_as_each_gear_does(tmp_path, opset):
    gears = {rows: gear(rows, opset=opset) for rows in (2, 7, 1)}
    (group,) = groups_of(gears.values(), tmp_path)
    write_merged(group, tmp_path / "merged.onnx")
    merged = onnx.load(tmp_path / "merged.onnx")
    assert merged.ByteSize() < 1.1 * WEIGHT.nbytes
    for rows, model in gears.items():
        feeds = {"x": noise(rows, 256), "gain": np.array(1.5, np.float32)}
        assert_same(run(merged, feeds), run(model, feeds), 1e-5)


@pytest.mark.parametrize("other", [gear(4, weight=-WEIGHT), gear(4, alpha=0.5), gear(3)])
def test_other_weights_other_attributes_and_the_same_shapes_stay_apart(tmp_path, other):
    assert groups_of([gear(3), other], tmp_path) == []


def test_layers_that_look_alike_each_find_their_own_gears(tmp_path):
    groups = groups_of([gear(3), gear(3, -WEIGHT), gear(4, -WEIGHT), gear(4)], tmp_path)
    assert [[sibling.model.stem for sibling in group] for group in groups] == [["0", "3"], ["1", "2"]]
