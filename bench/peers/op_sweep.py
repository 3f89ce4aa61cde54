"""Times single ops in eager PyTorch, as bench/op_sweep.cc has them, and prints a JSON line for each.

usage: op_sweep.py op/NAME/SIZE/LAYOUT/PASS...
"""

import json
import sys
from collections.abc import Callable

import torch
import torch.nn.functional as F
from time_peer import microseconds_per_call

SHAPES = {"small": (32, 64), "large": (2048, 1000)}
Op = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]

OPS: dict[str, Op] = {
    "add": torch.add,
    "add_row": lambda x, y: x + y[0],
    "mul": torch.mul,
    "div": torch.div,
    "pow": torch.pow,
    "where": lambda x, y: torch.where(x > y, x, y),
    "sum_all": lambda x, _: x.sum(),
    "layer_norm": lambda x, _: F.layer_norm(x, x.shape[1:]),
    "concat": lambda x, y: torch.cat((x, y), 1),
    "gather": lambda x, y: x.index_select(0, (y[:, 0] * 16).long()),
    "matmul": lambda x, y: x @ y[:32].T,
    "gelu": lambda x, _: F.gelu(x),
}


def find_op(name: str) -> Op:
    """A name that is not listed is a function of torch, with an axis at its end if it takes one."""
    if name in OPS:
        return OPS[name]
    if not name[-1].isdigit():
        unary = getattr(torch, name)
        return lambda x, _: unary(x)
    function, axis = getattr(torch, "amax" if name[:-1] == "max" else name[:-1]), int(name[-1])
    if function is torch.sort:
        return lambda x, _: function(x, axis).values
    return lambda x, _: function(x, axis)


def operand(shape: tuple[int, int], layout: str) -> torch.Tensor:
    rows, columns = shape
    strides = {"dense": (columns, 1), "strided": (2 * columns, 2), "transposed": (1, rows)}[layout]
    return (0.5 + torch.rand(2 * rows * columns)).as_strided(shape, strides)


def time_case(case: str) -> float:
    _, name, size, layout, direction = case.split("/")
    op, x, y = find_op(name), operand(SHAPES[size], layout), operand(SHAPES[size], layout)
    if direction == "forward":
        return microseconds_per_call(lambda: op(x, y), window=0.02)
    x.requires_grad_()

    def both() -> object:
        result = op(x, y)
        return torch.autograd.grad(result, x, result.detach())

    return microseconds_per_call(both, window=0.02)


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        print(
            json.dumps(
                {"workload": argument, "peer": "torch-eager", "step_us": time_case(argument)}
            ),
            flush=True,
        )
