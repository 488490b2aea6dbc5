"""Fine-tunes a pretrained model, exports it, and has transformers compute its loss.

The run is saved halfway, and resumed on other ranks at another stage. Needs torch and
transformers, and downloads a model that is not a folder from huggingface.co:

    python3 test/lm/check_export.py build/sherd --model NAME|DIR --text FILE
"""

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy
import reference
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

LENGTH, SAMPLES, STEPS, TOLERANCE = 64, 12, 6, 1e-5

EXPORTS = {
    "whole": [],
    "indexed": ["--file-size=200"],
    "fp16": ["--dtype=fp16"],
    "bf16": ["--dtype=bf16"],
}


def fine_tune(options: argparse.Namespace, model: Path, scratch: Path) -> float:
    """Returns Sherd's own loss on all the data, after the last step."""
    common = [str(options.sherd.resolve()), "train", "--model", str(model)]
    common += ["--data", "tokens.npy", "--eval-data", "tokens.npy", f"--seq={LENGTH}"]
    common += ["--set", "optimizer.params.lr=5e-5", "--set", "train_batch_size=2"]
    common += ["--metrics", "metrics", "--checkpoint", "saves", "--keep=1", "--resume"]
    for ranks, stage, rest in (
        (2, 3, [f"--steps={STEPS // 2}"]),
        (1, 1, [f"--steps={STEPS}", "--export", "live"]),
    ):
        command = [*shlex.split(options.launcher), "-n", str(ranks), *common, *rest]
        command += ["--set", f"zero_optimization.stage={stage}"]
        subprocess.run(command, cwd=scratch, check=True)
    last_line = (scratch / "metrics").read_text().splitlines()[-1]
    return float(json.loads(last_line)["eval_loss"])


def load(folder: Path) -> Any:
    loaded: Any = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    model, report = loaded
    if any(report.values()):
        sys.exit(f"transformers does not load {folder} cleanly: {report}")
    return model.eval().requires_grad_(False)


def check(scratch: Path, samples: torch.Tensor, ours: float) -> bool:
    passed = True
    for folder in ("live", "whole", "indexed"):
        theirs = reference.mean_loss(load(scratch / folder), samples).item()
        error = abs(theirs / ours - 1)
        print(f"{folder:8}loss {theirs:.7f} against {ours:.7f}, off by {error:.1e}")
        passed &= error <= TOLERANCE

    # Rounding the weights changes the loss, so these are compared bit for bit.
    precise = load(scratch / "live").state_dict()
    for folder, dtype in (("fp16", torch.float16), ("bf16", torch.bfloat16)):
        rounded = load(scratch / folder).state_dict()
        same = all(
            rounded[name].dtype == dtype
            and torch.equal(rounded[name], tensor.to(dtype))
            for name, tensor in precise.items()
        )
        print(f"{folder:8}{'equals' if same else 'differs from'} PyTorch's rounding")
        passed &= same
    return passed


def tokenizer_facts(folder: Path, text: Path) -> list[Any]:
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokens = reference.encode(folder, text)
    return [tokens, tokenizer.special_tokens_map, tokenizer.chat_template]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sherd", type=Path, help="the command to check")
    parser.add_argument("--model", default=reference.MODEL)
    parser.add_argument("--text", type=Path, default=reference.TEXT)
    parser.add_argument("--launcher", default="mpiexec")
    options = parser.parse_args()

    model = reference.find_model(options.model)
    tokens = reference.encode(model, options.text)[: SAMPLES * LENGTH + 1]
    samples = reference.cut_samples(tokens, LENGTH)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        numpy.save(scratch / "tokens.npy", tokens)
        ours = fine_tune(options, model, scratch)
        for folder, flags in EXPORTS.items():
            command = [options.sherd, "export", scratch / "saves", scratch / folder]
            subprocess.run([*command, *flags], check=True)
        passed = check(scratch, samples, ours)
        same = tokenizer_facts(scratch / "live", options.text) == tokenizer_facts(
            model, options.text
        )
        print(f"the tokenizer and its chat template {'stay' if same else 'change'}")
        passed &= same
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
