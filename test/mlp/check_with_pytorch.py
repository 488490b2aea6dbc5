"""Trains each kind of MLP in Sherd and in PyTorch from the same export, and compares the predictions.

python3 test/mlp/check_with_pytorch.py build
"""

import ctypes
import importlib
import itertools
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch

sys.path.append(str(Path(__file__).resolve().parents[2] / "examples"))
load = importlib.import_module("load_mlp").load

F64, F32 = 1, 2
WIDTHS, SAMPLES, STEPS = [5, 48, 48, 48, 3], 200, 20
LOSSES = {
    "mse": torch.nn.MSELoss(),
    "mae": torch.nn.L1Loss(),
    "cross_entropy": torch.nn.CrossEntropyLoss(),
}
library = ctypes.CDLL(f"{sys.argv[1]}/.libs/libsherd-models.so", ctypes.RTLD_GLOBAL)
library.sherd_last_error.restype = ctypes.c_char_p


def call(name: str, *arguments: Any) -> None:
    passed = [
        ctypes.c_void_p(a.data_ptr()) if torch.is_tensor(a) else a for a in arguments
    ]
    if getattr(library, name)(*passed):
        sys.exit(library.sherd_last_error().decode())


def train_in_pytorch(model: Any, inputs: torch.Tensor, targets: torch.Tensor) -> None:
    x = (inputs - model.scale("input_mean", 0, inputs)) / model.scale(
        "input_deviation", 1, inputs
    )
    y = (targets - model.scale("output_mean", 0, inputs)) / model.scale(
        "output_deviation", 1, inputs
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    for _ in range(STEPS):
        optimizer.zero_grad()
        LOSSES[model.config["loss"]](
            model.scaled_outputs(x.float()), y.float()
        ).backward()
        optimizer.step()


def compare(options: dict[str, Any], folder: str) -> tuple[float, float]:
    """The largest differences: of the export, and of PyTorch's own training."""
    inputs = 1e5 + torch.randn(SAMPLES, WIDTHS[0], dtype=torch.float64)
    targets = inputs[:, : WIDTHS[-1]].softmax(-1).contiguous()
    outputs, samples = torch.empty_like(targets), ctypes.c_int64(SAMPLES)
    optimizer = {"type": "SGD", "params": {"lr": 0.05, "momentum": 0.9}}
    settings = {
        "optimizer": optimizer,
        "gradient_clipping": 0,
        "steps_per_print": 1000,
        "sherd": {"mlp": options},
    }
    config, model = ctypes.c_void_p(), ctypes.c_void_p()
    call("sherd_config_create", ctypes.byref(config))
    call("sherd_config_read_string", config, json.dumps(settings).encode())
    world = 0 if hasattr(library, "ompi_mpi_comm_world") else 0x44000000  # MPICH's
    call(
        "sherd_mlp_create_fint",
        world,
        config,
        len(WIDTHS),
        torch.tensor(WIDTHS),
        ctypes.byref(model),
    )
    call("sherd_mlp_fit_scales", model, samples, F64, inputs, targets)
    call("sherd_mlp_export", model, folder.encode(), F32)
    twin = load(folder)
    train_in_pytorch(twin, inputs, targets)
    for _ in range(STEPS):
        call("sherd_mlp_train", model, samples, F64, inputs, targets, None)
    call("sherd_mlp_predict", model, samples, F64, inputs, outputs)
    call("sherd_mlp_export", model, folder.encode(), F32)
    call("sherd_mlp_free", model)
    with torch.no_grad():
        return float((load(folder)(inputs) - outputs).abs().max()), float(
            (twin(inputs) - outputs).abs().max()
        )


def main() -> None:
    torch.manual_seed(0)
    call("MPI_Init", None, None)
    keys = ("activation", "loss", "layer_norm", "residual")
    kinds = itertools.product(
        ["relu", "gelu", "silu", "tanh"], LOSSES, [False, True], [False, True]
    )
    with tempfile.TemporaryDirectory() as folder:
        results = torch.tensor(
            [compare(dict(zip(keys, kind)), folder) for kind in kinds]
        )
    call("MPI_Finalize")
    exported, trained = float(results[:, 0].max()), float(results[:, 1].median())
    print(f"{len(results)} kinds; the export predicts within {exported:.1e}")
    # ReLU and the absolute error have kinks, where a rounding can send the two apart.
    print(
        f"after {STEPS} steps in each, the median kind is within {trained:.1e}, the worst {results[:, 1].max():.1e}"
    )
    sys.exit(not (exported < 1e-5 and trained < 1e-5))


if __name__ == "__main__":
    main()
