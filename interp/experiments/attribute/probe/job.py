"""Reading each slot's token back from an entry's key and from its value.

A probe is a linear discriminant: a mean for each token, and one covariance. It is fitted from
running sums, so no entry is kept.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float, Int
from torch import Tensor

from interp.common.advice import spelled
from interp.common.heads import Head
from interp.common.progress import progress_bar
from interp.errors import InterpError
from interp.experiments.attribute.probe.passages import Passages
from interp.experiments.attribute.probe.result import BRANCHES, CLASSES, Probes, slot_name
from interp.hooks.analyses.needs import require_sites
from interp.hooks.engine.variants import ELEMENTS, in_groups
from interp.hooks.model.hooked import HookedModel
from interp.results.base import CLEAN
from interp.runner.job import Job
from interp.runner.local import LocalEvaluator
from interp.runner.scoring import component_rows
from interp.tasks.prompts import Prompts, Split

_FITTED_TOKENS, _MOST_FITTED = 1 << 18, 512
# Of the mean variance, added to each, so that an unused direction does not count.
_SHRINKAGE = 1e-3
# Where a token is filler, in a known passage, or none of the classes.
_UNREAD = -1


def probe_entries(evaluator: LocalEvaluator) -> Job:
    model, task = evaluator.model, evaluator.task
    layers = [
        i for i, x in enumerate(model.geometry) if x.compressed and x.entries_from in (None, i)
    ]
    if not layers:
        raise InterpError(
            f"{model.cfg.name} keeps no pooled keys and values, so it has none to probe"
        )
    require_sites(model, "attribute probe")
    layers = [i for i in layers if _sites(model, i) and model.geometry[i].window < task.length]
    if not layers:
        raise InterpError(f"no window fills in {task.length} tokens: raise {spelled('length')}")
    split: Split = "calibration"
    fitted = range(min(_MOST_FITTED, max(1, _FITTED_TOKENS // (task.modulus * task.length))))
    if task.items:  # There are no others, so the later half is set apart.
        if evaluator.examples < 2:
            raise InterpError("probes take at least 2 items: half to fit them, half to score them")
        split, fitted = "evaluation", range(evaluator.examples // 2, evaluator.examples)
        evaluator = replace(evaluator, examples=fitted.start)
    probes = _Probes(evaluator, layers, fitted, split)
    heads = [Head(layer, head) for layer in layers for head in range(model.cfg.n_kv_heads)]
    phases = {
        str(head): [
            *map(model.geometry[head.layer].phase, range(model.geometry[head.layer].window))
        ]
        for head in heads
    }
    names = [slot_name(head, slot) for head in phases for slot in range(len(phases[head]))]
    about = {"phases": phases, "strides": {str(x): model.geometry[x.layer].stride for x in heads}}
    settings, passes = {"fitted_on": [split, fitted.start, fitted.stop]}, len(probes.groups)
    return evaluator.job(
        Probes,
        [CLEAN, *names],
        probes.rows,
        settings,
        1 + passes,
        len(fitted) * passes,
        about=about,
    )


def _sites(model: HookedModel, layer: int) -> dict[str, str]:
    """By branch, if the layer has both. What was pooled is read before any rotation by position."""
    attention, found = f"blocks.{layer}.attn", {}
    for branch, letter in zip(BRANCHES, "kv", strict=True):
        choices = [f"{attention}.compress_{letter}.hook_pooled", f"{attention}.hook_entry_{letter}"]
        if not any(site.startswith(f"{attention}.compress_v.") for site in model.site_axes):
            is_tied = f"{attention}.compress_k.hook_payload" in model.site_axes
            choices.insert(1 if is_tied else 2, f"{attention}.compress_k.hook_pooled")
        found[branch] = next((site for site in choices if site in model.site_axes), "")
    return found if all(found.values()) else {}


class _Discriminant:
    """For each slot and head of one site: a probe, and one that is fitted to shuffled tokens."""

    def __init__(self, slots: int, classes: int, like: Tensor) -> None:
        _, heads, dim = like.shape
        self.counts = like.new_zeros(slots, classes)
        self.sums = like.new_zeros(2, slots, classes, heads, dim)
        self.squares = like.new_zeros(slots, heads, dim, dim)
        # Sums are taken about a typical entry, or FP32 would lose the variance to the mean.
        self.centre, self.generator = like.mean(dim=0), torch.Generator().manual_seed(0)

    def add(self, x: Float[Tensor, "entry head dim"], labels: Int[Tensor, "entry slot"]) -> None:
        x = x - self.centre
        for slot, column in enumerate(labels.T):
            own, tokens = x[column != _UNREAD], column[column != _UNREAD]
            shuffled = tokens[torch.randperm(len(tokens), generator=self.generator)]
            self.counts[slot] += tokens.bincount(minlength=self.counts.shape[1])
            self.sums[0, slot].index_add_(0, tokens, own)
            self.sums[1, slot].index_add_(0, shuffled, own)
            self.squares[slot] += own.permute(1, 2, 0) @ own.transpose(0, 1)

    def fit(self) -> None:
        """The weights take the place of the sums."""
        self.bias = self.sums.new_zeros(self.sums.shape[:-1])
        for control, slot in np.ndindex(self.sums.shape[:2]):
            counts, sums = self.counts[slot].cpu().double(), self.sums[control, slot].cpu().double()
            means = (sums / counts.clamp(min=1)[:, None, None]).permute(1, 2, 0)
            squares, total = self.squares[slot].cpu().double(), counts.sum().clamp(min=1)
            ridge = _SHRINKAGE * squares.diagonal(dim1=1, dim2=2).mean(dim=1) / total + 1e-12
            within = (squares - means @ sums.transpose(0, 1)) / total
            weights = torch.linalg.solve(
                within + ridge[:, None, None] * torch.eye(means.shape[1]), means
            )
            self.sums[control, slot] = weights.permute(2, 0, 1)
            self.bias[control, slot] = (counts.log() - (weights * means).sum(dim=1) / 2).T
        del self.squares

    def guesses(self, x: Float[Tensor, "entry head dim"], slot: int) -> Int[Tensor, "2 entry head"]:
        scores = torch.einsum("ehd,pchd->pehc", x - self.centre, self.sums[:, slot])
        return (scores + self.bias[:, slot].mT[:, None]).argmax(dim=3)


class _Probes:
    def __init__(
        self, evaluator: LocalEvaluator, layers: Sequence[int], fitted: range, split: Split
    ) -> None:
        self.evaluator, self.model, self.fitted, self.split = (
            evaluator,
            evaluator.model,
            fitted,
            split,
        )
        cfg, length = self.model.cfg, evaluator.task.length
        widest = max(self.model.geometry[layer].window for layer in layers)
        per_layer = 2 * cfg.n_kv_heads * cfg.d_head * max(widest * cfg.d_head, length)
        # The layers that are watched in one pass.
        self.groups = in_groups(layers, ELEMENTS // per_layer)
        # A suite draws every example anew, but items and excerpts may share their text.
        self.known = None
        if evaluator.task.size is not None:
            self.known = Passages(evaluator.task, fitted, split, range(evaluator.examples))

    def rows(self, examples: range) -> Iterator[pd.DataFrame]:
        probes = self._fitted  # Before the batches, which place the model.
        for prompts in self.evaluator.batches(examples, watched=True):
            correct = self.evaluator.score(prompts, {CLEAN: ()}).correct.to_numpy()
            parts = {CLEAN: {"correct": torch.tensor(correct)}}
            unread = prompts.filler | (self.known.among(prompts) if self.known else False)
            for group in self.groups:
                for layer, entries, labels in self._entries(prompts, group, unread):
                    parts |= self._hits(layer, probes, entries, labels)
            yield component_rows(prompts, self.evaluator.task, parts)

    def _hits(
        self,
        layer: int,
        probes: dict[str, _Discriminant],
        entries: dict[str, Tensor],
        labels: Tensor,
    ) -> dict[str, dict[str, Tensor]]:
        """For each head and slot, counts for each prompt."""
        parts, sites = {}, _sites(self.model, layer)
        for slot, tokens in enumerate(labels.unbind(dim=2)):
            tokens = tokens[..., None].expand(-1, -1, self.model.cfg.n_kv_heads)
            hits = {"n": tokens != _UNREAD}
            for branch, site in sites.items():
                if (probe := probes.get(site)) is None:
                    raise InterpError(
                        f"no window of layer {layer} fills in the prompts that fit the probes"
                    )
                guesses = probe.guesses(entries[site].flatten(0, 1), slot).view(2, *tokens.shape)
                hits[branch], hits[f"shuffled_{branch}"] = guesses == tokens
                hits["chance"] = tokens == probe.counts[slot].argmax()
            for head in range(tokens.shape[2]):
                counts = {name: x[..., head].sum(dim=1) for name, x in hits.items()}
                parts[slot_name(str(Head(layer, head)), slot)] = counts
        return parts

    @cached_property
    def _classes(self) -> Tensor:
        """The commonest tokens, in order of id."""
        seen: Counter[int] = Counter()
        for prompts in self.evaluator.batches(self.fitted, self.split):
            seen.update(prompts.tokens[~prompts.filler].tolist())
        return torch.tensor(sorted(sorted(seen, key=lambda x: (-seen[x], x))[:CLASSES]))

    @cached_property
    def _fitted(self) -> dict[str, _Discriminant]:
        evaluator, classes, probes = self.evaluator, len(self._classes), dict[str, _Discriminant]()
        total = len(self.groups) * len(self.fitted) * evaluator.task.modulus
        with progress_bar("fit", total, "prompts", evaluator.output.progress) as bar:
            for group in self.groups:
                fitting: dict[str, _Discriminant] = {}
                for prompts in evaluator.batches(self.fitted, self.split, watched=True):
                    for _, entries, labels in self._entries(prompts, group, prompts.filler):
                        for site, x in entries.items() if labels.numel() else ():
                            if site not in fitting:
                                fitting[site] = _Discriminant(
                                    labels.shape[2], classes, x.flatten(0, 1)
                                )
                            fitting[site].add(x.flatten(0, 1), labels.flatten(0, 1))
                    bar.update(len(prompts))
                for probe in fitting.values():
                    probe.fit()
                probes |= fitting
        return probes

    def _entries(
        self, prompts: Prompts, layers: Sequence[int], unread: np.ndarray
    ) -> Iterator[tuple[int, dict[str, Tensor], Int[Tensor, "batch entry slot"]]]:
        """Of each layer's full windows: the entries by site, and their tokens' classes."""
        tokens, classes = torch.from_numpy(prompts.tokens), self._classes
        labels = torch.searchsorted(classes, tokens.contiguous()).clamp(max=len(classes) - 1)
        labels[(classes[labels] != tokens) | torch.from_numpy(unread)] = _UNREAD
        sites = {layer: {*_sites(self.model, layer).values()} for layer in layers}
        seen = self.evaluator.observe(
            prompts, [x for each in sites.values() for x in each], slice(None)
        )
        for layer in layers:
            geometry = self.model.geometry[layer]
            first, stop = map(geometry.entries_after, (geometry.window - 1, tokens.shape[1]))
            ends = geometry.block_start(torch.arange(first, max(first, stop)) + 1)
            entries = {site: seen.pop(site)[:, first:stop].float() for site in sites[layer]}
            slots = labels[:, ends[:, None] + torch.arange(-geometry.window, 0)]
            yield layer, entries, slots.to(next(iter(entries.values())).device)
