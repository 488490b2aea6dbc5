"""A description under construction, and the calls that it is made from."""

import warnings
from dataclasses import dataclass, field
from typing import Any

import torch

from .folder import Layer, Tensors


class ExportError(ValueError):
    """The module does something that a network of Sherd's cannot."""


@dataclass(frozen=True)
class Value:
    """The input, or a layer's output."""

    name: str
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Padded:
    """A value with cells before and after each dimension, which only a convolution takes."""

    value: Value
    sides: list[tuple[int, int]]
    modes: list[str]


@dataclass(frozen=True)
class Stored:
    """A tensor of the module's own."""

    name: str
    tensor: torch.Tensor
    is_parameter: bool


@dataclass(frozen=True)
class Call:
    """One operation of the trace. Its arguments have ATen's names, with the defaults filled in."""

    operation: str
    arguments: dict[str, Any]
    shape: tuple[int, ...]  # of the result
    place: str

    def refusal(self, advice: str) -> ExportError:
        return ExportError(f"cannot export {self.operation} {self.place}: {advice}")

    def value(self, argument: Any) -> Value:
        if isinstance(argument, Value):
            return argument
        if isinstance(argument, Padded):
            raise self.refusal("only a convolution may follow padding")
        raise self.refusal(
            f"it computes with the tensor {argument.name}, which is no layer's weight or "
            "bias; write a constant as a Python number, or use the network's scales"
        )

    @property
    def input(self) -> Value:
        return self.value(next(iter(self.arguments.values())))


@dataclass
class Graph:
    reserved: set[str]  # the names that layers with weights may need
    layers: list[Layer] = field(default_factory=list)
    tensors: Tensors = field(default_factory=dict)
    used: set[str] = field(default_factory=set)  # by their names in the module
    names: set[str] = field(default_factory=lambda: {"input"})

    def _fresh_name(self, stem: str) -> str:
        name, number = stem, 1
        while name in self.names or name in self.reserved:
            number += 1
            name = f"{stem}_{number}"
        return name

    def _take_weights(self, call: Call, weights: dict[str, Any]) -> str:
        """Returns the name of their layer."""
        for stored in weights.values():
            if not isinstance(stored, Stored) or not stored.is_parameter:
                raise call.refusal("its weight and bias must be plain nn.Parameters")
            if stored.name in self.used:
                raise call.refusal(
                    f"{stored.name} is used twice, but layers cannot share a tensor; "
                    "give each use a layer of its own"
                )
            self.used.add(stored.name)
        first: str = weights["weight"].name
        name = first.removesuffix(".weight")
        if name == first or name in self.names:
            name = self._fresh_name("layer" if name == "weight" else name)
        for role, stored in weights.items():
            self.tensors[f"{name}.{role}"] = stored.tensor
            if stored.name != f"{name}.{role}":
                warnings.warn(f"{stored.name} is exported as {name}.{role}")
        return name

    def add(
        self, call: Call, kind: str, inputs: list[Value], /, **keys: object
    ) -> Value:
        """Adds a layer that has the call's shape, and its weight and bias if it has any."""
        weights = {
            role: call.arguments[role]
            for role in ("weight", "bias")
            if call.arguments.get(role) is not None
        }
        if list(weights) == ["bias"]:
            raise call.refusal("it has a bias but no weight")
        name = self._take_weights(call, weights) if weights else self._fresh_name(kind)
        layer: Layer = {"name": name, "type": kind}
        sources = [value.name for value in inputs]
        if sources != [self.layers[-1]["name"] if self.layers else "input"]:
            layer["inputs"] = sources
        self.layers.append(layer | keys)
        self.names.add(name)
        return Value(name, call.shape)
