"""The architecture of a DeepSeek model, under the names of the released configurations."""

from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from interp.common.schema import Schema

V41_FORMAT = "phase-interp V4.1 model"
V41_FORMAT_VERSION = 1
OVERLAPPING_RATE = 4


class DeepSeekConfig(Schema):
    """``compress_ratios`` has one number for each layer, and 0 is a sliding layer.

    In V4, 4 is an overlapping layer with an indexer, and one larger number may stand for the
    heavily compressed layers. In V4.1 the others are 1 and 2. ``docs/training.md`` has the rest.
    """

    model_type: Literal["deepseek_v4", "deepseek_v41"]
    vocab_size: PositiveInt
    compress_ratios: tuple[NonNegativeInt, ...] = Field(min_length=1, max_length=1024)
    hidden_size: PositiveInt = 64
    num_attention_heads: PositiveInt = 4
    head_dim: PositiveInt = 32
    qk_rope_head_dim: PositiveInt = 4
    q_lora_rank: PositiveInt = 64
    o_groups: PositiveInt = 2
    o_lora_rank: PositiveInt = 32
    sliding_window: int = Field(default=4, ge=2)
    index_n_heads: PositiveInt = 4
    index_head_dim: PositiveInt = 32
    index_topk: PositiveInt = 8
    hc_mult: PositiveInt = 4
    hc_sinkhorn_iters: PositiveInt = 20
    n_routed_experts: PositiveInt = 2
    num_experts_per_tok: PositiveInt = 1
    moe_intermediate_size: PositiveInt = 16
    num_hash_layers: NonNegativeInt = 0
    rope_theta: PositiveFloat = 10_000.0
    compress_rope_theta: PositiveFloat = 160_000.0
    rms_norm_eps: PositiveFloat = 1e-6
    tie_word_embeddings: bool = True
    kv_source_layer_ids: tuple[NonNegativeInt, ...] = ()
    index_source_layer_ids: tuple[NonNegativeInt, ...] = ()
    candidate_source_layer_id: int = -1
    candidate_topk_blocks: PositiveInt = 2048
    candidate_block_size: PositiveInt = 8

    @property
    def n_layers(self) -> int:
        return len(self.compress_ratios)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        rope = self.qk_rope_head_dim
        if rope % 2 or rope > min(self.head_dim, self.index_head_dim):
            raise ValueError(f"qk_rope_head_dim {rope} must be even and fit in both head widths")
        if self.num_attention_heads % self.o_groups:
            raise ValueError(f"o_groups {self.o_groups} must divide the heads")
        if self.num_experts_per_tok > self.n_routed_experts:
            raise ValueError("num_experts_per_tok is more than n_routed_experts")
        sources = self.kv_source_layer_ids or self.index_source_layer_ids
        heavy = set(self.compress_ratios) - {0, OVERLAPPING_RATE}
        if self.model_type == "deepseek_v41":
            self._check_sources()
        elif sources or self.candidate_source_layer_id >= 0:
            raise ValueError("only deepseek_v41 has source layers")
        elif len(heavy) > 1 or heavy & {1, 2, 3}:
            raise ValueError("V4's compress_ratios are 0, 4 and one larger number")
        return self

    def _check_sources(self) -> None:
        ratios = self.compress_ratios
        kv, index = self.kv_source_layer_ids, self.index_source_layer_ids
        if max(ratios) > 2:
            raise ValueError("V4.1's compress_ratios are 0, 1 and 2")
        compressed = {layer for layer, ratio in enumerate(ratios) if ratio}
        if not set(kv) <= set(index) <= compressed:
            raise ValueError("a KV source must be an index source, and that a compressed layer")
        for layer in sorted(compressed):
            source = max((s for s in kv if s <= layer), default=None)
            if source is None or ratios[source] != ratios[layer]:
                raise ValueError(f"layer {layer} needs a KV source of its own ratio at or below it")
        picker = self.candidate_source_layer_id
        if picker >= 0 and (picker not in index or max(kv) > picker):
            raise ValueError("the candidate source must be an index source with no KV source after")


class EngramConfig(Schema):
    """The released configuration's fields that start with ``engram_``."""

    layer_ids: tuple[NonNegativeInt, ...]
    num_embeddings: tuple[PositiveInt, ...]
    max_ngram_size: int = Field(ge=2, le=64)
    n_heads: int = Field(ge=1, le=1024)
    head_dim: PositiveInt
    vocab_size: int = Field(ge=1, le=10**10)
    compressed_vocab_size: PositiveInt
    pad_token_id: NonNegativeInt

    @property
    def columns(self) -> int:
        return (self.max_ngram_size - 1) * self.n_heads

    @model_validator(mode="after")
    def _a_table_for_each(self) -> Self:
        if not len(self.num_embeddings) == len(self.layer_ids) == len({*self.layer_ids}):
            raise ValueError("engram_num_embeddings needs a size for each of engram_layer_ids")
        return self


class ReleasedV41Config(DeepSeekConfig):
    """With what a release has, and a small trained model does not."""

    rope_scaling: dict[str, Any] | None = None
    max_position_embeddings: PositiveInt = 1_048_576
    swiglu_limit: PositiveFloat = 10.0
    routed_scaling_factor: PositiveFloat = 1.5
    hc_eps: PositiveFloat = 1e-6
    scoring_func: Literal["sqrtsoftplus"] = "sqrtsoftplus"
    norm_topk_prob: Literal[True] = True
    hidden_act: Literal["silu"] = "silu"
    attention_bias: Literal[False] = False
    n_shared_experts: Literal[1] = 1
    engram: EngramConfig | None = None
