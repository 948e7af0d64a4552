"""Rockchip's RKNN-Toolkit2. Its simulator cannot load a .rknn, and runs what the toolkit has just built."""

from __future__ import annotations

import re
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from .rknn_file import in_real_numbers, read_ports
from .server import Block, Log, Report, Runner, Vendor, serve

# A row of the table of layers in the log: number, operator, element type and where it runs.
_CPU_LAYER = re.compile(r"^(?:.*\] )?\d+ +(\w+) +\w+ +CPU ", re.MULTILINE)
_PORTS = ("InputOperator", "OutputOperator")
_LARGEST_HALF, _MARK = 65504, 10000
_MARKING = ("Add", "Mul", "Sub", "Where")
_FAILED_RULE = re.compile(r"You can add disable_rules=\['(\w+)'\]")
_WRONG_RULES = [
    "convert_maxpool_to_maxpool_tile",  # It takes any window that is wider than the image to cover all of it.
    "fuse_gather_gather_reshape",  # It fails unless the indices are constants.
    "fuse_slice_slice_concat_to_conv",  # It crashes on slices that overlap.
    "reduce_reshape_op_around_split",  # It removes results of the block.
    "remove_parallel_exnorm",  # It takes two norms of one tensor for the same, whatever gains and biases they have.
    "remove_parallel_gather",  # It takes two gathers of one tensor for the same, whatever indices they are fed.
    "swap_reshape_branch_elements",  # After it has moved a rotary embedding, the optimiser never ends.
]


class Rknn(Vendor):
    def __init__(self, chip: str) -> None:
        from rknn.api import RKNN

        self._new_toolkit, self._chip, self.version = RKNN, chip, version("rknn-toolkit2")
        self._toolkits: dict[Path, Any] = {}

    def compile(self, block: Block) -> Report:
        log = Log()
        try:
            _require(self._build(block).export_rknn(str(block.file)), "export_rknn")
            inputs, outputs = read_ports(block.file)
            names = {port.name for port in outputs}
            if lost := [port.name for port in block.outputs if port.name not in names]:
                raise RuntimeError(f"it takes the output {lost[0]} for a constant or a copy, and leaves it out")
            inputs, outputs = in_real_numbers(inputs, block), in_real_numbers(outputs, block)
        except BaseException:
            self.free(block)
            raise
        return Report([layer for layer in _CPU_LAYER.findall(log.read()) if layer not in _PORTS], inputs, outputs)

    def load(self, block: Block) -> Runner:
        toolkit = self._toolkits.get(block.file) or self._build(block)
        _require(toolkit.init_runtime(), "init_runtime")
        inputs, outputs = read_ports(block.file)

        def run(arrays: list[Any]) -> list[Any]:
            given = {port.name: np.atleast_1d(array) for port, array in zip(block.inputs, arrays)}
            # Left to itself, it takes every input of rank 4 for an image with its channels last.
            results = toolkit.inference([given[port.name] for port in inputs], data_format=["nchw"] * len(inputs))
            found = {port.name: result for port, result in zip(outputs, results)}
            return [found[port.name] for port in block.outputs]

        return run

    def free(self, block: Block) -> None:
        if toolkit := self._toolkits.pop(block.file, None):
            toolkit.release()

    def _build(self, block: Block) -> Any:
        """If a rule of the optimiser fails, the toolkit names it, and can do without it."""
        disabled = [*_WRONG_RULES]
        while True:
            log = Log()
            try:
                return self._build_without(disabled, block)
            except Exception:
                if not (failed := _FAILED_RULE.search(log.read())) or failed[1] in disabled:
                    raise
                disabled.append(failed[1])

    def _build_without(self, rules: list[str], block: Block) -> Any:
        toolkit, model = self._new_toolkit(verbose=True), _with_finite_marks(_without_scalar_inputs(block.model))
        shapes = _shapes_by_gear(model)
        _require(toolkit.config(target_platform=self._chip, dynamic_input=shapes, disable_rules=rules), "config")
        _require(toolkit.load_onnx(model), "load_onnx")
        # It keeps the scales of Q/DQ nodes, and computes all else in float16.
        _require(toolkit.build(do_quantization=False), "build")
        self._toolkits[block.file] = toolkit
        return toolkit


def _without_scalar_inputs(path: Path) -> str:
    """The simulator crashes on an input of rank 0. The chip's runtime sees one of shape [1] there in any case."""
    import onnx

    model = onnx.load(path)
    graph = model.graph
    scalars = [port for port in graph.input if not port.type.tensor_type.shape.dim]
    if not scalars:
        return str(path)
    inner = {port.name: f"{port.name}/as_scalar" for port in scalars}
    for node in graph.node:
        node.input[:] = [inner.get(name, name) for name in node.input]
    # With several input shapes, a Squeeze would be left to the CPU.
    graph.initializer.append(no_axes := onnx.numpy_helper.from_array(np.zeros(0, np.int64), "as_scalar/shape"))
    for port in scalars:
        port.type.tensor_type.shape.dim.add(dim_value=1)
        graph.node.insert(0, onnx.helper.make_node("Reshape", [port.name, no_axes.name], [inner[port.name]]))
    onnx.save(model, path.name)
    return path.name


def _with_finite_marks(path: str) -> str:
    """The toolkit puts -10,000 for the lowest float32, but a mask's -1e9 becomes infinite, and then gives NaN.

    All other work on a constant beyond float16 is the host's.
    """
    import onnx

    model, is_changed = onnx.load(path), False
    others = {name for node in model.graph.node if node.op_type not in _MARKING for name in node.input}
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT and tensor.name not in others:
            array = onnx.numpy_helper.to_array(tensor)
            if (is_mark := abs(array) > _LARGEST_HALF).any():
                finite = np.where(is_mark, np.sign(array) * _MARK, array).astype(np.float32)
                tensor.CopyFrom(onnx.numpy_helper.from_array(finite, tensor.name))
                is_changed = True
    if not is_changed:
        return path
    onnx.save(model, Path(path).name)
    return Path(path).name


def _shapes_by_gear(path: str) -> list[list[list[int]]] | None:
    """The input shapes of each gear, if the model serves several. It names an axis by their sizes, as in "16|32"."""
    import onnx

    shapes = [port.type.tensor_type.shape.dim for port in onnx.load(path).graph.input]
    gears = max((len(axis.dim_param.split("|")) for shape in shapes for axis in shape), default=1)
    if gears == 1:
        return None
    return [
        [
            [int(axis.dim_param.split("|")[gear]) if axis.dim_param else axis.dim_value for axis in shape]
            for shape in shapes
        ]
        for gear in range(gears)
    ]


def _require(status: int | None, call: str) -> None:
    if status:
        raise RuntimeError(f"{call} returned {status}")


if __name__ == "__main__":
    serve(Rknn)
