"""The four peers. Each is imported first, and then makes one static model from a path to a written file."""

from collections.abc import Callable
from pathlib import Path

from benchmarks.corpus import Gear, PublicModel

Simplify = Callable[[Path, Gear, Path], None]


def prepare(model: PublicModel, target: Path) -> None:
    """Name every free dimension and apply the pins. The peers need that done, and are not timed on it."""
    import numpy as np
    import onnx

    proto = onnx.load(model.path())
    for info in list(proto.graph.input):
        tensor = info.type.tensor_type
        if info.name in model.pin:
            value = np.array(model.pin[info.name], onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))
            proto.graph.initializer.append(onnx.numpy_helper.from_array(value, info.name))
            proto.graph.input.remove(info)
        for axis, dim in enumerate(tensor.shape.dim):
            if dim.dim_value <= 0:
                dim.dim_param = f"{info.name}:{axis}"
    onnx.save(proto, target)


def _onnxruntime() -> Simplify:
    import onnxruntime as ort

    def simplify(source: Path, gear: Gear, target: Path) -> None:
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(target)
        options.intra_op_num_threads = 1  # Idle threads would spin, and count against it.
        options.log_severity_level = 4
        for name, shape in gear.items():
            for axis, size in enumerate(shape):
                options.add_free_dimension_override_by_name(f"{name}:{axis}", size)
        ort.InferenceSession(source, options)

    return simplify


def _onnxsim() -> Simplify:
    import onnx
    import onnxsim

    return lambda source, gear, target: onnx.save(onnxsim.simplify(str(source), overwrite_input_shapes=gear)[0], target)


def _onnxscript() -> Simplify:
    import onnx_ir
    import onnxscript.optimizer

    def simplify(source: Path, gear: Gear, target: Path) -> None:
        model = onnx_ir.load(source)
        for value in model.graph.inputs:
            value.shape = onnx_ir.Shape(gear[value.name])
        onnxscript.optimizer.optimize(model)
        onnx_ir.save(model, target)

    return simplify


def _onnxslim() -> Simplify:
    import onnx
    import onnxslim

    def simplify(source: Path, gear: Gear, target: Path) -> None:
        shapes = [f"{name}:{','.join(map(str, shape))}" for name, shape in gear.items()]
        onnx.save(onnxslim.slim(onnx.load(source), input_shapes=shapes), target)

    return simplify


PEERS = {"onnxruntime": _onnxruntime, "onnxsim": _onnxsim, "onnxscript": _onnxscript, "onnxslim": _onnxslim}
