"""Qwen3.8-Flash-Next from transformers, as the release's class or the text-only one."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from interp.hooks.adapters import vetting
from interp.hooks.adapters.borrowed import evaluating, identity_of, read_out, vocabulary_weight
from interp.hooks.adapters.scaled_rope import longest_prompt
from interp.hooks.info import ModelInfo
from interp.hooks.model.fusing import Fusable, sizes_of
from interp.hooks.model.hooked import HookedModel
from interp.hooks.model.sites import RESULT, Axes, in_block, layer_of
from interp.hooks.model.watching import every_module, hooks_must_fire
from interp.hooks.model.weights import by_head, matrix
from interp.kernels.attention import RAW_SITES, attend
from interp.kernels.indexer import index_scores
from interp.kernels.past import Past
from interp.kernels.tap import Tap
from interp.models.qwen import layer_geometry, run
from interp.tasks.tokenizer import Tokenizer

_INDEXER_SITES = (
    "compress.hook_payload",
    "compress.hook_pooled",
    "hook_index_k",
    "hook_index_q",
    "hook_index_scores",
    "hook_selection",
)


class HookedQwen(HookedModel):
    network: Any
    defers_hook_points = True
    follows_geometry = True

    def __init__(
        self, network: Any, tokenizer: Tokenizer | None, name: str, suite: Mapping[str, Any]
    ) -> None:
        if not hasattr(network, "lm_head"):
            raise vetting.unsupported(network, "it has no output head")
        text = getattr(network.model, "language_model", network.model)
        config, geometry = text.config, [layer_geometry(layer) for layer in text.layers]
        if (rope := config.rope_parameters["rope_type"]) in ("dynamic", "longrope"):
            raise vetting.unsupported(network, f"its {rope} RoPE depends on the prompt's length")
        cfg = ModelInfo(
            name=name,
            suite=suite,
            n_layers=len(geometry),
            n_heads=config.num_attention_heads,
            n_kv_heads=config.num_key_value_heads,
            d_model=config.hidden_size,
            d_head=config.head_dim,
            d_vocab=config.vocab_size,
            n_ctx=longest_prompt(config),
            unit="query",
            n_streams=config.hc_count,
            additive=False,
            sums_plainly=False,
            settings=identity_of(network),
            index_heads=config.indexer_n_heads,
            d_index=config.indexer_head_dim,
        ).caching(geometry)
        index_keys = (layer.stride and cfg.d_index / layer.stride for layer in geometry)
        cfg = replace(
            cfg, cache_by_layer=tuple(map(sum, zip(cfg.cache_by_layer, index_keys, strict=True)))
        )
        sites = ["hook_embed"]
        for number, layer in enumerate(text.layers):
            sites += in_block(number, _block_sites(layer))
        axes = {site: _own_axes(site) for site in [*sites, "ln_final.hook_normalized"]}
        super().__init__(network, cfg, geometry, axes, tokenizer)
        self._text = (text,)  # In a tuple, or it would be a second child.
        if self.has_weights:
            self._check_parity()

    def compute(self, tokens: Tensor, past: Past, tap: Tap, keep: int) -> Tensor:
        (text,) = self._text
        modules = [self.network, self.network.model, *every_module(text)]
        # A pass that skips layers follows one that did not.
        with hooks_must_fire([] if tap.first_layer else modules):
            final = run(text, self.geometry, tokens, past, tap)
        return read_out(self.network.lm_head, final[:, -keep:])

    def fusable(self) -> Fusable:
        return (attend, index_scores), sizes_of(self.cfg, self.dtype, entries=False)

    def weight(self, scope: str, name: str) -> Tensor | None:
        (text,), cfg = self._text, self.cfg
        if not scope:
            return vocabulary_weight(text.embed_tokens, self.network.lm_head, name)
        if not scope.endswith(".attn") or name not in ("W_Q", "W_K", "W_V", "W_O"):
            return None
        attention = getattr(text.layers[layer_of(scope)], "self_attn", None)
        if attention is None:
            return None
        module = getattr(attention, f"{name[-1].lower()}_proj")
        device = "cpu" if module.weight.is_meta else module.weight.device
        like = torch.empty(0, dtype=self.dtype, device=device)
        heads = by_head(name, matrix(module.forward, module.in_features, like), cfg.d_head)
        # Each query is followed by its head's output gate.
        return heads[::2] if name == "W_Q" else heads

    @torch.no_grad()
    def _check_parity(self) -> None:
        """Refuse a release of transformers whose layers are not wired as we take them."""
        # Within the budget, where no tie between blocks can matter.
        budget = min(x.topk * x.stride for x in self.geometry if x.stride)
        tokens = torch.arange(min(vetting.PROBE_TOKENS, budget), device=self.device)[None]
        with evaluating(self.network):
            theirs = self.network(tokens, use_cache=False).logits.float()
        if not vetting.goes_on_alike(self, tokens, theirs):
            raise vetting.unsupported(self.network, "its logits differ from those of our pass")


def _own_axes(site: str) -> Axes | None:
    if "hook_resid" in site or site.endswith("hook_ple_out"):
        return ("batch", "pos", "stream", "model")
    if site.endswith("hook_output_gate"):
        return ("batch", "pos", "head", "dim")
    return ("batch", "pos", "recurrent_head", "dim") if ".recurrent." in site else None


def _block_sites(layer: Any) -> Iterator[str]:
    yield "hook_resid_pre"
    if layer.ple is not None:
        yield "hook_ple_out"
    yield from ("attn_hc.hook_post_mix", "ln1.hook_normalized")
    if hasattr(layer, "self_attn"):
        names = ["hook_q", "hook_rot_q", "hook_k", "hook_rot_k", "hook_v"]
        names += [f"indexer.{name}" for name in _INDEXER_SITES]
        yield from (f"attn.{x}" for x in (*names, *RAW_SITES, "hook_output_gate", "hook_z", RESULT))
    else:
        yield "recurrent.hook_z"
    yield from ("hook_attn_out", "hook_resid_mid", "mlp_hc.hook_post_mix", "ln2.hook_normalized")
    yield from ("hook_mlp_out", "hook_resid_post")
