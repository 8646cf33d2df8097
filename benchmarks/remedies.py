"""The study behind ``docs/runs.md``: every remedy at three seeds, and a harder load at one.

    python -m benchmarks.remedies [--ray]

It trains 48 small models, which takes one to three hours on one core. A rerun goes on where the
last one stopped.
"""

import argparse
from functools import reduce
from pathlib import Path
from typing import Any

import interp
from benchmarks.remedies_tables import show
from interp.cli.flags import add_flags, given_flags
from interp.common.files import read_json, write_json
from interp.options.shared import ClusterOptions
from interp.training.many import train_many
from interp.training.recipe import merged, read_recipe

# Remedies and settings were chosen on training seeds 100 and 101, and on examples of seed 50.
SEEDS, EXAMPLE_SEED = {"usual": (0, 1, 2), "hard": (0,)}, 7

_LAYERS = {"model": {"attention": {"stagger": "layers"}}}
_HEADS = {"model": {"attention": {"stagger": "heads"}}}
# The ninth slot shares the first one's gate map, so only its biases are new.
_OVERLAP = {"model": {"attention": {"window": 9, "gate_maps": [*range(8), 0]}}}
_COVER = {"initialisation": {"gate_cover": 6}}
_PENALTY = {"loss": {"coverage": 0.3}}
_WORST = {"loss": {"worst_phase": 0.2}}
REMEDIES: dict[str, list[dict[str, Any]]] = {
    "baseline": [],
    "staggered layers": [_LAYERS],
    "staggered heads": [_HEADS],
    "overlap": [_OVERLAP],
    "cover": [_COVER],
    "penalty": [_PENALTY],
    "worst-phase loss": [_WORST],
    "staggered layers + cover": [_LAYERS, _COVER],
    "staggered heads + cover": [_HEADS, _COVER],
    "overlap + cover": [_OVERLAP, _COVER],
    "staggered layers + cover + penalty": [_LAYERS, _COVER, _PENALTY],
    "staggered layers + cover + penalty + worst-phase loss": [_LAYERS, _COVER, _PENALTY, _WORST],
}
_FIRST, _LAST = read_recipe("remedy-baseline").model_dump(mode="json")["stages"]
LOADS: dict[str, dict[str, Any]] = {
    "usual": {},
    "hard": {
        "model": {"n_heads": 2, "n_kv_heads": 2},
        "stages": [_FIRST, _LAST | {"context": 64}],
        "suite": {"records": 32, "length": 116},
    },
}


def recipe(load: str, remedy: str, seed: int) -> dict[str, Any]:
    return reduce(
        merged, REMEDIES[remedy], {"base": "remedy-baseline", "seed": seed, **LOADS[load]}
    )


def folder(out: Path, load: str, remedy: str, seed: int) -> Path:
    return out / load / f"{remedy.replace(' + ', '+').replace(' ', '-')}-{seed}"


def measure(out: Path, load: str, remedy: str, seed: int, examples: int) -> dict[str, Any]:
    """A trained model's profile, and any that it has after a remedy with no training."""
    path = folder(out, load, remedy, seed)
    model = interp.load(path)

    def profile(name: str, average: int = 1) -> Any:
        saved = path.parent / "measured" / f"{path.name}-{name}"
        options = {
            "examples": examples,
            "seed": EXAMPLE_SEED,
            "average": average,
            "progress": False,
        }
        return interp.measure_phases(model, out=saved, **options)

    results = {remedy: profile("trained")}
    if remedy in ("baseline", "overlap"):
        moves = interp.rebalance_heads(
            model, examples=1, seed=EXAMPLE_SEED, progress=False
        ).interventions
        with model.intervene(*moves):
            results[f"{remedy}, then heads moved"] = profile("moved")
    if remedy == "baseline":
        results["baseline, averaged over 8 shifts"] = profile("averaged", 8)
    return results


def study(out: Path, examples: int, cluster: ClusterOptions) -> list[dict[str, Any]]:
    cases = [(load, remedy, seed) for load in LOADS for seed in SEEDS[load] for remedy in REMEDIES]
    train_many({folder(out, *case): recipe(*case) for case in cases}, cluster, None, progress=True)
    rows = []
    for load, remedy, seed in cases:
        path = folder(out, load, remedy, seed)
        facts = {
            "parameters": sum(p.numel() for p in interp.load(path).parameters()),
            "examples": examples,
            "device": read_json(path / "card.json")["training"]["device"],
        }
        for name, result in measure(out, load, remedy, seed, examples).items():
            if name == "baseline":
                baseline = result
            _, summary = interp.compare_models([baseline, result]).to_dict()["models"].values()
            del summary["ci"], summary["n"], summary["gap_ci"]
            rows.append({"load": load, "remedy": name, "seed": seed} | summary | facts)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/remedies"))
    parser.add_argument("--examples", type=int, default=3000)
    add_flags(parser, ClusterOptions)
    arguments = parser.parse_args()
    cluster = ClusterOptions.of(**given_flags(parser, arguments, ClusterOptions))
    rows = study(arguments.out, arguments.examples, cluster)
    write_json(arguments.out / "remedies.json", {"format_version": 1, "rows": rows})
    show(rows)


if __name__ == "__main__":
    main()
