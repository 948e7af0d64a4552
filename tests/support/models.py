"""Models as text, and onnxruntime as the judge of what is made from them."""

import json
import re
from collections import Counter

import numpy as np
import onnx
import onnxruntime as ort

import graphgear


def parse(text, opset=18, domains=None, **weights):
    """A model from ONNX's text format. Keywords become initializers."""
    imports = ", ".join(f'"{domain}": {version}' for domain, version in {"": opset, **(domains or {})}.items())
    # The oldest onnx cannot parse a quoted dimension, as in float["past + n"], so a plain name stands in for each.
    quoted = {name for dims in re.findall(r"\w\[([^\]]*)\]", text) for name in re.findall(r'"([^"]*)"', dims)}
    stand_ins = {f"quoted_{number}": name for number, name in enumerate(sorted(quoted))}
    for stand_in, name in stand_ins.items():
        text = text.replace(f'"{name}"', stand_in)
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]>\n{text}")
    for value in (*model.graph.input, *model.graph.output, *model.graph.value_info):
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param in stand_ins:
                dim.dim_param = stand_ins[dim.dim_param]
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(a), name) for name, a in weights.items())
    return model


def saved(model, path):
    onnx.save(model, path)
    return path


def forget_checksums(bundle):
    """So that a file that was changed passes for one that a faulty compile wrote."""
    plan = json.loads((bundle / "plan.json").read_text())
    del plan["checksums"]
    (bundle / "plan.json").write_text(json.dumps(plan))


def noise(*shape, seed=0):
    return np.asarray(np.random.default_rng(seed).standard_normal(shape), np.float32)


def unoptimised():
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    return options


def session(model):
    return ort.InferenceSession(
        model.SerializeToString() if isinstance(model, onnx.ModelProto) else model, unoptimised()
    )


def run(model, feeds):
    return session(model).run(None, feeds)


def assert_same(got, wanted, tolerance=0.0):
    """Equal structure, types and shapes. With no tolerance, equal values and signs of zero too."""
    if isinstance(wanted, list | tuple):
        assert isinstance(got, type(wanted))
        assert len(got) == len(wanted)
        for one, other in zip(got, wanted):
            assert_same(one, other, tolerance)
    elif not isinstance(wanted, np.ndarray):
        assert got == wanted
    elif tolerance and wanted.dtype.kind == "f":
        np.testing.assert_allclose(got, wanted, tolerance, tolerance, strict=True)
    else:
        np.testing.assert_array_equal(got, wanted, strict=True)
        if wanted.dtype.kind == "f":
            assert np.array_equal(np.signbit(got[got == 0]), np.signbit(wanted[wanted == 0]))


def shapes_of(feeds):
    return {name: list(value.shape) for name, value in feeds.items() if isinstance(value, np.ndarray)}


def all_nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from all_nodes(attribute.g)


def operators(path):
    """The nodes of a file, or of all blocks of a bundle, counted by operator."""
    files = sorted(path.glob("*.onnx")) if path.is_dir() else [path]
    return Counter(n.op_type for file in files for n in all_nodes(onnx.load(file, load_external_data=False).graph))


def save_checked(compiled, file, bundle, full_check):
    compiled.save(file)
    compiled.save(bundle)
    for program in compiled.programs:
        graphgear.ir.verify(program)
    for path in (file, *bundle.glob("*.onnx")):
        onnx.checker.check_model(path, full_check=full_check)


class Outputs:
    """A model compiled to both forms, with a gear for each request's shapes, and checked on those requests."""

    def __init__(self, folder, model, *requests, tolerance=0.0, full_check=True, **options):
        gears = list({repr(shapes): shapes for shapes in map(shapes_of, requests)}.values())
        self.compiled = graphgear.compile(model, gears, **options)
        self.file, self.bundle = folder / "out.onnx", folder / "out.gears"
        save_checked(self.compiled, self.file, self.bundle, full_check)
        self.operators = operators(self.bundle)
        assert not [op for op in self.operators if op in ("If", "Loop", "Scan") or "Sequence" in op]
        self.sessions = [session(self.file), graphgear.Session(self.bundle, unoptimised())]
        original = session(model)
        pins = {name: np.asarray(value) for name, value in options.get("pin", {}).items()}
        for feeds in requests:
            wanted = original.run(None, feeds | pins)
            for compiled in self.sessions:
                assert_same(compiled.run(None, feeds), wanted, tolerance)

    @property
    def blocks(self):
        return len(list(self.bundle.glob("*.onnx")))
