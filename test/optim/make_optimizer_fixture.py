"""Writes optimizer_fixture.txt, which optimizers.c reads, with PyTorch and DeepSpeed.

    DS_ACCELERATOR=cpu python3 make_optimizer_fixture.py

It needs a C++ compiler and ninja for DeepSpeed's kernels, but no GPU. Each record has
three lines: where the numbers come from, the config that should reproduce them, and the
bits of precision followed by every STRIDE-th weight of each tensor after UPDATES updates.
"""

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import deepspeed
import torch
from deepspeed.ops.adam import DeepSpeedCPUAdam
from deepspeed.ops.lion import DeepSpeedCPULion
from deepspeed.runtime.fp16.onebit.lamb import OnebitLamb
from torch.utils import cpp_extension

# optimizers.c has the same inputs. The magnitudes put Lamb's trust ratio inside its
# limits, above them, below them, and at its value for a zero norm.
COUNTS = (3301, 7, 1, 5)
MAGNITUDES = (1.0, 64.0, 1 / 1024, 0.0)
UPDATES = 6
STRIDE = 300

Factory = Callable[..., Any]


def initial_weights(tensor: int) -> torch.Tensor:
    index = torch.arange(COUNTS[tensor], dtype=torch.float64)
    return ((index * 37 + tensor * 11) % 101 - 50) / 64 * MAGNITUDES[tensor]


def gradient(tensor: int, update: int) -> torch.Tensor:
    """Shrinks with every update, so that AMSGrad's maximum matters."""
    index = torch.arange(COUNTS[tensor], dtype=torch.float64)
    return ((index * 53 + update * 29 + tensor * 7) % 97 - 48.5) / (32 << update)


def cpu_adam(weights: list[torch.Tensor], adam_w_mode: bool = True, **rest: Any) -> Any:
    return DeepSpeedCPUAdam(weights, adamw_mode=adam_w_mode, **rest)


def torch_adam(weights: list[torch.Tensor], **params: Any) -> Any:
    del params["torch_adam"]
    decoupled = params.pop("adam_w_mode", True)
    return (torch.optim.AdamW if decoupled else torch.optim.Adam)(weights, **params)


def cpu_lion(weights: list[torch.Tensor], **params: Any) -> Any:
    """DeepSpeed builds its CPU Lion only beside a GPU, so its sources are built here."""
    csrc = Path(deepspeed.__file__).parent / "ops" / "csrc"
    kernel = cpp_extension.load(
        "cpu_lion",
        [str(path) for path in sorted((csrc / "lion").glob("cpu_lion*.cpp"))],
        extra_include_paths=[str(csrc / "includes")],
    )
    with mock.patch("deepspeed.ops.lion.cpu_lion.CPULionBuilder") as builder:
        builder.return_value.load.return_value = kernel
        return DeepSpeedCPULion(weights, **params)


def warm_up_lamb(weights: list[torch.Tensor], **params: Any) -> Any:
    """FusedLamb needs a GPU. Until its freeze step OnebitLamb is the same rule in Python,
    and never communicates. It has no bias correction, which FusedLamb applies as a factor
    of the rate; so that factor alone is ours, and not DeepSpeed's."""
    with (
        mock.patch("deepspeed.runtime.fp16.onebit.lamb.dist"),
        mock.patch("deepspeed.runtime.comm.compressed.CompressedBackend") as backend,
    ):
        backend.return_value.size = 1
        lamb = OnebitLamb(
            weights, mock.Mock(), comm_backend_name="compressed", **params
        )
    lamb.initialize = True

    def correct_bias(*_: object) -> None:
        beta1, beta2 = params["betas"]
        t = lamb.state[weights[0]].get("step", 0) + 1
        factor = math.sqrt(1 - beta2**t) / (1 - beta1**t)
        lamb.param_groups[0]["lr"] = params["lr"] * factor

    if params.get("bias_correction", True):
        lamb.register_step_pre_hook(correct_bias)
    return lamb


ADAM = {"lr": 0.05, "betas": [0.8, 0.6], "eps": 1e-3, "weight_decay": 0.1}
TORCH_ADAM = ADAM | {"torch_adam": True}
SGD = {"lr": 0.05, "momentum": 0.9, "weight_decay": 0.1}
ADAGRAD = {"lr": 0.05, "lr_decay": 0.3, "initial_accumulator_value": 0.5}
LAMB = ADAM | {"max_coeff": 5.0, "min_coeff": 0.1}

# The config's optimizer, its parameters, what computes it, and in how many bits.
RECORDS: list[tuple[str, dict[str, Any], Factory, int]] = [
    ("Adam", {"lr": 0.05}, cpu_adam, 32),
    ("Adam", ADAM, cpu_adam, 32),
    ("Adam", ADAM | {"adam_w_mode": False}, cpu_adam, 32),
    ("AdamW", ADAM | {"bias_correction": False}, cpu_adam, 32),
    ("AdamW", {"lr": 0.05, "torch_adam": True}, torch_adam, 64),
    ("AdamW", TORCH_ADAM, torch_adam, 64),
    ("AdamW", TORCH_ADAM | {"amsgrad": True}, torch_adam, 64),
    ("Adam", TORCH_ADAM | {"adam_w_mode": False}, torch_adam, 64),
    ("SGD", {"lr": 0.05, "weight_decay": 0.1}, torch.optim.SGD, 64),
    ("SGD", SGD | {"dampening": 0.25}, torch.optim.SGD, 64),
    ("SGD", SGD | {"nesterov": True}, torch.optim.SGD, 64),
    ("Adagrad", {"lr": 0.05}, torch.optim.Adagrad, 64),
    ("Adagrad", ADAGRAD | {"eps": 1e-3, "weight_decay": 0.1}, torch.optim.Adagrad, 64),
    ("Lion", {"lr": 0.05, "betas": [0.8, 0.6], "weight_decay": 0.1}, cpu_lion, 32),
    ("Lamb", LAMB | {"bias_correction": False}, warm_up_lamb, 64),
    ("Lamb", LAMB, warm_up_lamb, 64),
]


def record(name: str, params: dict[str, Any], make: Factory, bits: int) -> str:
    dtype = torch.float64 if bits == 64 else torch.float32
    weights = [
        initial_weights(i).to(dtype).requires_grad_() for i in range(len(COUNTS))
    ]
    optimizer = make(weights, **params)
    for update in range(UPDATES):
        for i, tensor in enumerate(weights):
            tensor.grad = gradient(i, update).to(dtype)
        optimizer.step()

    package = deepspeed if "deepspeed" in type(optimizer).__module__ else torch
    version = package.__version__.partition("+")[0]
    source = f"# {type(optimizer).__name__} of {package.__name__} {version}"
    config = json.dumps({"optimizer": {"type": name, "params": params}})
    numbers = [repr(x) for tensor in weights for x in tensor[::STRIDE].tolist()]
    return f"{source}\n{config}\n{bits} {' '.join(numbers)}\n"


if __name__ == "__main__":
    text = "".join(record(*arguments) for arguments in RECORDS)
    Path(__file__).with_name("optimizer_fixture.txt").write_text(text)
