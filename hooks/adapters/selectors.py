"""GLM-5.3-Flash, MiniMax-M3 and Qwen3.8-Flash-Next from transformers, with or without a tower."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from interp.hooks.adapters import vetting
from interp.hooks.adapters.borrowed import (
    alone_with,
    evaluating,
    identity_of,
    input_like,
    read_out,
    vocabulary_weight,
)
from interp.hooks.adapters.projections import attention_weight
from interp.hooks.adapters.scaled_rope import longest_prompt
from interp.hooks.adapters.table import family_of, unsupported
from interp.hooks.info import ModelInfo
from interp.hooks.model.fusing import Fusable, sizes_of
from interp.hooks.model.hooked import HookedModel
from interp.hooks.model.sites import FINAL_SITES, Axes, in_block, layer_of
from interp.hooks.model.watching import cache_withheld, every_module, hooks_must_fire
from interp.kernels.attention import attend
from interp.kernels.geometry import Geometry
from interp.kernels.indexer import index_scores
from interp.kernels.past import Past
from interp.kernels.tap import Handler, Tap
from interp.models import recurrent
from interp.models.selectors.family import Family
from interp.models.selectors.glm import GLM
from interp.models.selectors.minimax import MiniMax
from interp.models.selectors.qwen import Qwen
from interp.tasks.tokenizer import Tokenizer

_FAMILIES: dict[str | None, type[Family]] = {
    "glm5_next": GLM,
    "minimax_m3": MiniMax,
    "qwen4_exp": Qwen,
}


class HookedSelector(HookedModel):
    network: Any
    defers_hook_points = True
    follows_geometry = True

    def __init__(
        self, network: Any, tokenizer: Tokenizer | None, name: str, suite: Mapping[str, Any]
    ) -> None:
        if not hasattr(network, "lm_head"):
            raise unsupported(network, "it has no output head")
        text = getattr(network.model, "language_model", network.model)
        family, config = _FAMILIES[family_of(network)](text), text.config
        if obstacle := family.obstacle():
            raise unsupported(network, obstacle)
        mixers, sizes = (
            [family.mixer(layer) for layer in text.layers],
            dict[str, Any](family.sizes()),
        )
        geometry = [family.geometry(x) if attends else Geometry(local=0) for x, attends in mixers]
        states = [recurrent.state_size(x) for x, attends in mixers if not attends]
        is_sum = not (states or "n_streams" in sizes)
        cfg = ModelInfo(
            name=name,
            suite=suite,
            n_layers=len(geometry),
            n_heads=config.num_attention_heads,
            d_model=config.hidden_size,
            d_vocab=config.vocab_size,
            n_ctx=longest_prompt(config),
            unit="query",
            cache_by_layer=tuple(attends and family.cache_per_token(x) for x, attends in mixers),
            state_size=sum(states),
            additive=is_sum,
            sums_plainly=is_sum,
            settings=identity_of(network),
            **sizes,
        )
        sites = ["hook_embed"]
        for number, layer in enumerate(text.layers):
            sites += in_block(number, family.sites(layer))
        sites += FINAL_SITES if hasattr(text, "norm") else FINAL_SITES[1:]
        super().__init__(network, cfg, geometry, {x: _axes(family, x) for x in sites}, tokenizer)
        self._family = family
        if self.has_weights:
            self._check_parity()

    def compute(self, tokens: Tensor, past: Past, tap: Tap, keep: int) -> Tensor:
        network, text = self.network, self._family.text
        # A pass that skips layers follows one that did not.
        modules = [] if tap.first_layer else [network, network.model, *every_module(text)]
        with alone_with(network), hooks_must_fire(modules), cache_withheld(text):
            final = self._family.run(self.geometry, tokens, past, tap)
        return read_out(network.lm_head, final[:, -keep:])

    def fusable(self) -> Fusable:
        own: dict[str, Any] = self._family.kernel_sizes()
        sizes = replace(sizes_of(self.cfg, self.dtype, entries=False), **own)
        return (attend,) if "choices" in own else (attend, index_scores), sizes

    def final_norm(self) -> Handler:
        norm = getattr(self._family.text, "norm", None)
        return super().final_norm() if norm is None else norm.forward

    def weight(self, scope: str, name: str) -> Tensor | None:
        text = self._family.text
        if not scope:
            return vocabulary_weight(text.embed_tokens, self.network.lm_head, name)
        module, attends = self._family.mixer(text.layers[layer_of(scope)])
        if not (scope.endswith(".attn") and attends):
            return None
        return attention_weight(module, name, self.cfg, input_like(module, self.dtype))

    @torch.no_grad()
    def _check_parity(self) -> None:
        """Refuse a release of transformers whose layers are not wired as we take them."""
        # Within the budget, where no tie between blocks can matter.
        budget = min(x.topk * x.stride for x in self.geometry if x.stride)
        tokens = torch.arange(min(vetting.PROBE_TOKENS, budget), device=self.device)[None]
        with evaluating(self.network):
            theirs = self.network(tokens, use_cache=False).logits.float()
        if not vetting.goes_on_alike(self, tokens, theirs):
            raise unsupported(self.network, "its logits differ from those of our pass")


def _axes(family: Family, site: str) -> Axes | None:
    leaf = site.rpartition(".")[2]
    if leaf.startswith(("hook_resid", "hook_ple_out")) and "n_streams" in family.sizes():
        return ("batch", "pos", "stream", "model")
    return recurrent.AXES if site.endswith(recurrent.SITE) else family.own_axes.get(leaf)
