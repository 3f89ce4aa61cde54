"""Models whose ranks, paddings and scales depend on free sizes. Each is loaded once, with no
options, and run at several sizes beside ONNX Runtime. Gradients are compared with PyTorch's."""

import itertools
import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import torch
from command import FOLDER, pullback, require_close, run, run_in_onnxruntime
from torch.nn import functional

Function = Callable[..., torch.Tensor]
Shapes = list[tuple[int, ...]]
FILTERS = torch.linspace(-1, 1, 36).reshape(2, 2, 3, 3)


class Model(torch.nn.Module):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.function(*inputs)


def same_convolutions(x: torch.Tensor) -> torch.Tensor:
    """TensorFlow's padding, as its ports to PyTorch compute it."""
    for stride in (2, 1, 2, 2, 2, 2):
        pads = []
        for size in (x.shape[3], x.shape[2]):
            outputs = torch.ceil(torch.as_tensor(size) / float(stride)).long()
            total = ((outputs - 1) * stride + 3 - size).clamp(min=0)
            pads += [total // 2, total - total // 2]
        x = functional.conv2d(functional.pad(x, pads), FILTERS, stride=stride)
    return x


def sampled(mode: str, padding: str, corners: bool) -> Function:
    return lambda x, grid: functional.grid_sample(x, grid, mode, padding, corners)


# Each function, with the shapes of its inputs in each run. The first run is the exported example.
IMAGES: list[Shapes] = [[(2, 2, 9, 10)], [(1, 2, 33, 4)], [(3, 2, 20, 47)]]
CASES: dict[str, tuple[Function, list[Shapes]]] = {
    "squeeze": (lambda x: x.squeeze(1).softmax(0).reshape(-1), [[(2, 1)], [(2, 3)], [(1, 1)]]),
    "squeeze all": (lambda x: x.squeeze().exp().reshape(-1, 1), [[(2, 3)], [(1, 3)], [(1, 1)]]),
    "same padding": (same_convolutions, IMAGES),
    "scale": (lambda x: functional.interpolate(x, scale_factor=0.7, mode="bilinear"), IMAGES),
    "recomputed scale": (
        lambda x: functional.interpolate(x, scale_factor=1.3, recompute_scale_factor=True),
        IMAGES,
    ),
    "square root": (
        lambda x: x.reshape(-1, (torch.as_tensor(x.shape[0]) ** 0.5).long()).cumsum(1),
        [[(9,)], [(49,)]],
    ),
    "broadcast": (lambda x, y: x * y, [[(2, 3), (2, 3)], [(1, 3), (4, 1)], [(4, 2), (1, 2)]]),
    "products": (torch.matmul, [[(2, 3, 4), (2, 4, 2)], [(1, 3, 2), (5, 2, 2)]]),
    "short slice": (lambda x: x[:, 3:4] * 2, [[(2, 5)], [(2, 3)], [(1, 1)]]),
    "spectrogram": (
        lambda x: torch.stft(x, 16, 4, window=torch.hann_window(16), return_complex=False),
        [[(2, 40)], [(1, 57)]],
    ),
    "fold": (
        lambda x: functional.fold(x, (4, 5), 2, (1, 2), 1, (2, 1)),
        [[(1, 8, 15)], [(3, 8, 15)]],
    ),
    "affine grid": (
        lambda x, theta: functional.grid_sample(x, functional.affine_grid(theta, x.shape)),
        [[(2, 2, 4, 5), (2, 2, 3)], [(1, 3, 6, 2), (1, 2, 3)]],
    ),
} | {
    f"grid {options}": (sampled(*options), [[(2, 2, 4, 5), (2, 3, 6, 2)]])
    for options in itertools.product(
        ("nearest", "bilinear", "bicubic"), ("zeros", "border", "reflection"), (False, True)
    )
}


def exported(function: Function, shapes: Shapes) -> Path:
    """Every axis of every input is free, and is named None."""
    path, names = FOLDER / "free.onnx", ["x", "y"][: len(shapes)]
    torch.onnx.export(
        Model(function),
        tuple(torch.randn(shape) for shape in shapes),
        path,
        input_names=names,
        output_names=["z"],
        dynamic_axes={name: list(range(len(s))) for name, s in zip(names, shapes, strict=True)},
        opset_version=20,
        dynamo=False,
    )
    model = onnx.load(path)
    for given in model.graph.input:
        for dim in given.type.tensor_type.shape.dim:
            dim.dim_param = "None"
    model.graph.output[0].type.tensor_type.ClearField("shape")
    onnx.save(model, path)
    return path


def check(name: str, function: Function, runs: list[Shapes]) -> None:
    model, graph = exported(function, runs[0]), FOLDER / "free.pb"
    pullback("grad", model, "--of", "z", "--upstream", "seed", "--wrt", "x", "-o", graph)
    for shapes in runs:
        tensors = [torch.randn(shape, requires_grad=True) for shape in shapes]
        inputs = {key: x.detach().numpy() for key, x in zip("xy", tensors, strict=False)}
        expected = run_in_onnxruntime(model, inputs)["z"]
        seed = np.cos(np.arange(math.prod(expected.shape), dtype="f4")).reshape(expected.shape)
        actual = run(graph, inputs | {"seed": seed})
        require_close(f"{name} at {shapes}", actual["z"], expected)
        theirs = function(*tensors)
        if theirs.shape == expected.shape:  # PyTorch scales a size in float64.
            (slopes,) = torch.autograd.grad(theirs, tensors[0], torch.from_numpy(seed))
            require_close(f"gradient of {name} at {shapes}", actual["grad_x"], slopes.numpy())


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    torch.manual_seed(0)
    for case, (formula, all_shapes) in CASES.items():
        check(case, formula, all_shapes)
    print(f"free sizes: all {len(CASES)} models match at every size")
