"""A claim's verdict, from its outcomes over evaluation seeds and over training seeds."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from interp.checkpoints.locate import ARTIFACTS
from interp.common.files import read_json
from interp.reproduction.claims import Outcome
from interp.reproduction.family import CAVEATS

VERDICTS = "holds", "holds with a caveat", "seen once", "not reproduced"
HOLDS, WITH_CAVEAT, SEEN_ONCE, NOT_REPRODUCED = VERDICTS
FEWEST_SEEDS = 5
STUDY = ARTIFACTS / "results" / "seeds.json"
# Multiples of a recipe's steps.
USUAL, LONGER = 1, 3


class Claim(NamedTuple):
    """A row of the table.

    Attributes:
        holds: False if it is not reproduced, or only seen once.
        ours: From the first evaluation seed.
        evaluations: Whether the family's model met the rule, at each evaluation seed.
        seeds: Whether it was met for each seed of training; empty if only one was trained.
        longer: The same, at three times the training.
    """

    claim: str
    paper: str
    ours: str
    holds: bool
    verdict: str
    caveats: list[str]
    evaluations: list[bool]
    seeds: list[bool]
    longer: list[bool]


def study_runs() -> list[dict[str, Any]]:
    """Those of the models, and then those of the idealised one."""
    study = read_json(STUDY)
    return [*study["runs"], *study["idealised"]]


def weigh(outcomes: Sequence[Outcome], runs: Sequence[Mapping[str, Any]]) -> Claim:
    """From one claim's outcome at each evaluation seed, and the runs of the study of seeds."""
    name, evaluations = outcomes[0].claim, [bool(outcome.holds) for outcome in outcomes]
    seeds, longer = (
        [run["claims"][name] for run in runs if run["training"] == times and name in run["claims"]]
        for times in (USUAL, LONGER)
    )
    counted = {"evaluation seeds": evaluations, "seeds": seeds, "seeds trained longer": longer}
    caveats = [
        f"fails in {met.count(False)} of {len(met)} {what}"
        for what, met in counted.items()
        if not all(met)
    ]
    caveats += [CAVEATS[name]] if name in CAVEATS else []
    verdict = WITH_CAVEAT if caveats else HOLDS
    if not any(evaluations) or 2 * sum(seeds) < len(seeds):
        verdict = NOT_REPRODUCED
    elif len(seeds) < FEWEST_SEEDS:
        verdict = SEEN_ONCE
    holds = verdict in (HOLDS, WITH_CAVEAT)
    return Claim(*outcomes[0][:3], holds, verdict, caveats, evaluations, seeds, longer)
