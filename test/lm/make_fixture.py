"""Rewrites fixture/: a small model of each kind, and how transformers trains it in fp64.

Needs torch and transformers. run.h describes what the tests read.
"""

import fnmatch
import json
import random
import shutil
from pathlib import Path
from typing import Any

import reference
import torch
import transformers

FIXTURE = Path(__file__).parent / "fixture"
LENGTH, BATCH, STEPS, PROMPT, CONTINUATION, NO_LABEL = 47, 6, 4, 42, 9, -100

# With so large an eps, a weight's path shows the size of its gradient as well as the sign.
# A higher rate would amplify the rounding of 16-bit weights until it hid mistakes.
ADAMW: dict[str, Any] = {
    "lr": 0.004,
    "betas": [0.8, 0.9],
    "eps": 0.003,
    "weight_decay": 0.5,
}
CLIPPING = 0.5

GPT2 = {
    "model_type": "gpt2",
    "n_layer": 2,
    "n_positions": 50,
    "bos_token_id": 0,
    "eos_token_id": 0,
}
ROTARY = {
    "num_hidden_layers": 2,
    "max_position_embeddings": 64,
    "vocab_size": 53,
    "intermediate_size": 29,
}
LLAMA, QWEN2, QWEN3 = (ROTARY | {"model_type": t} for t in ("llama", "qwen2", "qwen3"))

# Of a head's wavelengths, some are kept, some stretched, and some in between.
LLAMA3_SCALING = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 40,
}


def heads(width: int, queries: int, keys: int) -> dict[str, int]:
    return {
        "hidden_size": width,
        "num_attention_heads": queries,
        "num_key_value_heads": keys,
    }


# Each is its config.json word for word, so that old spellings and absent keys stay so.
MODELS: dict[str, dict[str, Any]] = {
    "gpt2": GPT2 | {"n_embd": 15, "n_head": 3, "n_inner": 37, "vocab_size": 256},
    "gpt2-untied": GPT2
    | {
        "n_embd": 16,
        "n_head": 2,
        "vocab_size": 53,
        "tie_word_embeddings": False,
        "layer_norm_epsilon": 0.01,
        "activation_function": "gelu_pytorch_tanh",
    },
    "smollm": LLAMA
    | heads(30, 3, 1)
    | {
        "tie_word_embeddings": True,
        "rope_theta": 300,
        "rope_scaling": None,
        "rms_norm_eps": 0.01,
        "pad_token_id": 2,
        "torch_dtype": "bfloat16",
    },
    "llama2": LLAMA
    | {
        "hidden_size": 18,
        "num_attention_heads": 3,
        "rope_scaling": {"type": "linear", "factor": 2.5},
        "attention_bias": True,
        "mlp_bias": True,
        "torch_dtype": "float16",
    },
    "llama3": LLAMA
    | heads(24, 4, 2)
    | {
        "head_dim": 16,
        "intermediate_size": 40,
        "rope_theta": 500.0,
        "rope_scaling": LLAMA3_SCALING,
        "torch_dtype": "bfloat16",
    },
    "llama3-tied": LLAMA
    | heads(22, 2, 1)
    | {
        "head_dim": 14,
        "rope_parameters": LLAMA3_SCALING | {"rope_theta": 200.0},
        "tie_word_embeddings": True,
        "mlp_bias": True,
        "dtype": "bfloat16",
    },
    "qwen2": QWEN2
    | heads(24, 4, 2)
    | {
        "rope_theta": 1000.0,
        "tie_word_embeddings": True,
        "use_sliding_window": False,
        "sliding_window": 4,
        "max_window_layers": 0,
        "torch_dtype": "bfloat16",
    },
    "qwen3": QWEN3
    | heads(19, 4, 1)
    | {
        "head_dim": 8,
        "rope_parameters": {"rope_type": "default", "rope_theta": 50.0},
        "rms_norm_eps": 0.01,
        "pad_token_id": 7,
        "dtype": "bfloat16",
    },
    "qwen3-biased": QWEN3
    | heads(13, 2, 2)
    | {
        "head_dim": 6,
        "rope_parameters": {"rope_type": "linear", "factor": 3.0, "rope_theta": 100.0},
        "attention_bias": True,
        "tie_word_embeddings": True,
        "num_hidden_layers": 3,
    },
}

# The first cuts the backward pass short. The second leaves holes in it, and parts weights from their biases.
FROZEN_BELOW = ["*wte*", "*wpe*", "*h.0.*", "*embed_tokens*", "model.layers.0.*"]
FROZEN_HERE_AND_THERE = [
    "lm_head.weight",
    "*wpe*",
    "*.0.attn.c_attn.weight",
    "*.1.mlp.c_??.bias",
    "*ln_[1f].weight",
    "*ln_2.bias",
    "*.0.self_attn.[kv]_proj.weight",
    "*.1.self_attn.q_*",
    "*gate_proj*",
    "*.1.input_layernorm*",
    "model.norm.weight",
]
COURSES = [
    (False, False, []),
    (True, True, []),
    (False, True, FROZEN_BELOW),
    (True, False, FROZEN_HERE_AND_THERE),
]


def make_batches() -> dict[str, list[int]]:
    """Each model takes these modulo its vocabulary."""
    draw = random.Random(0).randrange
    tokens, labels = [], []
    for step in range(STEPS):
        for sample in range(BATCH):
            row = [draw(256) if draw(4) else draw(9) for _ in range(LENGTH + 1)]
            kinds = [
                row,
                [NO_LABEL] * LENGTH + row[-1:],
                [NO_LABEL] * (LENGTH + 1),
                row[:1] + [NO_LABEL] * LENGTH,  # the first label is never used
                [NO_LABEL] * 30 + row[30:40] + [NO_LABEL] * (LENGTH - 39),
                [draw(256) if draw(2) else NO_LABEL for _ in row],
            ]
            tokens += row
            labels += kinds[(sample + 2 * step) % BATCH]
    return {"tokens": tokens, "labels": labels}


def save_model(folder: Path, config: dict[str, Any]) -> None:
    """Unlike a fresh model, this one has biases, unequal gains and uneven attention."""
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    torch.manual_seed(0)
    architecture: Any = transformers.AutoModelForCausalLM
    model = architecture.from_config(transformers.AutoConfig.from_pretrained(folder))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.25 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    (folder / "generation_config.json").unlink(missing_ok=True)
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")


def named_tensors(model: Any) -> dict[str, torch.Tensor]:
    is_tied_gpt2 = (
        model.config.model_type == "gpt2" and model.config.tie_word_embeddings
    )
    return dict((model.base_model if is_tied_gpt2 else model).named_parameters())


def sample_sums(model: Any, tokens: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    logits = model(tokens[:, :-1], use_cache=False).logits
    entropy = torch.nn.functional.cross_entropy
    return entropy(logits.mT, labels[:, 1:], reduction="none").sum(1)


def digits(value: torch.Tensor) -> float:
    return float(f"{value.item():.9g}")


def describe_move(before: torch.Tensor, after: torch.Tensor) -> list[float]:
    move = (after - before).flatten()
    probe = torch.arange(len(move), dtype=torch.float64).square().cos()
    return [digits(move.norm()), digits(move @ probe)]


def record_course(
    folder: Path,
    batches: dict[str, list[int]],
    labelled: bool,
    matrices_only: bool,
    patterns: list[str],
) -> dict[str, Any]:
    model = reference.load(folder, torch.float64)
    tokens, labels = (
        torch.tensor(batches[key]).view(STEPS, BATCH, -1)
        for key in ("tokens", "labels" if labelled else "tokens")
    )
    tokens = tokens % model.config.vocab_size
    labels = labels.where(labels == NO_LABEL, labels % model.config.vocab_size)
    tensors = named_tensors(model)
    start = {name: tensor.detach().clone() for name, tensor in tensors.items()}
    patterns = [pattern for pattern in patterns if fnmatch.filter(tensors, pattern)]
    for pattern in patterns:
        for name in fnmatch.filter(tensors, pattern):
            tensors[name].requires_grad_(False)
    trained = [tensor for tensor in tensors.values() if tensor.requires_grad]
    groups = [
        {"params": [t]}
        | ({"weight_decay": 0} if matrices_only and t.dim() == 1 else {})
        for t in trained
    ]
    optimizer = torch.optim.AdamW(groups, **ADAMW)

    first_sums = [digits(value) for value in sample_sums(model, tokens[0], labels[0])]
    losses, norms = [], []
    for step in range(STEPS):
        counted = (labels[step, :, 1:] != NO_LABEL).sum()
        loss = sample_sums(model, tokens[step], labels[step]).sum() / counted
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        norms.append(digits(torch.nn.utils.clip_grad_norm_(trained, CLIPPING)))
        losses.append(digits(loss))
        optimizer.step()
    return {
        "labelled": labelled,
        "matrices_only": matrices_only,
        "frozen": patterns,
        "first_sums": first_sums,
        "losses": losses,
        "grad_norms": norms,
        "moves": [describe_move(start[name], tensors[name]) for name in tensors],
    }


def continue_greedily(model: Any, prompt: list[int]) -> list[int]:
    tokens = [token % model.config.vocab_size for token in prompt]
    for _ in range(CONTINUATION):
        best = model(torch.tensor([tokens[-LENGTH:]])).logits[0, -1].topk(2)
        assert best.values[0] - best.values[1] > 1e-3, "fp32 might choose otherwise"
        tokens.append(int(best.indices[0]))
    return tokens[len(prompt) :]


def write_json(path: Path, record: dict[str, Any]) -> None:
    lines = [
        f'"{key}": {json.dumps(value, separators=(",", ":"))}'
        for key, value in record.items()
    ]
    body = ",\n".join(lines).replace("},{", "},\n{")
    path.write_text(f"{{\n{body}\n}}\n")


def main() -> None:
    shutil.rmtree(FIXTURE, ignore_errors=True)
    FIXTURE.mkdir()
    batches = make_batches()
    versions = f"torch {torch.__version__}, transformers {transformers.__version__}"
    write_json(FIXTURE / "batches.json", {"made_with": versions, **batches})
    optimizer = {"type": "AdamW", "params": ADAMW}
    write_json(
        FIXTURE / "ds_config.json",
        {"gradient_clipping": CLIPPING, "optimizer": optimizer},
    )
    for name, config in MODELS.items():
        folder = FIXTURE / name
        save_model(folder, config)
        model = reference.load(folder, torch.float64)
        expected = {
            "tensors": list(named_tensors(model)),
            "continuation": continue_greedily(model, batches["tokens"][:PROMPT]),
            "courses": [record_course(folder, batches, *course) for course in COURSES],
        }
        write_json(folder / "expected.json", expected)


if __name__ == "__main__":
    main()
