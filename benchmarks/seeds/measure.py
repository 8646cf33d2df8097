"""What is reported of one run: its profile, its snapshots' profiles, and the claims it meets."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

import interp
from benchmarks.seeds.runs import CODE, FAMILIES, Run
from interp.checkpoints.card import Card
from interp.experiments.specialize.result import Specialization
from interp.reproduction.claims import judge_idealised, judge_period, judge_reference
from interp.reproduction.evidence import Evaluation
from interp.reproduction.family import CONTROL, REFERENCE
from interp.reproduction.swap import lead
from interp.reproduction.verdicts import USUAL
from interp.results.measure import Measurement
from interp.training.recipe import read_recipe

EXAMPLES, COPIES, EXAMPLE_SEED = 200, 500, 7
_IN_A_SNAPSHOT = 100


def row(run: Run, out: Path) -> dict[str, Any]:
    folder, recipe = out / run.folder, read_recipe(run.recipe)
    stride, card = recipe.model.layers[0].stride, Card.read(folder)
    assert card is not None
    assert card.training is not None
    profile, found = _copies(folder) if run.family in CODE else _needles(run, out)
    options = {"examples": _IN_A_SNAPSHOT, "seed": EXAMPLE_SEED, "progress": False}
    snapshots = {}
    for step in recipe.snapshots:
        name = f"step-{step}"
        early = interp.measure_phases(folder / name, out=folder / "measured" / name, **options)
        snapshots[step] = early.accuracy.round(3).tolist()
    return {
        "family": run.family,
        "training": run.training,
        "seed": run.seed,
        "steps": recipe.steps,
        "heads": recipe.model.n_kv_heads,
        "held_out_loss": card.training["held_out_loss"],
        "accuracy": profile.accuracy.reshape(-1, stride).mean(axis=0).round(3).tolist(),
        "period": profile.period,
        "period_check": profile.to_dict()["period_check"],
        "snapshots": snapshots,
        **found,
    }


def _copies(folder: Path) -> tuple[Measurement, dict[str, Any]]:
    options = {"examples": COPIES, "seed": EXAMPLE_SEED, "progress": False}
    profile = interp.measure_phases(
        folder, modulus=12, out=folder / "measured" / "copies", **options
    )
    floor = round(float(profile.floor.mean), 3)
    return profile, {"swap": None, "claims": {}, "floor": floor}


def _needles(run: Run, out: Path) -> tuple[Measurement, dict[str, Any]]:
    name, folder = run.recipe["base"], out / run.folder
    evaluation = Evaluation(EXAMPLES, EXAMPLE_SEED, folder / "measured")
    profile, swapped = evaluation.profile(name, folder), evaluation.swapped(name, folder)
    outcomes = [judge_period(name, profile, swapped)] if run.family in FAMILIES else []
    if run.family == REFERENCE:
        start = out / run._replace(training=USUAL).folder / "step-0"
        flat, unspecialized = _control()
        profiles = {name: profile, CONTROL: flat}
        evidence = evaluation.reference(folder, start, profiles, {name: swapped}, unspecialized)
        outcomes += judge_reference(evidence)
    claims = {outcome.claim: bool(outcome.holds) for outcome in outcomes}
    return profile, {"swap": np.round(lead(profile, swapped), 3).tolist(), "claims": claims}


@cache
def _control() -> tuple[Measurement, Specialization]:
    evaluation = Evaluation(EXAMPLES, EXAMPLE_SEED)
    return evaluation.profile(CONTROL, CONTROL), evaluation.specialization(CONTROL, CONTROL)


def idealised_row(seed: int, out: Path) -> dict[str, Any]:
    folder = out / "idealised" / f"seed-{seed}"
    descent = interp.train_idealised(runs=EXAMPLES, seed=seed, out=folder, progress=False)
    claims = {outcome.claim: bool(outcome.holds) for outcome in judge_idealised(descent)}
    return {"training": USUAL, "seed": seed, "claims": claims}
