"""Fits the model of regression.pbtxt by gradient descent, from Python's ctypes and NumPy.

usage: fit.py regression.pbtxt
"""

import ctypes
import sys
from ctypes import POINTER, byref, c_char_p, c_int32, c_int64, c_size_t, c_uint8, c_void_p
from typing import Any

import numpy as np

library = ctypes.CDLL("libpullback_c.so.1")
library.pullback_error_message.restype = c_char_p
capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class DLTensor(ctypes.Structure):
    _fields_ = [
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("ndim", c_int32),
        ("dtype", c_uint8 * 4),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", ctypes.c_uint64),
    ]


def tensors(*arrays: Any) -> Any:
    """Views of anything that speaks DLPack, such as NumPy's arrays and PyTorch's tensors."""
    capsules = [array.__dlpack__() for array in arrays]
    views = (DLTensor * len(arrays))(
        *(DLTensor.from_address(capsule_pointer(capsule, b"dltensor")) for capsule in capsules)
    )
    vars(views)["capsules"] = capsules  # They keep the memory alive.
    return views


def strings(*texts: str) -> Any:
    return (c_char_p * len(texts))(*(text.encode() for text in texts))


def call(name: str, *arguments: Any) -> None:
    """Integers go as size_t, and an error becomes an exception."""
    function = getattr(library, "pullback_" + name)
    function.restype = c_void_p
    error = c_void_p(function(*(c_size_t(a) if isinstance(a, int) else a for a in arguments)))
    if error:
        message = library.pullback_error_message(error).decode()
        library.pullback_error_free(error)
        raise RuntimeError(message)


def main() -> None:
    graph, program = c_void_p(), c_void_p()
    call("graph_load", sys.argv[1].encode(), byref(graph))
    call("graph_add_gradients", graph, b"loss", strings("w"), 1, b"grad_", None)
    call("compile", graph, strings("grad_w"), 1, None, byref(program))

    # x and y are columns of one table, and are read where they lie.
    table = np.array([[1, 0, 0, 1], [0, 1, 0, 2], [0, 0, 1, 3], [1, 1, 1, 6]], np.float32)
    w, gradient = np.empty((2, 3), np.float32)
    inputs, outputs, weights = tensors(table[:, :3], table[:, 3]), tensors(gradient), tensors(w)

    call("state_get", graph, b"w", weights)
    for _ in range(100):
        call("program_run", program, strings("x", "y"), inputs, 2, outputs, 1)
        w -= 0.3 * gradient
        call("state_set", graph, b"w", weights)
    print("w =", *(f"{weight:.3f}" for weight in w))

    library.pullback_program_free(program)
    library.pullback_graph_free(graph)


if __name__ == "__main__":
    main()
