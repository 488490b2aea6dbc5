"""Times an offloaded step on one GPU beside FSDP2, DeepSpeed's stage 3 and its Reflow.

Sherd runs within the GPU memory that the fastest peer took, and then with no limit. The
script fails if it misses a goal within that memory, or if a peer cannot run. The
arguments after -- start offload.c:

    offload.py mlp-8-8192 --traces results -- mpirun -np 1 --bind-to none bench/offload
"""

import argparse
import json
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

# By what is on the host: the peers, and how many times faster than the fastest to be.
RACES = {"all": (["fsdp2", "deepspeed"], 2.0), "optimizer": (["reflow"], 1.3)}
NAMES = {"fsdp2": "FSDP2", "deepspeed": "DeepSpeed stage 3", "reflow": "Reflow"}
GIB = 2**30


class Result(NamedTuple):
    seconds: float
    gpu_bytes: int


def output_of(command: list[str]) -> str | None:
    """None if it fails. Everything that it says goes to the standard error too."""
    run = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    print(run.stdout, end="", file=sys.stderr, flush=True)
    return run.stdout if run.returncode == 0 else None


def time_peer(options: argparse.Namespace, peer: str) -> Result | None:
    script = str(Path(__file__).with_name("offload_peer.py"))
    text = output_of(
        [sys.executable, script, peer, options.model, "--device", options.peer_device]
    )
    found = re.search(r'^\{"seconds".*', text or "", re.MULTILINE)
    return Result(**json.loads(found[0])) if found else None


def time_sherd(options: argparse.Namespace, what: str, *settings: str) -> Result | None:
    text = output_of([*options.sherd, options.model, what, *options.set, *settings])
    found = re.search(r"([\d.]+) seconds a step with ([\d.]+) GiB", text or "")
    options.simulated |= "SIMULATED" in (text or "")
    return Result(float(found[1]), int(float(found[2]) * GIB)) if found else None


def row(what: str, trainer: str, result: Result | None, best: Result | None) -> str:
    if not result:
        return f"| {what} | {trainer} | failed | | |"
    speed = f"{best.seconds / result.seconds:.2f}" if best else ""
    return (
        f"| {what} | {trainer} | {result.seconds:.4f} "
        f"| {result.gpu_bytes / GIB:.2f} | {speed} |"
    )


def race(options: argparse.Namespace, what: str, rows: list[str]) -> str | None:
    """Adds to the table, and returns what is amiss."""
    peers, goal = RACES[what]
    results = {NAMES[peer]: time_peer(options, peer) for peer in peers}
    failed = [name for name, result in results.items() if not result]
    best = min(filter(None, results.values()), default=None)
    budget = [f"sherd.device_memory={best.gpu_bytes}"] if best else []
    budget += ["sherd.device_cache=1"]
    ours = time_sherd(options, what, *budget) if best else None
    if best:
        results["Sherd, within that memory"] = ours
    results["Sherd, with no limit"] = time_sherd(
        options, what, "sherd.device_cache=0.9"
    )
    rows += [row(what, name, result, best) for name, result in results.items()]
    if options.traces:  # a run of its own, since timing the GPU's work slows it
        path = options.traces / f"{options.model}-{what}.json"
        time_sherd(options, what, f"sherd.trace={path}", *(budget if ours else []))

    if failed or not best:
        return f"{' and '.join(failed)} did not run"
    if not ours:
        return "Sherd did not run within the peer's memory"
    speed = best.seconds / ours.seconds
    return f"Sherd's speed is {speed:.2f}, not {goal}" if speed < goal else None


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", help="mlp-LAYERS-WIDTH or qwen2.5-1.5b")
    parser.add_argument("sherd", nargs="+")
    parser.add_argument("--traces", type=Path, help="a folder for Sherd's timelines")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--peer-device", choices=["cuda", "cpu"], default="cuda")
    parser.set_defaults(simulated=False)
    options = parser.parse_args()
    if options.traces:
        options.traces.mkdir(parents=True, exist_ok=True)

    rows: list[str] = []
    misses = {what: race(options, what, rows) for what in RACES}
    print(f"\n{options.model}{'; Sherd is SIMULATED' if options.simulated else ''}\n")
    print("| On the host | Trainer | Seconds a step | GiB on the GPU | Speed |")
    print("|---|---|---|---|---|", *rows, sep="\n", flush=True)
    problems = [f"with {what} on the host, {m}" for what, m in misses.items() if m]
    sys.exit("\n".join(problems) or None)


if __name__ == "__main__":
    main()
