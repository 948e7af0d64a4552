"""Every way to store a weight that onnxruntime reads must give what it gives there."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import TensorProto, helper, numpy_helper
from support.models import Outputs, assert_same, noise, operators, parse

import graphgear

SIDE = 160
PRODUCT = f"g (float[N,{SIDE}] x) => (float[N,{SIDE}] y) {{ y = MatMul(x, w) }}"
# Whole numbers, whose sums are exact in any order.
REQUESTS = [{"x": noise(rows, SIDE).round()} for rows in (1, 2, 3)]


def compiled_statically(folder, model, *requests):
    outputs = Outputs(folder, model, *requests)
    for block in outputs.bundle.glob("*.onnx"):
        graph = onnx.load(block, load_external_data=False).graph
        shapes = {info.name: info.type.tensor_type for info in (*graph.value_info, *graph.output)}
        for name in (name for node in graph.node for name in node.output):
            assert shapes[name].HasField("shape")
            assert all(dim.HasField("dim_value") for dim in shapes[name].shape.dim)
    return outputs


def sparse(count=2000, dtype=np.float32, indices=None, shape=(SIDE, SIDE)):
    if indices is None:
        indices = np.sort(np.random.default_rng(0).choice(np.prod(shape), count, replace=False))
    values = numpy_helper.from_array((noise(len(indices)) * 50).astype(np.int64).astype(dtype), "w")
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.asarray(indices), "where"), shape)


def with_sparse(text, weight, opset=18):
    model = parse(text, opset)
    model.graph.sparse_initializer.append(weight)
    return model


def written(model, folder):
    (folder / "source").mkdir(exist_ok=True)
    (folder / "source/m.onnx").write_bytes(model.SerializeToString())
    return folder / "source/m.onnx"


def put_outside(tensor, folder, data):
    (folder / "source").mkdir(exist_ok=True)
    (folder / "source/outside.bin").write_bytes(data)
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="outside.bin")


@pytest.mark.parametrize("opset", [9, 10, 11, 18])
def test_all_gears_share_one_sparse_copy(tmp_path, opset):
    source = written(with_sparse(PRODUCT, sparse(), opset), tmp_path)
    outputs = compiled_statically(tmp_path, source, *REQUESTS)
    assert outputs.file.stat().st_size < source.stat().st_size
    assert sum(file.stat().st_size for file in outputs.bundle.iterdir()) < source.stat().st_size


def test_onnxruntime_makes_the_weight_dense_when_it_loads(tmp_path):
    graphgear.compile(with_sparse(PRODUCT, sparse()), dims={"N": [1, 2]}).save(tmp_path / "out.onnx")
    options = ort.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "loaded.onnx")
    ort.InferenceSession(tmp_path / "out.onnx", options)
    assert operators(tmp_path / "out.onnx")["ScatterElements"]
    assert not operators(tmp_path / "loaded.onnx")["ScatterElements"]


@pytest.mark.parametrize(
    "weight",
    [
        pytest.param(sparse(indices=np.array([[0, 1], [5, 0], [159, 159]])), id="coordinates"),
        pytest.param(sparse(indices=np.array([[0, 1], [5, 0], [127, 127]], np.int8)), id="narrow coordinates"),
        pytest.param(sparse(indices=np.array([900, 3, 70], np.int16)), id="unsorted"),
        pytest.param(sparse(indices=np.array([7, 3, 7, 3, 1])), id="repeated"),
        pytest.param(sparse(count=0), id="all zeros"),
        pytest.param(sparse(count=SIDE * SIDE), id="no zeros"),
    ],
)
def test_every_form_of_indices(tmp_path, weight):
    compiled_statically(tmp_path, with_sparse(PRODUCT, weight), *REQUESTS)


@pytest.mark.parametrize("opset", [8, 10, 18])
@pytest.mark.parametrize("dtype", ["float16", "float64", "int8", "uint8", "int32", "int64", "bool"])
def test_sparse_weights_of_every_type(tmp_path, dtype, opset):
    name = TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(np.dtype(dtype))).lower()
    text = f"g (int64[N] rows) => ({name}[N,{SIDE}] y) {{ y = Gather(w, rows) }}"
    compiled_statically(tmp_path, with_sparse(text, sparse(dtype=dtype), opset), {"rows": np.arange(SIDE)})


def test_a_small_sparse_tensor_is_a_constant_that_can_set_sizes(tmp_path):
    target = helper.make_sparse_tensor(
        numpy_helper.from_array(np.array([2, 3]), "w"), numpy_helper.from_array(np.array([1, 2])), [3]
    )
    model = with_sparse("g (float[N,6] x) => (float[N,2,3] y) { y = Reshape(x, w) }", target)
    assert set(compiled_statically(tmp_path, model, {"x": noise(4, 6)}).operators) == {"Reshape"}


def test_a_sparse_constant_node_in_a_branch_is_shared_too(tmp_path):
    model = parse(f"""g (float[N,{SIDE}] x, bool c) => (float[N,{SIDE}] y) {{
        y = If(c) <then_branch = t () => (float[N,{SIDE}] a) {{ a = MatMul(x, w) }},
                   else_branch = e () => (float[N,{SIDE}] b) {{ b = Neg(x) }}> }}""")
    model.graph.node[0].attribute[0].g.node.insert(
        0, helper.make_node("Constant", [], ["w"], sparse_value=sparse(4000))
    )
    outputs = compiled_statically(tmp_path, model, *[feeds | {"c": np.array(True)} for feeds in REQUESTS])
    assert outputs.file.stat().st_size < model.ByteSize()


def test_a_sparse_default_can_be_left_or_overridden(tmp_path):
    model = with_sparse(PRODUCT, sparse())
    model.graph.input.append(helper.make_tensor_value_info("w", TensorProto.FLOAT, [SIDE, SIDE]))
    feeds = REQUESTS[0] | {"w": noise(SIDE, SIDE)}
    for session in compiled_statically(tmp_path, model, *REQUESTS).sessions:
        assert_same(session.run(None, feeds), [feeds["x"] @ feeds["w"]], 1e-4)


def test_sparse_values_in_another_file_come_along(tmp_path):
    weight = sparse()
    put_outside(weight.values, tmp_path, weight.values.raw_data)
    weight.values.ClearField("raw_data")
    compiled_statically(tmp_path, written(with_sparse(PRODUCT, weight), tmp_path), *REQUESTS)


def test_an_unknown_operators_tensors_in_another_file_come_along(tmp_path):
    model = parse("g (float[N] x) => (float[N] y) { y = mine.Lookup(x) }", domains={"mine": 1})
    table = TensorProto(data_type=TensorProto.FLOAT, dims=[4])
    put_outside(table, tmp_path, noise(4).tobytes())
    model.graph.node[0].attribute.append(helper.make_attribute("tables", [table]))
    graphgear.save(graphgear.load(written(model, tmp_path)), tmp_path / "out.onnx")
    (table,) = onnx.load(tmp_path / "out.onnx").graph.node[0].attribute[0].tensors
    assert_same(numpy_helper.to_array(table), noise(4))


@pytest.mark.parametrize("indices", [[SIDE * SIDE], [-1], [[0, SIDE]], [[0, 0, 0]], [0.5]])
def test_indices_that_do_not_fit_are_refused(indices):
    with pytest.raises(graphgear.ModelError, match='the sparse tensor "w" is damaged'):
        graphgear.load(with_sparse(PRODUCT, sparse(indices=np.array(indices))))


def test_a_huge_sparse_tensor_is_never_made_dense(tmp_path):
    text, weight = "g (int64[N] i) => (float[N,?] y) { y = Gather(w, i) }", sparse(indices=[5], shape=(10**6, 10**6))
    assert graphgear.compile(with_sparse(text, weight), dims={"N": 1}).save(tmp_path / "out.onnx") < 10_000
    with pytest.raises(graphgear.LimitError, match='"w" must be made dense'):
        graphgear.load(with_sparse(text, weight, opset=8))


def encodings(size):
    ones, sevens = np.ones(size, np.float32).tobytes(), [7] * size
    return {
        "raw and floats": TensorProto(data_type=TensorProto.FLOAT, raw_data=ones, float_data=sevens),
        "integers and stray floats": TensorProto(data_type=TensorProto.INT32, int32_data=sevens, float_data=sevens),
        "doubles and stray floats": TensorProto(
            data_type=TensorProto.DOUBLE, double_data=sevens, float_data=sevens * 2
        ),
        "true as 256": TensorProto(data_type=TensorProto.BOOL, int32_data=[0, 1, 256, -1] * (size // 4)),
        "one segment": TensorProto(data_type=TensorProto.FLOAT, float_data=sevens, segment={"begin": 0, "end": size}),
        "external and raw": TensorProto(data_type=TensorProto.FLOAT, raw_data=ones),
    }


@pytest.mark.parametrize("size", [4, 2048], ids=["parsed", "left in the file"])
@pytest.mark.parametrize("encoding", encodings(4))
def test_rare_encodings(tmp_path, encoding, size):
    model = parse(f"g (float[N] x) => (float[{size}] y) {{ v = Cast<to=1>(w)  y = Add(x, v) }}")
    model.graph.initializer.append(encodings(size)[encoding])
    weight = model.graph.initializer[0]
    weight.name, weight.dims[:] = "w", [size]
    if encoding == "external and raw":
        put_outside(weight, tmp_path, noise(size).tobytes())
    compiled_statically(tmp_path, written(model, tmp_path), {"x": noise(1)})


def test_strings_that_are_not_utf8_keep_their_bytes_through_a_fold(tmp_path):
    model = parse("g (float[N] x) => (string[1] s, float[N] y) { s = Gather(words, i)  y = Neg(x) }", i=[1])
    model.graph.initializer.add(name="words", data_type=TensorProto.STRING, dims=[2], string_data=[b"a", b"caf\xe9"])
    graphgear.compile(model, dims={"N": 1}).save(tmp_path / "out.onnx")
    assert [list(t.string_data) for t in onnx.load(tmp_path / "out.onnx").graph.initializer] == [[b"caf\xe9"]]
