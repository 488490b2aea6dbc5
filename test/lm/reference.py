"""Trains a model of transformers as `sherd train --sequential` does, in one process."""

import json
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from transformers import AutoModelForCausalLM, AutoTokenizer

FIXTURE = Path(__file__).parents[1] / "models" / "fixture"
DS_CONFIG = FIXTURE / "ds_config.json"
TEXT = FIXTURE / "text.txt"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def find_model(name: str) -> Path:
    """A folder as it is, or a model of that name from huggingface.co."""
    if Path(name).is_dir():
        return Path(name).resolve()
    wanted = [
        "*.json",
        "*.jinja",
        "model*.safetensors",
        "merges.txt",
        "tokenizer.model",
    ]
    return Path(snapshot_download(name, allow_patterns=wanted))


def encode(folder: Path, text: Path) -> list[int]:
    tokenizer = AutoTokenizer.from_pretrained(folder)
    return list(tokenizer.encode(text.read_text(), verbose=False))


def load(folder: Path, dtype: torch.dtype = torch.float32) -> Any:
    """Loads a model with dropout off."""
    model: Any = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
    return model.eval()


def cut_samples(tokens: list[int], length: int) -> torch.Tensor:
    """Row k is tokens k * length to k * length + length, both included."""
    return torch.tensor(tokens).unfold(0, length + 1, length)


def mean_loss(model: Any, samples: torch.Tensor) -> torch.Tensor:
    # PyTorch's fp32 softmax over 50,257 tokens is biased by about 1e-5. In 20 steps of
    # fine-tuning, that moves the gradient norm by more than the tolerance.
    logits = model(samples[:, :-1], use_cache=False).logits.double()
    return torch.nn.functional.cross_entropy(
        logits.flatten(0, 1), samples[:, 1:].flatten()
    )


def train(
    model: Any, samples: torch.Tensor, batch: int, steps: int, lr: float | None = None
) -> list[dict[str, float]]:
    """Returns each step's loss and gradient norm under the fixture's config."""
    config = json.loads(DS_CONFIG.read_text())
    settings = config["optimizer"]["params"] | ({"lr": lr} if lr else {})
    optimizer = torch.optim.AdamW(model.parameters(), **settings)
    records = []
    for step in range(steps):
        rows = torch.arange(step * batch, (step + 1) * batch) % len(samples)
        loss = mean_loss(model, samples[rows])
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        # In fp64 too, so that the sum over a large tensor loses nothing.
        norms = [p.grad.double().norm() for p in model.parameters()]
        norm = torch.stack(norms).norm()
        torch.nn.utils.clip_grads_with_norm_(
            model.parameters(), config["gradient_clipping"], norm.float()
        )
        optimizer.step()
        records.append({"loss": loss.item(), "grad_norm": norm.item()})
    return records
