"""Times the built-in MLP's step and PyTorch DDP's, interleaved in one run.

    make -C build bench/mlp
    python3 bench/mlp.py build

Both train ReLU layers on the mean squared error with AdamW in fp32, without clipping, on ranks
of one thread. DDP has the fused optimizer, and runs with and without malloc tuning.
"""

import argparse
import json
import statistics
import sys
from pathlib import Path
from typing import Any

from compare import launch

# Name: the widths, and the steps to time.
MODELS = {
    "20 thousand": ([16, 128, 128, 8], 1000),
    "100 million": ([256, *[4096] * 7, 32], 3),
}
CONFIG = {
    "optimizer": {"type": "AdamW", "params": {"lr": 1e-5, "weight_decay": 0.1}},
    "gradient_clipping": 0,
    "zero_optimization": {"stage": 3},
    "sherd": {"threads": 1, "mlp": {"activation": "relu"}},
}


def seconds_of(options: argparse.Namespace, program: list[Any], tuned: bool) -> float:
    lines = launch(options, program, tuned, watch_memory=False)[0].splitlines()
    return next(float(line.split()[0]) for line in lines if "seconds a step" in line)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("build", type=Path, help="the build folder")
    parser.add_argument("--launcher", default="mpiexec")
    for name, default in {"ranks": 2, "samples": 256, "rounds": 3}.items():
        parser.add_argument(
            f"--{name}", type=int, default=default, help="default: %(default)s"
        )
    options = parser.parse_args()
    ours = [options.build.resolve() / "bench/mlp", json.dumps(CONFIG)]
    peer = [sys.executable, Path(__file__).with_name("mlp_peer.py")]
    contestants = [(ours, False), (peer, False), (peer, True)]
    for name, (widths, steps) in MODELS.items():
        job = [options.samples, steps, *widths]
        rounds = [
            [
                seconds_of(options, [*program, *job], tuned)
                for program, tuned in contestants
            ]
            for _ in range(options.rounds)
        ]
        sherd, plain, tuned = (1e3 * statistics.median(times) for times in zip(*rounds))
        print(
            f"{name} parameters: Sherd {sherd:.3f} ms, DDP {plain:.3f}, tuned {tuned:.3f}: {min(plain, tuned) / sherd:.2f}x as fast",
            flush=True,
        )


if __name__ == "__main__":
    main()
