"""Reading and writing the tensors of a checkpoint."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from interp.common.files import read_json, replacing
from interp.errors import InterpError

CONFIG = "config.json"
WEIGHTS = "model.safetensors"


def write_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    copies = {k: x.cpu().clone(memory_format=torch.contiguous_format) for k, x in tensors.items()}
    with replacing(path) as scratch:
        scratch.write_bytes(save(copies))


def read_tensors(path: Path) -> dict[str, Tensor]:
    if not path.is_file():
        raise InterpError(f"{path} is missing: copy the whole checkpoint folder")
    try:
        return load_file(path)
    except (SafetensorError, OSError) as error:
        raise InterpError(
            f"{path} is truncated or damaged ({error}): copy or train it again"
        ) from None


def shard_names(folder: Path) -> list[str]:
    """The files of a checkpoint that is one file, or shards with an index."""
    index = folder / f"{WEIGHTS}.index.json"
    if not index.exists() or (folder / WEIGHTS).exists():
        return [WEIGHTS]
    homes = read_json(index).get("weight_map")
    if not isinstance(homes, dict) or not homes:
        raise InterpError(f"{index} lists no weights: fetch it again")
    return sorted(Path(file).name for file in set(map(str, homes.values())))


def read_shards(folder: Path) -> dict[str, Tensor]:
    return {k: x for file in shard_names(folder) for k, x in read_tensors(folder / file).items()}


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
