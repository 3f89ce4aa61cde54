"""Exports small modules, trains them in Pullback and in PyTorch, and compares what comes out."""

import copy
import logging
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from command import FOLDER, pullback, require_close, run, saved
from torch import Tensor, nn
from torch.nn import functional

STEPS = 3
RATE = 0.1
TORCHSCRIPT = {"dynamo": False}


class Module(nn.Module):
    """Holds the given layers and parameters. A plain tensor becomes a buffer."""

    def __init__(self, formula: Callable[[Any, Tensor], Tensor], **parts: Any) -> None:
        super().__init__()
        self.formula = formula
        for name, part in parts.items():
            if type(part) is Tensor:
                self.register_buffer(name, part)
            else:
                setattr(self, name, part)

    def forward(self, x: Tensor) -> Tensor:
        return self.formula(self, x)


@dataclass
class Case:
    name: str
    module: nn.Module
    # Whether the default export loses what training needs, so that only optimize=False trains.
    refused: bool = False
    tokens: bool = False
    torchscript: bool = False  # Whether to try the older exporter too.


def zero_biases(module: nn.Module) -> nn.Module:
    for name, parameter in module.named_parameters():
        if "bias" in name:
            nn.init.zeros_(parameter)
    return module


def tied() -> nn.Module:
    model = nn.Sequential(nn.Embedding(16, 4, 3), nn.LayerNorm(4), nn.Linear(4, 16, bias=False))
    model[2].weight = model[0].weight
    return model


def partly_frozen() -> nn.Module:
    model = nn.Sequential(nn.BatchNorm1d(3), nn.Tanh(), nn.BatchNorm1d(3))
    model[0].eval()
    return model


def layer_cases() -> list[Case]:
    encoder = nn.TransformerEncoderLayer(4, 2, 8, dropout=0, batch_first=True)
    norms = (nn.GroupNorm(3, 3), nn.PReLU(3), nn.GroupNorm(1, 3), nn.PReLU(3), nn.RMSNorm(4))
    convolutions = (nn.Conv1d(3, 4, 1), nn.ConvTranspose1d(4, 6, 1, groups=2), nn.Flatten())
    return [
        Case(
            "two layer norms",
            nn.Sequential(nn.LayerNorm(4), nn.Linear(4, 4), nn.LayerNorm(4)),
            torchscript=True,
        ),
        Case(
            "batch norms",
            nn.Sequential(nn.BatchNorm1d(3), nn.Tanh(), nn.BatchNorm1d(3, momentum=0.3)),
            torchscript=True,
        ),
        Case("a frozen batch norm", partly_frozen()),
        Case("other norms", nn.Sequential(*norms, nn.InstanceNorm1d(3, affine=True))),
        Case("copied layers", nn.TransformerEncoder(encoder, 2)),
        Case("zero biases", zero_biases(nn.Sequential(*convolutions, nn.Linear(24, 2)))),
        Case("tied weights", tied(), tokens=True),
        Case("an LSTM", Module(lambda m, x: m.f(x)[0], f=nn.LSTM(4, 4, batch_first=True))),
        Case("a fused batch norm", nn.Sequential(nn.Conv1d(3, 3, 1), nn.BatchNorm1d(3)), True),
    ]


def formula_cases() -> list[Case]:
    def parameter(*shape: int) -> nn.Parameter:
        return nn.Parameter(torch.rand(shape))

    def ones(*shape: int) -> nn.Parameter:
        return nn.Parameter(torch.ones(shape))

    def commitment(m: Any, x: Tensor) -> Tensor:
        a, b = m.f(x), m.g(x)
        return (a - b.detach()) ** 2 + 0.25 * (a.detach() - b) ** 2

    def linears() -> dict[str, nn.Module]:
        return {"f": nn.Linear(4, 4), "g": nn.Linear(4, 4)}

    def norms() -> dict[str, nn.Module]:
        return {"f": nn.LayerNorm(4), "g": nn.LayerNorm(4)}

    return [
        Case(
            "buffers and literals",
            Module(
                lambda m, x: m.f(x * m.table) * m.unit + m.table[None].cos() + torch.ones(4),
                f=nn.LayerNorm(4),
                table=torch.rand(4),
                unit=torch.ones(4),
            ),
        ),
        Case(
            "scalars",
            Module(lambda m, x: (x * m.a).sin() * m.b * 2, a=ones(), b=ones()).apply(doubled),
            torchscript=True,
        ),
        Case("a view", Module(lambda m, x: x * m.w[:, None], w=parameter(3))),
        Case("a layer called twice", Module(lambda m, x: m.f(m.f(x).sin()), f=nn.BatchNorm1d(3))),
        Case("an unused layer", Module(lambda m, x: m.f(x), **linears())),
        Case("detach", Module(lambda m, x: m.f(x) * m.g(x).detach() + m.g(x.sin()), **linears())),
        Case("detach on either side", Module(commitment, **linears()), True),
        Case("a factor of 1", Module(lambda m, x: m.f(x) * m.a, a=ones(), **linears()), True),
        Case("an exponential", Module(lambda m, x: x * m.w.exp(), w=parameter(4)), True),
        Case("copies", Module(lambda m, x: x * m.w.expand(8, 3, 4), w=parameter(4)), True),
        Case("parallel norms", Module(lambda m, x: m.f(x) * m.g(x).sin(), **norms()), True),
        Case(
            "equal views",
            Module(lambda m, x: (x * m.a[:, None]).sin() * m.b[:, None], a=ones(3), b=ones(3)),
            True,
        ),
    ]


def doubled(module: nn.Module) -> None:
    for parameter in module.parameters(recurse=False):
        parameter.data *= 2


def transformer_cases() -> list[Case]:
    sizes = {"vocab_size": 16, "hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
    llama = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(**sizes, intermediate_size=8, tie_word_embeddings=True)
    )
    bert = transformers.BertModel(transformers.BertConfig(**sizes, intermediate_size=8)).eval()
    return [
        Case("Llama", Module(lambda m, x: m.f(x, use_cache=False).logits, f=llama), tokens=True),
        Case("BERT", Module(lambda m, x: m.f(x).last_hidden_state, f=bert), True, tokens=True),
    ]


def export(module: nn.Module, x: Tensor, **options: Any) -> Path:
    path = FOLDER / "module.onnx"
    names = {"input_names": ["x"], "output_names": ["y"]}
    torch.onnx.export(copy.deepcopy(module), (x,), path, verbose=False, **names, **options)
    return path


def train(model: Path, x: Tensor, labels: Tensor, out: Path) -> None:
    data = saved({"x": x.numpy(), "labels": labels.numpy()})
    pullback(
        *("train", model, "--data", data, "--loss", "squared-error", "-o", out, "--no-shuffle"),
        *("--optimizer", "sgd", "--learning-rate", str(RATE), "--epochs", str(STEPS)),
    )


def trained_in_pytorch(module: nn.Module, x: Tensor, labels: Tensor) -> np.ndarray:
    module = copy.deepcopy(module)
    optimizer = torch.optim.SGD(module.parameters(), RATE)
    for _ in range(STEPS):
        optimizer.zero_grad()
        functional.mse_loss(module(x), labels).backward()
        optimizer.step()
    return module.eval()(x).detach().numpy()


def check(case: Case) -> None:
    x = torch.randint(16, (8, 3)) if case.tokens else torch.randn(8, 3, 4)
    labels = torch.randn_like(copy.deepcopy(case.module)(x))
    expected = trained_in_pytorch(case.module, x, labels)
    for options in ({}, {"optimize": False}, *([TORCHSCRIPT] if case.torchscript else [])):
        refusal = ""
        try:
            train(export(case.module, x, **options), x, labels, FOLDER / "trained.onnx")
        except RuntimeError as error:
            refusal = str(error)
        what = f"{case.name} {options}"
        if case.refused and not options:
            np.testing.assert_("optimize=False" in refusal, f"{what} is not refused: {refusal}")
            continue
        np.testing.assert_equal(refusal, "", what)
        require_close(what, run(FOLDER / "trained.onnx", {"x": x.numpy()})["y"], expected, 1e-5)


def check_dropout() -> None:
    """Each kind drops in training as PyTorch's does, and not at all in inference."""
    x = torch.ones(64, 32, 2, 2)
    for layer in (nn.Dropout(0.25), nn.Dropout2d(0.25), nn.AlphaDropout(0.25)):
        for options in ({}, {"optimize": False}):
            model, what = export(layer, x, **options), f"{layer} {options}"
            require_close(what, run(model, {"x": x.numpy()})["y"], x.numpy())
            dropped = run(model, {"x": x.numpy()}, "--training")["y"]
            require_close(what, np.unique(dropped), np.unique(layer(x)))
            require_close(what, np.mean(dropped == dropped.min()), np.array(0.25), 0.15)
            pullback("convert", model, FOLDER / "again.onnx")


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.manual_seed(0)
    cases = layer_cases() + formula_cases() + transformer_cases()
    for case in cases:
        check(case)
    check_dropout()
    refused = [case.name for case in cases if case.refused]
    print(f"training: {len(cases)} modules train as in PyTorch; with optimize=False: {refused}")
