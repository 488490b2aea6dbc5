"""The U-Net of bench/net.py, and its step in PyTorch with DDP on the CPU."""

import argparse
import math
import os
import time
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

CHANNELS = 4


def block(inputs: int, outputs: int) -> Any:
    layers = [
        (nn.Conv2d(width, outputs, 3, padding=1), nn.GroupNorm(8, outputs), nn.SiLU())
        for width in (inputs, outputs)
    ]
    return nn.Sequential(*layers[0], *layers[1])


def make_unet() -> Any:
    """Three poolings from 48 channels, with 4.3 million parameters."""
    widths = [48, 96, 192]
    layers = {
        "down": nn.ModuleList(map(block, [CHANNELS, *widths], [*widths, 384])),
        "up": nn.ModuleList(nn.ConvTranspose2d(2 * w, w, 2, 2) for w in widths[::-1]),
        "join": nn.ModuleList(block(2 * w, w) for w in widths[::-1]),
        "head": nn.Conv2d(widths[0], CHANNELS, 1),
    }

    def forward(self: Any, x: Any) -> Any:
        skips = [self.down[0](x)]
        for level in range(1, len(self.down)):
            skips.append(self.down[level](nn.functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for up, join in zip(self.up, self.join, strict=True):
            x = join(torch.cat([up(x), skips.pop()], 1))
        return self.head(x)

    return type("UNet", (nn.ModuleDict,), {"forward": forward})(layers)


def make_array(shape: list[int], seed: int) -> Any:
    i = torch.arange(math.prod(shape))
    return ((i + seed) * (i + 7) % 1021 / 512 - 1).reshape(shape)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layout", choices=["contiguous_format", "channels_last"])
    parser.add_argument("steps", type=int)
    parser.add_argument("shape", type=int, nargs=4)
    options = parser.parse_args()
    launched = {
        key: int(os.environ.get(f"OMPI_COMM_WORLD_{key}") or os.environ[f"PMI_{key}"])
        for key in ("RANK", "SIZE")
    }
    dist.init_process_group("gloo", rank=launched["RANK"], world_size=launched["SIZE"])
    torch.manual_seed(0)
    layout = getattr(torch, options.layout)
    model = nn.parallel.DistributedDataParallel(
        make_unet().to(memory_format=layout), gradient_as_bucket_view=True
    )
    optimizer = torch.optim.AdamW(
        model.parameters(), lr=1e-4, weight_decay=0, fused=True
    )
    inputs, targets = (
        make_array(options.shape, seed).to(memory_format=layout) for seed in (0, 100)
    )

    started = value = 0.0
    for step in range(-(options.steps // 4) - 1, options.steps):
        if step == 0:
            started = time.perf_counter()
        loss = nn.functional.mse_loss(model(inputs), targets)
        torch.autograd.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
        value = loss.item()
    seconds = (time.perf_counter() - started) / options.steps
    if dist.get_rank() == 0:
        print(f"{seconds:.10f} seconds a call; result {value:.7f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
