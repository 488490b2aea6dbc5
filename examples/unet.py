"""The tutorial's U-Net. It takes a velocity on a line of cells, and gives a flux for each.

python3 unet.py closure
"""

import sys

import sherd
import torch
from torch import nn
from torch.nn.functional import avg_pool1d, gelu


class UNet(nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self) -> None:
        super().__init__()
        self.enter = nn.Conv1d(1, 12, 3, padding=1)
        self.middle = nn.Conv1d(12, 12, 3, padding=1)
        self.up = nn.ConvTranspose1d(12, 12, 2, stride=2)
        self.join = nn.Conv1d(24, 12, 3, padding=1)
        self.leave = nn.Conv1d(12, 1, 1)

    def forward(self, u: torch.Tensor) -> torch.Tensor:
        skip = gelu(self.enter(u))
        deep = self.up(gelu(self.middle(avg_pool1d(skip, 2))))
        flux: torch.Tensor = self.leave(gelu(self.join(torch.cat([deep, skip], 1))))
        return flux


torch.manual_seed(0)
sherd.export_net(UNet().double(), torch.randn(1, 1, 32).double(), sys.argv[1])
