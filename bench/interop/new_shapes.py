"""What new shapes cost: generating with a key-value cache beside ONNX Runtime, training on a new
length, and the memory that thousands of shapes take."""

import json
import statistics
import subprocess
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from command import FOLDER, ROOT, session
from exports import CAUSAL, MODELS, SMOLLM2, Model, silence_libraries

PROGRAM = ROOT / "build/bin/pullback_new_shapes"
TOKENS = 200
ROUNDS = 3
SHAPES = 4000


class WithCache(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, input_ids: torch.Tensor, attention_mask: torch.Tensor, past: list[torch.Tensor]
    ) -> tuple[torch.Tensor, ...]:
        cache = transformers.DynamicCache(zip(past[::2], past[1::2], strict=True))
        logits = self.model(input_ids, attention_mask, past_key_values=cache, use_cache=True).logits
        return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))


class CachedModel(Model):
    def export(self, path: Path) -> None:
        module = WithCache(self.module()).eval()
        config = module.model.config
        names = [
            f"{kind}_{i}" for i in range(config.num_hidden_layers) for kind in ("keys", "values")
        ]
        past = [torch.zeros(2, config.num_key_value_heads, 5, config.head_dim) for _ in names]
        torch.onnx.export(
            module,
            (torch.ones(2, 3, dtype=torch.int64), torch.ones(2, 8, dtype=torch.int64), past),
            path,
            input_names=["input_ids", "attention_mask", *(f"past_{name}" for name in names)],
            output_names=["logits", *names],
            dynamic_shapes=(
                {0: "batch", 1: "length"},
                {0: "batch", 1: "total"},
                [{0: "batch", 2: "past"}] * len(names),
            ),
            verbose=False,
        )


def in_pullback(*arguments: str | int | Path) -> dict[str, Any]:
    command = [str(word) for word in (PROGRAM, *arguments)]
    figures: dict[str, Any] = json.loads(subprocess.check_output(command))
    return figures


def generate_in_onnxruntime(model: Path, prompt: np.ndarray) -> dict[str, Any]:
    start = time.perf_counter()
    runtime = session(model)
    times = [time.perf_counter()]
    names = [given.name for given in runtime.get_inputs()]
    cache = [
        np.zeros((1, given.shape[1], 0, given.shape[3]), np.float32)
        for given in runtime.get_inputs()[2:]
    ]
    ids, tokens = prompt, []
    for done in range(TOKENS):
        mask = np.ones((1, prompt.size + done), np.int64)
        logits, *cache = runtime.run(None, dict(zip(names, (ids, mask, *cache), strict=True)))
        ids = logits[:, -1:].argmax(-1)
        tokens.append(ids.item())
        times.append(time.perf_counter())
    return {
        "loading": times[0] - start,
        "first": times[1] - times[0],
        "rest": times[-1] - times[1],
        "tokens": tokens,
    }


def generating_seconds(run: dict[str, Any]) -> float:
    return float(run["first"] + run["rest"])


def compare_generation() -> None:
    """Each engine starts cold several times, in turn, and its median run is shown."""
    model = CachedModel("smollm2_cached", SMOLLM2, CAUSAL, {}).exported()
    chat = [{"role": "user", "content": "Write a long story about a robot."}]
    prompt = transformers.AutoTokenizer.from_pretrained(SMOLLM2).apply_chat_template(
        chat, add_generation_prompt=True, return_tensors="np"
    )["input_ids"]
    np.save(FOLDER / "prompt.npy", prompt)
    # The model was trained in bfloat16, so storing it so changes no weight.
    narrow = FOLDER / "smollm2_cached.pb"
    subprocess.run((PROGRAM, "narrow", model, narrow), check=True)
    rounds = [
        {
            "ONNX Runtime": generate_in_onnxruntime(model, prompt),
            "Pullback": in_pullback("generate", model, FOLDER / "prompt.npy", TOKENS),
            "From bfloat16": in_pullback("generate", narrow, FOLDER / "prompt.npy", TOKENS),
        }
        for _ in range(ROUNDS)
    ]
    runs = {
        title: sorted((r[title] for r in rounds), key=generating_seconds)[ROUNDS // 2]
        for title in rounds[0]
    }
    peer = runs["ONNX Runtime"]
    print(
        f"| SmolLM2, {TOKENS} tokens | Loading, s | First token, ms | Each later one, ms "
        "| Ratio | Ratio with loading |\n|---|---|---|---|---|---|"
    )
    for title, run in runs.items():
        np.testing.assert_array_equal(run["tokens"], peer["tokens"], err_msg=title)
        theirs, ours = generating_seconds(peer), generating_seconds(run)
        print(
            f"| {title} | {run['loading']:.2f} | {1e3 * run['first']:.0f} "
            f"| {1e3 * run['rest'] / (TOKENS - 1):.1f} | {theirs / ours:.2f} "
            f"| {(theirs + peer['loading']) / (ours + run['loading']):.2f} |"
        )


def time_new_lengths() -> None:
    steps = in_pullback("lengths", MODELS["distilgpt2"].exported())
    added = statistics.median(np.subtract(steps["new"], steps["known"]))
    print(
        f"distilgpt2: a new length adds {1e3 * added:.0f} ms "
        f"to a step of {1e3 * statistics.median(steps['known']):.0f}"
    )


def check_budget() -> None:
    growth = in_pullback("shapes", SHAPES)
    print(f"{SHAPES} shapes: the process grows by {growth['megabytes']:.0f} MB")
    np.testing.assert_array_less(growth["megabytes"], growth["budget"])


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    silence_libraries()
    compare_generation()
    time_new_lengths()
    check_budget()
