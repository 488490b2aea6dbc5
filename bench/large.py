"""Trains gpt2-xl, whose state is 23 GiB, within a small memory budget.

    python3 bench/large.py build --scratch /folder/on/the/drive

It prints the time of each step, and the peak proportional set size of the whole job,
launcher included, beside the plan's figure.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from compare import launch, write_text

GIB = 1 << 30
SEQUENCE = 128


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("build", type=Path, help="the build folder")
    parser.add_argument("--scratch", default=".", help="a folder on the drive to use")
    parser.add_argument("--budget", default="1400MiB", help="default: %(default)s")
    parser.add_argument("--launcher", default="mpiexec")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--steps", type=int, default=3)
    options = parser.parse_args()
    sherd = options.build.resolve() / "sherd"

    with tempfile.TemporaryDirectory(dir=options.scratch) as scratch:
        folder = Path(scratch).resolve()
        job = ["--model", "gpt2-xl", "--seq", str(SEQUENCE), "--recompute"]
        for setting in (
            "zero_optimization.stage=3",
            f"zero_optimization.offload_optimizer.nvme_path={folder}",
            f"sherd.host_memory={options.budget}",
            "sherd.threads=1",
        ):
            job += ["--set", setting]
        planning = [str(sherd), "plan", "--json", "--ranks", str(options.ranks), *job]
        plan = json.loads(subprocess.check_output(planning))["per_node"]
        free = shutil.disk_usage(folder).free
        if free < plan["nvme_bytes"]:
            sys.exit(
                f"{options.scratch} has {free / GIB:.1f} GiB free, "
                f"but {plan['nvme_bytes'] / GIB:.1f} GiB are needed"
            )

        tokens = options.steps * options.ranks * SEQUENCE + 1
        write_text(folder / "data", tokens)
        training = [sherd, "train", *job, "--steps", options.steps]
        training += ["--data", folder / "data", "--metrics", folder / "metrics"]
        peak = launch(options, training, tuned=False, watch_memory=True)[1]
        for line in (folder / "metrics").read_text().splitlines():
            step = json.loads(line)
            print(
                f"step {step['step']}: loss {step['loss']:.3f}, {step['seconds']:.1f} s"
            )

    print(
        f"{plan['nvme_bytes'] / GIB:.1f} GiB on the drive; peak {peak / GIB:.3f} GiB, "
        f"of which the plan has {plan['host_bytes'] / peak:.1%}"
    )


if __name__ == "__main__":
    main()
