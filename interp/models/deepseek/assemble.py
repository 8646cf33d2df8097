"""Giving a DeepSeek model on the meta device the weights of a checkpoint."""

from collections.abc import Mapping
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from torch import nn

from interp.checkpoints.contents import require_used
from interp.checkpoints.placement import Places
from interp.checkpoints.pretrained import parameter_type
from interp.checkpoints.shards import OnDisk
from interp.common.progress import progress_bar
from interp.errors import InterpError
from interp.models.deepseek import layout
from interp.models.deepseek.engram import TableOnDisk
from interp.models.deepseek.experts import StoredExperts
from interp.models.deepseek.footprint import part_of
from interp.models.deepseek.host import page_locked
from interp.models.deepseek.linear import StoredLinear
from interp.models.deepseek.matrices import Matrices, MatrixOnDisk, Packed, Streamed
from interp.options.shared import WeightMode

_FP4_TYPES, _SCALE_TYPES = ("I8", "U8"), ("F8_E8M0", "U8", "F32", "BF16")
_PLAIN_TYPES = ("F64", "F32", "F16", "BF16")
# A CPU takes longer over an expert than a disk does, so it reads only a few ahead.
_EXPERTS_AHEAD_ON_CPU = 8


def check_tensors(source: Path | str, network: Any, tensors: Mapping[str, OnDisk]) -> None:
    """Raise unless every tensor that the network needs is there, with its shape and its scales.

    Any other must be known not to matter to text.
    """
    tables = layout.table_shapes(network)
    needed: dict[str, tuple[tuple[int, ...], tuple[str, ...]]] = {}
    for name, shape in (layout.wanted_shapes(network) | tables).items():
        tile = layout.TABLE_TILE if name in tables else layout.tile_size(network.config)
        may_be_scaled = layout.is_matrix(name) or name in tables
        dtype = tensors[name].dtype if name in tensors and may_be_scaled else ""
        if dtype in _FP4_TYPES:
            needed[name] = (shape[0], shape[1] // 2), _FP4_TYPES
            needed[layout.scale_name(name)] = (shape[0], shape[1] // layout.FP4_BLOCK), _SCALE_TYPES
        elif dtype == "F8_E4M3":
            needed[name] = shape, (dtype,)
            needed[layout.scale_name(name)] = layout.tiles(shape, tile), _SCALE_TYPES
        else:
            needed[name] = shape, ("I64", "I32") if name.endswith("tid2eid") else _PLAIN_TYPES
    if missing := [name for name in needed if name not in tensors]:
        theirs = {layout.released_name(name): name for name in network.state_dict()}
        alias = f" (transformers' {theirs[missing[0]]})" if missing[0] in theirs else ""
        raise InterpError(
            f"{source} lacks {len(missing)} of its weights, such as {missing[0]}{alias}"
        )
    tied = ["head.weight"] * network.config.tie_word_embeddings
    require_used(source, tensors.keys() - {*needed, *tied})
    for name, (shape, types) in needed.items():
        if (tensor := tensors[name]).shape != shape or tensor.dtype not in types:
            raise InterpError(
                f"{tensor.path} does not match its configuration: {name} is {tensor.dtype} "
                f"{list(tensor.shape)}, and should be {' or '.join(types)} {list(shape)}"
            )


def assemble(network: Any, tensors: Mapping[str, OnDisk], mode: WeightMode, places: Places) -> None:
    """With GPUs, packed weights that are placed on the CPU go to the last one as they are used."""
    config, dtype = network.config, network.dtype
    matrices = {
        name: _matrix(name, tensors, config)
        for name in layout.wanted_shapes(network)
        if layout.is_matrix(name)
    }
    gpus = [device for device in places.values() if device.type != "cpu"]
    computing = {part: gpus[-1] if gpus and d.type == "cpu" else d for part, d in places.items()}
    for layer, engram in getattr(network, "engrams", {}).items():
        codes = tensors[name := layout.table_name(layer)]
        scale = None if codes.dtype in _PLAIN_TYPES else tensors[layout.scale_name(name)]
        engram.table = TableOnDisk(codes, scale)
    if mode != "widened":
        _store_matrices(network, matrices, mode, places)

    def read(name: str, like: torch.Tensor, device: torch.device) -> torch.Tensor:
        released = layout.released_name(name)
        if released in matrices:
            return matrices[released].read().to(device).widened(dtype)
        if released in tensors:
            wanted = (
                parameter_type(network, name, dtype) if like.is_floating_point() else like.dtype
            )
            return tensors[released].read().to(device, wanted)
        stack = torch.empty_like(like, device=device)
        kinds = layout.EXPERT_MATRICES[:2] if "gate_up" in name else layout.EXPERT_MATRICES[2:]
        for number, expert in enumerate(stack):
            for kind, rows in zip(kinds, expert.chunk(len(kinds)), strict=True):
                matrix = matrices[f"{released.rpartition('.')[0]}.{number}.{kind}.weight"]
                rows.copy_(matrix.read().to(device).widened(dtype))
        return stack

    wanted, state = network.state_dict(), {}
    if config.tie_word_embeddings:
        del wanted["lm_head.weight"]
    with progress_bar("load", len(wanted), "tensors", shown=True) as bar:
        for name, like in wanted.items():
            state[name] = read(name, like, computing[part_of(name)])
            bar.update()
    network.load_state_dict(state, assign=True, strict=False)
    if config.tie_word_embeddings:
        network.lm_head.weight = network.model.embed_tokens.weight
    # RoPE's frequencies are in no checkpoint.
    for name, module in list(network.named_modules()):
        if name.endswith("rotary_emb"):
            device = computing.get(part_of(name), computing["model.embed_tokens"])
            network.set_submodule(name, type(module)(config).to(device))
    # As transformers does once it has widened a checkpoint: the modules are plain ones.
    vars(config).pop("quantization_config", None)


def _matrix(name: str, tensors: Mapping[str, OnDisk], config: Any) -> MatrixOnDisk:
    codes = tensors[name]
    if codes.dtype in _PLAIN_TYPES:
        return MatrixOnDisk(codes, None, 1)
    tile_rows = 1 if codes.dtype in _FP4_TYPES else layout.tile_size(config)[0]
    return MatrixOnDisk(codes, tensors[layout.scale_name(name)], tile_rows)


def _read_layers(
    matrices: Mapping[str, MatrixOnDisk], places: Places, locked: bool
) -> dict[str, Packed]:
    """Each layer's, to its place. With ``locked``, those on the host are for a GPU to read."""
    held: dict[str, Packed] = {}
    with progress_bar("load", len(matrices), "matrices", shown=True) as bar:
        for layer, names in groupby(sorted(matrices, key=_layer_of), key=_layer_of):
            device = places[f"model.layers.{layer}"]
            read = {name: matrices[name].read().to(device) for name in names}
            held |= page_locked(read) if locked and device.type == "cpu" else read
            bar.update(len(read))
    return held


def _layer_of(name: str) -> int:
    return int(name.split(".")[1])


def _store_matrices(
    network: Any, matrices: Mapping[str, MatrixOnDisk], mode: WeightMode, places: Places
) -> None:
    """Replace the layers' linear layers and experts by modules that widen them as they are used."""
    pinned = any(device.type == "cuda" for device in places.values())
    if mode == "packed":
        held = _read_layers(matrices, places, locked=pinned)
        for_linears = for_experts = Matrices(held)
    else:
        experts = network.config.n_routed_experts if pinned else _EXPERTS_AHEAD_ON_CPU
        # Two queues, since the next layer's linear layers are read while this one's experts are.
        for_linears = Streamed(matrices, len(matrices), pinned)
        for_experts = Streamed(matrices, len(layout.EXPERT_MATRICES) * experts, pinned)

    for name, module in list(network.model.layers.named_modules(prefix="model.layers")):
        if isinstance(module, nn.Linear):
            stored, groups = layout.released_name(f"{name}.weight"), getattr(module, "n_groups", 0)
            network.set_submodule(name, StoredLinear(for_linears, stored, groups, module.bias))
        elif name.endswith("mlp.experts"):
            network.set_submodule(
                name, StoredExperts(for_experts, layout.released_name(name), module)
            )
