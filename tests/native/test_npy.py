"""graphgear-run reads what numpy saves, and numpy reads what it writes."""

import io

import numpy as np
import onnx
import pytest
from support.models import assert_same, noise, parse

import graphgear

TYPES = ["bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "f2", "f4", "f8"]


def echo(folder, arrays):
    """A bundle whose outputs are its inputs."""

    def ports(letter):
        for number, array in enumerate(arrays):
            element = onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(array.dtype)).lower()
            yield f"{element}{list(array.shape) or ''} {letter}{number}"

    nodes = " ".join(f"y{number} = Identity(x{number})" for number in range(len(arrays)))
    graphgear.compile(parse(f"g ({', '.join(ports('x'))}) => ({', '.join(ports('y'))}) {{ {nodes} }}")).save(folder)
    return folder


def saved(array, version=None):
    np.lib.format.write_array(file := io.BytesIO(), array, version)
    return file.getvalue()


def test_each_type_order_and_version_comes_back_as_it_was(graphgear_run, tmp_path):
    arrays = [np.abs(noise(2, 3, 4) * 30).astype(np.int8).astype(dtype) for dtype in TYPES]
    arrays += [noise(), noise(5), noise(0, 3)]
    ways = [
        saved,
        lambda array: saved(array, (2, 0)),
        lambda array: saved(array, (3, 0)),
        lambda array: saved(array.copy("F")),
        lambda array: saved(array.astype(array.dtype.newbyteorder(">"))),
    ]
    requests = [graphgear_run.new_folder() for _ in ways]
    for request, way in zip(requests, ways):
        for position, array in enumerate(arrays):
            (request / f"{position}.npy").write_bytes(way(array))
    assert_same(graphgear_run.answers(echo(tmp_path / "echo", arrays), requests), [arrays] * len(ways))


WHOLE = saved(noise(2, 3))
REFUSED = {
    "not a .npy file": b"PK\3\4",
    "ends within its header": WHOLE[:40],
    "has 23 bytes of data": WHOLE[:-1],
    "has 25 bytes of data": WHOLE + b"\0",
    "version 9": WHOLE.replace(b"NUMPY\1", b"NUMPY\x09"),
    "shape is damaged": WHOLE.replace(b"(2, 3), }" + b" " * 18, b"(4611686018427387910, 1), }"),
    "type '<U1'": saved(np.array(["a"])),
    "type '|O'": saved(np.array([None])),
    "records": saved(np.zeros(2, [("a", "f4")])),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(cause, graphgear_run, tmp_path):
    request = graphgear_run.new_folder()
    (request / "0.npy").write_bytes(REFUSED[cause])
    message = graphgear_run.refusal(echo(tmp_path / "echo", [noise(2, 3)]), request)
    assert cause in message
    assert "0.npy" in message
