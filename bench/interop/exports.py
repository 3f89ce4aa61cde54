"""Models from Hugging Face, as PyTorch's default exporter writes them with dynamic axes.

Each is exported once, into a cache. Usage: exports.py [NAME...]
"""

import logging
import os
import sys
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "pullback-exports"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
Tensors = dict[str, torch.Tensor]
# A name is a free axis.
Axes = tuple[int | str, ...]
TEXT: dict[str, Axes] = {"input_ids": ("batch", "length"), "attention_mask": ("batch", "length")}
DECODER: dict[str, Axes] = {"decoder_input_ids": ("batch", "target_length")}


@dataclass
class Model:
    name: str
    repository: str
    kind: Any  # The class of transformers that loads it.
    inputs: dict[str, Axes]
    output: str = "logits"
    dtype: torch.dtype = torch.float32
    attention: str = "sdpa"

    def module(self, folder: Path | None = None) -> torch.nn.Module:
        config = transformers.AutoConfig.from_pretrained(self.repository)
        config.use_cache = False
        return self.kind.from_pretrained(
            folder or self.repository,
            config=config,
            dtype=self.dtype,
            attn_implementation=self.attention,
        )

    def example(self, **sizes: int) -> Tensors:
        """Random inputs. The last row of a mask ends in padding."""
        random = torch.Generator().manual_seed(0)
        example = {}
        for name, axes in self.inputs.items():
            shape = [sizes[axis] if isinstance(axis, str) else axis for axis in axes]
            if name.endswith("_ids"):
                example[name] = torch.randint(10, 1000, shape, generator=random)
            elif name.endswith("_mask"):
                example[name] = torch.ones(shape, dtype=torch.int64)
                example[name][-1, -2:] = 0
            else:
                example[name] = torch.randn(shape, generator=random)
        return example

    def export(self, path: Path) -> None:
        torch.onnx.export(
            self.module(),
            kwargs=self.example(batch=2, length=9, target_length=5),
            f=path,
            output_names=[self.output],
            dynamic_shapes={
                name: {i: axis for i, axis in enumerate(axes) if isinstance(axis, str)}
                for name, axes in self.inputs.items()
            },
            verbose=False,
        )

    def exported(self) -> Path:
        path = CACHE / f"{self.name}.onnx"
        if path.exists():
            return path
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as drafts:
            self.export(Path(drafts) / path.name)
            # The weights go first, so that a model in the cache is always whole.
            for draft in sorted(Path(drafts).iterdir(), reverse=True):
                draft.rename(CACHE / draft.name)
        return path


CAUSAL = transformers.AutoModelForCausalLM
MODELS = {
    model.name: model
    for model in (
        Model("distilgpt2", "distilbert/distilgpt2", CAUSAL, TEXT),
        Model("smollm2", SMOLLM2, CAUSAL, TEXT),
        Model("smollm2_bf16", SMOLLM2, CAUSAL, TEXT, dtype=torch.bfloat16),
        Model(
            "distilbert",
            "distilbert/distilbert-base-uncased",
            transformers.AutoModel,
            TEXT,
            "last_hidden_state",
        ),
        # The exporter fails on T5's fused attention.
        Model(
            "t5",
            "google-t5/t5-small",
            transformers.AutoModelForSeq2SeqLM,
            TEXT | DECODER,
            attention="eager",
        ),
        Model(
            "dinov2",
            "facebook/dinov2-small",
            transformers.AutoModel,
            {"pixel_values": ("batch", 3, 224, 224)},
            "last_hidden_state",
        ),
        Model(
            "whisper",
            "openai/whisper-tiny",
            transformers.AutoModelForSpeechSeq2Seq,
            {"input_features": ("batch", 80, 3000), **DECODER},
        ),
    )
}


def silence_libraries() -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    transformers.logging.disable_progress_bar()


if __name__ == "__main__":
    silence_libraries()
    for name in sys.argv[1:] or MODELS:
        print(MODELS[name].exported(), flush=True)
