"""The C API on NumPy's arrays, through the bindings of examples/c_api/fit.py."""

import pathlib
import sys
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_void_p

import numpy as np

sys.path.insert(0, str(pathlib.Path(__file__).parents[2] / "examples/c_api"))
from fit import call, library, strings, tensors


class NumpyTest(unittest.TestCase):
    def compile_cast(self, source, target):
        graph, program = c_void_p(), c_void_p()
        with tempfile.NamedTemporaryFile("w", suffix=".pbtxt") as file:
            file.write(f"""format_version: 1 graph {{
                input {{ name: "x" dtype: {source.upper()} shape: "rows, columns" }}
                node {{ name: "y" op: "Cast" input: "x"
                        attr {{ name: "dtype" dtype: {target.upper()} }} }}
                output {{ name: "y" }} }}""")
            file.flush()
            call("graph_load", file.name.encode(), byref(graph))
        call("compile", graph, None, 0, None, byref(program))
        library.pullback_graph_free(graph)
        self.addCleanup(library.pullback_program_free, program)
        return lambda x, y: call("program_run", program, strings("x"), tensors(x), 1, tensors(y), 1)

    def test_every_dtype_that_numpy_exports_is_read(self):
        for dtype in ["float16", "float32", "float64", "int8", "uint8", "int32", "int64"]:
            x, y = np.array([[1, 2, 100]], dtype), np.zeros((1, 3))
            self.compile_cast(dtype, "float64")(x, y)
            np.testing.assert_array_equal(y, x)

    def test_views_are_read_and_written_in_place(self):
        cast = self.compile_cast("float32", "float64")
        whole = np.arange(24, dtype=np.float32).reshape(4, 6)
        for x in [whole, whole.T, whole[::-1, 1::2], whole[:0]]:
            frame = np.full((x.shape[0], 2 * x.shape[1]), -1.0)
            cast(x, frame[:, ::2])
            np.testing.assert_array_equal(frame[:, ::2], x)
            np.testing.assert_array_equal(frame[:, 1::2], -1)

    def test_threads_share_a_program(self):
        cast = self.compile_cast("int64", "float64")
        inputs = [np.full((size, 50), size) for size in range(1, 40)]
        outputs = [np.zeros(x.shape) for x in inputs]
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(cast, inputs, outputs))
        np.testing.assert_array_equal(np.concatenate(outputs), np.concatenate(inputs))

    def test_errors_have_their_text(self):
        cast = self.compile_cast("float32", "float64")
        with self.assertRaisesRegex(RuntimeError, 'input "x" must be float32'):
            cast(np.zeros((1, 1)), np.zeros((1, 1)))
        with self.assertRaisesRegex(RuntimeError, "no dtype has DLPack's code 5"):
            cast(np.zeros((1, 1), np.complex64), np.zeros((1, 1)))


if __name__ == "__main__":
    unittest.main()
