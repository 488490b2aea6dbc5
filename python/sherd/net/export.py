"""Writing a PyTorch module as a network's folder, once the two are seen to agree."""

import os
from pathlib import Path

import torch
from torch import nn

from .folder import write
from .graph import ExportError
from .module import Net
from .trace import trace


def _check_example(module: nn.Module, example: object) -> torch.Tensor:
    if not isinstance(module, nn.Module):
        raise TypeError(f"the module must be an nn.Module, not {type(module).__name__}")
    if isinstance(module, Net) and module._is_scaled:
        raise ExportError("this network has scales; copy its folder instead")
    if isinstance(example, tuple | list) and len(example) == 1:
        example = example[0]
    if not isinstance(example, torch.Tensor) or not example.is_floating_point():
        raise ExportError(
            "a network has one input, so the example must be one floating tensor; join "
            "several along the channels"
        )
    if not 2 <= example.dim() <= 5 or example.numel() == 0:
        raise ExportError(
            f"the example has the shape {tuple(example.shape)}, but needs samples, channels "
            "and a grid of up to 3 dimensions"
        )
    for name, tensor in module.named_parameters():
        if tensor.dtype != example.dtype:
            raise ExportError(
                f"{name} is {tensor.dtype}, but the example is {example.dtype}"
            )
    return example.detach()


def _run(module: nn.Module, inputs: torch.Tensor) -> torch.Tensor:
    with torch.no_grad():
        outputs = module(inputs.clone())
    if isinstance(outputs, torch.Tensor):
        return outputs
    raise ExportError(
        f"a network has one output, but the module returns a {type(outputs).__name__}; join "
        "its parts with torch.cat"
    )


def _compare(expected: torch.Tensor, actual: torch.Tensor) -> None:
    """Both run PyTorch's kernels, so only a rounded constant may differ."""
    size = float(expected.nan_to_num(0, 0, 0).abs().max())
    tolerance = torch.finfo(expected.dtype).eps ** (2 / 3) * size
    if actual.shape != expected.shape or not torch.allclose(
        actual.double(), expected.double(), rtol=0, atol=tolerance, equal_nan=True
    ):
        raise ExportError(
            "the traced network does not give the module's outputs. The module may keep "
            "state between calls, or change a value in place through a view"
        )


def export_net(
    module: nn.Module, example: torch.Tensor, folder: str | os.PathLike[str]
) -> None:
    """Writes config.json and model.safetensors, for sherd_net_create and sherd train.

    The example is an input of the shape (samples, channels, ...grid). The network takes any
    number of samples, and any grid that its layers allow. Tensors keep their names and type.

    Raises ExportError, and writes nothing, if the module has an operation that Sherd lacks, or
    if the traced network and the module differ on the example or on random values.
    """
    example = _check_example(module, example)
    description, tensors = trace(module, example)
    noise = torch.randn(example.shape, generator=torch.Generator().manual_seed(0))
    trials = [example, noise.to(example)]
    expected = [_run(module, inputs) for inputs in trials]
    net = Net(description, {name: tensor.detach() for name, tensor in tensors.items()})
    for inputs, outputs in zip(trials, expected):
        _compare(outputs, _run(net, inputs))
    copies = {
        name: tensor.detach().to("cpu", copy=True).contiguous()
        for name, tensor in tensors.items()
    }
    write(Path(folder), description, copies)
