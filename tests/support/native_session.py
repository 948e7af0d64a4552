"""The native library through ctypes, with a Python object behind its table of callbacks."""

import ctypes as c

import numpy as np
import onnx


class Tensor(c.Structure):
    _fields_ = (
        ("name", c.c_char_p),
        ("dtype", c.c_int),
        ("rank", c.c_size_t),
        ("shape", c.POINTER(c.c_int64)),
        ("data", c.c_void_p),
        ("bytes", c.c_size_t),
    )

    @classmethod
    def of(cls, name, array):
        dtype = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        return cls(name.encode(), dtype, array.ndim, array.ctypes.shape_as(c.c_int64), array.ctypes.data, array.nbytes)

    def array(self):
        memory = (c.c_byte * self.bytes).from_address(self.data)
        return np.ndarray(self.shape[: self.rank], onnx.helper.tensor_dtype_to_np_dtype(self.dtype), memory)


Tensors = c.POINTER(Tensor)


class Block(c.Structure):
    _fields_ = (
        ("path", c.c_char_p),
        ("inputs", Tensors),
        ("input_count", c.c_size_t),
        ("outputs", Tensors),
        ("output_count", c.c_size_t),
        ("gears", c.c_size_t),
    )


Load = c.CFUNCTYPE(c.c_void_p, c.c_void_p, c.POINTER(Block), c.POINTER(c.c_void_p))
Run = c.CFUNCTYPE(c.c_void_p, c.c_void_p, c.c_void_p, Tensors, Tensors)
Unload = c.CFUNCTYPE(None, c.c_void_p, c.c_void_p)
OnPiece = c.CFUNCTYPE(c.c_int, c.c_void_p, Tensors, c.c_size_t)


class Backend(c.Structure):
    _fields_ = (("context", c.c_void_p), ("load", Load), ("run", Run), ("unload", Unload))


class Options(c.Structure):
    _fields_ = (
        ("onnxruntime_library", c.c_char_p),
        ("qnn_library", c.c_char_p),
        ("backend", c.POINTER(Backend)),
        ("threads", c.c_int),
        ("no_optimise", c.c_int),
        ("max_trips", c.c_int64),
        ("qnn_options", c.POINTER(c.c_char_p)),
    )


class NativeError(Exception):
    pass


def as_tensors(feeds):
    return (Tensor * len(feeds))(*(Tensor.of(name, array) for name, array in feeds.items())), c.c_size_t(len(feeds))


class NativeSession:
    """`serve(path, inputs, outputs)` fills the outputs. Both are dicts of arrays, in the library's order."""

    def __init__(self, library, folder, serve=None, **settings):
        self.loads, self.unloads = [], []
        """The path, the numbers of inputs and outputs, and the gears of each file. And the paths."""
        self._library, self._serve, self._handle, self._states = library, serve, c.c_void_p(), []
        library.gg_last_error.restype, library.gg_tensors.restype = c.c_char_p, Tensors
        self._backend = Backend(None, Load(self._load), Run(self._run), Unload(self._unload))
        options = Options(backend=c.pointer(self._backend) if serve else None, **settings)
        self._check(library.gg_open(bytes(folder), c.byref(options), c.byref(self._handle)))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for state in self._states:
            self._library.gg_free_state(state)
        self._library.gg_close(self._handle)

    def run(self, feeds):
        return self.run_tensors(*as_tensors(feeds))

    def run_tensors(self, inputs, count):
        outputs = c.c_void_p()
        self._check(self._library.gg_run(self._handle, inputs, count, c.byref(outputs)))
        return self._taken(outputs)

    def new_state(self):
        state = c.c_void_p()
        self._check(self._library.gg_new_state(self._handle, c.byref(state)))
        self._states.append(state)
        return state

    def step(self, state, feeds, with_carried=True):
        outputs = c.c_void_p()
        self._check(self._library.gg_step(state, *as_tensors(feeds), with_carried, c.byref(outputs)))
        return self._taken(outputs)

    def truncate(self, state, length):
        self._check(self._library.gg_truncate(state, c.c_int64(length)))

    def pieces(self, feeds, most=None):
        found = []

        def on_piece(_, outputs, count):
            found.append([each.array().copy() for each in outputs[:count]])
            return len(found) == most

        self._check(self._library.gg_run_in_pieces(self._handle, *as_tensors(feeds), OnPiece(on_piece), None))
        return found

    def _taken(self, outputs):
        count = c.c_size_t()
        views = [each.array() for each in self._library.gg_tensors(outputs, c.byref(count))[: count.value]]
        arrays = [view.copy() for view in views]
        for view in views:
            view[...] = 99  # They are the caller's, so this must reach neither a state nor an input.
        self._library.gg_free_outputs(outputs)
        return arrays

    def _check(self, status):
        if status:
            raise NativeError(self._library.gg_last_error().decode())

    def _load(self, _, block, loaded):
        self.loads.append((block[0].path.decode(), block[0].input_count, block[0].output_count, block[0].gears))
        loaded[0] = len(self.loads)

    def _run(self, _, loaded, inputs, outputs):
        path, input_count, output_count, _ = self.loads[loaded - 1]
        sides = inputs[:input_count], outputs[:output_count]
        try:
            self._serve(path, *({tensor.name.decode(): tensor.array() for tensor in side} for side in sides))
        except Exception as error:
            self._message = c.create_string_buffer(repr(error).encode())
            return c.addressof(self._message)
        return None

    def _unload(self, _, loaded):
        self.unloads.append(self.loads[loaded - 1][0])
