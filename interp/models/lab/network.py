"""The lab transformer. Parameters outside the compressors have Qwen3's names."""

from collections.abc import Sequence

from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn.functional import silu

from interp.kernels.geometry import Geometry
from interp.kernels.norm import rescaled
from interp.kernels.past import Past
from interp.kernels.tap import NO_TAP, Tap
from interp.models.lab.attention import Attention
from interp.models.lab.config import AttentionConfig, LabConfig


class MLP(nn.Module):
    def __init__(self, config: LabConfig) -> None:
        super().__init__()
        self.gate_proj = nn.Linear(config.d_model, config.d_mlp, bias=False)
        self.up_proj = nn.Linear(config.d_model, config.d_mlp, bias=False)
        self.down_proj = nn.Linear(config.d_mlp, config.d_model, bias=False)

    def forward(self, h: Tensor, tap: Tap) -> Tensor:
        hidden = silu(tap("hook_pre", self.gate_proj(h))) * tap("hook_pre_linear", self.up_proj(h))
        return self.down_proj(tap("hook_post", hidden))


class Block(nn.Module):
    def __init__(self, config: LabConfig, attention: AttentionConfig) -> None:
        super().__init__()
        self.input_layernorm = nn.RMSNorm(config.d_model, config.norm_eps)
        self.self_attn = Attention(config, attention)
        self.mlp = MLP(config) if config.d_mlp else None
        if self.mlp is not None:
            self.post_attention_layernorm = nn.RMSNorm(config.d_model, config.norm_eps)

    def forward(
        self, x: Float[Tensor, "batch pos model"], past: Past, tap: Tap, geometry: Geometry
    ) -> Tensor:
        x = tap("hook_resid_pre", x)
        h = tap("ln1.hook_normalized", self.input_layernorm(x))
        x = x + tap("hook_attn_out", self.self_attn(h, past, tap.at("attn"), geometry))
        if self.mlp is not None:
            x = tap("hook_resid_mid", x)
            h = tap("ln2.hook_normalized", self.post_attention_layernorm(x))
            x = x + tap("hook_mlp_out", self.mlp(h, tap.at("mlp")))
        return tap("hook_resid_post", x)


class LabNetwork(nn.Module):
    def __init__(self, config: LabConfig) -> None:
        super().__init__()
        self.config = config
        self.embed_tokens = nn.Embedding(config.vocab_size, config.d_model)
        self.layers = nn.ModuleList(Block(config, attention) for attention in config.layers)
        self.geometry = tuple(each.geometry(config.n_kv_heads) for each in config.layers)
        self.norm = nn.RMSNorm(config.d_model, config.norm_eps)
        self.lm_head = (
            None
            if config.tie_embeddings
            else nn.Linear(config.d_model, config.vocab_size, bias=False)
        )

    @property
    def unembedding(self) -> Float[Tensor, "vocab model"]:
        return (self.embed_tokens if self.lm_head is None else self.lm_head).weight

    def forward(
        self,
        tokens: Int[Tensor, "batch pos"],
        past: Past | None = None,
        tap: Tap = NO_TAP,
        layers: Sequence[int] | None = None,
        geometry: Sequence[Geometry] | None = None,
    ) -> Float[Tensor, "batch pos model"]:
        """The normalised final state. ``layers`` skips the others."""
        past = Past(remember=False) if past is None else past
        geometry = geometry or self.geometry
        x = tap("hook_embed", self.embed_tokens(tokens))
        for layer in range(len(self.layers)) if layers is None else layers:
            x = self.layers[layer](x, past, tap.at(f"blocks.{layer}"), geometry[layer])
        tap = tap.at("ln_final")
        return tap("hook_normalized", rescaled(self.norm, x, self.norm(x), tap))
