"""What each of ATen's operations becomes in a description, or what to use in its place."""

import math
import re
from collections.abc import Callable
from typing import Any

import torch

from .graph import Call, Graph, Padded, Value

Rule = Callable[[Graph, Call], Value | Padded]
_RULES: dict[str, Rule] = {}

BATCH_NORM_ADVICE = (
    "batch norm depends on how samples are spread over ranks; use nn.GroupNorm, or "
    "nn.LayerNorm after a linear layer"
)
_ADVICE = {
    "batch_norm": BATCH_NORM_ADVICE,
    "dropout": "a network's adjoint runs forward again and must get the same values; replace "
    "it by nn.Identity() or set p=0, and regularise with the optimizer's weight_decay",
    "^upsample": 'use mode="nearest", perhaps with a convolution after it',
    "^submod": "a block under torch.no_grad or autocast cannot be traced; take it out",
    "^adaptive": "use nn.AvgPool or nn.MaxPool with a kernel_size",
    "softmax": "return the logits, and train with sherd.net.loss set to cross_entropy",
    "^(slice|select|narrow|split|chunk)": "a network cannot crop or select; pad its "
    "convolutions, and give each part a layer of its own",
}
_GENERAL_ADVICE = "it is none of the operations that docs/pytorch.md lists"


def _rule(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def _stem(call: Call) -> str:
    return re.sub(r"[123]d$", "", call.operation)


def convert(graph: Graph, call: Call) -> Value | Padded:
    if _stem(call) in _RULES:
        return _RULES[_stem(call)](graph, call)
    advice = (text for key, text in _ADVICE.items() if re.search(key, call.operation))
    raise call.refusal(next(advice, _GENERAL_ADVICE))


def _unless_usual(call: Call, **usual: object) -> dict[str, Any]:
    """Those of the named arguments that do not have their usual values."""
    given = {key: _shortest(call.arguments.get(key, usual[key])) for key in usual}
    return {key: value for key, value in given.items() if value != usual[key]}


def _shortest(value: Any) -> Any:
    """One number in place of a list that repeats it."""
    if not isinstance(value, list | tuple):
        return value
    return value[0] if len(set(value)) == 1 else list(value)


def _check_grid(call: Call, x: Value) -> None:
    dimensions = int(call.operation[-2])
    if len(x.shape) != dimensions + 2:
        raise call.refusal(
            f"its input has the shape {x.shape}, but needs samples, channels and "
            f"{dimensions} more"
        )


# ---- Layers with weights ----


@_rule("linear")
def _linear(graph: Graph, call: Call) -> Value:
    if len(call.input.shape) != 2:
        raise call.refusal(
            f"its input has the shape {call.input.shape}, but needs (samples, features); "
            "flatten it first, or use a convolution with kernel_size=1"
        )
    keys = {"bias": False} if call.arguments["bias"] is None else {}
    return graph.add(call, "linear", [call.input], out_features=call.shape[1], **keys)


def _padded(
    call: Call, source: Value | Padded, sides: list[tuple[int, int]], mode: str
) -> Padded:
    """Each dimension may have a mode of its own, as in a channel with walls."""
    if isinstance(source, Value):
        return Padded(source, sides, [mode] * len(sides))
    if any(any(old) and any(new) for old, new in zip(source.sides, sides)):
        raise call.refusal("its input is padded already; pad each dimension once")
    return Padded(
        source.value,
        [max(pair) for pair in zip(source.sides, sides)],
        [mode if any(new) else old for old, new in zip(source.modes, sides)],
    )


@_rule("pad", "constant_pad_nd")
def _pad(graph: Graph, call: Call) -> Value | Padded:
    source, cells = call.arguments["self"], list(call.arguments["pad"])
    x = source if isinstance(source, Padded) else call.input
    mode = call.arguments.get("mode", "constant")
    if not any(cells):
        return x
    if mode == "replicate" or call.arguments["value"]:
        raise call.refusal('the padding must be zeros, "circular" or "reflect"')
    cells += [0] * (2 * len(call.shape) - len(cells))
    if min(cells) < 0 or any(cells[-4:]):
        raise call.refusal("padding may only add cells to the grid")
    sides = [(cells[i], cells[i + 1]) for i in range(0, len(cells) - 4, 2)]
    return _padded(call, x, sides[::-1], "zeros" if mode == "constant" else mode)


def _padding_keys(call: Call, padded: Padded, kernel: list[int]) -> dict[str, Any]:
    """Padding that comes before a convolution is the same as its own."""
    own = call.arguments["padding"]
    if own == "same":
        raise call.refusal("its input is padded already; give its padding in numbers")
    cells = [0] if own == "valid" else list(own)
    cells *= len(kernel) // len(cells)
    padded = _padded(call, padded, [(count, count) for count in cells], "zeros")
    keys: dict[str, Any] = {"padding": _shortest([side[0] for side in padded.sides])}
    if any(before != after for before, after in padded.sides):
        dilation = list(call.arguments["dilation"]) * len(kernel)
        totals = [step * (size - 1) for size, step in zip(kernel, dilation)]
        same = [(total // 2, total - total // 2) for total in totals]
        if padded.sides != same or _shortest(call.arguments["stride"]) != 1:
            raise call.refusal('the padding must be equal on both sides, or be "same"')
        keys["padding"] = "same"
    mode = _shortest(padded.modes)
    return keys if mode == "zeros" else keys | {"padding_mode": mode}


@_rule("conv", "conv_transpose")
def _convolution(graph: Graph, call: Call) -> Value:
    source = call.arguments["input"]
    is_padded = isinstance(source, Padded) and _stem(call) == "conv"
    x = source.value if is_padded else call.input
    _check_grid(call, x)
    weight = call.arguments["weight"]
    kernel = list(getattr(weight, "tensor", weight).shape[2:])
    keys = {"out_channels": call.shape[1], "kernel_size": _shortest(kernel)}
    keys |= _unless_usual(
        call, stride=1, padding=0, output_padding=0, dilation=1, groups=1
    )
    if is_padded:
        keys |= _padding_keys(call, source, kernel)
    if call.arguments["bias"] is None:
        keys["bias"] = False
    return graph.add(call, _stem(call), [x], **keys)


@_rule("layer_norm", "rms_norm")
def _norm(graph: Graph, call: Call) -> Value:
    x, weight, eps = call.input, call.arguments["weight"], call.arguments["eps"]
    if len(x.shape) != 2 or len(call.arguments["normalized_shape"]) != 1:
        raise call.refusal(
            "it must act on (samples, features); on a grid, use nn.GroupNorm"
        )
    keys: dict[str, Any] = {}
    if weight is None and call.operation == "rms_norm":
        raise call.refusal("it needs a weight; set elementwise_affine=True")
    if weight is None:
        keys["elementwise_affine"] = False
    elif call.operation == "layer_norm" and call.arguments["bias"] is None:
        keys["bias"] = False
    if eps is None:  # PyTorch computes the 16-bit types in fp32
        dtype = getattr(weight, "tensor", torch.empty(0)).dtype
        eps = torch.finfo(torch.promote_types(dtype, torch.float32)).eps
    return graph.add(call, call.operation, [x], eps=eps, **keys)


@_rule("group_norm", "instance_norm")
def _group_norm(graph: Graph, call: Call) -> Value:
    arguments = call.arguments
    if arguments.get("running_mean") is not None:
        raise call.refusal("set track_running_stats=False")
    if arguments["weight"] is not None and arguments["bias"] is None:
        raise call.refusal("it needs both a weight and a bias, or neither")
    keys = _unless_usual(call, eps=1e-5)
    if arguments["weight"] is None:
        keys["affine"] = False
    groups = arguments.get("num_groups", call.shape[1])
    return graph.add(call, "group_norm", [call.input], num_groups=groups, **keys)


# ---- Changes of shape ----


@_rule("avg_pool", "max_pool")
def _pool(graph: Graph, call: Call) -> Value:
    _check_grid(call, call.input)
    if _unless_usual(call, dilation=1, divisor_override=None):
        raise call.refusal("a pool can have no dilation or divisor_override")
    kernel = _shortest(call.arguments["kernel_size"])
    keys = _unless_usual(call, padding=0, ceil_mode=False, count_include_pad=True)
    if call.arguments["stride"]:
        keys |= _unless_usual(call, stride=kernel)
    return graph.add(call, _stem(call), [call.input], kernel_size=kernel, **keys)


@_rule("upsample_nearest", "_upsample_nearest_exact")
def _upsample(graph: Graph, call: Call) -> Value:
    ratios = [new / old for old, new in zip(call.input.shape[2:], call.shape[2:])]
    factors = call.arguments.get("scale_factors") or ratios
    if not all(float(factor).is_integer() for factor in factors):
        raise call.refusal(f"it must grow by whole factors, not by {factors}")
    scale_factor = _shortest([int(factor) for factor in factors])
    return graph.add(call, "upsample", [call.input], scale_factor=scale_factor)


@_rule("cat", "concat", "concatenate")
def _concat(graph: Graph, call: Call) -> Value:
    inputs = [call.value(argument) for argument in call.arguments["tensors"]]
    if call.arguments["dim"] % len(call.shape) != 1:
        raise call.refusal("only channels can be joined, with dim=1")
    return inputs[0] if len(inputs) == 1 else graph.add(call, "concat", inputs)


@_rule("flatten", "view", "reshape")
def _flatten(graph: Graph, call: Call) -> Value:
    x = call.input
    if call.shape == x.shape:
        return x
    if call.shape != (x.shape[0], math.prod(x.shape[1:])):
        raise call.refusal(
            f"it turns {x.shape} into {call.shape}, but a network can only flatten to "
            "(samples, features)"
        )
    return graph.add(call, "flatten", [x], out_features=call.shape[1])


# ---- Elementwise ----


@_rule("clone", "contiguous", "alias", "to")
def _identity(graph: Graph, call: Call) -> Value:
    return call.input


@_rule("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
def _dropout(graph: Graph, call: Call) -> Value:
    if call.arguments["p"] != 0:
        raise call.refusal(_ADVICE["dropout"])
    return call.input


@_rule("relu", "leaky_relu", "elu", "gelu", "silu", "tanh", "sigmoid", "softplus")
def _activation(graph: Graph, call: Call) -> Value:
    if fixed := _unless_usual(call, threshold=20, scale=1, input_scale=1):
        raise call.refusal(f"its {next(iter(fixed))} must have the default value")
    if call.arguments.get("beta", 1) <= 0:
        raise call.refusal("its beta must be positive")
    keys = _unless_usual(call, negative_slope=0.01, alpha=1, approximate="none", beta=1)
    return graph.add(call, call.operation, [call.input], **keys)


def _affine(graph: Graph, call: Call, x: Value, scale: float, shift: float) -> Value:
    if not math.isfinite(scale) or not math.isfinite(shift):
        raise call.refusal("its constant is not finite")
    if scale == 1 and shift == 0:
        return x
    return graph.add(call, "affine", [x], scale=float(scale), shift=float(shift))


def _pair(graph: Graph, call: Call, kind: str, x: Value, y: Value) -> Value:
    if x.shape != y.shape:
        raise call.refusal(
            f"its operands have the shapes {x.shape} and {y.shape}, but must have the same"
        )
    return graph.add(call, kind, [x, y])


@_rule("add", "sub", "subtract", "rsub")
def _sum(graph: Graph, call: Call) -> Value:
    x, other, alpha = call.input, call.arguments["other"], call.arguments["alpha"]
    if isinstance(other, int | float):
        if call.operation == "rsub":
            return _affine(graph, call, x, -alpha, other)
        sign = 1 if call.operation == "add" else -1
        return _affine(graph, call, x, 1, sign * alpha * other)
    y = call.value(other)
    if call.operation == "rsub":
        x, y = y, x
    if x.shape == y.shape:
        y = _affine(graph, call, y, alpha, 0)
    return _pair(graph, call, "add" if call.operation == "add" else "subtract", x, y)


@_rule("mul", "multiply")
def _product(graph: Graph, call: Call) -> Value:
    other = call.arguments["other"]
    if isinstance(other, int | float):
        return _affine(graph, call, call.input, other, 0)
    return _pair(graph, call, "multiply", call.input, call.value(other))


@_rule("div", "divide", "true_divide")
def _quotient(graph: Graph, call: Call) -> Value:
    other = call.arguments["other"]
    is_number = isinstance(other, int | float) and other != 0
    if not is_number or call.arguments.get("rounding_mode"):
        raise call.refusal("a network can only divide by a Python number other than 0")
    return _affine(graph, call, call.input, 1 / other, 0)


@_rule("neg", "negative")
def _negative(graph: Graph, call: Call) -> Value:
    return _affine(graph, call, call.input, -1, 0)


@_rule("pow", "square")
def _square(graph: Graph, call: Call) -> Value:
    if call.arguments.get("exponent", 2) != 2:
        raise call.refusal("the only power is the square")
    return _pair(graph, call, "multiply", call.input, call.input)
