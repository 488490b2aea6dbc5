"""The step of bench/mlp.c in PyTorch: DDP on the CPU, or FSDP2 with CPU offload on a GPU."""

import argparse
import itertools
import os
import time
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import CPUOffloadPolicy, MixedPrecisionPolicy, fully_shard

WARM_UP_STEPS = 3


def make_model(widths: list[int], device: str) -> Any:
    layers = [
        torch.nn.Linear(a, b, device=device) for a, b in itertools.pairwise(widths)
    ]
    model = torch.nn.Sequential(
        *[part for layer in layers for part in (layer, torch.nn.ReLU())][:-1]
    )
    if device == "cpu":
        return torch.nn.parallel.DistributedDataParallel(
            model, gradient_as_bucket_view=True
        )
    mesh = init_device_mesh("cuda", (dist.get_world_size(),))
    for module in [*layers, model]:
        fully_shard(
            module,
            mesh=mesh,
            mp_policy=MixedPrecisionPolicy(torch.bfloat16),
            offload_policy=CPUOffloadPolicy(pin_memory=True),
        )
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=["cpu", "cuda"])
    parser.add_argument("samples", type=int)
    parser.add_argument("steps", type=int)
    parser.add_argument("widths", type=int, nargs="+")
    options = parser.parse_args()
    if options.device == "cuda":
        torch.cuda.set_device(0)
        dist.init_process_group(
            "cpu:gloo,cuda:nccl", store=dist.HashStore(), rank=0, world_size=1
        )
    else:
        launched = {
            key: int(
                os.environ.get(f"OMPI_COMM_WORLD_{key}") or os.environ[f"PMI_{key}"]
            )
            for key in ("RANK", "SIZE")
        }
        dist.init_process_group(
            "gloo", rank=launched["RANK"], world_size=launched["SIZE"]
        )
    model = make_model(options.widths, options.device)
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
        outputs = model(inputs.to(options.device)).float()
        loss = torch.nn.functional.mse_loss(outputs, targets.to(options.device))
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
