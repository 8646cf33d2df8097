"""What identifies a model and gives its sizes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from interp.common.heads import Unit
from interp.kernels.geometry import SCAN_CHUNK, Geometry
from interp.options.shared import KernelMode, WeightMode


@dataclass(frozen=True)
class ModelInfo:
    """``model.cfg``. Field names are TransformerLens's where it has one.

    Attributes:
        unit: What the 3 of ``L12H3`` counts by default.
        n_ctx: The longest prompt that the model takes.
        cache_by_layer: The numbers by which each layer's cache grows with a token of a long prompt.
        state_size: The numbers that its recurrent layers keep for a prompt of any length.
        scan_width: Those that one of them makes for a token in its widest tensor, if that is large.
        keys_from: For each layer that has no keys and values of its own, whose it reads.
        kv_heads_by_layer: Given only if they differ. ``n_kv_heads`` and ``d_head`` are the largest.
        additive: Whether the logits are a sum of the sublayers' outputs, up to the final norm.
        sums_plainly: Whether the embeddings and those outputs enter the stream with no factor.
        adds_attention: Whether attention's output enters the stream with no factor and no norm.
        weights: Whether they are ``"widened"``, ``"packed"`` or ``"streamed"``.
        kernels: Whether the steps that nothing watches are ``"fused"`` or ``"plain"``.
        suite: Needle suite settings that the model was trained for, if it has a card.
        settings: Whatever decides the logits besides the weights; results record it.
    """

    name: str
    n_layers: int
    n_heads: int
    n_kv_heads: int
    d_model: int
    d_head: int
    d_vocab: int
    n_ctx: int
    unit: Unit
    cache_by_layer: tuple[float, ...] = field(default=(), repr=False)
    state_size: int = field(default=0, repr=False)
    scan_width: int = field(default=0, repr=False)
    keys_from: Mapping[int, int] = field(default_factory=dict, repr=False)
    kv_heads_by_layer: tuple[int, ...] = field(default=(), repr=False)
    attn_only: bool = False
    n_streams: int = 1
    additive: bool = True
    suite: Mapping[str, Any] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict, repr=False)
    weights: WeightMode = "widened"
    index_heads: int = 0
    d_index: int = 0
    sums_plainly: bool = True
    adds_attention: bool = True
    normalization_type: str = "RMS"
    device: str = field(default="cpu", compare=False)
    kernels: KernelMode = field(default="plain", compare=False)

    @property
    def n_key_value_heads(self) -> int:
        return self.n_kv_heads

    @property
    def cache_per_token(self) -> float:
        """That of all layers, with no intervention."""
        return sum(self.cache_by_layer)

    @property
    def layerwise(self) -> bool:
        """Whether each pass widens the weights, and so takes all its tokens layer by layer."""
        return self.weights != "widened"

    @property
    def work_per_token(self) -> int:
        """The numbers that are alive at once for a token inside a layer, its MLP's included."""
        heads = self.n_heads * self.d_head
        return 24 * self.d_model * self.n_streams + 4 * heads + 3 * self.scan_width

    @property
    def work_per_prompt(self) -> int:
        """The same for its recurrent states, and for the rest of a chunk that it does not fill."""
        return self.state_size + 3 * SCAN_CHUNK * self.scan_width

    def caching(self, geometry: Iterable[Geometry]) -> Self:
        """With the cache size of layers that keep a key and a value for each KV head."""
        pair = 2 * self.n_kv_heads * self.d_head
        return replace(self, cache_by_layer=tuple(pair * x.kept_per_token for x in geometry))
