"""A lab model on disk: ``config.json`` and ``model.safetensors``."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from interp.errors import InterpError
from interp.files import read_versioned, replacing, write_json
from interp.lab.config import FORMAT, FORMAT_VERSION, LabConfig
from interp.lab.network import LabNetwork

CONFIG = "config.json"
WEIGHTS = "model.safetensors"


def save_network(network: LabNetwork, folder: Path) -> None:
    header = {"format": FORMAT, "format_version": FORMAT_VERSION}
    write_json(folder / CONFIG, header | network.config.model_dump(mode="json"))
    write_tensors(folder / WEIGHTS, network.state_dict())


def load_network(folder: Path) -> LabNetwork:
    path = folder / CONFIG
    config = LabConfig.parse(read_versioned(path, FORMAT, FORMAT_VERSION), path)
    with torch.device("meta"):
        network = LabNetwork(config)
    assign_weights(network, read_tensors(folder / WEIGHTS), folder / WEIGHTS)
    return network


def write_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(save({name: x.cpu().contiguous() for name, x in tensors.items()}))


def read_tensors(path: Path) -> dict[str, Tensor]:
    if not path.is_file():
        raise InterpError(f"{path} is missing: copy the whole checkpoint folder")
    try:
        return load_file(path)
    except (SafetensorError, OSError) as error:
        raise InterpError(
            f"{path} is truncated or damaged ({error}): copy or train it again"
        ) from None


def assign_weights(network: nn.Module, tensors: Mapping[str, Tensor], source: Path) -> None:
    """Make ``tensors`` the network's parameters, if they are exactly the ones it needs."""
    wanted = {name: list(x.shape) for name, x in network.state_dict().items()}
    found = {name: list(x.shape) for name, x in tensors.items()}
    for name in wanted | found:
        if wanted.get(name) != found.get(name):
            raise InterpError(
                f"{source} does not match its configuration: {name} is "
                f"{found.get(name, 'missing')}, and should be {wanted.get(name, 'absent')}"
            )
    network.load_state_dict(tensors, assign=True)
