"""Lab models, whose network taps every intermediate itself."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from interp.common.limits import MAX_LENGTH
from interp.hooks.info import ModelInfo
from interp.hooks.model.hooked import HookedModel
from interp.hooks.model.sites import FINAL_SITES, RESULT, in_block, layer_of
from interp.hooks.model.watching import hooks_must_fire
from interp.hooks.model.weights import by_head
from interp.kernels.attention import ENTRY_SITES, RAW_SITES
from interp.kernels.norm import parts_normalised
from interp.kernels.past import Past
from interp.kernels.rope import rotate
from interp.kernels.tap import Handler, Tap
from interp.models.calling import call_as
from interp.models.lab.compressor import compressor_sites
from interp.models.lab.config import AttentionConfig
from interp.models.lab.network import LabNetwork
from interp.tasks.tokenizer import Tokenizer


class HookedLab(HookedModel):
    network: LabNetwork
    defers_hook_points = True
    follows_geometry = takes_extra_grids = True

    def __init__(
        self,
        network: LabNetwork,
        tokenizer: Tokenizer | None = None,
        name: str = "lab model",
        suite: Mapping[str, Any] | None = None,
    ) -> None:
        config = network.config
        geometry = network.geometry
        kept = (
            g.kept_per_token * (1 if a.tied else 2)
            for g, a in zip(geometry, config.layers, strict=True)
        )
        cfg = ModelInfo(
            name=name,
            n_layers=config.n_layers,
            n_heads=config.n_heads,
            n_kv_heads=config.n_kv_heads,
            d_model=config.d_model,
            d_head=config.d_head,
            d_vocab=config.vocab_size,
            n_ctx=MAX_LENGTH,
            unit="kv" if config.n_kv_heads > 1 else "query",
            cache_by_layer=tuple(config.n_kv_heads * config.d_head * each for each in kept),
            attn_only=config.d_mlp == 0,
            suite=suite or {},
            settings=config.model_dump(mode="json"),
        )
        sites = ["hook_embed"]
        for layer, attention in enumerate(config.layers):
            sites += in_block(layer, _block_sites(attention, mlp=config.d_mlp > 0))
        sites += FINAL_SITES
        super().__init__(network, cfg, geometry, sites, tokenizer)
        self.runs_others_code = config.own_pooling is not None

    def compute(self, tokens: Tensor, past: Past, tap: Tap, keep: int) -> Tensor:
        layers = range(tap.first_layer, self.cfg.n_layers)
        final = self.network(tokens, past, tap, layers, self.geometry)[:, -keep:]
        precise = torch.promote_types(final.dtype, torch.float32)

        def product(x: Tensor) -> Tensor:
            return x.to(precise) @ self.network.unembedding.to(precise).T

        if (head := self.network.lm_head) is None:
            return product(final)
        with hooks_must_fire([head]):
            return call_as(head, product, final)

    def weight(self, scope: str, name: str) -> Tensor | None:
        if not scope:
            return {"W_E": self.network.embed_tokens.weight, "W_U": self.network.unembedding.T}.get(
                name
            )
        if ".attn" not in scope:
            return None
        attention: Any = self.network.layers[layer_of(scope)].self_attn
        if not scope.endswith("attn"):
            return getattr(attention, scope.rpartition(".")[2]).weight(name)
        values = attention.v_proj or attention.k_proj
        modules = {
            "W_Q": attention.q_proj,
            "W_K": attention.k_proj,
            "W_V": values,
            "W_O": attention.o_proj,
        }
        return by_head(name, modules[name].weight.T, self.cfg.d_head) if name in modules else None

    def final_norm(self) -> Handler:
        return self.network.norm.forward

    def entry_parts(self, layer: int, gate: Tensor, payload: Tensor, entries: range) -> Tensor:
        attention: Any = self.network.layers[layer].self_attn
        parts = gate * payload
        if attention.compress_v is not None:
            return parts
        if self.network.config.qk_norm:
            parts = parts_normalised(attention.k_norm, parts)
        starts = self.geometry[layer].rotated_at(torch.arange(entries.start, entries.stop))
        return rotate(parts.flatten(2, 3), starts, *attention.rope).view_as(parts)


def _block_sites(attention: AttentionConfig, mlp: bool) -> Iterator[str]:
    yield from ("hook_resid_pre", "ln1.hook_normalized")
    yield from (f"attn.hook_{name}" for name in ("q", "rot_q", "k", "rot_k", "v"))
    reads = [RAW_SITES]
    if attention.memory != "full":
        reads.append(ENTRY_SITES)
        for branch in "kv":
            if branch == "k" or not attention.tied:
                yield from (f"attn.compress_{branch}.{s}" for s in compressor_sites(attention))
            yield f"attn.hook_entry_{branch}"
    yield from (f"attn.{sites[stage]}" for stage in range(3) for sites in reads)
    yield from ("attn.hook_z", f"attn.{RESULT}", "hook_attn_out")
    if mlp:
        yield from ("hook_resid_mid", "ln2.hook_normalized")
        yield from ("mlp.hook_pre", "mlp.hook_pre_linear", "mlp.hook_post", "hook_mlp_out")
    yield "hook_resid_post"
