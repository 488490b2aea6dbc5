"""The MLP of gpu_mlp.cu under FSDP2 with CPU offload and fused AdamW, on one GPU."""

import argparse
import math
import time

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import CPUOffloadPolicy, MixedPrecisionPolicy, fully_shard

WARM_UP_STEPS = 3
WORD = 0xFFFFFFFF


def noise(indices: torch.Tensor) -> torch.Tensor:
    bits = indices & WORD
    for _ in range(2):
        bits = ((bits ^ (bits >> 16)) * 0x45D9F3B) & WORD
    return (bits >> 8).float() / (1 << 23) - 1


def make_model(layers: int, width: int) -> torch.nn.Module:
    mesh = init_device_mesh("cuda", (1,))
    precision = MixedPrecisionPolicy(torch.bfloat16)
    offload = CPUOffloadPolicy(pin_memory=True)
    model = torch.nn.Sequential()
    indices = torch.arange(width * width, device="cuda").view(width, width)
    for layer in range(layers):
        linear = torch.nn.Linear(width, width, bias=False, device="cuda")
        weights = math.sqrt(6 / width) * noise(layer * width * width + indices)
        linear.weight.data.copy_(weights)
        fully_shard(linear, mesh=mesh, mp_policy=precision, offload_policy=offload)
        model.extend([linear, torch.nn.ReLU()])
    fully_shard(model, mesh=mesh, mp_policy=precision, offload_policy=offload)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("layers", "width", "samples", "steps"):
        parser.add_argument(name, type=int)
    args = parser.parse_args()
    torch.cuda.set_device(0)
    dist.init_process_group(
        "cpu:gloo,cuda:nccl", store=dist.HashStore(), rank=0, world_size=1
    )
    model = make_model(args.layers, args.width)
    optimizer = torch.optim.AdamW(
        model.parameters(), lr=1e-5, weight_decay=0.1, fused=True
    )
    indices = torch.arange(args.samples * args.width, device="cuda")
    inputs = noise(-1 - indices).view(args.samples, args.width).bfloat16()

    losses = []
    started = updating = 0.0
    for step in range(WARM_UP_STEPS + args.steps):
        if step == WARM_UP_STEPS:
            started, updating = time.perf_counter(), 0.0
        loss = torch.nn.functional.mse_loss(model(inputs).float(), inputs.float())
        torch.autograd.backward(loss)
        losses.append(loss.item())
        before = time.perf_counter()
        optimizer.step()
        updating += time.perf_counter() - before
        optimizer.zero_grad()
    seconds = (time.perf_counter() - started) / args.steps
    print(
        f"FSDP2: {1e3 * seconds:.1f} ms a step; loss {losses[0]:.4f}, then {losses[-1]:.4f}"
        f" ({1e3 * updating / args.steps:.1f} ms in AdamW on {torch.get_num_threads()} threads)"
    )
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
