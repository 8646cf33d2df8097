"""Results grouped by model, as the JSON that the page's scripts read."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from interp.common.advice import as_flags
from interp.explorer.wording import labels, opening, setting
from interp.results.base import Result, plain
from interp.results.measure import Measurement, Paired

# In the page's list. Any other experiment comes last.
_ORDER = [
    *"measure ablate specialize gates cycle".split(),
    *(
        f"attribute {x}"
        for x in "direct tokens lens patch gradient path selection stages probe".split()
    ),
]
_HASH_SHOWN = 8


def models(results: Iterable[Result]) -> list[dict[str, Any]]:
    """A model is its weights: a name may be reused, and one checkpoint may go by several."""
    groups: dict[str, list[Result]] = {}
    for result in results:
        model = result.manifest.identity.model
        groups.setdefault(
            model.get("weights") or model.get("biases") or model["served"], []
        ).append(result)
    uses = Counter(_name(group[0]) for group in groups.values())
    found = []
    for digest, group in groups.items():
        name = _name(group[0])
        if uses[name] > 1:
            name += f" ({digest[:_HASH_SHOWN]})"
        group.sort(key=lambda result: (_place(result), result.experiment))
        layers = [layer for result in group for layer in result.manifest.geometry]
        cleans = (x.clean if isinstance(x, Paired) else x for x in group)
        profiles = [x for x in cleans if isinstance(x, Measurement)]
        # The model as it stands, on the most examples.
        profiles.sort(
            key=lambda x: (x.manifest.title != x.manifest.model_name, -x.manifest.examples)
        )
        found.append(
            {
                "name": name,
                "weights": digest,
                "pools": any(layer.stride for layer in layers) if layers else None,
                "opening": opening(profiles[0]) if profiles else "",
                "runs": [*map(_run, group, labels(group))],
            }
        )
    return list(plain(found))


def _name(result: Result) -> str:
    manifest = result.manifest
    marks = {"biases": " (gate biases)", "served": " (served)"}
    return manifest.model_name + "".join(marks.get(key, "") for key in manifest.identity.model)


def _place(result: Result) -> int:
    return _ORDER.index(result.experiment) if result.experiment in _ORDER else len(_ORDER)


@as_flags()
def _run(result: Result, label: str) -> dict[str, Any]:
    return {
        "kind": result._view,
        "label": label,
        "setting": setting(result),
        "verdicts": result._findings() + result._notes(),
        **result._panel(),
    }
