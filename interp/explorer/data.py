"""Results grouped by model, as the JSON that the page's scripts read."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from interp.common.advice import spelled
from interp.explorer.advice import advice
from interp.explorer.wording import labels, opening, setting
from interp.results.base import Result, plain
from interp.results.measure import Measurement, Paired

# In the page's list. Any other experiment comes last.
_ORDER = [
    *"diagnose measure ablate specialize gates cycle".split(),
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
        digest = model.get("weights") or model.get("biases") or model.get("served")
        groups.setdefault(digest or ", ".join(result._settings["names"]), []).append(result)
    uses = Counter(_name(group[0]) for group in groups.values())
    found: list[dict[str, Any]] = []
    for digest, group in groups.items():
        name = _name(group[0])
        if uses[name] > 1:
            name += f" ({digest[:_HASH_SHOWN]})"
        group.sort(key=lambda result: (_place(result), result.experiment))
        cleans = (x.clean if isinstance(x, Paired) else x for x in group)
        profiles = [x for x in cleans if isinstance(x, Measurement)]
        # The model as it stands, on the most examples.
        profiles.sort(
            key=lambda x: (x.manifest.title != x.manifest.model_name, -x.manifest.examples)
        )
        named = dict(zip(group, labels(group), strict=True))
        found.append(
            {
                "name": name,
                "weights": digest,
                "advice": advice(group, next(iter(profiles), None)),
                "keep_prompts": spelled("keep_prompts", True),
                "opening": opening(profiles[0]) if profiles else "",
                "runs": [_run(result, named) for result in group],
            }
        )
    # The page opens on the first.
    found.sort(key=lambda model: model["runs"][0]["kind"] not in ("diagnosis", "remedies"))
    return list(plain(found))


def _name(result: Result) -> str:
    manifest = result.manifest
    marks = {"biases": " (gate biases)", "served": " (served)"}
    return manifest.model_name + "".join(marks.get(key, "") for key in manifest.identity.model)


def _place(result: Result) -> int:
    return _ORDER.index(result.experiment) if result.experiment in _ORDER else len(_ORDER)


def _run(result: Result, labels: Mapping[Result, str]) -> dict[str, Any]:
    # Of two results that are the same, the page has only one.
    parts = {
        name: label
        for name, part in result.parts.items()
        for other, label in labels.items()
        if other.manifest.identity == part.manifest.identity
    }
    return {
        "kind": result._view,
        "label": labels[result],
        "parts": parts,
        "setting": setting(result),
        "verdicts": result._findings() + result._notes(),
        **result._panel(),
    }
