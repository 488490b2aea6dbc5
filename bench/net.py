"""Times two networks from PyTorch, in Sherd and in PyTorch, interleaved in one run.

    make -C build bench/net
    pip install ./python
    python3 bench/net.py build

A U-Net trains with AdamW in fp32, on ranks of one thread, beside DDP with the fused optimizer and
malloc tuning, in both of PyTorch's layouts. A small MLP predicts one column beside a frozen TorchScript
module that is called from C++, as FTorch and TorchFort call it. The results must agree.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import sherd
import torch
from compare import launch
from net_peer import CHANNELS, make_array, make_unet
from torch import nn

CONFIG = {
    "optimizer": {"type": "AdamW", "params": {"lr": 1e-4, "weight_decay": 0}},
    "gradient_clipping": 0,
    "zero_optimization": {"stage": 3},
    "sherd": {"threads": 1},
}
COLUMN, HIDDEN, CALLS = 32, 64, 100_000

CALLER = r"""
#include <torch/csrc/jit/serialization/import.h>
#include <chrono>

int main(int, char **argv)
{
    c10::InferenceMode no_gradients;
    auto module = torch::jit::load(argv[1]);
    long calls = atol(argv[2]), width = atol(argv[4]);
    std::vector<float> inputs(width), outputs(width);
    for (long i = 0; i < width; i++)
        inputs[i] = float(i * (i + 7) % 1021) / 512 - 1;
    auto started = std::chrono::steady_clock::now();
    for (long call = -calls / 4 - 1; call < calls; call++) {
        if (call == 0)
            started = std::chrono::steady_clock::now();
        auto y = module.forward({at::from_blob(inputs.data(), {1, width})}).toTensor();
        std::copy_n(y.data_ptr<float>(), width, outputs.data());
    }
    std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - started;
    printf("%.10f seconds a call; result %.7f\n", seconds.count() / calls, outputs[0]);
}
"""


def race(options: argparse.Namespace, programs: list[list[Any]]) -> list[float]:
    """Gives each program's median seconds. The first is Sherd's."""
    times: list[list[float]] = [[] for _ in programs]
    results = []
    for _ in range(options.rounds):
        for index, program in enumerate(programs):
            output = launch(options, program, index > 0, watch_memory=False)[0]
            words = next(
                line for line in output.splitlines() if "a call" in line
            ).split()
            times[index].append(float(words[0]))
            results.append(float(words[-1]))
    if not all(math.isclose(r, results[0], rel_tol=1e-3) for r in results):
        sys.exit(f"The results differ: {results}")
    return [statistics.median(seconds) for seconds in times]


def ours(options: argparse.Namespace, call: str, folder: Path) -> list[Any]:
    return [options.build.resolve() / "bench/net", call, json.dumps(CONFIG), folder]


def unet(options: argparse.Namespace, folder: Path) -> None:
    model, shape = make_unet(), [options.samples, CHANNELS, options.grid, options.grid]
    sherd.export_net(model, make_array(shape, 0), folder)
    peer = [sys.executable, Path(__file__).with_name("net_peer.py")]
    programs = [
        ours(options, "train", folder),
        [*peer, "contiguous_format"],
        [*peer, "channels_last"],
    ]
    own, first, last = race(options, [[*p, options.steps, *shape] for p in programs])
    print(
        f"U-Net of {sum(w.numel() for w in model.parameters()):,} parameters:",
        f"Sherd {1e3 * own:.0f} ms, DDP {1e3 * first:.0f}, with channels last {1e3 * last:.0f}:",
        f"{min(first, last) / own:.2f}x as fast",
        flush=True,
    )


def column(options: argparse.Namespace, folder: Path) -> None:
    layers = [
        nn.Linear(COLUMN, HIDDEN),
        nn.ReLU(),
        nn.Linear(HIDDEN, HIDDEN),
        nn.ReLU(),
    ]
    model = nn.Sequential(*layers, nn.Linear(HIDDEN, COLUMN)).eval()
    sherd.export_net(model, make_array([2, COLUMN], 0), folder)
    script, caller, home = folder / "model.pt", folder / "caller", torch.__path__[0]
    # PyTorch 2.16 no longer exports these two from torch.jit.
    jit: Any = torch.jit
    traced = jit._trace.trace(model, make_array([1, COLUMN], 0))
    jit._freeze.freeze(traced).save(str(script))
    subprocess.run(
        ["c++", "-O2", "-std=c++20", f"-I{home}/include", "-xc++", "-", f"-o{caller}"]
        + [f"-L{home}/lib", f"-Wl,-rpath,{home}/lib", "-ltorch_cpu", "-lc10"],
        input=CALLER.encode(),
        check=True,
    )
    alone = argparse.Namespace(**vars(options) | {"ranks": 1})
    programs = [ours(options, "predict", folder), [caller, script]]
    own, peer = race(alone, [[*p, CALLS, 1, COLUMN] for p in programs])
    print(
        f"One column: Sherd {1e6 * own:.2f} us, TorchScript {1e6 * peer:.2f}:",
        f"{peer / own:.1f}x as fast",
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    benchmarks = {"unet": unet, "column": column}
    parser.add_argument("build", type=Path, help="the build folder")
    parser.add_argument("--only", choices=benchmarks)
    parser.add_argument("--launcher", default="mpiexec")
    sizes = {"ranks": 2, "samples": 4, "grid": 64, "steps": 8, "rounds": 3}
    for name, default in sizes.items():
        parser.add_argument(
            f"--{name}", type=int, default=default, help="default: %(default)s"
        )
    options = parser.parse_args()
    for name in [options.only] if options.only else benchmarks:
        with tempfile.TemporaryDirectory() as folder:
            torch.manual_seed(0)
            benchmarks[name](options, Path(folder) / name)


if __name__ == "__main__":
    main()
