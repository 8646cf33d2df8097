"""A retrofit in training: its gates learn to make it behave as its base model does."""

from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from interp.hooks.adapters.retrofit import HookedRetrofit
from interp.kernels.attention import Source, attend
from interp.kernels.geometry import Geometry
from interp.kernels.past import CachedSequence, Past
from interp.kernels.tap import Handler, Tap
from interp.models.retrofit.checkpoint import new_retrofit, save_retrofit
from interp.models.retrofit.config import RetrofitConfig
from interp.tasks.tokenizer import HubTokenizer
from interp.training.recipe import Recipe, Stage
from interp.training.remedies import Coverage, cover_phases


class RetrofitTrainee:
    def __init__(self, config: RetrofitConfig, recipe: Recipe, device: torch.device) -> None:
        whole, tokenizer = new_retrofit(config, device, torch.float32)
        words = None if tokenizer is None else HubTokenizer(tokenizer)
        self.model = HookedRetrofit(whole, words, config.retrofit, {})
        self.network, self.weights = whole.added, recipe.loss
        self.layers = list(whole.added.layers)
        cover_phases(self.layers, recipe.initialisation.gate_cover)

    def loss(self, tokens: Tensor, answers: Tensor, stage: Stage) -> Tensor:
        coverage = Coverage(self.layers, self.weights.coverage)
        match = self._attention_loss if stage.match == "attention" else self._logit_loss
        return match(tokens, coverage.handlers()) + coverage.penalty()

    def save(self, folder: Path) -> None:
        save_retrofit(self.model.network, folder)

    def _logit_loss(self, tokens: Tensor, handlers: dict[str, Handler]) -> Tensor:
        """KL from the base model's next-token distribution to the retrofit's."""
        length = tokens.shape[1]
        with torch.no_grad():
            target = self.model.base(tokens).log_softmax(dim=-1)
        logits = self.model.advance(tokens, Past(remember=False), [handlers], length)
        return (target.exp() * (target - logits.log_softmax(dim=-1))).sum(dim=-1).mean()

    def _attention_loss(self, tokens: Tensor, handlers: dict[str, Handler]) -> Tensor:
        """How far each layer's heads are from the base model's, given the base model's inputs.

        No gradient has to pass through the base model, so this costs one forward pass.
        """
        seen: dict[tuple[int, str], Tensor] = {}
        positions = torch.arange(tokens.shape[1])

        def everything(layer: int, h: Tensor, k: Tensor, v: Tensor, *_: object) -> list[Source]:
            seen.update({(layer, "h"): h, (layer, "k"): k, (layer, "v"): v})
            first = Geometry().first_raw(positions)
            return [Source(CachedSequence((k,)), CachedSequence((v,)), first, positions + 1)]

        layers = range(len(self.layers))
        watch: dict[str, Handler] = {
            f"blocks.{layer}.attn.hook_{site}": partial(seen.setdefault, (layer, name))
            for layer in layers
            for site, name in (("q", "q"), ("rot_q", "q"), ("z", "z"))
        }
        with torch.no_grad():
            memories = [partial(everything, layer) for layer in layers]
            self.model.base.compute(tokens, Past(remember=False), Tap(watch), 1, memories)
        errors = []
        for layer, memory in enumerate(self.layers):
            h, q, k, v, z = (seen[layer, name] for name in "hqkvz")
            tap = Tap(handlers).at(f"blocks.{layer}.attn")
            sources = memory(h, k, v, Past(remember=False), tap, self.model.geometry[layer])
            ours = attend(q, sources, q.shape[-1] ** -0.5)
            errors.append((ours - z).square().mean() / z.square().mean())
        return torch.stack(errors).mean()
