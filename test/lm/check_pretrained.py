"""Fine-tunes a pretrained model with Sherd and with transformers, and compares each step.

Needs torch and transformers, and downloads a model that is not a folder from huggingface.co:

    python3 test/lm/check_pretrained.py build/sherd --model NAME|DIR --text FILE
"""

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy
import reference

STEPS, LEARNING_RATE, TOLERANCE = 20, 2e-5, 1e-4


def train_with_sherd(
    options: argparse.Namespace, folder: Path, tokens: list[int]
) -> list[dict[str, float]]:
    with tempfile.TemporaryDirectory() as scratch:
        data, metrics = Path(scratch, "tokens.npy"), Path(scratch, "metrics.jsonl")
        numpy.save(data, tokens)
        command = [*shlex.split(options.launcher), "-n", options.ranks, options.sherd]
        command += ["train", "--model", folder, "--data", data, "--metrics", metrics]
        command += ["--seq", options.seq, "--steps", STEPS, "--sequential"]
        command += ["--config", reference.DS_CONFIG]
        command += ["--set", f"optimizer.params.lr={LEARNING_RATE}"]
        command += ["--set", f"zero_optimization.stage={options.stage}"]
        command += [f"--set={setting}" for setting in options.set]
        subprocess.run([str(word) for word in command], check=True)
        return [json.loads(line) for line in metrics.read_text().splitlines()]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sherd", help="the command to check")
    parser.add_argument("--model", default=reference.MODEL)
    parser.add_argument("--text", type=Path, default=reference.TEXT)
    parser.add_argument("--launcher", default="mpiexec")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--stage", type=int, default=3)
    parser.add_argument("--seq", type=int, default=64)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()

    folder = reference.find_model(options.model)
    tokens = reference.encode(folder, options.text)
    ours = train_with_sherd(options, folder, tokens)
    samples = reference.cut_samples(tokens, options.seq)
    theirs = reference.train(
        reference.load(folder), samples, options.ranks, STEPS, LEARNING_RATE
    )

    errors = []
    for our_step, their_step in zip(ours, theirs, strict=True):
        line = f"step {our_step['step']:2}"
        for name, expected in their_step.items():
            errors.append(abs(our_step[name] / expected - 1))
            line += f"   {name} {our_step[name]:9.6f} against {expected:9.6f}"
        print(line)
    print(f"largest relative difference {max(errors):.1e}; allowed {TOLERANCE:.0e}")
    return 0 if all(error <= TOLERANCE for error in errors) else 1


if __name__ == "__main__":
    sys.exit(main())
