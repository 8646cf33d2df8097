"""Results grouped by model, as the JSON that the page's scripts read."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from interp.explorer.finding import SHOWN
from interp.explorer.gates import gates, writers
from interp.explorer.scores import scores
from interp.results.ablate import Ablation
from interp.results.base import Result, plain
from interp.results.gates import Gates

_HASH_SHOWN = 8


def models(results: Iterable[Result]) -> list[dict[str, Any]]:
    """A model is its weights: a name may be reused, and one checkpoint may go by several."""
    groups: dict[str, list[Result]] = {}
    for result in results:
        model = result.manifest.identity.model
        groups.setdefault(model.get("weights") or model["biases"], []).append(result)
    uses = Counter(_name(group[0]) for group in groups.values())
    found = []
    for digest, group in groups.items():
        name = _name(group[0])
        if uses[name] > 1:
            name += f" ({digest[:_HASH_SHOWN]})"
        group.sort(key=lambda result: SHOWN.index(result.experiment))
        layers = [layer for result in group for layer in result.manifest.geometry]
        pools = any(layer.stride for layer in layers) if layers else None
        runs = _numbered([*map(_run, group)])
        found.append({"name": name, "weights": digest, "pools": pools, "runs": runs})
    return list(plain(found))


def _name(result: Result) -> str:
    manifest = result.manifest
    return manifest.model_name + ("" if "weights" in manifest.identity.model else " (gate biases)")


def _run(result: Result) -> dict[str, Any]:
    if isinstance(result, Gates):
        return gates(result)
    run = scores(result)
    if isinstance(result, Ablation):
        for condition in run["conditions"][1:]:
            condition |= writers(condition["name"], result.manifest)
    return run


def _numbered(runs: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Runs whose labels would be the same get a number."""
    seen: Counter[str] = Counter()
    for run in runs:
        seen[label := run["label"]] += 1
        if seen[label] > 1:
            run["label"] = f"{label} ({seen[label]})"
    return runs
