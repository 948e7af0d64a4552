"""Fusing MiniLM's GELUs and LayerNorms from file to file, against onnxscript's rewriter."""

import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import onnx

from benchmarks.clocks import Failed, Row, cpu_seconds, isolated
from benchmarks.corpus import MODELS

_OPSET = 17
_FUSED = {"Gelu": 6, "LayerNormalization": 13}


def fusion_rows() -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        source = isolated(_converted, Path(folder, "minilm.onnx"))
        turns = [[isolated(_seconds, tool, source) for tool in (_graphgear, _onnxscript)] for _ in range(3)]
    ours, theirs = map(min, zip(*turns))
    detail = f"{ours:.3f} s against {theirs:.3f} s"
    return [Row("Fusing MiniLM's GELU and LayerNorm against onnxscript", theirs / ours, "x as fast", 3, None, detail)]


def _converted(target: Path) -> Path:
    """Both tools start from an opset that has LayerNormalization."""
    onnx.save(onnx.version_converter.convert_version(onnx.load(MODELS["minilm"].path()), _OPSET), target)
    return target


def _seconds(tool: Callable[[], Callable[[Path, Path], None]], source: Path) -> float:
    fuse, target = tool(), source.parent / "out" / "fused.onnx"
    seconds = cpu_seconds(lambda: fuse(source, target), target.parent)
    operators = Counter(node.op_type for node in onnx.load(target).graph.node)
    if any(operators[kind] != count for kind, count in _FUSED.items()):
        raise Failed(f"{tool.__name__} left {operators}")
    return seconds


# The two libraries' patterns are written alike.
def _gelu(b, x):
    return b.Mul(b.Mul(x, b.Add(b.Erf(b.Div(x, 2**0.5)), 1.0)), 0.5)


def _layer_norm(b, x, scale, bias, epsilon):
    centred = b.Sub(x, b.ReduceMean(x, axes=[-1]))
    variance = b.ReduceMean(b.Pow(centred, 2.0), axes=[-1])
    return b.Add(b.Mul(b.Div(centred, b.Sqrt(b.Add(variance, epsilon))), scale), bias)


def _graphgear() -> Callable[[Path, Path], None]:
    import graphgear
    from graphgear import ir

    def fused_norm(b, x, scale, bias, epsilon):
        return b.LayerNormalization(x, scale, bias, epsilon=epsilon.numpy().item())

    def fuse(source: Path, target: Path) -> None:
        program = graphgear.load(source)
        ir.rewrite(program, _gelu, lambda b, x: b.op("com.microsoft.Gelu", x))
        ir.rewrite(program, _layer_norm, fused_norm)
        graphgear.save(program, target)

    return fuse


def _onnxscript() -> Callable[[Path, Path], None]:
    import onnx_ir
    from onnx_ir.passes.common import LiftConstantsToInitializersPass
    from onnxscript import rewriter
    from onnxscript.rewriter.pattern import RewriteRule

    def fused_norm(b, x, scale, bias, epsilon):
        return b.LayerNormalization(x, scale, bias, epsilon=epsilon.const_value.numpy().item())

    rules = [RewriteRule(_gelu, lambda b, x: b.Gelu(x, _domain="com.microsoft")), RewriteRule(_layer_norm, fused_norm)]

    def fuse(source: Path, target: Path) -> None:
        model = onnx_ir.load(source)
        # Its patterns do not see a number in a Constant node.
        LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
        onnx_ir.save(rewriter.rewrite(model, rules), target)

    return fuse
