"""Rewrites the model and the expected numbers in test/models/fixture.

Needs torch and transformers.
"""

import json
from typing import Any

import reference
import torch
import transformers

# The sizes leave remainders everywhere: in vectors, attention bands and logit chunks.
LENGTH, BATCH, STEPS = 70, 6, 20
PROMPT, CONTINUATION = 60, 20


def save_random_model() -> None:
    torch.manual_seed(0)
    sizes = {"n_layer": 2, "n_embd": 42, "n_head": 3, "n_inner": 100, "n_positions": 80}
    config = transformers.GPT2Config.from_dict(
        sizes | {"vocab_size": 256, "bos_token_id": 0, "eos_token_id": 0}
    )
    architecture: Any = transformers.GPT2LMHeadModel
    model = architecture(config)
    # Unlike a fresh model, this one has biases, unequal gains and uneven attention.
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.15 * torch.randn_like(parameter)
    model.save_pretrained(reference.FIXTURE)
    (reference.FIXTURE / "generation_config.json").unlink(missing_ok=True)


def continue_greedily(model: Any, prompt: list[int]) -> list[int]:
    tokens = list(prompt)
    for _ in range(CONTINUATION):
        logits = model(torch.tensor([tokens[-LENGTH:]])).logits
        tokens.append(int(logits[0, -1].argmax()))
    return tokens


def main() -> None:
    save_random_model()
    model = reference.load(reference.FIXTURE)
    text = list((reference.FIXTURE / "text.txt").read_bytes())
    samples = reference.cut_samples(text, LENGTH)
    expected = {
        "made_with": f"torch {torch.__version__}, transformers {transformers.__version__}",
        "greedy_tokens": continue_greedily(model, text[:PROMPT]),
        "steps": reference.train(model, samples, BATCH, STEPS),
        "final_eval_loss": reference.mean_loss(model, samples).item(),
    }
    lines = [f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in expected.items()]
    body = ",\n".join(lines).replace("}, {", "},\n    {")
    (reference.FIXTURE / "expected.json").write_text(f"{{\n{body}\n}}\n")


if __name__ == "__main__":
    main()
