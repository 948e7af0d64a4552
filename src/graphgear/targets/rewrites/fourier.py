"""Fourier transforms as matrix products, since an NPU has no kernel for them."""

import math

import numpy as np

from graphgear.core.graph import Node, Value
from graphgear.core.types import Array
from graphgear.operators.call import replaced
from graphgear.targets.rewrites.queries import dtype_of, integers, shape_of
from graphgear.targets.rewrites.tensors import has_empty_operand, part, reshaped, transposed
from graphgear.targets.target import Rewriter

_LONGEST_TRANSFORM = 1024
"""Its matrix takes up to 16 MB."""
_FIRST_OPSET_WITH_AXIS_INPUT = 20


def fourier_transform_as_product(b: Rewriter, node: Node) -> Value | None:
    if node.kind != "DFT" or has_empty_operand(node) or dtype_of(node.output) not in (np.float16, np.float32):
        return None
    signal, is_inverse = node.inputs[0], bool(node.attrs.get("inverse"))
    lengths, axes = integers(node, "", 1), integers(node, "", 2)
    if lengths is None or axes is None or (is_inverse and node.attrs.get("onesided")):
        return None
    *sizes, parts = shape_of(signal)
    default_axis = -2 if b.knowledge.opset >= _FIRST_OPSET_WITH_AXIS_INPUT else node.attrs.get("axis", 1)
    axis = (axes[0] if axes else default_axis) % (len(sizes) + 1)
    length, bins = lengths[0] if lengths else sizes[axis], shape_of(node.output)[axis]
    if length > _LONGEST_TRANSFORM:
        return None
    samples, others = min(length, sizes[axis]), [other for other in range(len(sizes)) if other != axis]
    order, count = [*others, axis, len(sizes)], math.prod(sizes) // sizes[axis]
    rows = reshaped(b, transposed(b, part(b, signal, axis, 0, samples), order), [count, samples * parts])
    spectra = b.MatMul(rows, b.constant(_basis(length, samples, parts, bins, is_inverse), dtype_of(signal)))
    moved = [(*replaced(sizes, axis, bins), 2)[each] for each in order]
    return transposed(b, reshaped(b, spectra, moved), np.argsort(order).tolist())


def _basis(length: int, samples: int, parts: int, bins: int, is_inverse: bool) -> Array:
    """A row for each part of a sample, real and then imaginary, and a column for each part of a bin."""
    waves = np.exp(-2j * np.pi * np.outer(range(samples), range(bins)) / length)
    waves = waves.conj() / length if is_inverse else waves
    by_part = np.stack([waves, 1j * waves][:parts], axis=1)
    return np.stack([by_part.real, by_part.imag], axis=-1).reshape(samples * parts, bins * 2)
