"""A lab model on disk: ``config.json`` and ``model.safetensors``."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from interp.checkpoints.weights import (
    CONFIG,
    WEIGHTS,
    assign_weights,
    read_shards,
    read_tensors,
    write_tensors,
)
from interp.common.files import read_json, read_versioned, write_versioned
from interp.models.lab.config import FORMAT, FORMAT_VERSION, LabConfig
from interp.models.lab.initialise import seeded
from interp.models.lab.kvc import TENSOR_NAMES, kvc_config
from interp.models.lab.network import LabNetwork


def save_network(network: LabNetwork, folder: Path) -> None:
    write_versioned(folder / CONFIG, FORMAT, FORMAT_VERSION, network.config.model_dump(mode="json"))
    write_tensors(folder / WEIGHTS, network.state_dict())


class _NoDraws(TorchFunctionMode):
    """On the meta device, ``normal_`` does nothing but import torch's compiler, for seconds."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> object:
        return kwargs["tensor"] if func is torch.nn.init.normal_ else func(*args, **kwargs or {})


def _without_weights(config: LabConfig) -> LabNetwork:
    with torch.device("meta"), _NoDraws():
        return LabNetwork(config)


def load_network(folder: Path, pooling: type | None = None) -> LabNetwork:
    path = folder / CONFIG
    saved = LabConfig.parse(read_versioned(path, FORMAT, FORMAT_VERSION), path)
    if (config := saved.with_pooling(pooling)).own_pooling:
        with seeded(0):  # A user's module may hold tensors that are not saved.
            network = LabNetwork(config)
    else:
        network = _without_weights(config)
    assign_weights(network, read_tensors(folder / WEIGHTS), folder / WEIGHTS)
    return network


def load_kvc(folder: Path) -> LabNetwork:
    """A ``save_pretrained`` folder in the paper's format."""
    config = kvc_config(read_json(folder / CONFIG), folder / CONFIG)
    return kvc_network(config, read_shards(folder), folder)


def kvc_network(config: LabConfig, saved: Mapping[str, Tensor], source: Path) -> LabNetwork:
    network = _without_weights(config)
    wanted, tensors = network.state_dict(), {}
    for name, tensor in saved.items():
        if name.endswith("group_ids") or (name == "lm_head.weight" and config.tie_embeddings):
            continue
        scope, attention, part = name.removeprefix("model.").partition("self_attn.")
        name = scope + attention + TENSOR_NAMES.get(part, part)
        # Their last axis holds all KV heads, one after another.
        if name in wanted and wanted[name].ndim > tensor.ndim > 0:
            heads = config.n_kv_heads
            tensor = tensor if tensor.shape[-1] % heads else tensor.unflatten(-1, (heads, -1))
        tensors[name] = tensor.float()
    assign_weights(network, tensors, source)
    return network
