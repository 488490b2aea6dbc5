"""Rewrites data/: padded rows with labels, and what transformers makes of them.

Needs numpy, torch and transformers.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

DATA = Path(__file__).parent / "data"
FIXTURE = Path(__file__).parent.parent / "models" / "fixture"
WIDTH, BATCH, EPOCHS = 25, 4, 2
# The padding id is outside the vocabulary, as one is that was added to a tokenizer.
PAD = 256
# The tokens of each row's prompt, and of the whole row. Row 5 has no answer.
ROWS = [(3, 25), (1, 9), (20, 22), (0, 25), (7, 8), (12, 12), (5, 19)]
ROWS += [(2, 4), (9, 24), (24, 25), (4, 15)]
FILES = [(slice(0, 7), np.int64), (slice(7, 11), np.int16)]


def make_rows() -> tuple[Any, Any]:
    text = np.frombuffer((FIXTURE / "text.txt").read_bytes(), np.uint8)
    tokens = np.full((len(ROWS), WIDTH), PAD)
    labels = np.full_like(tokens, -100)
    for row, (prompt, length) in enumerate(ROWS):
        tokens[row, :length] = text[100 * row :][:length]
        labels[row, prompt:length] = tokens[row, prompt:length]
    labels[0, 10] = 7  # a label need not be its token
    for number, (rows, kind) in enumerate(FILES):
        np.save(DATA / f"tokens-{number}.npy", tokens[rows].astype(kind))
        np.save(DATA / f"labels-{number}.npy", labels[rows].astype(kind))
    return torch.tensor(tokens), torch.tensor(labels)


def loss_of(model: Any, tokens: Any, labels: Any) -> Any:
    mask = tokens != PAD
    return model(tokens * mask, attention_mask=mask, labels=labels).loss


def train(tokens: Any, labels: Any, partly: bool) -> dict[str, Any]:
    """With `partly`, the first block and the positions are frozen, and only matrices decay."""
    architecture: Any = transformers.GPT2LMHeadModel
    model = architecture.from_pretrained(FIXTURE, dtype=torch.float64).eval()
    record: dict[str, Any] = {"first_loss": loss_of(model, tokens, labels).item()}
    if partly:
        model.transformer.h[0].requires_grad_(False)
        model.transformer.wpe.requires_grad_(False)
    trained = [p for p in model.parameters() if p.requires_grad]
    groups = [
        {"params": [p], "weight_decay": 0 if partly and p.ndim == 1 else 5}
        for p in trained
    ]
    optimizer = torch.optim.AdamW(groups, lr=0.003, betas=(0.9, 0.95))
    steps = []
    for rows in torch.arange(len(tokens)).repeat(EPOCHS).split(BATCH):
        loss = loss_of(model, tokens[rows], labels[rows])
        optimizer.zero_grad()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        counted = int((labels[rows, 1:] != -100).sum())
        steps.append({"loss": loss.item(), "grad_norm": norm.item(), "tokens": counted})
    return record | {
        "trainable": sum(p.numel() for p in trained),
        "steps": steps,
        "last_loss": loss_of(model, tokens, labels).item(),
    }


def main() -> None:
    tokens, labels = make_rows()
    expected = {
        "made_with": f"torch {torch.__version__}, transformers {transformers.__version__}",
        "tokens": int((labels[:, 1:] != -100).sum()),
        "whole": train(tokens, labels, False),
        "partly": train(tokens, labels, True),
    }
    lines = [f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in expected.items()]
    body = ",\n".join(lines).replace("}, {", "},\n    {")
    (DATA / "expected.json").write_text(f"{{\n{body}\n}}\n")


if __name__ == "__main__":
    main()
