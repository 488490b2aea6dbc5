"""Rewrites recorded.json with PyTorch's results in fp64. Needs torch.

The inputs are not stored: `drawn` gives what its namesake in trial.c does.
"""

import json
import math
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

Results = dict[str, Tensor]

EPSILON, FACTOR, PARAMETER, DELTA = 2**-7, 0.75, 0.375, 1.25


def random_bits(name: str, count: int) -> Iterator[int]:
    state = 0
    for letter in name.encode():
        state = state * 31 + letter
    for _ in range(count):
        state = (state * 6364136223846793005 + 1442695040888963407) % 2**64
        mixed = (state ^ state >> 32) * 0xD6E8FEB86659FD93 % 2**64
        yield mixed ^ mixed >> 32


def drawn(name: str, *shape: int, scale: float = 1) -> Tensor:
    values = [(bits >> 56) / 64 - 2 for bits in random_bits(name, math.prod(shape))]
    tensor = scale * torch.tensor(values, dtype=torch.float64).reshape(shape)
    return tensor.requires_grad_()


def drawn_ids(name: str, count: int, limit: int) -> Tensor:
    return torch.tensor([bits % limit for bits in random_bits(name, count)])


def with_gradients(y: Tensor, **inputs: Tensor) -> Results:
    slopes = torch.autograd.grad(y, list(inputs.values()), drawn("dy", *y.shape))
    return {"y": y} | {f"d{n}": slope for n, slope in zip(inputs, slopes, strict=True)}


def linear() -> dict[str, Results]:
    """A product's operands are always called a and b, whichever pass it serves."""
    x, weights = drawn("a", 5, 19), drawn("b", 7, 19)
    y = functional.linear(x, weights, drawn("bias", 7))
    (dx,) = torch.autograd.grad(y, x, drawn("a", 5, 7))
    (dweights,) = torch.autograd.grad(
        functional.linear(drawn("b", 5, 19), weights), weights, drawn("a", 5, 7)
    )
    return {
        "sum": {"y": drawn("a", 37) + drawn("b", 37)},
        "linear": {"c": y + drawn("base", 5, 7)},
        "linear's inputs": {"c": dx},
        "linear's weights": {"c": dweights},
        "column sums": {"sums": drawn("old", 37) + drawn("x", 11, 37).sum(0)},
    }


def embedding() -> Results:
    table = drawn("table", 9, 7)
    y = functional.embedding(drawn_ids("ids", 13, 9), table) + drawn("base", 13, 7)
    return with_gradients(y, table=table)


def layer_norm() -> Results:
    x, gain, bias = drawn("x", 3, 37), drawn("gain", 37), drawn("bias", 37)
    y, mean, reciprocal = torch.native_layer_norm(x, [37], gain, bias, EPSILON)
    results = with_gradients(y, x=x, gain=gain, bias=bias)
    results["dx"] = results["dx"] + drawn("base", 3, 37)
    return results | {"moments": torch.cat([mean, reciprocal], 1)}


def rms_norm() -> Results:
    x, gain = drawn("x", 3, 37), drawn("gain", 37)
    results = with_gradients(
        functional.rms_norm(x, [37], gain, EPSILON), x=x, gain=gain
    )
    reciprocal = (x.square().mean(1) + EPSILON).rsqrt()
    return results | {"moments": torch.stack([0 * reciprocal, reciprocal], 1)}


def activations() -> dict[str, Results]:
    functions: dict[str, Callable[[Tensor], Tensor]] = {
        "relu": functional.relu,
        "gelu": lambda x: functional.gelu(x, approximate="tanh"),
        "silu": functional.silu,
        "tanh": torch.tanh,
        "exact gelu": functional.gelu,
        "sigmoid": torch.sigmoid,
        "leaky relu": nn.LeakyReLU(PARAMETER),
        "elu": nn.ELU(PARAMETER),
        "softplus": nn.Softplus(PARAMETER),
    }
    x, factor = drawn("x", 37, scale=2), drawn("factor", 37)
    cases = {}
    for name, function in functions.items():
        cases[f"{name} alone"] = with_gradients(function(x), x=x)
        cases[f"{name} gated"] = with_gradients(
            function(x) * factor, x=x, factor=factor
        )
    return cases


def rotation() -> Results:
    x, table = drawn("x", 2, 5, 3, 6), drawn("table", 5, 1, 6, scale=0.5)
    turned = torch.complex(*x.chunk(2, -1)) * torch.complex(*table.chunk(2, -1))
    return with_gradients(torch.cat([turned.real, turned.imag], -1), x=x)


def attention(
    samples: int, length: int, heads: int, groups: int, depth: int
) -> Results:
    q = drawn("q", samples, length, heads, depth)
    k, v = (drawn(name, samples, length, groups, depth) for name in "kv")
    queries, keys, values = (t.transpose(1, 2) for t in (q, k, v))
    y = functional.scaled_dot_product_attention(
        queries, keys, values, is_causal=True, enable_gqa=True
    )
    scores = queries @ keys.repeat_interleave(heads // groups, 1).mT / math.sqrt(depth)
    later = torch.ones(length, length, dtype=torch.bool).triu(1)
    log_sums = scores.masked_fill(later, -math.inf).logsumexp(-1)
    return with_gradients(y.transpose(1, 2), q=q, k=k, v=v) | {"log_sums": log_sums}


def losses() -> dict[str, Results]:
    logits, labels = drawn("logits", 6, 37, scale=2), drawn_ids("labels", 6, 37)
    labels[4] = -100
    entropy = functional.cross_entropy(logits, labels, reduction="none")
    (slopes,) = torch.autograd.grad(FACTOR * entropy.sum(), logits)
    return {"logits": {"losses": entropy, "slopes": slopes}}


def through(
    layer: nn.Module, *shape: int, base: bool = False, ties: bool = False
) -> Results:
    x = drawn("x", *shape)
    if ties:
        x = x.detach().floor().requires_grad_()
    names = {
        "weight": "gain" if isinstance(layer, nn.GroupNorm) else "weights",
        "bias": "bias",
    }
    weights = {n: drawn(names[n], *w.shape) for n, w in layer.named_parameters()}
    y = torch.func.functional_call(layer, weights, (x,))
    results = with_gradients(y, x=x, **{names[n]: w for n, w in weights.items()})
    if base:
        results["dx"] = results["dx"] + drawn("base", *shape)
    return results


def convolutions() -> dict[str, Results]:
    circular = nn.Conv2d(2, 3, 3, (1, 2), (3, 2), (1, 2), padding_mode="circular")
    reflected = nn.Conv3d(2, 1, (3, 2, 3), (1, 2, 1), (1, 2, 1), padding_mode="reflect")
    transposed1d = nn.ConvTranspose1d(3, 2, 3, 1, 1, 2, dilation=3)
    transposed2d = nn.ConvTranspose2d(
        4, 2, (3, 2), (2, 3), (1, 0), (1, 0), 2, dilation=(1, 2)
    )
    transposed3d = nn.ConvTranspose3d(
        3, 1, (2, 3, 3), (2, 1, 4), (0, 0, 1), dilation=(1, 1, 2)
    )
    return {
        "conv1d": through(nn.Conv1d(3, 5, 3, 1, 1), 2, 3, 11, base=True),
        "conv2d": through(
            nn.Conv2d(4, 6, (3, 2), (2, 1), (1, 2), (1, 3), 2), 1, 4, 7, 5
        ),
        "conv3d": through(
            nn.Conv3d(2, 3, (2, 3, 2), (1, 2, 3), (0, 1, 0)), 1, 2, 3, 4, 5
        ),
        "circular": through(circular, 1, 2, 3, 7, base=True),
        "reflected": through(reflected, 1, 2, 2, 3, 5),
        "same": through(nn.Conv2d(3, 3, (2, 4), 1, "same", groups=3), 1, 3, 3, 7),
        "transposed1d": through(transposed1d, 2, 3, 5),
        "transposed2d": through(transposed2d, 1, 4, 3, 3, base=True),
        "transposed3d": through(transposed3d, 1, 3, 2, 1, 3),
    }


def fields() -> dict[str, Results]:
    a, b, base = (drawn(name, 3, 7) for name in ("a", "b", "base"))
    flat, deep = ((2, 3), 2, (0, 1)), ((2, 3, 3), (2, 2, 1), (0, 1, 1))
    pools = {
        "max": (nn.MaxPool2d(*flat), nn.MaxPool3d(*deep, ceil_mode=True)),
        "average": (nn.AvgPool2d(*flat), nn.AvgPool3d(*deep, True)),
        "average inside": (
            nn.AvgPool2d(*flat, False, False),
            nn.AvgPool3d(*deep, True, False),
        ),
    }
    cases = {
        "difference": {"y": base - a},
        "scaled product": {"y": 0.3 * a * b - 0.7},
        "max dilated": through(nn.MaxPool1d(3, 2, 1, 3), 1, 2, 11),
        "nearest by factors": through(
            nn.Upsample(scale_factor=(2, 3)), 1, 2, 2, 3, base=True
        ),
        "nearest to a size": through(nn.Upsample((3, 3, 7)), 1, 1, 2, 5, 3),
        "group norm": through(nn.GroupNorm(2, 6, EPSILON), 2, 6, 5, base=True),
        "group norm without weights": through(
            nn.GroupNorm(3, 3, EPSILON, False), 1, 3, 7
        ),
    }
    for name, (in_2d, in_3d) in pools.items():
        cases[f"{name} 2d"] = through(in_2d, 1, 2, 5, 7, base=True, ties=True)
        cases[f"{name} 3d, rounded up"] = through(in_3d, 1, 1, 3, 4, 5)
    return cases


def scores(masked: bool) -> dict[str, Results]:
    x = drawn("outputs", 2, 3, 5, scale=2)
    targets = drawn("targets", 2, 3, 5, scale=0.25).abs().detach()
    weights = drawn("weights", 2, 3, 5).relu() if masked else torch.ones_like(x)
    if not masked:
        with torch.no_grad():
            x[0, 0, 0] = targets[0, 0, 0] = 0.25
    terms = {
        "mse": weights * nn.MSELoss(reduction="none")(x, targets),
        "mae": weights * nn.L1Loss(reduction="none")(x, targets),
        "huber": weights * nn.HuberLoss("none", DELTA)(x, targets),
        "cross_entropy": nn.CrossEntropyLoss(reduction="none")(x, weights * targets),
    }
    return {
        f"{name} {'masked' if masked else 'score'}": {
            "totals": torch.stack([term.sum(), weights.mean() * term.numel()]),
            "slopes": torch.autograd.grad(FACTOR * term.sum(), x)[0],
        }
        for name, term in terms.items()
    }


def main() -> None:
    cases = linear() | activations() | losses() | convolutions() | fields()
    cases |= scores(masked=False) | scores(masked=True)
    cases |= {
        "embedding": embedding(),
        "layer norm": layer_norm(),
        "RMS norm": rms_norm(),
        "rotation": rotation(),
        "attention": attention(2, 5, 3, 3, 5),
        "grouped attention": attention(2, 7, 4, 2, 6),
        "attention that cuDNN takes": attention(1, 5, 2, 1, 8),
    }
    lines = [f'"made with": "torch {torch.__version__}"']
    for case, results in cases.items():
        rounded = {
            name: [float(f"{value:.13g}") for value in tensor.flatten().tolist()]
            for name, tensor in results.items()
        }
        lines.append(
            f"{json.dumps(case)}: {json.dumps(rounded, separators=(',', ':'))}"
        )
    body = ",\n".join(lines)
    Path(__file__).with_name("recorded.json").write_text(f"{{\n{body}\n}}\n")


if __name__ == "__main__":
    main()
