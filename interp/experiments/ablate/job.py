"""Head knockouts by phase."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import repeat

import pandas as pd
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from interp.common.advice import spelled
from interp.common.heads import Mlp, Part, name_of
from interp.common.options import takes
from interp.common.progress import progress_bar
from interp.errors import InterpError
from interp.experiments.ablate.options import AblateOptions, Knockouts
from interp.experiments.ablate.result import Ablation
from interp.experiments.ablate.slots.job import slots_job
from interp.hooks.analyses.parts import all_parts, masks_of
from interp.hooks.edits.base import Intervention
from interp.hooks.edits.interventions import PatchSite, ThroughAnswer, Write
from interp.hooks.edits.writing import Edit, Remaining, along
from interp.hooks.engine.observe import last
from interp.hooks.engine.variants import Variant
from interp.hooks.model.core import Core
from interp.hooks.model.sites import layer_of
from interp.kernels.transfer import to_device
from interp.results.base import CLEAN, Result
from interp.runner.job import Job
from interp.runner.local import LocalEvaluator
from interp.runner.loop import run
from interp.tasks.prompts import Prompts, Split, Task

# Up to this many positions, the sites that are held take less memory than the prompts' past.
_FEW = 16


class Outputs(dict[str, Tensor]):
    """Site to its values at the edited positions, [batch or 1, pos, ...].

    Under a scheme, the last ``given`` of those follow the prompt: its answer is teacher-forced.
    """

    def __init__(self, values: Mapping[str, Tensor] = {}, given: int = 0) -> None:
        super().__init__(values)
        self.given = given


@dataclass(frozen=True, eq=False)
class _Masked(Intervention):
    """A patch, at only those positions that so many of the prompt's tokens follow."""

    patch: Intervention
    remaining: tuple[int, ...]

    @property
    def reach(self) -> int | None:
        return self.patch.reach

    def edits(self, model: Core) -> dict[str, Edit]:
        def masked(edit: Edit, x: Tensor, remaining: Remaining) -> Tensor:
            chosen = torch.isin(remaining, remaining.new_tensor(self.remaining))
            return torch.where(along(to_device(chosen, x.device), x, 1), edit(x, remaining), x)

        return {site: partial(masked, edit) for site, edit in self.patch.edits(model).items()}


@takes(AblateOptions)
def ablate_heads(options: AblateOptions) -> Ablation:
    """Knock out heads, or groups of channels, and measure the paired change at each phase."""
    return run(options.parsed(), partial(knockout_job, options.part(Knockouts)))


def knockout_job(
    options: Knockouts, evaluator: LocalEvaluator, kind: type[Result] = Ablation
) -> Job:
    if options.slots():
        return slots_job(options, evaluator, kind)
    knockouts = _Sweep(evaluator, options)
    positions = options.positions if knockouts.mask else knockouts.last
    settings = {"mode": options.mode, "positions": positions, "unit": knockouts.layout.unit}
    settings |= options.model_dump(
        include={"reads", "selection", "keep_only"}, exclude_defaults=True
    )
    setup = 0
    if options.mode == "mean":
        setup = settings["calibration"] = options.calibration
    layers = [min(map(layer_of, masks), default=0) for masks in knockouts.masks.values()]
    passes = evaluator.passes(layers, knockouts.last)
    if options.mode == "resample":
        passes += 1
    if options.selection == "frozen":
        passes += 1
    forking = 1 + (options.mode == "resample") + (options.selection == "frozen")
    conditions, forking = [CLEAN, *knockouts.masks], forking if knockouts.last else 0
    return evaluator.job(kind, conditions, knockouts.rows, settings, passes, setup, forking=forking)


class _Sweep:
    def __init__(self, evaluator: LocalEvaluator, options: Knockouts) -> None:
        self.evaluator, self.options = evaluator, options
        self.last, self.mask = options.last(evaluator.task), options.mask(evaluator.task)
        self.layout = evaluator.heads(options.unit)
        # A sweep of compressed reads passes over the layers that have none.
        entries_only = options.reads == "compressed"
        swept = [
            i
            for i in self.layout.layers
            if evaluator.model.geometry[i].compressed or not entries_only
        ]
        groups = options.groups(self.layout, swept or self.layout.layers[:1])
        self.masks = {name_of(group): self._masks_of(group) for group in groups}
        self.sites = [*dict.fromkeys(site for masks in self.masks.values() for site in masks)]
        self.frozen: list[str] = []
        if options.selection == "frozen":
            self.frozen = [
                site for site in evaluator.model.site_axes if site.endswith("hook_selection")
            ]
            if not self.frozen:
                raise InterpError(
                    f"{evaluator.model.cfg.name} has no indexer, so no selection to freeze"
                )

    def rows(self, examples: range) -> Iterator[pd.DataFrame]:
        sources = self._sources(examples)
        for group in self._sharing(examples):
            frozen = self._observe(self.frozen, group) if self.frozen else [Outputs()] * len(group)
            conditions = [self._conditions(next(sources), selections) for selections in frozen]
            yield from self.evaluator.score_together(list(zip(group, conditions, strict=True)))

    def _conditions(self, outputs: Outputs | None, selections: Outputs) -> dict[str, Variant]:
        variants = {name: self._variant(x, outputs, selections) for name, x in self.masks.items()}
        return {CLEAN: (), **variants}

    def _masks_of(self, group: Sequence[Part]) -> dict[str, Tensor]:
        model, reads = self.evaluator.model, self.options.reads
        if reads != "all" and (self.options.keep_only or any(isinstance(x, Mlp) for x in group)):
            raise InterpError(
                f"{spelled('reads')} is for knocking out heads, not MLPs or "
                f"{spelled('keep_only', True)}"
            )
        masks = masks_of(model, self.layout, group, reads)
        if not self.options.keep_only:
            return masks
        every = masks_of(model, self.layout, all_parts(model, self.layout))
        return {site: x & ~masks[site] if site in masks else x for site, x in every.items()}

    def _sharing(self, examples: range, split: Split = "evaluation") -> Iterator[list[Prompts]]:
        task = self.evaluator.task
        # A file's donors are rotated, so they share no stem, and must line up with the prompts.
        has_own_donors = self.options.mode == "resample" and bool(task.items)
        return self.evaluator.sharing(examples, split, has_own_donors or _is_many(self.last, task))

    def _sources(self, examples: range) -> Iterator[Outputs | None]:
        """What to write into the heads, for each batch of these examples."""
        if self.options.mode == "resample":
            donors = self._sharing(examples, "calibration")
            return (outputs for group in donors for outputs in self._observe(self.sites, group))
        return repeat(self._means if self.options.mode == "mean" else None)

    def _variant(
        self, masks: dict[str, Tensor], outputs: Outputs | None, selections: Outputs
    ) -> list[Intervention]:
        def patch(make: Callable[..., Intervention], values: Outputs | None) -> Intervention:
            if values is None or not values.given:
                return make(last=self.last)
            return ThroughAnswer(make(last=self.last and self.last + values.given), values.given)

        later = (site for site in selections if layer_of(site) > min(map(layer_of, masks)))
        frozen = [patch(partial(PatchSite, site, selections[site]), selections) for site in later]
        write = patch(partial(Write, masks, outputs), outputs)
        return [_Masked(write, self.mask) if self.mask else write, *frozen]

    @cached_property
    def _means(self) -> Outputs:
        return mean_outputs(self.evaluator, self.sites, self.last, self.options.calibration)

    def _observe(self, sites: Sequence[str], group: Sequence[Prompts]) -> list[Outputs]:
        return _outputs(self.evaluator, group, sites, self.last)


def _is_many(reach: int | None, task: Task) -> bool:
    """The question's mentions of the key always count as few, so that they share a haystack."""
    return reach is None or reach > max([_FEW, *(-x.start for x in task.key_mentions())])


def _outputs(
    evaluator: LocalEvaluator, group: Sequence[Prompts], sites: Sequence[str], reach: int | None
) -> list[Outputs]:
    is_forced = evaluator.model.scheme is not None and evaluator.scores == "whole answer"
    given = group[0].answers.shape[2] - 1 if is_forced else 0
    seen = evaluator.observe_together(group, sites, last(reach and reach + given), given)
    return [Outputs(each, given) for each in seen]


def mean_outputs(
    evaluator: LocalEvaluator, sites: Sequence[str], reach: int | None, examples: int
) -> Outputs:
    """Over calibration examples at every phase, for each of the last ``reach`` positions.

    Each position of an answer has its mean over the answers that are so long.
    """
    total, watched = examples * evaluator.task.modulus, _is_many(reach, evaluator.task)
    sums, counts, in_prompt = Outputs(), torch.zeros(0), set()
    with progress_bar("calibrate", total, "prompts", evaluator.output.progress) as bar:
        for group in evaluator.sharing(range(examples), "calibration", watched):
            for outputs in _outputs(evaluator, group, sites, reach) if sites else ():
                batch, positions = outputs[sites[0]].shape[:2]
                in_prompt.add(positions - outputs.given)
                if len(in_prompt) > 1:
                    raise InterpError(
                        "these prompts differ in length, so their positions have no means: "
                        "use mode zero or resample, or fewer positions"
                    )
                sums.given = max(sums.given, outputs.given)
                counts = _added(counts, torch.full((positions,), float(batch)))
                for site, z in outputs.items():
                    sums[site] = _added(sums.get(site, z[0, :0]), z.float().sum(dim=0))
            bar.update(sum(map(len, group)))
    for site, z in sums.items():
        sums[site] = (z / counts.to(z.device).view(-1, *[1] * (z.ndim - 1)))[None]
    return sums


def _added(one: Tensor, other: Tensor) -> Tensor:
    """Their sum, as if the shorter ended in zeros."""
    return pad_sequence([one.float(), other], batch_first=True).sum(dim=0)
