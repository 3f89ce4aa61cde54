"""Times distilgpt2's AdamW step beside eager PyTorch, in float32 and in mixed precision.

It also checks that the losses follow float32's, and that bfloat16 weights are saved as they came.
Usage: precision.py [STEPS]
"""

import inspect
import subprocess
import sys
import time

import numpy as np
import torch
import transformers
from command import FOLDER, ROOT, pullback, require_close
from exports import MODELS, silence_libraries
from torch import Tensor, nn
from torch.nn import functional

BATCH = 4
LENGTH = 128
LORA_RANK = 8
RATES = {"whole": 5e-5, "lora": 1e-3}
WARM_UP = 2
MODEL = MODELS["distilgpt2"]


class Adapted(nn.Module):
    """A layer with a low-rank adapter, whose second factor starts at 0."""

    def __init__(self, layer: transformers.Conv1D) -> None:
        super().__init__()
        self.layer = layer
        self.down = nn.Linear(layer.nx, LORA_RANK, bias=False)
        self.up = nn.Linear(LORA_RANK, layer.nf, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, x: Tensor) -> Tensor:
        return self.layer(x) + self.up(self.down(x))


def text(steps: int) -> Tensor:
    """[steps, BATCH, LENGTH + 1] tokens of Python, which is at hand and new to the model."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL.repository)
    tokens = torch.tensor(tokenizer(inspect.getsource(inspect))["input_ids"])
    return tokens[: steps * BATCH * (LENGTH + 1)].reshape(BATCH, steps, LENGTH + 1).transpose(0, 1)


def in_pytorch(batches: Tensor, trained: str, precision: str) -> tuple[np.ndarray, float]:
    module = MODEL.module()
    if trained == "lora":
        module.requires_grad_(False)
        for block in module.get_submodule("transformer.h").children():
            attention = block.get_submodule("attn")
            attention.c_attn = Adapted(attention.get_submodule("c_attn"))
    optimizer = torch.optim.AdamW(
        [weight for weight in module.parameters() if weight.requires_grad], RATES[trained]
    )
    losses, seconds = [], []
    for batch in batches:
        start = time.perf_counter()
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, precision == "mixed"):
            tokens = batch[:, :-1]
            logits = module(input_ids=tokens, attention_mask=torch.ones_like(tokens)).logits
            loss = functional.cross_entropy(logits.flatten(0, 1), batch[:, 1:].flatten())
        loss.backward()
        optimizer.step()
        seconds.append(time.perf_counter() - start)
        losses.append(loss.item())
    return np.array(losses), float(np.median(seconds[WARM_UP:]))


def in_pullback(batches: Tensor, trained: str, precision: str) -> tuple[np.ndarray, float]:
    given, out = FOLDER / "tokens.npy", FOLDER / "steps.npz"
    np.save(given, batches.numpy())
    program = ROOT / "build/bin/pullback_training_steps"
    arguments = (MODEL.exported(), given, out, trained, precision, str(RATES[trained]))
    subprocess.run((program, *arguments), check=True)
    steps = np.load(out)
    return steps["losses"], float(np.median(steps["seconds"][WARM_UP:]))


def compare(batches: Tensor, trained: str) -> None:
    curves = {}
    for precision in ("float32", "mixed"):
        losses, ours = in_pullback(batches, trained, precision)
        expected, theirs = in_pytorch(batches, trained, precision)
        curves[precision] = losses, expected
        print(
            f"{trained}, {precision}: {1e3 * ours:.0f} ms a step, PyTorch {1e3 * theirs:.0f} ms, "
            f"{theirs / ours:.2f}x; loss {losses[0]:.4f} to {losses[-1]:.4f}",
            flush=True,
        )
    # Each side draws its own adapters, so only their first losses agree.
    shared = len(batches) if trained == "whole" else 1
    require_close("float32", curves["float32"][0][:shared], curves["float32"][1][:shared], 1e-3)
    require_close("mixed precision", curves["mixed"][0], curves["float32"][0], 1e-2)
    gaps = np.abs(np.subtract(curves["mixed"], curves["float32"])).max(axis=1)
    print(f"{trained}: mixed losses are within {gaps[0]:.4f} of float32's, PyTorch's {gaps[1]:.4f}")


def check_storage() -> None:
    model = MODELS["smollm2_bf16"].exported()
    given = model.with_suffix(".onnx.data").stat().st_size
    for suffix in (".safetensors", ".pb", ".onnx"):
        out = (FOLDER / "stored").with_suffix(suffix)
        pullback("convert", model, out)
        size = out.stat().st_size
        out.unlink()
        np.testing.assert_allclose(size, given, rtol=0.02, err_msg=suffix)
        print(f"{given / 1e6:.0f} MB of bfloat16 weights are {size / 1e6:.0f} MB as {suffix}")


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    silence_libraries()
    check_storage()
    tokens = text(int(sys.argv[1]) if len(sys.argv) > 1 else 20)
    for trained in RATES:
        compare(tokens, trained)
