"""A description as a PyTorch module."""

import graphlib
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from . import folder
from .folder import Description, Layer, Tensors

Function = Callable[..., torch.Tensor]

# These take their keys as they stand.
_PLAIN: dict[str, Callable[..., Function]] = {
    "relu": nn.ReLU,
    "leaky_relu": nn.LeakyReLU,
    "elu": nn.ELU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
    "softplus": nn.Softplus,
}
_PAIRS: dict[str, Function] = {
    "add": torch.add,
    "subtract": torch.sub,
    "multiply": torch.mul,
}
_SCALES = {
    "input_mean": 0.0,
    "input_deviation": 1.0,
    "output_mean": 0.0,
    "output_deviation": 1.0,
}


def _affine(x: torch.Tensor, scale: float = 1, shift: float = 0) -> torch.Tensor:
    return scale * x + shift


def _concat(*inputs: torch.Tensor) -> torch.Tensor:
    return torch.cat(inputs, 1)


def _pad_each(
    pads: list[tuple[list[int], str]], _: nn.Module, inputs: tuple[torch.Tensor]
) -> torch.Tensor:
    (x,) = inputs
    for cells, mode in pads:
        x = F.pad(x, cells, "constant" if mode == "zeros" else mode)
    return x


def _convolution(kind: str, channels: int, dimensions: int, keys: Layer) -> Any:
    name = f"Conv{'' if kind == 'conv' else 'Transpose'}{dimensions}d"
    modes = keys.get("padding_mode")
    if not isinstance(modes, tuple):
        return getattr(nn, name)(channels, **keys)
    # PyTorch has one mode for all dimensions, so the padding comes first.
    bare = getattr(nn, name)(channels, **keys | {"padding_mode": "zeros"})
    pads = []
    for axis, mode in zip(range(dimensions), modes, strict=True):
        if isinstance(bare.padding, str):
            total = bare.dilation[axis] * (bare.kernel_size[axis] - 1)
            total *= bare.padding == "same"
        else:
            total = 2 * bare.padding[axis]
        sides = [total // 2, total - total // 2]
        pads.append(([0, 0] * (dimensions - 1 - axis) + sides + [0, 0] * axis, mode))
    bare.padding = (0,) * dimensions
    bare.register_forward_pre_hook(partial(_pad_each, pads))
    return bare


def _make(
    layer: Layer, inputs: list[tuple[int, int]]
) -> tuple[Function, tuple[int, int]]:
    """A layer's function and output. A value is its channels, and its grid's dimensions."""
    kind = layer["type"]
    keys: Layer = {
        key: tuple(value) if isinstance(value, list) else value
        for key, value in layer.items()
        if key not in ("name", "type", "inputs")
    }
    channels, dimensions = same = inputs[0]
    if kind in _PLAIN:
        return _PLAIN[kind](**keys), same
    if kind in _PAIRS:
        return partial(_PAIRS[kind], **keys), same
    match kind:
        case "linear":
            return nn.Linear(channels, **keys), (keys["out_features"], 0)
        case "conv" | "conv_transpose":
            module = _convolution(kind, channels, dimensions, keys)
            return module, (keys["out_channels"], dimensions)
        case "avg_pool" | "max_pool":
            return getattr(nn, f"{kind[:3].title()}Pool{dimensions}d")(**keys), same
        case "upsample":
            return nn.Upsample(**keys), same
        case "layer_norm":
            return nn.LayerNorm(channels, **keys), same
        case "rms_norm":
            return nn.RMSNorm(channels, **{"eps": 1e-5, **keys}), same
        case "group_norm":
            return nn.GroupNorm(num_channels=channels, **keys), same
        case "affine":
            return partial(_affine, **keys), same
        case "concat":
            return _concat, (sum(value[0] for value in inputs), dimensions)
        case "flatten":
            return nn.Flatten(), (keys["out_features"], 0)
    raise ValueError(f"there is no type {kind!r}")


def _in_order(layers: list[Layer]) -> list[tuple[str, Layer, list[str]]]:
    """Each layer with its name and inputs, after those inputs."""
    named: dict[str, Layer] = {}
    inputs: dict[str, list[str]] = {}
    previous = "input"
    for number, layer in enumerate(layers):
        name = layer.get("name", f"number {number + 1}")
        if name in named or name == "input":
            raise ValueError(f"the name {name!r} is taken twice")
        named[name], inputs[name] = layer, layer.get("inputs", [previous])
        previous = name
    for name, sources in inputs.items():
        for source in sources:
            if source != "input" and source not in named:
                raise ValueError(f"layer {name} takes {source!r}, which is no layer")
    order = list(graphlib.TopologicalSorter(inputs).static_order())
    if not layers or order[-1] != previous:
        raise ValueError("the last layer must depend on all the others")
    return [(name, named[name], inputs[name]) for name in order if name != "input"]


class Net(nn.Module):  # type: ignore[misc, unused-ignore]
    """Computes what sherd_net_predict does, and has the same names for its tensors."""

    def __init__(self, description: Description, tensors: Tensors | None) -> None:
        super().__init__()
        entry = description["input"]
        values = {"input": (entry["channels"], entry.get("dimensions", 0))}
        self._steps: list[tuple[str, Function, list[str]]] = []
        # Weights that will be replaced take no memory, and no random numbers.
        with torch.device("cpu" if tensors is None else "meta"):
            for name, layer, inputs in _in_order(description["layers"]):
                try:
                    function, values[name] = _make(layer, [values[i] for i in inputs])
                except (AttributeError, KeyError, TypeError, ValueError) as error:
                    raise ValueError(f"layer {name} is not valid: {error!r}") from None
                self._steps.append((name, function, inputs))
        # A layer may be the parent of another, which must then find it in place.
        for name, function, _ in sorted(self._steps, key=lambda s: s[0].count(".")):
            if isinstance(function, nn.Module) and list(function.parameters()):
                self._place(name, function)
        if tensors is not None:
            self.load_state_dict(tensors, assign=True)

        self._is_scaled = any(key in description for key in _SCALES)
        for key, usual in _SCALES.items():
            channels, dimensions = values[
                "input" if key.startswith("input") else self._steps[-1][0]
            ]
            numbers = description.get(key, [usual] * channels)
            if len(numbers) != channels:
                raise ValueError(f"{key} must have {channels} numbers")
            scale = torch.tensor(numbers, dtype=torch.float64)
            self.register_buffer(
                f"_{key}", scale.view(-1, *[1] * dimensions), persistent=False
            )

    def _place(self, name: str, module: nn.Module) -> None:
        """Unlike add_module, this also takes a name such as "train" or "float"."""
        *parents, last = name.split(".")
        children = self._modules
        for parent in parents:
            child = children[parent] = children.get(parent) or nn.Module()
            children = child._modules
        children[last] = module

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        x = inputs
        mean, deviation, output_mean, output_deviation = (
            self.get_buffer(f"_{key}") for key in _SCALES
        )
        if self._is_scaled:
            x = (x.double() - mean) / deviation
        values = {"input": x.to(next(self.parameters(), inputs).dtype)}
        for name, function, sources in self._steps:
            x = values[name] = function(*(values[source] for source in sources))
        if self._is_scaled:
            x = x.double() * output_deviation + output_mean
        return x.to(inputs.dtype)


def load_net(source: str | os.PathLike[str]) -> nn.Module:
    """A network's folder, or a description alone, as a module on the CPU.

    The module applies any scales, so it takes and gives values in the caller's units. Its
    weights have the folder's names and type; without any they start at random. An export of
    the built-in MLP is read too. With cross_entropy the outputs are logits.
    """
    description, tensors = folder.read(Path(source))
    try:
        return Net(description, tensors)
    except KeyError as error:
        raise ValueError(f"{source} lacks the key {error}") from None
    except (RuntimeError, ValueError) as error:
        raise ValueError(f"{source}: {error}") from None
