"""Opening a V4 or V4.1 checkpoint with its weights widened, packed or streamed."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from interp.checkpoints.contents import quantisation_name, unreadable
from interp.checkpoints.download import download, missing_bytes
from interp.checkpoints.hub import snapshot
from interp.checkpoints.placement import SPREADING
from interp.checkpoints.pretrained import (
    load_pretrained,
    meta_network,
    read_config,
    read_settings,
    reading,
)
from interp.checkpoints.shards import has_weights, index_tensors
from interp.common.devices import require_type
from interp.common.files import PathLike
from interp.common.progress import announce
from interp.errors import InterpError
from interp.models.deepseek.assemble import assemble, check_tensors
from interp.models.deepseek.footprint import Footprint
from interp.models.deepseek.layout import by_released_name, quantisation, released_layout
from interp.models.deepseek.v41 import MODEL_TYPES, give_classes, meta_v41
from interp.options.shared import Weights


def is_deepseek(settings: Mapping[str, Any]) -> bool:
    return settings.get("model_type") in ("deepseek_v4", *MODEL_TYPES)


def load_deepseek(
    source: Path | str,
    tokenizer: Any,
    weights: Weights,
    device: torch.device,
    dtype: torch.dtype | None,
    device_map: str | dict[str, Any] | None,
    offload: PathLike | None,
    estimate: bool,
) -> Any:
    """The network, with its ``storage``. For an ``estimate``, the weights are left on the meta
    device, unless they are on this machine and fit widened."""
    settings = read_settings(source)
    is_v41 = settings.get("model_type") in MODEL_TYPES
    if (name := quantisation_name(source, settings)) is not None:
        if name != "fp8":
            raise unreadable(source, name)
        require_type(device, torch.float8_e4m3fn, f"{source}, which is quantised,")
    if is_v41 and offload is not None:
        raise InterpError("V4.1 takes no offload: use streamed weights, which need no folder")
    if (
        not is_v41
        and weights in ("auto", "widened")
        and (offload is not None or isinstance(device_map, dict))
    ):
        return load_pretrained(source, device, dtype, device_map, offload, estimate)
    if offload is not None:
        raise InterpError(f"offload is for widened weights; {weights} ones need no folder")
    if isinstance(device_map, str) and device_map not in SPREADING:
        device, device_map = torch.device(device_map), None

    network: Any
    if is_v41:
        network = meta_v41(source, settings, device, dtype)
        if tokenizer is not None or not estimate:
            give_classes(source, network, tokenizer)
    else:
        network = meta_network(source, read_config(source), device, dtype)
    quantised = bool(quantisation(network.config))
    with reading(source):
        folder = snapshot(source)
        is_here = has_weights(folder) and not missing_bytes(source, folder)
    tensors = by_released_name(index_tensors(folder)) if is_here else {}
    footprint = Footprint(network, tensors or released_layout(network), device, device_map)
    mode = footprint.fastest() if weights == "auto" else weights
    places = footprint.places(mode)
    if estimate and (places is None or not is_here or mode != "widened"):
        network.storage, network.planned_free = footprint.storage(mode), footprint.left_free(mode)
        vars(network.config).pop("quantization_config", None)
        return network
    if places is None:
        raise footprint.refusal(source, mode)
    if not is_here:
        with reading(source):
            tensors = by_released_name(index_tensors(download(source)))
    check_tensors(source, network, tensors)

    storage = replace(footprint, tensors=tensors).storage(mode)
    if quantised or mode != "widened":
        announce(f"{source}: {storage.describe()}")
    # transformers' own forward pass needs accelerate's hooks to cross devices.
    if not is_v41 and mode == "widened" and (not quantised or len(set(places.values())) > 1):
        network = load_pretrained(source, device, dtype, device_map)
    else:
        assemble(network, tensors, mode, places)
    network.storage = storage
    return network
