"""Exports a small U-Net to test/net/unet, and records there what PyTorch computes with it in fp64.

PYTHONPATH=python python3 test/net/make_fixture.py
"""

import copy
import json
from pathlib import Path

import sherd
import torch
from torch import nn
from torch.nn import functional

FOLDER = Path(__file__).parent / "unet"


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.enter = nn.Conv2d(2, 4, 3, padding=1, padding_mode="circular")
        self.norm = nn.GroupNorm(2, 4)
        self.down = nn.Conv2d(4, 4, 3, stride=2, padding=1, groups=2, bias=False)
        self.deep = nn.Conv2d(4, 4, (1, 2), padding="same", padding_mode="reflect")
        self.up = nn.ConvTranspose2d(4, 2, 3, stride=2, padding=1, output_padding=1)
        self.join = nn.Conv2d(10, 2, (3, 1), padding=(2, 0), dilation=2)
        self.leave = nn.Conv2d(2, 2, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skip = functional.gelu(self.norm(self.enter(x)))
        low = functional.silu(self.down(skip)) + functional.max_pool2d(skip, 2)
        low = functional.elu(self.deep(low)) * torch.sigmoid(
            functional.avg_pool2d(skip, 2)
        )
        wide = functional.interpolate(functional.softplus(low), scale_factor=2)
        joined = self.join(torch.cat([self.up(torch.tanh(low)), skip, wide], 1))
        outputs: torch.Tensor = 0.5 * self.leave(functional.leaky_relu(joined, 0.2)) - x
        return outputs


def listed(tensor: torch.Tensor) -> list[float]:
    return [float(f"{value:.14g}") for value in tensor.flatten().tolist()]


def draw(*shape: int) -> torch.Tensor:
    """With few digits, which keeps the file small."""
    return (torch.randn(*shape).double() * 100).round() / 100


def stepped(
    module: nn.Module, optimizer: torch.optim.Optimizer
) -> dict[str, list[float]]:
    optimizer.step()
    return {name: listed(value) for name, value in module.state_dict().items()}


def main() -> None:
    torch.manual_seed(0)
    module = UNet().double()
    with torch.no_grad():
        module.norm.weight += draw(4) / 4
        module.norm.bias += draw(4) / 4
    inputs, targets, d_outputs = (draw(3, 2, 4, 6) for _ in range(3))
    weights = draw(3, 2, 4, 6).clamp(min=0)
    sherd.export_net(module, inputs, FOLDER)
    arrays = {
        "inputs": inputs,
        "targets": targets,
        "weights": weights,
        "d_outputs": d_outputs,
    }
    record: dict[str, object] = {name: listed(value) for name, value in arrays.items()}

    twin = copy.deepcopy(module)
    outputs = twin(inputs.requires_grad_())
    outputs.backward(d_outputs)
    assert inputs.grad is not None
    record |= {"outputs": listed(outputs), "d_inputs": listed(inputs.grad)}
    record["after_backward"] = stepped(twin, torch.optim.SGD(twin.parameters(), lr=1))

    def mean(losses: torch.Tensor) -> torch.Tensor:
        return (weights * losses).sum() / weights.sum()

    outputs = module(inputs)
    classes = -targets.abs() * functional.log_softmax(outputs, 1)
    losses = {
        "mse": mean((outputs - targets) ** 2),
        "mae": mean((outputs - targets).abs()),
        "huber": mean(functional.huber_loss(outputs, targets, "none", delta=0.5)),
        "cross_entropy": mean(classes) * outputs.shape[1],
    }
    record |= {name: loss.item() for name, loss in losses.items()}
    torch.autograd.backward(losses["mse"])
    adamw = torch.optim.AdamW(module.parameters(), lr=0.01, eps=1e-3, weight_decay=0.1)
    record["after_training"] = stepped(module, adamw)
    text = json.dumps(record, separators=(",", ":"))
    (FOLDER / "expected.json").write_text(text.replace('],"', '],\n"') + "\n")


if __name__ == "__main__":
    main()
