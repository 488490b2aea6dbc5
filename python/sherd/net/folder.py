"""A network on disk: config.json, and its weights as safetensors."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

Description = dict[str, Any]
Layer = dict[str, Any]
Tensors = dict[str, torch.Tensor]

MODEL_TYPE = "sherd-net"
CONFIG = "config.json"
WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"


def _number(text: str) -> float:
    """As in the library, 3.0 will do for an integer."""
    value = float(text)
    return int(value) if value.is_integer() and abs(value) < 2**31 else value


def _read_json(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(path.read_text(encoding="utf-8-sig"), parse_float=_number)
    except ValueError as error:
        raise ValueError(f"{path} is not JSON: {error}") from None
    if isinstance(value, dict):
        return value
    raise ValueError(f"{path} does not hold a JSON object")


def _describe_mlp(config: dict[str, Any]) -> Description:
    """The layers of the built-in MLP, from the config.json of its export."""
    widths = config["widths"]
    layers: list[Layer] = []
    previous = "input"
    for i, width in enumerate(widths[1:]):
        layers.append({"name": f"layers.{i}", "type": "linear", "out_features": width})
        if i == len(widths) - 2:
            break
        if config["layer_norm"]:
            layers.append({"name": f"norms.{i}", "type": "layer_norm"})
        layers.append({"name": f"activation{i}", "type": config["activation"]})
        if config["activation"] == "gelu":
            layers[-1]["approximate"] = "tanh"
        if config["residual"] and width == widths[i]:
            inputs = [previous, f"activation{i}"]
            layers.append({"name": f"sum{i}", "type": "add", "inputs": inputs})
        previous = layers[-1]["name"]
    return {**config, "input": {"channels": widths[0]}, "layers": layers}


def read(source: Path) -> tuple[Description, Tensors | None]:
    """Reads a folder, or a description alone. Without weights the tensors are None."""
    path = source / CONFIG if source.is_dir() else source
    description = _read_json(path)
    kind = description.get("model_type")
    if kind == "sherd-mlp":
        description = _describe_mlp(description)
    elif kind != MODEL_TYPE:
        raise ValueError(f"{path} has the model_type {kind!r}, not {MODEL_TYPE!r}")

    if (source / WEIGHTS).is_file():
        return description, load_file(source / WEIGHTS)
    if not (source / INDEX).is_file():
        return description, None
    tensors: Tensors = {}
    for name in sorted(set(_read_json(source / INDEX)["weight_map"].values())):
        if Path(name).name != name:
            raise ValueError(f"{source / INDEX} names {name!r}, outside its folder")
        tensors.update(load_file(source / name))
    return description, tensors


def _text_of(description: Description) -> str:
    """One line for each layer, so that a person can read and edit it."""
    layers = ",\n".join(f"    {json.dumps(layer)}" for layer in description["layers"])
    members = [
        f'  "{key}": ' + (f"[\n{layers}\n  ]" if key == "layers" else json.dumps(value))
        for key, value in description.items()
    ]
    return "{\n" + ",\n".join(members) + "\n}\n"


def _check_replaceable(folder: Path, description: Description) -> None:
    """What Sherd exports also names its loss, which shows that it has been trained."""
    earlier = _read_json(folder / CONFIG) if (folder / CONFIG).exists() else None
    if (folder / INDEX).exists() or (
        (folder / WEIGHTS).exists()
        if earlier is None
        else earlier.get("model_type") != MODEL_TYPE or earlier.keys() - description
    ):
        raise FileExistsError(
            f"{folder} holds a trained network or another model; export into a new folder"
        )


def write(folder: Path, description: Description, tensors: Tensors) -> None:
    """Replaces what an earlier call has written, and nothing else."""
    _check_replaceable(folder, description)
    folder.mkdir(parents=True, exist_ok=True)
    drafts = {name: folder / f".{name}.new" for name in (WEIGHTS, CONFIG)}
    try:
        drafts[CONFIG].write_text(_text_of(description), encoding="utf-8")
        save_file(tensors, drafts[WEIGHTS], metadata={"format": "pt"})
        drafts[WEIGHTS].chmod(drafts[CONFIG].stat().st_mode)  # it was made private
        for name, draft in drafts.items():
            draft.replace(folder / name)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)
