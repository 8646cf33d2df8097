"""Every run of the study. Recipes were chosen on seeds from 100 up, except ``code-mini``'s."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from interp.reproduction.verdicts import LONGER, USUAL
from interp.training.recipe import merged, read_recipe

FAMILIES = ("reference", "w8s4", "tied-vector")
SEEDS = range(8)
HEADS = (1, 2, 4, 8)
CODE = {
    "code-mini": {},
    # Like the remedy on the synthetic task, one token of overlap.
    "code-mini, overlap": {"model": {"attention": {"window": 5}}},
    "code-mini, staggered": {"model": {"attention": {"stagger": "layers"}}},
}
_SNAPSHOTS = {USUAL: [0, 400, 800], LONGER: []}


class Run(NamedTuple):
    family: str
    training: int
    seed: int
    recipe: dict[str, Any]

    @property
    def part(self) -> str:
        return f"{self.family.replace(', ', '-').replace(' ', '-')}-x{self.training}"

    @property
    def folder(self) -> str:
        return f"{self.part}/seed-{self.seed}"


def runs() -> Iterator[Run]:
    for family in FAMILIES:
        stages = read_recipe(family).model_dump(mode="json", exclude_defaults=True)["stages"]
        for seed in SEEDS:
            for times, snapshots in _SNAPSHOTS.items():
                longer = [stage | {"steps": times * stage["steps"]} for stage in stages]
                recipe = {"base": family, "seed": seed, "stages": longer, "snapshots": snapshots}
                yield Run(family, times, seed, recipe)
    for family, changes in CODE.items():
        for seed in range(1 if changes else 4):
            recipe = {"base": "code-mini", "seed": seed, "snapshots": [400, 800, 1200, 1600]}
            yield Run(family, USUAL, seed, merged(recipe, changes))
    for seed in range(3):
        for heads in HEADS:
            recipe = {
                "base": "w4s4",
                "seed": seed,
                "model": {"n_heads": heads, "n_kv_heads": heads},
            }
            yield Run(f"w4s4, {heads} heads", USUAL, seed, recipe)
