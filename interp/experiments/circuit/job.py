"""The circuit of a phase: chosen on one half of the examples, and tested on the other."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import pandas as pd
import torch

from interp.common.advice import spelled
from interp.common.heads import Head, Part
from interp.common.options import takes
from interp.common.progress import progress_bar
from interp.errors import InterpError
from interp.experiments.ablate.job import mean_outputs
from interp.experiments.attribute.path.job import (
    conditions_of,
    path_passes,
    path_rows,
    paths_between,
)
from interp.experiments.attribute.path.names import LOGITS, Receiver, parse_part, receivers_of
from interp.experiments.circuit.options import CircuitOptions, Sought
from interp.experiments.circuit.result import LEAST_ACCURACY, ONLY, WITHOUT, Circuit
from interp.hooks.analyses.needs import require_sites
from interp.hooks.analyses.parts import all_parts, masks_of, site_of
from interp.hooks.analyses.sources import value_scope
from interp.hooks.edits.interventions import Write
from interp.hooks.engine.sweep import prefilled
from interp.kernels.past import Past
from interp.results.base import CLEAN
from interp.runner.job import Job
from interp.runner.local import LocalEvaluator
from interp.runner.loop import run
from interp.runner.refusals import FEWEST_FOR_A_CIRCUIT
from interp.tasks.prompts import Prompts, joined

_CALIBRATION = 16
# The parts that are kept must hold this much of the clean probability of the answer.
_KEPT = 0.9
# Paths are patched among this many of the most needed parts.
_MOST_LINKED = 12


@takes(CircuitOptions)
def find_circuit(options: CircuitOptions) -> Circuit:
    """Find the few heads and MLPs that carry a phase, and the paths between them.

    On half of the examples, parts are mean-ablated, the least needed first, for as long as the rest
    keep 90% of the answer's probability. The other half shows what they do alone, what happens
    without them, and each path's share of its sender's effect.
    """
    return run(options.parsed(), partial(_job, options.part(Sought)))


def _job(options: Sought, evaluator: LocalEvaluator) -> Job:
    require_sites(evaluator.model, "circuit")
    if options.phase >= evaluator.task.modulus:
        raise InterpError(f"phase {options.phase}: phases are 0-{evaluator.task.modulus - 1}")
    if evaluator.examples < FEWEST_FOR_A_CIRCUIT:
        raise InterpError(
            f"a circuit takes {FEWEST_FOR_A_CIRCUIT} examples, half to choose it and half to test "
            "it"
        )
    next(iter(evaluator.task.groups([0]))).swapped()  # Or refuse.
    half = evaluator.examples // 2
    # Where the halves can part between two haystacks, none serves both to choose and to test.
    first = evaluator.task.haystack(half)
    chosen_on = range(first if 2 * first > half else half, evaluator.examples)
    evaluator = replace(evaluator, examples=chosen_on.start, scores="first token")
    search = _Search(options, evaluator, chosen_on)
    saved = evaluator.saved.identity.settings if evaluator.saved else {}
    used = [chosen_on.start, chosen_on.stop]
    if saved.get("chosen_on", used) != used:
        raise InterpError(
            f"{evaluator.output.folder} holds another run, whose search used other examples, so "
            f"their number cannot change: give {spelled('examples', saved['chosen_on'][1])}, or "
            "another folder"
        )
    if "nodes" in saved or evaluator.output.dry_run:
        nodes = [*map(parse_part, saved.get("nodes", ()))]
    else:
        nodes = search.nodes()
    linked = nodes[:_MOST_LINKED]
    receivers = [*(each for part in linked for each in search.inputs(part)), Receiver(None, LOGITS)]
    paths = paths_between(evaluator.model, search.layout, linked, receivers) if nodes else {}
    others = [part for part in search.parts if part not in nodes]

    def rows(examples: range) -> Iterator[pd.DataFrame]:
        knockouts = {ONLY: [search.knockout(others)], WITHOUT: [search.knockout(nodes)]}
        for prompts in evaluator.batches(examples, watched=search.last is None):
            yield evaluator.score(prompts, knockouts if paths else {CLEAN: (), **knockouts})
            if paths:
                yield path_rows(
                    evaluator, search.layout, paths, prompts, prompts.swapped(), options.positions
                )

    settings = {
        "phase": options.phase,
        "positions": options.positions,
        "unit": search.layout.unit,
        "chosen_on": used,
        "nodes": [*map(str, nodes)],
    }
    passes = 1 + path_passes(evaluator, paths, options.positions)
    setup = _CALIBRATION + len(chosen_on) * (1 if search.last else len(search.parts))
    conditions = [CLEAN, ONLY, WITHOUT, *conditions_of(paths)]
    return evaluator.job(Circuit, conditions, rows, settings, passes, setup)


class _Search:
    def __init__(self, options: Sought, evaluator: LocalEvaluator, examples: range) -> None:
        self.options, self.evaluator, self.examples = options, evaluator, examples
        self.layout = evaluator.heads(options.unit)
        self.parts = all_parts(evaluator.model, self.layout)
        self.last = 1 if options.positions == "final" else None

    def knockout(self, parts: Sequence[Part]) -> Write:
        return Write(masks_of(self.evaluator.model, self.layout, parts), self._means, self.last)

    def inputs(self, part: Part) -> list[Receiver]:
        scope = value_scope(self.evaluator.model, part.layer)
        gated = isinstance(part, Head) and f"{scope}.hook_gate" in self.evaluator.model.site_axes
        return receivers_of(part) + ([Receiver(part, "gate")] if gated else [])

    @torch.no_grad()
    def nodes(self) -> list[Part]:
        """The most needed first; none if the phase is not recalled."""
        ((clean, accuracy),) = self._scores([self.parts])
        if accuracy < LEAST_ACCURACY:
            return []
        kept = self.parts
        with progress_bar("search", len(kept), "parts", self.evaluator.output.progress) as bar:
            while True:
                singly = self._scores([[x for x in kept if x != part] for part in kept])[:, 0]
                kept = [kept[i] for i in singly.argsort(kind="stable")]
                # Parts may stand in for each other, so at most half go before a new ranking.
                sizes = [len(kept) - 2**k for k in range((len(kept) // 2).bit_length())]
                enough = self._scores([kept[:size] for size in sizes])[:, 0] >= _KEPT * clean
                if not enough.any():
                    return kept
                size = sizes[np.flatnonzero(enough)[-1]]
                bar.update(len(kept) - size)
                kept = kept[:size]

    def _scores(self, circuits: Sequence[Sequence[Part]]) -> np.ndarray:
        """[circuit, 2]: the answer's mean probability, and accuracy, with only those parts."""
        if not circuits:
            return np.empty((0, 2))
        variants = {
            str(i): [self.knockout([part for part in self.parts if part not in kept])]
            for i, kept in enumerate(map(set, circuits))
        }
        rows = pd.concat(
            self.evaluator.score(prompts, variants, past) for prompts, past in self._prompts
        )
        rows["probability"] = np.exp(rows.logprob)
        return (
            rows.groupby("condition")[["probability", "correct"]].mean().loc[[*variants]].to_numpy()
        )

    @cached_property
    def _prompts(self) -> list[tuple[Prompts, Past | None]]:
        """Those at the phase. If they are one batch, its KV cache is kept for the whole search.

        Under a scheme, the model keeps that itself.
        """
        evaluator, task = self.evaluator, self.evaluator.task
        groups = (
            each[np.flatnonzero(each.position % task.modulus == self.options.phase)]
            for each in task.groups(self.examples)
        )
        size = evaluator.budget.batch(task.length, self.last is None)
        batches = [x[at : at + size] for x in joined(groups) for at in range(0, len(x), size)]
        keep = (
            self.last is not None and not evaluator.model.scheme and sum(map(len, batches)) <= size
        )
        return [
            (
                x,
                prefilled(evaluator.model, torch.from_numpy(x.tokens), evaluator.how(x))
                if keep
                else None,
            )
            for x in batches
        ]

    @cached_property
    def _means(self) -> dict[str, torch.Tensor]:
        return mean_outputs(self.evaluator, [*{*map(site_of, self.parts)}], self.last, _CALIBRATION)
