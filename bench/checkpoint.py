"""Compares a save, and each pass of a load, with the best that fio gets, in one run.

    make -C build bench/checkpoint
    python3 bench/checkpoint.py build --scratch /folder/on/the/drive

fio has a process for each rank, which writes and syncs a new file of a shard's size and
then reads it, past the page cache as Sherd does. It tries several request sizes and
depths. Then Sherd and fio's best settings take turns, since a drive's speed drifts.

"read" fills a new engine, whose pages the kernel must first provide, and "reread" one
that has its memory already.
"""

import argparse
import shlex
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from drive import FIO, GIB, MIB, json_from, positive

PARAMETERS_PER_UNIT = 1 << 24
BYTES_PER_UNIT = 12 * PARAMETERS_PER_UNIT
SHAPES = ((1, 8), (1, 32), (4, 4), (4, 16), (16, 4))  # MiB in a request, and depth
COUNTERPARTS = {"save": "write", "verify": "read", "read": "read", "reread": "read"}

Shape = tuple[int, int]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("build", type=Path, help="the build folder")
    parser.add_argument("--scratch", type=Path, default=".", help="on the drive")
    parser.add_argument("--gibibytes", type=positive, default=3, help="of state (3)")
    parser.add_argument("--rounds", type=positive, default=5, help="of turns (5)")
    parser.add_argument("--ranks", type=positive, default=2)
    parser.add_argument("--launcher", default="mpiexec")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    options.program = (options.build / "bench/checkpoint").resolve()
    options.units = options.gibibytes * GIB // BYTES_PER_UNIT
    if not options.program.exists() or not shutil.which("fio"):
        parser.error(f"this needs fio, and: make -C {options.build} bench/checkpoint")
    if not options.scratch.is_dir():
        parser.error(f"{options.scratch} is not a folder")
    return options


def show(label: str, speeds: dict[str, float]) -> dict[str, float]:
    figures = (f"{name} {speed / 1e9:5.2f} GB/s" for name, speed in speeds.items())
    print(f"{label:26}{'   '.join(figures)}", flush=True)
    return speeds


def run_sherd(options: argparse.Namespace) -> dict[str, float]:
    """Returns the bytes per second of the save and of each pass."""
    command = [*shlex.split(options.launcher), "-n", str(options.ranks)]
    command += [str(options.program), ".", str(options.units), str(PARAMETERS_PER_UNIT)]
    with tempfile.TemporaryDirectory(dir=options.scratch) as folder:
        seconds = json_from(command + options.set, Path(folder))
    size = options.units * BYTES_PER_UNIT
    return show("sherd", {name: size / seconds[name] for name in COUNTERPARTS})


def run_fio(options: argparse.Namespace, shapes: dict[str, Shape]) -> dict[str, float]:
    """Returns the bytes per second of writing, and then of reading."""
    size = options.units * BYTES_PER_UNIT // options.ranks // MIB * MIB
    common = [*FIO, "--name=shard", "--ioengine=io_uring", "--direct=1"]
    common += [f"--numjobs={options.ranks}", f"--size={size}", "--end_fsync=1"]
    common += ["--group_reporting", "--output-format=json"]
    speeds = {}
    with tempfile.TemporaryDirectory(dir=options.scratch) as folder:
        for way, (mebibytes, depth) in shapes.items():
            own = [f"--rw={way}", f"--bs={mebibytes * MIB}", f"--iodepth={depth}"]
            job = json_from(common + own, Path(folder))["jobs"][0]
            speeds[way] = float(job[way]["bw_bytes"])
    label = ", ".join(f"{mebibytes}M x {depth}" for mebibytes, depth in shapes.values())
    return show(f"fio {label}", speeds)


def main() -> int:
    options = parse_options()
    sweep = {s: run_fio(options, {"write": s, "read": s}) for s in SHAPES}
    best = {w: max(SHAPES, key=lambda s: sweep[s][w]) for w in ("write", "read")}
    turns = [
        (run_sherd(options), run_fio(options, best)) for _ in range(options.rounds)
    ]
    print(f"\nMedians for {options.gibibytes} GiB on {options.ranks} ranks")
    for name, way in COUNTERPARTS.items():
        ours = statistics.median(sherd[name] for sherd, _ in turns)
        theirs = statistics.median(fio[way] for _, fio in turns)
        print(f"{name:8}{ours / 1e9:5.2f} GB/s, {ours / theirs:4.0%} of fio's {way}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
