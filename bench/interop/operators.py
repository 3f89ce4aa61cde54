"""Single operators at their edges: imports beside PyTorch and ONNX Runtime, and exports beside
Pullback's own results."""

import itertools
from pathlib import Path

import numpy as np
import onnx
import torch
from command import FOLDER, Arrays, pullback, run, run_in_onnxruntime
from onnx import helper, numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

# PyTorch's mode and align_corners, and the attributes that it exports for them.
RESIZE_MODES = [
    ("nearest", None, ("nearest", "asymmetric", "floor")),
    ("nearest-exact", None, ("nearest", "half_pixel", "round_prefer_ceil")),
    ("bilinear", False, ("linear", "pytorch_half_pixel", "floor")),
    ("bilinear", True, ("linear", "align_corners", "floor")),
    ("bicubic", False, ("cubic", "pytorch_half_pixel", "floor")),
    ("bicubic", True, ("cubic", "align_corners", "floor")),
]
SCALES = (1 / 3, 0.5, 0.6, 2 / 3, 0.7, 1.1, 1.5, 5 / 3, 2.2, 3.0)
SIZES = (1, 2, 6, 11, 26)

FLOATS = [np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, 0.5, -2.5, 300, -300, 3e9, -3e9, 1e30, -1e30]
INTEGERS = [0, 1, -1, 2, -7, 127, 128, -129, 256, 2**31 - 1, -(2**31), 2**40 + 1, -(2**62)]
UNARY = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Erfc Exp Expm1 Floor Log Log1p Neg
    Relu RoundEven Sigmoid Sign Sin Sinh Softmax Softplus Sqrt Tanh Trunc"""
BINARY = "Add Atan2 Div Equal Less LessEqual Maximum Minimum Mod Mul NotEqual Pow Rem Sub"
REDUCTIONS = "ArgMax ArgMin LogSumExp Max Min Norm2 Prod Sum"
DTYPES = "BOOL FLOAT16 FLOAT32 FLOAT64 INT32 INT64 INT8 UINT8"


def resize_model(length: int, attributes: tuple[str, str, str]) -> Path:
    """It has an output for each scale that leaves an element, and for each size."""
    mode, coordinates, rounding = attributes
    stored, nodes = [], []
    for amount in [scale for scale in SCALES if scale * length >= 1] + list(SIZES):
        by_size = isinstance(amount, int)
        values = np.array([1, 1, 1, amount], np.int64 if by_size else np.float32)
        stored.append(numpy_helper.from_array(values, f"by {amount}"))
        nodes.append(
            helper.make_node(
                "Resize",
                ["x", "", *([""] if by_size else []), f"by {amount}"],
                [str(amount)],
                mode=mode,
                coordinate_transformation_mode=coordinates,
                nearest_mode=rounding,
            )
        )
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1, 1, 1, length])
    outputs = [
        helper.make_tensor_value_info(n.output[0], x.type.tensor_type.elem_type, None)
        for n in nodes
    ]
    graph = helper.make_graph(nodes, "resize", [x], outputs, stored)
    opsets = [helper.make_opsetid("", 18)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), FOLDER / "resize.onnx")
    return FOLDER / "resize.onnx"


def check_resize() -> None:
    agreed = 0
    for (mode, corners, attributes), length in itertools.product(RESIZE_MODES, range(2, 34)):
        model = resize_model(length, attributes)
        x = np.arange(length, dtype=np.float32).reshape(1, 1, 1, -1)
        actual = run(model, {"x": x})
        for name, expected in run_in_onnxruntime(model, {"x": x}).items():
            amount: dict[str, object] = (
                {"size": (1, int(name))} if name.isdigit() else {"scale_factor": (1, float(name))}
            )
            theirs = torch.nn.functional.interpolate(
                torch.from_numpy(x), mode=mode, align_corners=corners, **amount
            ).numpy()
            if theirs.shape == expected.shape and np.allclose(theirs, expected, atol=1e-4):
                what = f"{mode}, corners {corners}, {length} by {name}"
                np.testing.assert_allclose(actual[name], expected, atol=1e-4, err_msg=what)
                agreed += 1
    print(f"Resize: Pullback matches all {agreed} cases on which PyTorch and ONNX Runtime agree")


def check_export(op: str, inputs: Arrays, attribute: str = "") -> bool:
    """False if ONNX Runtime has no kernel for it."""
    declared = "".join(
        f'input {{ name: "{name}" dtype: {x.dtype.name.upper()} shape: "{str(x.shape)[1:-1].rstrip(",")}" }}'
        for name, x in inputs.items()
    )
    graph = FOLDER / "edge.pbtxt"
    graph.write_text(
        f'format_version: 1 graph {{ {declared} output {{ name: "z" }}'
        f' node {{ name: "z" op: "{op}" input: {list(inputs)} {attribute} }} }}'
    )
    pullback("convert", graph, FOLDER / "edge.onnx")
    try:
        actual = run_in_onnxruntime(FOLDER / "edge.onnx", inputs)["z"]
    except NoKernel:
        return False
    expected, what = run(graph, inputs)["z"], f"{op} {attribute} of {inputs['x'].dtype}"
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-6, err_msg=what)
    else:
        np.testing.assert_array_equal(actual, expected, err_msg=what)
    return True


def check_exports_at_the_edges() -> None:
    matched = []
    for dtype in (np.float32, np.float64):
        pairs = np.array(list(itertools.product(FLOATS, FLOATS)), dtype)
        matched += [check_export(op, {"x": pairs}) for op in UNARY.split()]
        matched += [check_export(op, {"x": pairs[:, 0], "y": pairs[:, 1]}) for op in BINARY.split()]
        for op, axis in itertools.product(REDUCTIONS.split(), (0, 1)):
            x = pairs if axis == 1 else pairs.T
            matched.append(check_export(op, {"x": x}, f'attr {{ name: "axes" ints: {axis} }}'))
    sources = [np.array(FLOATS).astype(dtype) for dtype in ("f2", "f4", "f8")]
    sources += [np.array(INTEGERS).astype(dtype) for dtype in ("i1", "u1", "i4", "i8")]
    for x, name in itertools.product(sources, DTYPES.split()):
        matched.append(check_export("Cast", {"x": x}, f'attr {{ name: "dtype" dtype: {name} }}'))
    print(f"edges: {sum(matched)} exports match, and {matched.count(False)} have no kernel there")


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    np.seterr(over="ignore")
    check_resize()
    check_exports_at_the_edges()
