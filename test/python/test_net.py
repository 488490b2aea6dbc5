"""sherd.export_net and sherd.load_net against PyTorch and, where it is built, the C library.

The command is build/sherd, or what SHERD_COMMAND names.
"""

import copy
import json
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest
import sherd
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import nn

COMMAND = Path(
    os.environ.get("SHERD_COMMAND", Path(__file__).parents[2] / "build/sherd")
)
needs_command = pytest.mark.skipif(not COMMAND.exists(), reason=f"no {COMMAND}")
pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")
torch.manual_seed(0)


class Function(nn.Module):
    """Computes function(self, x), with the given modules or parameters."""

    def __init__(self, function: Callable[..., object], **parts: object) -> None:
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x: torch.Tensor) -> object:
        return self.function(self, x)


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.enter = nn.Sequential(
            nn.Conv2d(2, 4, 3, padding=1, padding_mode="circular"),
            nn.GroupNorm(2, 4),
            nn.ReLU(inplace=True),
        )
        self.middle = nn.Conv2d(4, 6, 3, padding="same")
        self.up = nn.ConvTranspose2d(6, 4, 2, stride=2)
        self.leave = nn.Conv2d(14, 2, 1, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skip = self.enter(x)
        low = F.gelu(self.middle(F.max_pool2d(skip, 2)))
        wide = F.interpolate(low, size=skip.shape[2:])
        y = self.leave(torch.cat([self.up(low), skip, wide], dim=1))
        y += x
        return y


def functional_activations(m: Function, x: torch.Tensor) -> torch.Tensor:
    x = m.a(x)
    parts = [F.relu(x), F.leaky_relu(x, 0.3), F.elu(x, 0.7), F.silu(x), x.tanh()]
    parts += [F.gelu(x, approximate="tanh"), torch.sigmoid(x), F.softplus(x, beta=3)]
    return torch.concat(parts, -1)


def arithmetic(m: Function, x: torch.Tensor) -> torch.Tensor:
    y = m.a(x)
    z = (1 - y) * (y / 3 + 2) - torch.add(x, y, alpha=0.5) + (-y) ** 2
    return torch.rsub(z.clone().mul_(2).sub_(1.5), x).contiguous().to(x.dtype)


def functional_layers(m: Function, x: torch.Tensor) -> torch.Tensor:
    x = F.conv1d(F.pad(x, (2, 2), "reflect"), m.a.weight, m.a.bias, 2, dilation=2)
    x = F.avg_pool1d(F.group_norm(x, 1, m.b.weight, m.b.bias, 1e-3), 2)
    x = F.linear(x.view(x.size(0), -1), m.c.weight)
    return F.dropout(F.layer_norm(x, (3,)), 0.0)


MODULES = {
    "unet": (UNet(), (2, 8, 6)),
    "activations": (
        nn.Sequential(
            *(nn.Linear(3, 5), nn.LayerNorm(5), nn.LeakyReLU(), nn.ELU(), nn.GELU()),
            *(nn.RMSNorm(5), nn.SiLU(), nn.Tanh(), nn.LayerNorm(5, 0.1, bias=False)),
            *(nn.Sigmoid(), nn.Softplus(), nn.Identity()),
        ),
        (3,),
    ),
    "functional activations": (
        Function(functional_activations, a=nn.Linear(3, 4)),
        (3,),
    ),
    "arithmetic": (Function(arithmetic, a=nn.Linear(3, 3)), (3,)),
    "functional layers": (
        Function(
            functional_layers,
            a=nn.Conv1d(2, 3, 3),
            b=nn.GroupNorm(1, 3),
            c=nn.Linear(6, 3, bias=False),
        ),
        (2, 8),
    ),
    "line": (
        nn.Sequential(
            nn.Conv1d(2, 4, 4, padding="same", padding_mode="circular", groups=2),
            nn.MaxPool1d(3, 2, 1, ceil_mode=True),
            nn.InstanceNorm1d(4),
            nn.ConvTranspose1d(4, 2, 3, 2, 1, 1, groups=2, dilation=2),
            nn.Upsample(scale_factor=3, mode="nearest-exact"),
        ),
        (2, 10),
    ),
    "plane": (
        nn.Sequential(
            nn.ZeroPad2d((2, 2, 1, 1)),
            nn.Conv2d(1, 2, (3, 5), stride=(1, 2)),
            nn.AvgPool2d((3, 2), 1, (1, 0), count_include_pad=False),
            nn.Conv2d(2, 2, 2, padding="same"),
            nn.Flatten(),
            nn.Linear(30, 2),
        ),
        (1, 5, 7),
    ),
    "channel": (
        nn.Sequential(
            nn.CircularPad2d((1, 1, 0, 0)),
            nn.Conv2d(1, 2, 3, padding=(1, 0)),
            nn.ReflectionPad2d((0, 0, 0, 1)),
            nn.CircularPad2d((1, 1, 0, 0)),
            nn.Conv2d(2, 1, (2, 3)),
        ),
        (1, 4, 5),
    ),
    "volume": (
        nn.Sequential(
            nn.Conv3d(1, 2, (1, 3, 3), padding=(0, 1, 1), padding_mode="reflect"),
            nn.AvgPool3d((1, 2, 2)),
            nn.Upsample(scale_factor=(2, 1, 2)),
            nn.MaxPool3d(2),
            nn.ConvTranspose3d(2, 1, (1, 2, 3)),
        ),
        (1, 3, 4, 6),
    ),
}


def example_of(name: str) -> tuple[nn.Module, torch.Tensor]:
    """In fp64, and with gains and biases that are not 1 and 0."""
    module = copy.deepcopy(MODULES[name][0]).double()
    for tensor in module.parameters():
        tensor.data += 0.3 * torch.randn_like(tensor)
    return module, torch.randn(3, *MODULES[name][1], dtype=torch.float64)


def run_command(folder: Path, arguments: str, **arrays: torch.Tensor) -> str:
    for name, values in arrays.items():
        np.save(folder / name, values.detach().numpy())
    command = [COMMAND, *arguments.split(), "--inputs=x.npy", "--targets=y.npy"]
    return subprocess.check_output(command, cwd=folder, text=True)


@pytest.mark.parametrize("name", MODULES)
def test_a_module_comes_back_with_its_names_values_and_gradients(name, tmp_path):
    module, x = example_of(name)
    sherd.export_net(module, x[:1], tmp_path)
    loaded = copy.deepcopy(sherd.load_net(tmp_path))
    torch.testing.assert_close(loaded.state_dict(), module.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(loaded(x), module(x), rtol=0, atol=1e-13)
    for net in loaded, module:
        net(x).sin().sum().backward()
    gradients = [{k: p.grad for k, p in n.named_parameters()} for n in (loaded, module)]
    torch.testing.assert_close(*gradients, rtol=0, atol=1e-11)


@needs_command
@pytest.mark.parametrize("name", MODULES)
def test_the_library_takes_the_step_that_pytorch_does(name, tmp_path):
    module, x = example_of(name)
    y = torch.randn_like(module(x))
    sherd.export_net(module, x, tmp_path / "net")
    config = {"train_batch_size": 3, "gradient_clipping": 0, "sherd": {"fp64": True}}
    config["optimizer"] = {"type": "SGD", "params": {"lr": 0.1}}
    (tmp_path / "ds.json").write_text(json.dumps(config))
    run_command(tmp_path, "train --model net --config ds.json --export out", x=x, y=y)
    F.mse_loss(module(x), y).backward()
    torch.optim.SGD(module.parameters(), 0.1).step()
    trained = sherd.load_net(tmp_path / "out").state_dict()
    torch.testing.assert_close(trained, module.state_dict(), rtol=0, atol=1e-10)


@needs_command
@pytest.mark.parametrize(
    "model",
    [
        "--model net --scales fit",
        "--widths 3,3,5,2 --set sherd.mlp.layer_norm=true --set sherd.mlp.residual=true",
    ],
)
def test_a_trained_network_applies_its_scales(model, tmp_path):
    x, y = 280 + 9 * torch.randn(20, 3), 1e-4 * torch.randn(20, 2) + 1e-3
    sherd.export_net(nn.Sequential(nn.Linear(3, 2)), x, tmp_path / "net")
    run_command(tmp_path, f"train {model} --export out", x=x, y=y)
    loss = json.loads(run_command(tmp_path, "evaluate --model out --json"))["loss"]
    errors = (sherd.load_net(tmp_path / "out")(x) - y) / y.std(0, correction=0)
    assert errors.square().mean().item() == pytest.approx(loss, rel=1e-4)


def test_the_description_is_what_a_person_would_write(tmp_path):
    sherd.export_net(UNet(), torch.zeros(1, 2, 4, 4), tmp_path / "a/b")
    lines = (tmp_path / "a/b/config.json").read_text().splitlines()
    assert lines[2] == '  "input": {"channels": 2, "dimensions": 2},'
    assert lines[4] == (
        '    {"name": "enter.0", "type": "conv", "out_channels": 4, "kernel_size": 3, '
        '"padding": 1, "padding_mode": "circular"},'
    )
    assert sherd.load_net(tmp_path / "a/b")(torch.ones(5, 2, 6, 8)).shape == (
        5,
        2,
        6,
        8,
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_the_type_is_kept(dtype, tmp_path):
    module, x = example_of("activations")
    sherd.export_net(module.to(dtype), x.to(dtype), tmp_path)
    assert {t.dtype for t in sherd.load_net(tmp_path).parameters()} == {dtype}


def after_conv(function: Callable[..., object], **parts: object) -> Function:
    return Function(lambda m, x: function(m, m.a(x)), a=nn.Conv1d(2, 2, 1), **parts)


def through_a_view(m: Function, x: torch.Tensor) -> torch.Tensor:
    x.view(-1).mul_(2)
    return x


def with_a_wall(m: Function, x: torch.Tensor) -> torch.Tensor:
    x[..., 0] = 0
    return x


def with_a_clipped_part(m: Function, x: torch.Tensor) -> torch.Tensor:
    x[:, 0].clamp_(-1e9, 1e9)
    return x


class Reversal(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.clone())
    backward = staticmethod(lambda _, gradient: -gradient)


def with_a_buffer() -> nn.Module:
    module = after_conv(lambda m, x: F.conv1d(x, m.stencil))
    module.register_buffer("stencil", torch.ones(1, 2, 3))
    return module


REFUSED = [
    (
        nn.Sequential(nn.Sequential(nn.BatchNorm1d(2))),
        r'"0.0" \(BatchNorm1d\).*GroupNorm',
    ),
    (after_conv(lambda m, x: F.batch_norm(x, None, None, training=True)), "GroupNorm"),
    (nn.Sequential(nn.ReLU(), nn.Dropout()), r'dropout in "1" \(Dropout\).*Identity'),
    (nn.Sequential(nn.Dropout1d()).eval(), "dropout.*weight_decay"),
    (after_conv(lambda m, x: x.sin()), r"sin in the module's forward"),
    (after_conv(lambda m, x: m.b(x), b=nn.Mish()), r'mish in "b" \(Mish\)'),
    (after_conv(lambda m, x: m.a(x)), "a.weight is used twice"),
    (after_conv(lambda m, x: x * m.g, g=nn.Parameter(torch.ones(4))), "the tensor g"),
    (with_a_buffer(), "plain nn.Parameters"),
    (after_conv(lambda m, x: x + F.avg_pool1d(x, 4)), "must have the same"),
    (after_conv(lambda m, x: x / x), "only divide by"),
    (after_conv(lambda m, x: x[..., 1:]), "cannot crop"),
    (after_conv(lambda m, x: x.detach()), "detach"),
    (after_conv(lambda m, x: x.double()), "one type"),
    (after_conv(lambda m, x: x.view(-1, 4)), "only flatten"),
    (after_conv(lambda m, x: torch.cat([x, x], 2)), "dim=1"),
    (after_conv(lambda m, x: (x, x)), "one output"),
    (after_conv(lambda m, x: x if x.sum() > 0 else -x), "cannot trace"),
    (after_conv(lambda m, x: F.pad(x, (1, 1))), "may follow pad"),
    (after_conv(through_a_view), "mul_ in the module's forward.*through a slice"),
    (after_conv(with_a_wall), "in place, through a slice"),
    (after_conv(with_a_clipped_part), "clamp_.*through a slice"),
    (after_conv(lambda m, x: Reversal.apply(x)), "module's gradients"),
    (nn.Softplus(beta=-1), "beta must be positive"),
    (nn.Tanh(), "no weights"),
    (nn.Sequential(nn.Linear(4, 2)), "kernel_size=1"),
    (nn.Sequential(nn.LayerNorm(4)), "GroupNorm"),
    (nn.Sequential(nn.Conv2d(3, 1, 1)), "needs samples, channels and 2 more"),
    (nn.Conv1d(2, 2, 3, padding=1, padding_mode="replicate"), "circular"),
    (nn.Sequential(nn.ZeroPad1d((1, 0)), nn.Conv1d(2, 2, 2)), "equal on both sides"),
    (nn.Upsample(scale_factor=2, mode="linear"), "nearest"),
    (nn.Upsample(scale_factor=2.1), "whole factors"),
    (nn.MaxPool1d(2, dilation=2), "dilation"),
    (nn.Softplus(threshold=5), "threshold"),
    (nn.Softmax(1), "logits"),
    (nn.Identity(), "does nothing"),
    (nn.Conv1d(2, 2, 1).double(), "but the example is torch.float32"),
]


@pytest.mark.parametrize(("module", "words"), REFUSED, ids=[r[1] for r in REFUSED])
def test_what_sherd_lacks_is_refused(module, words, tmp_path):
    with pytest.raises(sherd.ExportError, match=words):
        sherd.export_net(module, torch.zeros(3, 2, 4), tmp_path / "net")
    assert not (tmp_path / "net").exists()


def test_tensors_that_change_are_reported(tmp_path):
    module = Function(
        lambda m, x: m.input(F.linear(x, m.w)),
        w=nn.Parameter(torch.ones(2, 3), requires_grad=False),
        input=nn.Linear(2, 1, bias=False),
        spare=nn.Linear(1, 1, bias=False),
    )
    with pytest.warns(UserWarning) as caught:
        sherd.export_net(module, torch.ones(1, 3), tmp_path)
    text = "\n".join(str(warning.message) for warning in caught)
    assert "w is exported as w.weight" in text and "w will be trained" in text
    assert "does not use spare.weight" in text
    assert set(load_file(tmp_path / "model.safetensors")) == {
        "w.weight",
        "input_2.weight",
    }


def test_only_a_network_is_replaced(tmp_path):
    for width in 1, 2:
        sherd.export_net(nn.Sequential(nn.Linear(1, width)), torch.ones(1, 1), tmp_path)
    assert sherd.load_net(tmp_path)(torch.ones(1, 1)).shape == (1, 2)
    write_description(tmp_path, [], loss="mse")
    with pytest.raises(FileExistsError, match="trained"):
        sherd.export_net(nn.Sequential(nn.Linear(1, 1)), torch.ones(1, 1), tmp_path)
    (tmp_path / "config.json").write_text('{"model_type": "llama"}')
    with pytest.raises(FileExistsError):
        sherd.export_net(nn.Sequential(nn.Linear(1, 1)), torch.ones(1, 1), tmp_path)
    with pytest.raises(ValueError, match="llama"):
        sherd.load_net(tmp_path)


def write_description(folder: Path, layers: list[dict], **keys: object) -> None:
    description = {"model_type": "sherd-net", "input": {"channels": 1, "dimensions": 1}}
    (folder / "config.json").write_text(
        json.dumps(description | keys | {"layers": layers}), encoding="utf-8-sig"
    )


def test_a_written_description_has_its_order_scales_and_split_weights(tmp_path):
    layers = [
        {"name": "b", "type": "affine", "shift": 1, "inputs": ["train"]},
        {
            "name": "train",
            "type": "conv",
            "out_channels": 1,
            "kernel_size": 1.0,
            "inputs": ["input"],
        },
        {"type": "concat", "inputs": ["b", "train"]},
    ]
    write_description(
        tmp_path, layers, input_mean=[1], input_deviation=[2], output_mean=[0, 100]
    )
    files = {"train.weight": "one", "train.bias": "two"}
    save_file({"train.weight": torch.full((1, 1, 1), 3.0)}, tmp_path / "one")
    save_file({"train.bias": torch.tensor([4.0])}, tmp_path / "two")
    (tmp_path / "model.safetensors.index.json").write_text(
        json.dumps({"weight_map": files})
    )
    x = torch.tensor([[[1.0, 5.0]]], dtype=torch.float64)
    assert sherd.load_net(tmp_path)(x).tolist() == [[[5, 11], [104, 110]]]
    assert sherd.load_net(tmp_path / "config.json")(x).shape == (1, 2, 2)


@pytest.mark.parametrize(
    ("layers", "words"),
    [
        ([{"name": "a", "type": "convv"}], "layer a.*convv"),
        ([{"type": "elu", "alfa": 1}], "layer number 1.*alfa"),
        ([{"type": "relu", "inputs": ["b"]}], "'b', which is no layer"),
        ([{"name": "a", "type": "relu", "inputs": ["a"]}], "cycle"),
        ([{"type": "relu"}], "spare"),
    ],
)
def test_a_bad_description_is_refused(layers, words, tmp_path):
    write_description(tmp_path, layers)
    save_file({"spare": torch.ones(1)}, tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match=words):
        sherd.load_net(tmp_path)


def test_mpi_is_left_alone(tmp_path):
    program = """
import sys, torch, sherd
sherd.export_net(torch.nn.Sequential(torch.nn.Linear(1, 1)), torch.ones(1, 1), sys.argv[1])
sherd.load_net(sys.argv[1])
assert "mpi4py" not in sys.modules and "libsherd" not in open("/proc/self/maps").read()
"""
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True)
