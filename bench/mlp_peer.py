"""The step of bench/mlp.c in PyTorch, with DDP on the CPU."""

import argparse
import itertools
import os
import time
from typing import Any

import torch
import torch.distributed as dist

WARM_UP_STEPS = 3


def make_model(widths: list[int]) -> Any:
    layers = [torch.nn.Linear(a, b) for a, b in itertools.pairwise(widths)]
    model = torch.nn.Sequential(
        *[part for layer in layers for part in (layer, torch.nn.ReLU())][:-1]
    )
    return torch.nn.parallel.DistributedDataParallel(
        model, gradient_as_bucket_view=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", type=int)
    parser.add_argument("steps", type=int)
    parser.add_argument("widths", type=int, nargs="+")
    options = parser.parse_args()
    launched = {
        key: int(os.environ.get(f"OMPI_COMM_WORLD_{key}") or os.environ[f"PMI_{key}"])
        for key in ("RANK", "SIZE")
    }
    dist.init_process_group("gloo", rank=launched["RANK"], world_size=launched["SIZE"])
    model = make_model(options.widths)
    optimizer = torch.optim.AdamW(
        model.parameters(), lr=1e-5, weight_decay=0.1, fused=True
    )
    inputs, targets = (
        2 * torch.rand(options.samples, options.widths[side]) - 1 for side in (0, -1)
    )

    started = value = 0.0
    for step in range(-WARM_UP_STEPS, options.steps):
        if step == 0:
            started = time.perf_counter()
        loss = torch.nn.functional.mse_loss(model(inputs), targets)
        torch.autograd.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
        value = loss.item()
    if dist.get_rank() == 0:
        print(
            f"{(time.perf_counter() - started) / options.steps:.9f} seconds a step; loss {value:.4f}"
        )
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
