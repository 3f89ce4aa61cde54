"""Long sequences beside PyTorch: the time of attention, and the memory of a backward pass.

Usage: long_context.py [attention|backward]
"""

import json
import multiprocessing
import resource
import statistics
import subprocess
import sys
import time
import timeit

import numpy as np
import torch
from command import FOLDER, ROOT, Arrays, require_close, saved
from exports import MODELS, silence_libraries

LENGTH = 2048
# It lies below all the layers, so its gradient takes the whole backward pass.
PARAMETER = "model.layers.0.input_layernorm.weight"
BUDGET_MEGABYTES = 1000


def ours(command: str, inputs: Arrays, *more: str) -> tuple[dict[str, float], list[np.ndarray]]:
    out = FOLDER / "gradients.npz"
    program = ROOT / "build/bin/pullback_long_context"
    figures = subprocess.check_output([program, command, saved(inputs), out, *more])
    return json.loads(figures), list(np.load(out).values())


def compare_attention() -> None:
    arrays = {
        name: torch.randn(1, 12, LENGTH, 64) for name in ("queries", "keys", "values", "upstream")
    }
    *x, upstream = (array.clone().requires_grad_() for array in arrays.values())

    def gradients() -> tuple[torch.Tensor, ...]:
        y = torch.nn.functional.scaled_dot_product_attention(*x, is_causal=True)
        return torch.autograd.grad(y, x, upstream)

    theirs = statistics.median(timeit.repeat(gradients, number=1, repeat=9))
    figures, actual = ours("attention", {name: array.numpy() for name, array in arrays.items()})
    for found, expected in zip(actual, gradients(), strict=True):
        require_close("attention", found, expected.numpy())
    seconds = figures["seconds"]
    print(
        f"Causal attention, 12 heads of {LENGTH} x 64: {1e3 * seconds:.1f} ms, "
        f"PyTorch {1e3 * theirs:.1f} ms, ratio {theirs / seconds:.2f}"
    )


def backward_in_pytorch(inputs: Arrays) -> tuple[dict[str, float], np.ndarray]:
    silence_libraries()
    module = MODELS["smollm2"].module().requires_grad_(False)
    parameter = module.get_parameter(PARAMETER).requires_grad_()
    ids, mask, labels = map(torch.from_numpy, inputs.values())
    start = time.perf_counter()
    loss = torch.nn.functional.cross_entropy(module(ids, mask).logits[0], labels[0])
    (gradient,) = torch.autograd.grad(loss, parameter)
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {"seconds": seconds, "kilobytes": peak}, gradient.numpy()


def compare_backward() -> None:
    ids = np.random.default_rng(0).integers(10, 40000, (1, LENGTH + 1))
    inputs = {
        "input_ids": ids[:, :-1],
        "attention_mask": np.ones_like(ids[:, 1:]),
        "labels": ids[:, 1:],
    }
    model = str(MODELS["smollm2"].exported())
    with multiprocessing.get_context("spawn").Pool(1) as fresh:
        theirs, expected = fresh.apply(backward_in_pytorch, (inputs,))
    rows = {"PyTorch": theirs}
    for title, budget in (("Pullback", ()), ("Under a budget", (str(BUDGET_MEGABYTES),))):
        rows[title], (actual,) = ours("backward", inputs, model, PARAMETER, *budget)
        require_close(title, actual, expected, 1e-3)
    for title, figures in rows.items():
        print(
            f"SmolLM2's backward pass on {LENGTH} tokens. {title}: "
            f"{figures['kilobytes'] * 1024e-9:.2f} GB at the peak, {figures['seconds']:.1f} s"
        )


if __name__ == "__main__":
    silence_libraries()
    FOLDER.mkdir(parents=True, exist_ok=True)
    parts = {"attention": compare_attention, "backward": compare_backward}
    for part in sys.argv[1:] or parts:
        parts[part]()
