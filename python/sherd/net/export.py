"""Writing a PyTorch module as a network's folder, once the two are seen to agree."""

import os
from pathlib import Path

import torch
from torch import nn

from .folder import Tensors, write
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


def _run(module: nn.Module, weights: Tensors, inputs: torch.Tensor) -> torch.Tensor:
    outputs = torch.func.functional_call(module, weights, (inputs.clone(),))
    if isinstance(outputs, torch.Tensor):
        return outputs
    raise ExportError(
        f"a network has one output, but the module returns a {type(outputs).__name__}; join "
        "its parts with torch.cat"
    )


def _noise_like(tensor: torch.Tensor, seed: int) -> torch.Tensor:
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(tensor.shape, generator=generator).to(tensor)


def _agree(expected: torch.Tensor, actual: torch.Tensor) -> bool:
    """Both run PyTorch's kernels, so only a rounded constant may differ."""
    size = float(expected.nan_to_num(0, 0, 0).abs().max())
    tolerance = torch.finfo(expected.dtype).eps ** (2 / 3) * size
    return actual.shape == expected.shape and bool(
        torch.allclose(
            actual.double(), expected.double(), rtol=0, atol=tolerance, equal_nan=True
        )
    )


def _gradients(outputs: torch.Tensor, leaves: list[torch.Tensor]) -> list[torch.Tensor]:
    """That of the first leaf, and those of all others in one vector."""
    first, *others = torch.autograd.grad(
        outputs, leaves, _noise_like(outputs, 0), materialize_grads=True
    )
    return [first.double(), torch.cat([other.double().flatten() for other in others])]


def _compare(
    module: nn.Module, net: Net, tensors: Tensors, example: torch.Tensor
) -> None:
    """The second trial has random weights, since a layer of zeros would hide all else."""
    with torch.no_grad():
        agree = _agree(_run(module, {}, example), _run(net, {}, example))
    weights = {
        name: (_noise_like(tensor, i + 2) / tensor[0].numel() ** 0.5).requires_grad_()
        for i, (name, tensor) in enumerate(tensors.items())
    }
    own_names = {id(tensor): name for name, tensor in module.named_parameters()}
    own = {own_names[id(tensors[name])]: weights[name] for name in tensors}
    inputs = _noise_like(example, 1).requires_grad_()
    expected, actual = _run(module, own, inputs), _run(net, weights, inputs)
    if not agree or not _agree(expected.detach(), actual.detach()):
        raise ExportError(
            "the traced network does not give the module's outputs. The module may keep "
            "state between calls, or change a value in place through a view"
        )
    # Rounding may put a few values on the other side of a kink.
    tolerance = torch.finfo(example.dtype).eps ** (1 / 4)
    leaves = [inputs, *weights.values()]
    for wanted, found in zip(_gradients(expected, leaves), _gradients(actual, leaves)):
        if (found - wanted).norm() > tolerance * wanted.norm():
            raise ExportError(
                "the traced network does not give the module's gradients. The module may "
                "have a backward of its own, in an autograd.Function or a hook"
            )


def export_net(
    module: nn.Module, example: torch.Tensor, folder: str | os.PathLike[str]
) -> None:
    """Writes config.json and model.safetensors, for sherd_net_create and sherd train.

    The example is an input of the shape (samples, channels, ...grid). The network takes any
    number of samples, and any grid that its layers allow. Tensors keep their names and type.

    Raises ExportError, and writes nothing, if the module has an operation that Sherd lacks, or
    if the traced network and the module differ: on the example, or in the outputs and gradients
    for random weights and inputs.
    """
    example = _check_example(module, example)
    description, tensors = trace(module, example)
    if not tensors:
        raise ExportError("the module has no weights, so there is nothing to train")
    net = Net(description, {name: tensor.detach() for name, tensor in tensors.items()})
    with torch.enable_grad():
        _compare(module, net, tensors, example)
    copies = {
        name: tensor.detach().to("cpu", copy=True).contiguous()
        for name, tensor in tensors.items()
    }
    write(Path(folder), description, copies)
