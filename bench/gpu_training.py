"""Times `sherd train` on one GPU beside PyTorch, eager and compiled.

Each trains the same architecture from random weights on random tokens, in bf16 with
fp32 AdamW and clipping, and without offload. The arguments after -- start Sherd:

    gpu_training.py gpt2 -- mpirun -np 1 sherd
"""

import argparse
import json
import multiprocessing
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy
import torch
import transformers

WARM_UP_STEPS = 4
RATE, DECAY, CLIPPING = 1e-5, 0.1, 1.0

NO_DROPOUT = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}

# For each model: its config, and the samples and tokens per sample of a step.
MODELS: dict[str, tuple[dict[str, Any], int, int]] = {
    "gpt2": ({"model_type": "gpt2", **NO_DROPOUT}, 16, 1024),
    "qwen2.5-1.5b": (
        {
            "model_type": "qwen2",
            "num_hidden_layers": 28,
            "hidden_size": 1536,
            "intermediate_size": 8960,
            "num_attention_heads": 12,
            "num_key_value_heads": 2,
            "tie_word_embeddings": True,
        },
        4,
        2048,
    ),
    "tiny": (
        {
            "model_type": "gpt2",
            "n_layer": 2,
            "n_embd": 64,
            "n_head": 4,
            "vocab_size": 256,
            "bos_token_id": 0,
            "eos_token_id": 0,
            **NO_DROPOUT,
        },
        2,
        32,
    ),
}

# Dense bf16 TFLOP/s, by the first of these that is part of the GPU's name.
PEAKS = {"H100 PCIe": 756, " NVL": 835, "H100": 989, "H200": 989, "A100": 312}


def flops_per_token(config: Any, length: int) -> int:
    """Of the forward and backward products, with attention's causal half."""
    with torch.device("meta"):
        model = transformers.AutoModel.from_config(config)
    weights = config.vocab_size * config.hidden_size + sum(
        weight.numel()
        for module in model.modules()
        for weight in module.parameters(recurse=False)
        if weight.dim() == 2 and not isinstance(module, torch.nn.Embedding)
    )
    return int(6 * (weights + config.num_hidden_layers * config.hidden_size * length))


def time_sherd(options: argparse.Namespace, folder: Path, vocabulary: int) -> float:
    """The median seconds of a step."""
    _, samples, length = MODELS[options.model]
    shape = (options.steps * samples, length + 1)
    tokens = numpy.random.default_rng(0).integers(vocabulary, size=shape, dtype="int32")
    numpy.save(folder / "tokens.npy", tokens)
    settings = {
        "train_micro_batch_size_per_gpu": samples,
        "gradient_clipping": CLIPPING,
        "bf16": {"enabled": True},
        "optimizer": {"type": "AdamW", "params": {"lr": RATE, "weight_decay": DECAY}},
        "sherd": {"device": options.device},
    }
    (folder / "settings.json").write_text(json.dumps(settings))
    subprocess.run(
        [
            *options.sherd,
            *("train", "--model", folder, "--data", folder / "tokens.npy"),
            *("--config", folder / "settings.json", "--metrics", folder / "metrics"),
            *("--seq", str(length), "--steps", str(options.steps)),
        ],
        stdout=sys.stderr,
        check=True,
    )
    lines = (folder / "metrics").read_text().splitlines()[WARM_UP_STEPS:]
    rates = [float(json.loads(line)["tokens_per_second"]) for line in lines]
    return samples * length / statistics.median(rates)


def time_pytorch(options: argparse.Namespace, config: Any, compiled: bool) -> float:
    """The median seconds of a step. Like Sherd's, each ends by reading the loss."""
    _, samples, length = MODELS[options.model]
    with torch.device(options.device):
        model = transformers.AutoModelForCausalLM.from_config(config)
        batches = torch.randint(config.vocab_size, (options.steps, samples, length))
    forward = torch.compile(model) if compiled else model
    optimizer = torch.optim.AdamW(
        model.parameters(), lr=RATE, weight_decay=DECAY, fused=True
    )
    seconds = []
    for tokens in batches:
        start = time.perf_counter()
        with torch.autocast(options.device, torch.bfloat16):
            loss = forward(tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), CLIPPING)
        optimizer.step()
        optimizer.zero_grad()
        loss.item()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[WARM_UP_STEPS:])


def time_apart(options: argparse.Namespace, config: Any, compiled: bool) -> float:
    """In a process of its own, which gives the GPU's memory back."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(time_pytorch, options, config, compiled).result()


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("sherd", nargs="+")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--peak", type=float, help="the GPU's dense bf16 TFLOP/s")
    parser.add_argument("--no-compile", action="store_true")
    options = parser.parse_args()
    if options.steps <= WARM_UP_STEPS:
        parser.error(f"the first {WARM_UP_STEPS} steps are not timed, so take more")
    return options


def main() -> None:
    options = parse_options()
    description, samples, length = MODELS[options.model]
    config = transformers.AutoConfig.for_model(**description)
    with tempfile.TemporaryDirectory() as folder:
        config.save_pretrained(folder)
        ours = time_sherd(options, Path(folder), config.vocab_size)

    name = torch.cuda.get_device_name() if options.device == "cuda" else "the CPU"
    peak = options.peak or next((PEAKS[part] for part in PEAKS if part in name), None)
    flops = samples * length * flops_per_token(config, length)

    def report(trainer: str, seconds: float) -> None:
        share = f"{flops / seconds / peak / 1e12:.1%}" if peak else "needs --peak"
        print(
            f"| {trainer} | {1e3 * seconds:.1f} | {samples * length / seconds:,.0f} "
            f"| {seconds / ours:.2f} | {share} |",
            flush=True,
        )

    print(f"\n{options.model}, {samples} x {length} tokens, on {name}\n")
    print("| Trainer | ms a step | Tokens/s | Time over Sherd's | Share of the peak |")
    print("|---|---|---|---|---|")
    report("Sherd", ours)
    eager = time_apart(options, config, compiled=False)
    report(f"PyTorch {torch.__version__}, eager", eager)
    if not options.no_compile:
        report("torch.compile", time_apart(options, config, compiled=True))
    if eager < ours:
        sys.exit("Sherd is slower than PyTorch's eager mode")


if __name__ == "__main__":
    main()
