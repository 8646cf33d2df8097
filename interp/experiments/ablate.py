"""Head knockouts by phase."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import repeat
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from interp.common.heads import Head, name_of
from interp.common.progress import progress_bar
from interp.errors import InterpError
from interp.hooks.interventions import Intervention, PatchHead, PatchSite, ZeroHead
from interp.hooks.observe import last, observe
from interp.hooks.sites import layer_of, z_site
from interp.hooks.sweep import sweep_passes
from interp.options.ablate import AblateOptions
from interp.results.ablate import Ablation
from interp.results.base import CLEAN, Result
from interp.runner.job import Job
from interp.runner.launch import Experiment, experiment
from interp.runner.local import LocalScorer
from interp.tasks.prompts import Prompts, Split

# Site to its values at the edited positions, [batch or 1, pos, ...].
Outputs = dict[str, Tensor]
# Up to this many positions, the sites that are held take less memory than the prompts' past.
_FEW = 16


@experiment(AblateOptions)
def ablate_heads(options: AblateOptions) -> Experiment[Ablation]:
    """Knock heads out, and measure the paired change at each phase."""
    return Experiment(options, knockout_job)


def knockout_job(options: AblateOptions, scorer: LocalScorer, kind: type[Result] = Ablation) -> Job:
    knockouts = _Knockouts(scorer, options)
    settings = {"mode": options.mode, "positions": knockouts.last, "unit": knockouts.layout.unit}
    settings |= options.model_dump(include={"reads", "selection"}, exclude_defaults=True)
    setup = 0
    if options.mode == "mean":
        setup = settings["calibration"] = options.calibration
    layers = [min(head.layer for head in group) for group in knockouts.groups.values()]
    passes = sweep_passes(scorer.model, layers, knockouts.last, scorer.task.length)
    if options.mode == "resample":
        passes += 1
    if options.selection == "frozen":
        passes += 1
    return Job(kind, [CLEAN, *knockouts.groups], knockouts.rows, settings, passes, setup)


class _Knockouts:
    def __init__(self, scorer: LocalScorer, options: AblateOptions) -> None:
        self.scorer, self.options = scorer, options
        self.last = options.last(scorer.task.length)
        self.layout = replace(scorer.model.heads, unit=options.unit or scorer.model.cfg.unit)
        # A sweep of compressed reads passes over the layers that have none.
        entries_only = options.reads == "compressed"
        swept = [i for i, g in enumerate(scorer.model.geometry) if g.compressed or not entries_only]
        self.groups = {name_of(group): group for group in options.groups(self.layout, swept or [0])}
        for head in (head for group in self.groups.values() for head in group):
            ZeroHead(*head, unit=self.layout.unit, reads=options.reads).edits(
                scorer.model
            )  # Or refuse.
        layers = {head.layer for group in self.groups.values() for head in group}
        self.sites = [z_site(layer, options.reads) for layer in sorted(layers)]
        self.frozen: list[str] = []
        if options.selection == "frozen":
            self.frozen = [
                site for site in scorer.model.site_axes if site.endswith("hook_selection")
            ]
            if not self.frozen:
                raise InterpError(
                    f"{scorer.model.cfg.name} has no indexer, so no selection to freeze"
                )

    def rows(self, examples: range) -> Iterator[pd.DataFrame]:
        scorer = self.scorer
        for prompts, outputs in zip(self._batches(examples), self._sources(examples), strict=False):
            selections = self._observe(self.frozen, prompts) if self.frozen else {}
            variants = {
                name: self._variant(g, outputs, selections) for name, g in self.groups.items()
            }
            yield scorer.score(prompts, {CLEAN: (), **variants})

    def _batches(self, examples: range, split: Split = "evaluation") -> Iterator[Prompts]:
        return self.scorer.batches(examples, split, watched=self.last is None or self.last > _FEW)

    def _sources(self, examples: range) -> Iterator[Outputs | None]:
        """What to write into the heads, for each batch of these examples."""
        if self.options.mode == "resample":
            donors = self._batches(examples, "calibration")
            return (self._observe(self.sites, prompts) for prompts in donors)
        return repeat(self._means if self.options.mode == "mean" else None)

    def _variant(
        self, group: Sequence[Head], outputs: Outputs | None, selections: Outputs
    ) -> list[Intervention]:
        reads = self.options.reads
        where: dict[str, Any] = {"last": self.last, "unit": self.layout.unit, "reads": reads}
        edits: list[Intervention] = [
            ZeroHead(*head, **where)
            if outputs is None
            else PatchHead(*head, **where, z=outputs[z_site(head.layer, reads)])
            for head in group
        ]
        later = (site for site in selections if layer_of(site) > min(head.layer for head in group))
        return edits + [PatchSite(site, selections[site], last=self.last) for site in later]

    @cached_property
    def _means(self) -> Outputs:
        """A mean for each query head and each edited position."""
        scorer, count = self.scorer, self.options.calibration * self.scorer.task.modulus
        sums: Outputs = {}
        with progress_bar("calibrate", count, "prompts", scorer.options.progress) as bar:
            for prompts in self._batches(range(self.options.calibration), "calibration"):
                for site, z in self._observe(self.sites, prompts).items():
                    if site in sums and sums[site].shape[1] != z.shape[1]:
                        raise InterpError(
                            "these prompts differ in length, so their positions have no means: "
                            "use mode zero or resample, or fewer positions"
                        )
                    sums[site] = sums.get(site, 0) + z.float().sum(dim=0, keepdim=True)
                bar.update(len(prompts))
        return {site: total / count for site, total in sums.items()}

    def _observe(self, sites: Sequence[str], prompts: Prompts) -> Outputs:
        return observe(self.scorer.model, torch.from_numpy(prompts.tokens), sites, last(self.last))
