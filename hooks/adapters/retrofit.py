"""A pretrained model with compression added: its own forward pass, reading the new memory."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from torch import Tensor

from interp.hooks.adapters.huggingface import HookedCausalLM
from interp.hooks.model.hooked import HookedModel
from interp.hooks.model.sites import layer_of
from interp.hooks.model.watching import hooks_must_fire
from interp.kernels.attention import ENTRY_SITES, RAW_SITES
from interp.kernels.past import Past
from interp.kernels.tap import Handler, Tap
from interp.models.gate import gate_sites
from interp.models.retrofit.network import Retrofit
from interp.tasks.tokenizer import Tokenizer


class HookedRetrofit(HookedModel):
    network: Retrofit
    follows_geometry = takes_extra_grids = True

    def __init__(
        self, network: Retrofit, tokenizer: Tokenizer | None, name: str, suite: Mapping[str, Any]
    ) -> None:
        base, pooling = (
            HookedCausalLM(network.base, tokenizer, name, suite),
            network.config.attention,
        )
        if any(layer.local is not None for layer in base.geometry):
            raise network.config.unfit_base()
        added = [
            site
            for branch in "kv"
            for site in (
                *(f"compress_{branch}.{leaf}" for leaf in gate_sites(pooling)),
                f"hook_entry_{branch}",
            )
        ]
        follows = {"hook_v": added} | {
            raw: [entry] for raw, entry in zip(RAW_SITES, ENTRY_SITES, strict=True)
        }
        sites = []
        for site in base.site_axes:
            scope, _, leaf = site.rpartition(".")
            sites += [site, *(f"{scope}.{new}" for new in follows.get(leaf, ()))]
        cfg = replace(
            base.cfg,
            unit="kv" if base.cfg.n_kv_heads > 1 else "query",
            suite=suite,
            settings={"base": base.cfg.settings, **network.config.model_dump(mode="json")},
        )
        count, kv_heads = cfg.n_layers, cfg.n_kv_heads
        geometry = [pooling.in_layer(layer, count).geometry(kv_heads) for layer in range(count)]
        super().__init__(network, cfg.caching(geometry), geometry, sites, tokenizer)
        # In a tuple, or torch would list the base model's modules twice.
        self._base = (base,)

    @property
    def base(self) -> HookedCausalLM:
        """The same weights with full attention."""
        return self._base[0]

    def position_scheme(self, length: int) -> Hashable:
        return self.base.position_scheme(length)

    def weight(self, scope: str, name: str) -> Tensor | None:
        """The payloads are the base model's keys and values, so their maps are its own."""
        if ".compress_" not in scope:
            return self.base.weight(scope, name)
        branch = getattr(self.network.added.layers[layer_of(scope)], scope.rpartition(".")[2])
        return branch.weight(name)

    def final_norm(self) -> Handler:
        return self.base.final_norm()

    def entry_parts(self, layer: int, gate: Tensor, payload: Tensor, entries: range) -> Tensor:
        branch: Any = self.network.added.layers[layer].compress_v
        return gate * (payload * branch.entry_gain + branch.entry_bias)

    def compute(self, tokens: Tensor, past: Past, tap: Tap, keep: int) -> Tensor:
        layers = zip(self.network.added.layers, self.geometry, strict=True)
        memories = [partial(memory, geometry=geometry) for memory, geometry in layers]
        with hooks_must_fire([self.network]):
            return self.base.compute(tokens, past, tap, keep, memories)
