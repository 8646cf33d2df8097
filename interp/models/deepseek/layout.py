"""A V4 or V4.1 checkpoint as DeepSeek releases it: its tensors' names, shapes and types."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from math import prod
from typing import Any

from interp.checkpoints.shards import DTYPES, OnDisk

FP4_BLOCK = 32
TABLE_TILE = 1, 32
EXPERT_MATRICES = ("w1", "w3", "w2")

# From transformers' names, and from those that its ``save_pretrained`` writes. In order.
_RENAMED = {
    "embed_tokens.": "embed.",
    "lm_head.": "head.",
    "hc_head.hc_": "hc_head_",
    ".attn_hc.": ".hc_attn_",
    ".ffn_hc.": ".hc_ffn_",
    ".input_layernorm.": ".attn_norm.",
    ".post_attention_layernorm.": ".ffn_norm.",
    ".self_attn.": ".attn.",
    ".mlp.": ".ffn.",
    ".compressor.indexer.scorer.": ".indexer.",
    ".compressor.indexer.q_b_proj.": ".indexer.wq_b.",
    ".compressor.indexer.": ".indexer.compressor.",
    ".indexer.scorer.": ".indexer.",
    ".compressor.kv_norm.": ".compressor.norm.",
    ".compressor.gate_proj.": ".compressor.wgate.",
    ".attn.norm.": ".attn.kv_norm.",
    ".q_a_norm.": ".q_norm.",
    **{f".{name}_proj.": f".w{name}." for name in ("q_a", "q_b", "kv", "k", "o_a", "o_b")},
    ".gate_proj.": ".w1.",
    ".down_proj.": ".w2.",
    ".up_proj.": ".w3.",
    ".position_bias": ".ape",
    ".sinks": ".attn_sink",
    ".e_score_correction_bias": ".bias",
    ".weight_scale_inv": ".scale",
}
_FP8 = re.compile(
    r".*((attn|engram)\.w(q_a|q_b|kv|o_a|o_b)|indexer\.wq_b|experts\.(\d+\.)?w\d)\.weight"
)
_MATRIX = re.compile(
    r"layers\.\d+\..*(\.(w(q_a|q_b|kv?|gate|o_a|o_b|\d)|weights_proj)\.(weight|scale)|_proj)"
)
_FP32 = re.compile(r".*(\.ape|attn_sink|gate\.bias|hc_\w+)")
# transformers keeps all the experts of a layer in two tensors.
_STACKED = re.compile(r"(.*\.experts)\.(gate_up|down)_proj(_scale_inv)?")


@dataclass(frozen=True)
class Stored:
    """A tensor's type, as safetensors names it, and its shape."""

    dtype: str
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * DTYPES[self.dtype].itemsize


def released_name(name: str) -> str:
    """A released name stays as it is."""
    # A checkpoint has tens of thousands of experts' names, but few different starts and ends.
    start, experts, end = name.removeprefix("model.").partition(".experts.")
    return _renamed(start + experts) + _renamed(end)


@cache
def _renamed(name: str) -> str:
    for theirs, released in _RENAMED.items():
        name = name.replace(theirs, released)
    return name


def is_matrix(name: str) -> bool:
    """Whether a released name is that of a layer's linear layer or expert, or of its scales."""
    return _MATRIX.fullmatch(name) is not None


def scale_name(name: str) -> str:
    return name.removesuffix("weight") + "scale"


def by_released_name(tensors: Mapping[str, OnDisk]) -> dict[str, OnDisk]:
    """With a matrix for each expert, and without the draft layers."""
    named: dict[str, OnDisk] = {}
    for name, tensor in tensors.items():
        name = released_name(name)
        if stacked := _STACKED.fullmatch(name):
            names, shape = _unstacked(stacked, tensor.shape)
            named.update(zip(names, tensor.split(shape), strict=True))
        elif not name.startswith("mtp."):
            named[name] = tensor
    return named


def wanted_shapes(network: Any) -> dict[str, tuple[int, ...]]:
    """The shape of each of the network's tensors once it is widened, by released name."""
    shapes = {}
    for name, tensor in network.state_dict().items():
        name, shape = released_name(name), tuple(tensor.shape)
        names = [name]
        if stacked := _STACKED.fullmatch(name):
            names, shape = _unstacked(stacked, shape)
        shapes.update(dict.fromkeys(names, shape))
    if network.config.tie_word_embeddings:
        del shapes["head.weight"]
    return shapes


def table_shapes(network: Any) -> dict[str, tuple[int, int]]:
    """Engram's, which are no part of the network's state."""
    engrams = getattr(network, "engrams", {})
    return {table_name(layer): engram.table_shape for layer, engram in engrams.items()}


def table_name(layer: int) -> str:
    return f"layers.{layer}.engram.embed.weight"


def _unstacked(name: re.Match[str], shape: tuple[int, ...]) -> tuple[list[str], tuple[int, ...]]:
    matrices = EXPERT_MATRICES[:2] if name[2] == "gate_up" else EXPERT_MATRICES[2:]
    kind = "scale" if name[3] else "weight"
    names = [f"{name[1]}.{i}.{matrix}.{kind}" for i in range(shape[0]) for matrix in matrices]
    return names, (shape[1] // len(matrices), *shape[2:])


def quantisation(config: Any) -> dict[str, Any]:
    return getattr(config, "quantization_config", None) or {}


def tile_size(config: Any) -> tuple[int, int]:
    """The rows and columns of FP8 weights that share a scale."""
    rows, columns = quantisation(config).get("weight_block_size") or (128, 128)
    return rows, columns


def released_layout(network: Any) -> dict[str, Stored]:
    """How a release with this network's configuration stores each tensor, scales included."""
    settings, tile = quantisation(network.config), tile_size(network.config)
    layout = {}
    for name, (rows, width) in table_shapes(network).items():
        layout[name] = Stored("F8_E4M3" if settings else "BF16", (rows, width))
        if settings:
            layout[scale_name(name)] = Stored("F8_E8M0", tiles((rows, width), TABLE_TILE))
    for name, shape in wanted_shapes(network).items():
        if not settings or not _FP8.fullmatch(name):
            dtype = "F32" if _FP32.fullmatch(name) else "BF16"
            layout[name] = Stored("I64" if name.endswith("tid2eid") else dtype, shape)
        elif ".experts." in name and settings.get("expert_dtype") == "fp4":
            layout[name] = Stored("I8", (shape[0], shape[1] // 2))
            layout[scale_name(name)] = Stored("F8_E8M0", (shape[0], shape[1] // FP4_BLOCK))
        else:
            layout[name] = Stored("F8_E4M3", shape)
            layout[scale_name(name)] = Stored("F8_E8M0", tiles(shape, tile))
    return layout


def tiles(shape: tuple[int, ...], tile: tuple[int, int]) -> tuple[int, ...]:
    return tuple(-(-size // side) for size, side in zip(shape, tile, strict=True))
