"""Head knockouts by phase."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import repeat
from typing import Any, Unpack

import pandas as pd
import torch
from torch import Tensor

from interp.common.heads import Head, Reads, Unit, name_of
from interp.common.progress import progress_bar
from interp.errors import InterpError
from interp.hooks.interventions import Intervention, PatchHead, PatchSite, ZeroHead
from interp.hooks.observe import last, observe
from interp.hooks.sites import layer_of, z_site
from interp.hooks.sweep import sweep_passes
from interp.options.ablate import KnockoutOptions, Mode, Positions, Selection
from interp.options.shared import Options
from interp.results.ablate import Ablation
from interp.results.base import CLEAN, Result
from interp.results.specialize import Specialization
from interp.runner.job import Job, Model
from interp.runner.launch import Kind, launch
from interp.runner.local import Run
from interp.tasks.prompts import Prompts, Split

# Site to its values at the edited positions, [batch or 1, pos, ...].
Outputs = dict[str, Tensor]
# Up to this many positions, the sites that are held take less memory than the prompts' past.
_FEW = 16


def ablate_heads(
    model: Model = None,
    heads: str | Iterable[str] = "all",
    *,
    mode: Mode = "mean",
    positions: Positions = "final",
    unit: Unit | None = None,
    reads: Reads = "all",
    selection: Selection = "recomputed",
    calibration: int = 16,
    **options: Unpack[Options],
) -> Ablation:
    """Knock heads out, and measure the paired change at each phase.

    Args:
        model: A hooked model, or anything that ``interp.load`` takes.
        heads: One knockout or several, each ``"L12H3"``, a whole layer ``"L12"``, or heads that go
            together, ``"L3H0+L12H3"``. ``"all"`` is each head in turn and ``"layers"`` each layer.
        mode: What replaces a head's output: its ``"mean"`` over separate examples, ``"zero"``, or
            (``"resample"``) its output on a separate example at the same phase.
        positions: Where: at the ``"final"`` position, this many last ones, or ``"all"``.
        unit: Whether head numbers count ``"kv"`` or ``"query"`` heads; by default the model's way.
        reads: Knock out ``"all"`` of a head's output, or only what it reads from ``"local"`` tokens
            or from ``"compressed"`` entries.
        selection: Whether the indexers of later layers are ``"recomputed"`` after the knockout, or
            ``"frozen"`` to the entries that they chose on the clean prompt.
        calibration: Examples behind the mean. Each is used at every phase.
        **options: As for ``measure_phases``.
    """
    how: dict[str, Any] = {"mode": mode, "positions": positions, "unit": unit, "reads": reads}
    how |= {"selection": selection, "calibration": calibration}
    return _knock_out(Ablation, model, heads, how, options)


def find_specialists(
    model: Model = None,
    heads: str | Iterable[str] = "all",
    *,
    mode: Mode = "mean",
    unit: Unit | None = None,
    reads: Reads = "all",
    **options: Unpack[Options],
) -> Specialization:
    """Test which heads matter at some phases and not at others, with held-out confirmation.

    The arguments are those of ``ablate_heads``. Heads are knocked out at the final position.
    """
    if options.get("metric") not in (None, "accuracy"):
        raise InterpError("specialization counts the answers that a knockout breaks: use accuracy")
    how = {"mode": mode, "unit": unit, "reads": reads}
    return _knock_out(Specialization, model, heads, how, options)


def _knock_out(
    kind: type[Kind], model: Model, heads: str | Iterable[str], how: Mapping, options: Options
) -> Kind:
    names = (heads,) if isinstance(heads, str) else tuple(heads)
    asked = KnockoutOptions.parse({"heads": names, **how}, "")
    return launch(kind, model, options, partial(knockout_job, kind, asked))


def knockout_job(kind: type[Result], asked: KnockoutOptions, run: Run) -> Job:
    knockouts = _Knockouts(run, asked)
    settings = {"mode": asked.mode, "positions": knockouts.last, "unit": knockouts.layout.unit}
    settings |= asked.model_dump(include={"reads", "selection"}, exclude_defaults=True)
    if asked.mode == "mean":
        settings["calibration"] = asked.calibration
    layers = [min(head.layer for head in group) for group in knockouts.groups.values()]
    passes = sweep_passes(run.model, layers, knockouts.last, run.task.length)
    passes += (asked.mode == "resample") + (asked.selection == "frozen")
    setup = asked.calibration * (asked.mode == "mean")
    return Job(kind, [CLEAN, *knockouts.groups], knockouts.rows, settings, passes, setup)


class _Knockouts:
    def __init__(self, run: Run, asked: KnockoutOptions) -> None:
        self.run, self.asked = run, asked
        self.last = asked.last(run.task.length)
        self.layout = replace(run.model.heads, unit=asked.unit or run.model.cfg.unit)
        # A sweep of compressed reads passes over the layers that have none.
        swept = [
            i
            for i, g in enumerate(run.model.geometry)
            if g.compressed or asked.reads != "compressed"
        ]
        self.groups = {name_of(group): group for group in asked.groups(self.layout, swept or [0])}
        for head in (head for group in self.groups.values() for head in group):
            ZeroHead(*head, unit=self.layout.unit, reads=asked.reads).edits(run.model)  # Or refuse.
        layers = {head.layer for group in self.groups.values() for head in group}
        self.sites = [z_site(layer, asked.reads) for layer in sorted(layers)]
        self.frozen: list[str] = []
        if asked.selection == "frozen":
            self.frozen = [site for site in run.model.hook_dict if site.endswith("hook_selection")]
            if not self.frozen:
                raise InterpError(f"{run.model.cfg.name} has no indexer, so no selection to freeze")

    def rows(self, examples: range) -> Iterator[pd.DataFrame]:
        run = self.run
        for prompts, outputs in zip(self._batches(examples), self._sources(examples), strict=False):
            selections = self._observe(self.frozen, prompts) if self.frozen else {}
            variants = {
                name: self._variant(g, outputs, selections) for name, g in self.groups.items()
            }
            yield run.score(prompts, {CLEAN: (), **variants})

    def _batches(self, examples: range, split: Split = "evaluation") -> Iterator[Prompts]:
        return self.run.batches(examples, split, watched=self.last is None or self.last > _FEW)

    def _sources(self, examples: range) -> Iterator[Outputs | None]:
        """What to write into the heads, for each batch of these examples."""
        if self.asked.mode == "resample":
            donors = self._batches(examples, "calibration")
            return (self._observe(self.sites, prompts) for prompts in donors)
        return repeat(self._means if self.asked.mode == "mean" else None)

    def _variant(
        self, group: Sequence[Head], outputs: Outputs | None, selections: Outputs
    ) -> list[Intervention]:
        reads = self.asked.reads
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
        run, count = self.run, self.asked.calibration * self.run.task.modulus
        sums: Outputs = {}
        with progress_bar("calibrate", count, "prompts", run.options.progress) as bar:
            for prompts in self._batches(range(self.asked.calibration), "calibration"):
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
        return observe(self.run.model, torch.from_numpy(prompts.tokens), sites, last(self.last))
