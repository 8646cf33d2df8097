"""Head knockouts by phase."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import repeat

import pandas as pd
import torch
from torch import Tensor

from interp.common.heads import Mlp, Part, name_of
from interp.common.progress import progress_bar
from interp.errors import InterpError
from interp.hooks.interventions import Intervention, PatchSite
from interp.hooks.model import HookedModel
from interp.hooks.observe import last, observing
from interp.hooks.parts import PatchParts, all_parts, masks_of
from interp.hooks.passes import together
from interp.hooks.sites import layer_of
from interp.hooks.sweep import Variant, sweep_passes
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
    settings |= options.model_dump(
        include={"reads", "selection", "keep_only"}, exclude_defaults=True
    )
    setup = 0
    if options.mode == "mean":
        setup = settings["calibration"] = options.calibration
    layers = [min(map(layer_of, masks), default=0) for masks in knockouts.masks.values()]
    passes = sweep_passes(scorer.model, layers, knockouts.last, scorer.task.length)
    if options.mode == "resample":
        passes += 1
    if options.selection == "frozen":
        passes += 1
    return Job(kind, [CLEAN, *knockouts.masks], knockouts.rows, settings, passes, setup)


class _Knockouts:
    def __init__(self, scorer: LocalScorer, options: AblateOptions) -> None:
        self.scorer, self.options = scorer, options
        self.last = options.last(scorer.task.length)
        self.layout = replace(scorer.model.heads, unit=options.unit or scorer.model.cfg.unit)
        # A sweep of compressed reads passes over the layers that have none.
        entries_only = options.reads == "compressed"
        swept = [
            i for i in self.layout.layers if scorer.model.geometry[i].compressed or not entries_only
        ]
        groups = options.groups(self.layout, swept or self.layout.layers[:1])
        self.masks = {name_of(group): self._masks_of(group) for group in groups}
        self.sites = [*dict.fromkeys(site for masks in self.masks.values() for site in masks)]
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
        sources = self._sources(examples)
        for group in self._sharing(examples):
            frozen = self._observe(self.frozen, group) if self.frozen else [{}] * len(group)
            conditions = [self._conditions(next(sources), selections) for selections in frozen]
            yield from self.scorer.score_together(list(zip(group, conditions, strict=True)))

    def _conditions(self, outputs: Outputs | None, selections: Outputs) -> dict[str, Variant]:
        variants = {name: self._variant(x, outputs, selections) for name, x in self.masks.items()}
        return {CLEAN: (), **variants}

    def _masks_of(self, group: Sequence[Part]) -> dict[str, Tensor]:
        model, reads = self.scorer.model, self.options.reads
        if reads != "all" and (self.options.keep_only or any(isinstance(x, Mlp) for x in group)):
            raise InterpError("--reads is for knocking out heads, not MLPs or --keep-only")
        masks = masks_of(model, self.layout, group, reads)
        if not self.options.keep_only:
            return masks
        every = masks_of(model, self.layout, all_parts(model, self.layout))
        return {site: x & ~masks[site] if site in masks else x for site, x in every.items()}

    def _sharing(self, examples: range, split: Split = "evaluation") -> Iterator[list[Prompts]]:
        return self.scorer.sharing(examples, split, watched=self.last is None or self.last > _FEW)

    def _sources(self, examples: range) -> Iterator[Outputs | None]:
        """What to write into the heads, for each batch of these examples."""
        if self.options.mode == "resample":
            donors = self._sharing(examples, "calibration")
            return (outputs for group in donors for outputs in self._observe(self.sites, group))
        return repeat(self._means if self.options.mode == "mean" else None)

    def _variant(
        self, masks: dict[str, Tensor], outputs: Outputs | None, selections: Outputs
    ) -> list[Intervention]:
        edits: list[Intervention] = [PatchParts(masks, outputs, self.last)]
        later = (site for site in selections if layer_of(site) > min(map(layer_of, masks)))
        return edits + [PatchSite(site, selections[site], last=self.last) for site in later]

    @cached_property
    def _means(self) -> Outputs:
        return mean_outputs(self.scorer, self.sites, self.last, self.options.calibration)

    def _observe(self, sites: Sequence[str], group: Sequence[Prompts]) -> list[Outputs]:
        return _outputs(self.scorer.model, group, sites, self.last)


def _outputs(
    model: HookedModel, group: Sequence[Prompts], sites: Sequence[str], reach: int | None
) -> list[Outputs]:
    jobs = [observing(model, torch.from_numpy(each.tokens), sites, last(reach)) for each in group]
    return together(model, jobs)


def mean_outputs(
    scorer: LocalScorer, sites: Sequence[str], reach: int | None, examples: int
) -> Outputs:
    """Over calibration examples at every phase, for each of the last ``reach`` positions."""
    count, watched = examples * scorer.task.modulus, reach is None or reach > _FEW
    sums: Outputs = {}
    with progress_bar("calibrate", count, "prompts", scorer.options.progress) as bar:
        for group in scorer.sharing(range(examples), "calibration", watched):
            outputs = _outputs(scorer.model, group, sites, reach)
            for site, z in (each for batch in outputs for each in batch.items()):
                if site in sums and sums[site].shape[1] != z.shape[1]:
                    raise InterpError(
                        "these prompts differ in length, so their positions have no means: "
                        "use mode zero or resample, or fewer positions"
                    )
                sums[site] = sums.get(site, 0) + z.float().sum(dim=0, keepdim=True)
            bar.update(sum(map(len, group)))
    return {site: total / count for site, total in sums.items()}
