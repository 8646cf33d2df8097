"""Head knockouts by phase."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import repeat
from typing import Unpack

import pandas as pd
import torch
from torch import Tensor
from transformer_lens.hook_points import HookPoint

from interp.experiments.run import Model, Run
from interp.experiments.scoring import score
from interp.heads import Head, Unit, name_of
from interp.hooks.interventions import Intervention, PatchHead, ZeroHead
from interp.hooks.sites import z_site
from interp.knockouts import KnockoutOptions, Mode, Positions
from interp.options import Options
from interp.progress import progress_bar
from interp.results.ablation import Ablation
from interp.results.base import CLEAN
from interp.tasks.prompts import Prompts

# Layer to head outputs, [batch or 1, pos, head, dim].
Outputs = dict[int, Tensor]


def ablate_heads(
    model: Model = None,
    heads: str | Iterable[str] = "all",
    *,
    mode: Mode = "mean",
    positions: Positions = "final",
    unit: Unit | None = None,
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
        calibration: Examples behind the mean. Each is used at every phase.
        **options: As for ``measure_phases``.
    """
    names = (heads,) if isinstance(heads, str) else tuple(heads)
    given = {"heads": names, "mode": mode, "positions": positions, "calibration": calibration}
    asked = KnockoutOptions.parse({**given, "unit": unit}, "")
    knockouts = _Knockouts(Run(model, options), asked)
    settings = {"mode": mode, "positions": knockouts.last, "unit": knockouts.layout.unit}
    if mode == "mean":
        settings["calibration"] = asked.calibration
    return knockouts.run.execute(Ablation, [CLEAN, *knockouts.groups], knockouts.rows, settings)


class _Knockouts:
    def __init__(self, run: Run, asked: KnockoutOptions) -> None:
        self.run, self.asked = run, asked
        self.last = asked.last(run.task.length)
        self.layout = replace(run.model.heads, unit=asked.unit or run.model.cfg.unit)
        self.groups = {name_of(group): group for group in asked.groups(self.layout)}
        self.layers = sorted({head.layer for group in self.groups.values() for head in group})

    def rows(self, examples: range) -> Iterator[pd.DataFrame]:
        run = self.run
        for prompts, outputs in zip(run.batches(examples), self._sources(examples), strict=False):
            conditions = {
                name: [self._edit(head, outputs) for head in group]
                for name, group in {CLEAN: (), **self.groups}.items()
            }
            yield score(run.model, prompts, run.task.modulus, conditions)

    def _sources(self, examples: range) -> Iterator[Outputs | None]:
        """What to write into the heads, for each batch of these examples."""
        if self.asked.mode == "resample":
            return map(self._outputs, self.run.batches(examples, "calibration"))
        return repeat(self._means if self.asked.mode == "mean" else None)

    def _edit(self, head: Head, outputs: Outputs | None) -> Intervention:
        if outputs is None:
            return ZeroHead(*head, last=self.last, unit=self.layout.unit)
        return PatchHead(*head, last=self.last, unit=self.layout.unit, z=outputs[head.layer])

    @cached_property
    def _means(self) -> Outputs:
        """A mean for each query head and each edited position."""
        run, count = self.run, self.asked.calibration * self.run.task.modulus
        sums: dict[int, Tensor] = {}
        with progress_bar("calibrate", count, "prompts", run.options.progress) as bar:
            for prompts in run.batches(range(self.asked.calibration), "calibration"):
                for layer, z in self._outputs(prompts).items():
                    sums[layer] = sums.get(layer, 0) + z.float().sum(dim=0, keepdim=True)
                bar.update(len(prompts))
        return {layer: total / count for layer, total in sums.items()}

    def _outputs(self, prompts: Prompts) -> Outputs:
        outputs: Outputs = {}

        def keep(z: Tensor, hook: HookPoint) -> None:
            outputs[hook.layer()] = z[:, -(self.last or z.shape[1]) :].clone()

        hooks = [([z_site(layer) for layer in self.layers], keep)]
        self.run.model.run_with_hooks(torch.from_numpy(prompts.tokens), fwd_hooks=hooks, last=1)
        return outputs
