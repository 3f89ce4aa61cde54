"""Pretrained models: their names, gradients, checkpoints and adapters, beside those of PyTorch.

Usage: pretrained.py [NAME...]
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import peft
import torch
from command import FOLDER, Arrays, pullback, require_close, run, saved
from exports import MODELS, Model, Tensors, silence_libraries
from huggingface_hub import hf_hub_download

# Others than those that the models were exported with.
SIZES = {"batch": 3, "length": 7, "target_length": 4}


def as_arrays(tensors: Tensors) -> Arrays:
    return {name: tensor.numpy() for name, tensor in tensors.items()}


def check_gradients(model: Model, module: torch.nn.Module, inputs: Tensors) -> int:
    """Each parameter that has a gradient in PyTorch has the same, under one of its names."""
    output = module(**inputs)[model.output]
    upstream = torch.randn(output.shape, generator=torch.manual_seed(0))
    output.backward(upstream)
    graph = FOLDER / "gradient.pb"
    pullback("grad", model.exported(), "--of", model.output, "--upstream", "upstream", "-o", graph)
    results = run(graph, as_arrays(inputs | {"upstream": upstream}))
    require_close(model.name, results[model.output], output.detach().numpy(), 1e-3)
    ours = {
        module.get_parameter(name.removeprefix("grad_")): (name, gradient)
        for name, gradient in results.items()
        if name.startswith("grad_")
    }
    np.testing.assert_(ours.keys() == {p for p in module.parameters() if p.grad is not None})
    # A key's bias has no effect, so its gradient is nothing but rounding.
    floor = 1e-6 * max(float(parameter.grad.norm()) for parameter in ours)
    for parameter, (name, gradient) in ours.items():
        error = (parameter.grad - torch.from_numpy(gradient)).norm()
        np.testing.assert_array_less(error, 2e-3 * parameter.grad.norm() + floor, name)
    return len(ours)


def check_checkpoints(model: Model, module: torch.nn.Module, inputs: Tensors) -> None:
    """The hub's checkpoint loads into the graph, and the graph's weights into transformers."""
    folder = FOLDER / "pretrained"
    folder.mkdir(exist_ok=True)
    theirs = Path(hf_hub_download(model.repository, "model.safetensors"))
    # Transformers renames this checkpoint's tensors as it reads them.
    if model.name == "dinov2":
        module.save_pretrained(FOLDER / "renamed", save_original_format=False)
        theirs = FOLDER / "renamed/model.safetensors"
    module.config.save_pretrained(folder)
    ours = folder / "model.safetensors"
    pullback("convert", model.exported(), ours, "--weights", theirs, "--allow-extra")
    np.testing.assert_array_equal(
        model.module(folder)(**inputs)[model.output], module(**inputs)[model.output]
    )


def check_adapters(model: Model, inputs: Tensors) -> None:
    """PEFT reads the adapters that the command trains, and the command reads PEFT's."""
    adapters, merged = FOLDER / "adapters", FOLDER / "merged.onnx"
    arrays = as_arrays(inputs)
    shutil.rmtree(adapters, ignore_errors=True)
    pullback(
        *("train", model.exported(), "--data", saved(arrays), "--loss", "next-token"),
        *("--labels", "input_ids", "--loss-weights", "attention_mask", "--epochs", "3"),
        *("--lora", "all", "--lora-alpha", "16", "--save-adapters", adapters, "-o", merged),
    )
    tuned = peft.PeftModel.from_pretrained(model.module(), adapters)
    expected = tuned(**inputs).logits.numpy()
    np.testing.assert_array_less(
        1, np.abs(expected - run(model.exported(), arrays)["logits"]).max()
    )
    require_close("merged", run(merged, arrays)["logits"], expected, 1e-3)
    shutil.rmtree(adapters)
    tuned.save_pretrained(adapters)
    loaded = run(model.exported(), arrays, "--adapters", adapters)
    require_close("PEFT's adapters", loaded["logits"], expected, 1e-3)


def check(model: Model) -> None:
    module, inputs = model.module(), model.example(**SIZES)
    count = check_gradients(model, module, inputs)
    with torch.no_grad():
        check_checkpoints(model, module, inputs)
        if model.name in ("distilgpt2", "smollm2"):
            check_adapters(model, inputs)
    print(f"{model.name}: {count} parameters have PyTorch's names and gradients", flush=True)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    silence_libraries()
    in_float32 = [name for name, model in MODELS.items() if model.dtype == torch.float32]
    for name in sys.argv[1:] or in_float32:
        check(MODELS[name])
