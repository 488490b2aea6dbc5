"""Rewrites field_data/: the same numbers as NumPy and xarray write them, and PyTorch's losses on them.

Needs torch, xarray, netCDF4 and the package in python/.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import sherd
import torch
import xarray as xr
from torch import nn

DATA = Path(__file__).parent / "field_data"
SIZES = {"time": 7, "level": 2, "y": 3, "x": 4, "x_edge": 4}
BATCH, EPOCHS, RATE = 5, 2, 0.1
RANDOM = np.random.default_rng(0)


def field(*dims: str, mean: float = 0) -> xr.DataArray:
    """Multiples of 1/8, which every packing below holds exactly."""
    values = RANDOM.integers(-100, 100, [SIZES[dim] for dim in dims]) / 8 + mean
    return xr.DataArray(values, dims=dims)


def make_dataset() -> xr.Dataset:
    grid = ("time", "y", "x")
    data = xr.Dataset(coords={"time": np.arange(SIZES["time"])})
    data["u"], data["t"] = field(*grid), field("time", "level", "y", "x", mean=280)
    data["depth"], data["a"] = field("y", "x", mean=50), field(*grid, mean=-40)
    data["b"] = field(*grid)
    for name in "u", "a", "b":
        data[name][:, 0, 1:3] = np.nan  # land
    data["a"][3] = np.nan
    return data


def write_netcdf(data: xr.Dataset) -> None:
    packed = {"dtype": "int16", "scale_factor": 0.125}
    byte = {"dtype": "int8", "_Unsigned": "true", "scale_factor": 0.125}
    encoding = {
        "u": packed | {"_FillValue": -32767},
        "t": packed | {"add_offset": 280.0, "_FillValue": 9999},
        "a": byte | {"add_offset": -53.0, "_FillValue": -1},
        "b": {"dtype": "float32", "missing_value": -999.9, "_FillValue": None},
    }
    data.to_netcdf(DATA / "classic.nc", format="NETCDF3_CLASSIC", encoding=encoding)

    other = data.transpose("x", "time", "y", ...)
    other["t"] = data["t"].transpose("level", "y", "time", "x")
    other["staggered"] = field("time", "y", "x_edge")
    other["rounded"] = field("time", "x") * np.pi
    other["words"] = ("time", ["word"] * SIZES["time"])
    single = {"scale_factor": np.float32(0.01), "add_offset": np.float32(0.3)}
    encoding = {
        "u": encoding["u"] | {"zlib": True},
        "b": {"dtype": "float32", "_FillValue": 1e20},
        "rounded": {"dtype": "int16", "_FillValue": 9999} | single,
    }
    other.to_netcdf(DATA / "netcdf4.nc", format="NETCDF4", encoding=encoding)
    data["b"][::-1].to_netcdf(DATA / "reversed.nc", format="NETCDF3_64BIT")
    small = data["u"][:1].fillna(0)
    for name, x in ("east", [0, 90, 180, 270]), ("both", [-180, -90, 0, 90]):
        placed = small.assign_coords(x=x, y=[1, 2, 3])
        placed.to_netcdf(DATA / f"{name}.nc", format="NETCDF3_CLASSIC")
    renamed = small.rename(y="lat").assign_coords(lat=[3, 2, 1])
    renamed.to_netcdf(DATA / "southward.nc", format="NETCDF3_CLASSIC")
    gaps = data["u"][:1].fillna(-32767).astype("int16").assign_attrs(scale_factor=0.5)
    gaps.to_netcdf(DATA / "unmarked.nc", format="NETCDF3_CLASSIC")
    np.save(DATA / "rounded.npy", xr.load_dataset(DATA / "netcdf4.nc")["rounded"])


def losses(module: nn.Module, x: Any, y: Any) -> dict[str, Any]:
    def scaled(values: Any) -> torch.Tensor:
        mean = np.nanmean(values, (0, 2, 3), keepdims=True)
        return torch.tensor(
            (values - mean) / np.nanstd(values, (0, 2, 3), keepdims=True)
        )

    def loss(inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        errors = module(inputs.nan_to_num(0)) - targets
        return errors[~targets.isnan()].square().mean()

    record: dict[str, Any] = {"targets": int((~np.isnan(y)).sum()), "steps": []}
    record["unscaled_loss"] = loss(torch.tensor(x), torch.tensor(y)).item()
    inputs, targets = scaled(x), scaled(y)
    optimizer = torch.optim.SGD(module.parameters(), RATE)
    for batch in torch.arange(len(x)).repeat(EPOCHS).split(BATCH):
        optimizer.zero_grad()
        value = loss(inputs[batch], targets[batch])
        value.backward()
        optimizer.step()
        record["steps"].append(value.item())
    return record | {"final_loss": loss(inputs, targets).item()}


def main() -> None:
    torch.manual_seed(0)
    convolutions = (
        nn.Conv2d(4, 3, 3, padding=1),
        nn.Conv2d(3, 2, (1, 3), padding=(0, 1)),
    )
    module = nn.Sequential(convolutions[0], nn.Tanh(), convolutions[1]).double()
    data = make_dataset()
    depth = np.broadcast_to(data["depth"], data["u"].shape)
    x = np.stack([data["u"], data["t"][:, 0], data["t"][:, 1], depth], 1)
    y = np.stack([data["a"], data["b"]], 1)
    sherd.export_net(module, torch.tensor(x), DATA / "net")
    np.save(DATA / "inputs.npy", x.astype(">f4"))
    np.save(DATA / "targets.npy", y.astype(np.float16))
    write_netcdf(data)
    (DATA / "expected.json").write_text(json.dumps(losses(module, x, y)) + "\n")


if __name__ == "__main__":
    main()
