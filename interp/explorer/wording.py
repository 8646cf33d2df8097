"""What the page says of a result: its name, its setting, and an opening."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from interp.common.units import UNITS
from interp.results.base import Result
from interp.results.manifest import Manifest
from interp.results.measure import Measurement
from interp.stats.resampling import ALPHA

_LONGEST = 48


def labels(results: Sequence[Result]) -> list[str]:
    """Each by what it measured, and by all that differs among the results of its experiment."""
    facets, names, seen = [*map(_facets, results)], [], Counter[str]()
    for result, own in zip(results, facets, strict=True):
        manifest = result.manifest
        if "biases" in manifest.identity.model:
            names.append("gate biases")
            continue
        peers = [x for x, peer in zip(facets, results, strict=True) if type(peer) is type(result)]
        parts = [
            result.experiment,
            _clipped(result._subject()),
            manifest.identity.settings.get("mode"),
        ]
        parts += [words for key, words in own.items() if any(x.get(key) != words for x in peers)]
        if manifest.identity.interventions:
            parts.append(f"under {_clipped(', '.join(map(str, manifest.identity.interventions)))}")
        if result.layout != "tokens":
            parts += [f"mod {manifest.modulus}", f"{manifest.examples} examples"]
        seen[name := ", ".join(filter(None, parts))] += 1
        names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return names


def _facets(result: Result) -> dict[str, str]:
    identity = result.manifest.identity
    facets = {"metric": UNITS[result.manifest.metric].name} | _options(result.manifest)
    facets.pop("mode", None)
    for name, value in identity.task.items():
        if name not in ("modulus", "notes", "places", "share") and value is not False:
            facets[f"task {name}"] = _option("task" if name == "name" else name, value)
    return facets


def _options(manifest: Manifest) -> dict[str, str]:
    settings = manifest.identity.settings.items()
    hidden = (
        "gates",
        "nodes",
        "chosen_on",
        "fitted_on",
        "phase",
        "slots",
        "each",
        "names",
        "cache",
    )
    return {k: _option(k, v) for k, v in settings if k not in hidden and v is not False}


def _option(name: str, value: Any) -> str:
    if name == "unit":
        return "KV heads" if value == "kv" else "query heads"
    if name == "positions" and not isinstance(value, str):
        value = {None: "all", 1: "final"}.get(value, f"last {value}")
    words = " ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    return _clipped(name.replace("_", " ") + ("" if value is True else f" {words}"))


def _clipped(words: str) -> str:
    return words if len(words) <= _LONGEST else f"{words[: _LONGEST - 1]}…"


def setting(result: Result) -> str:
    if "biases" in result.manifest.identity.model:
        return ""
    options = ", ".join(_options(result.manifest).values())
    lines = [*result._setting(), *([f"Settings: {options}"] if options else [])]
    return " ".join(f"{line.removesuffix('.')}." for line in lines)


def opening(clean: Measurement) -> str:
    """Two sentences: the task, and the weakest phase."""
    manifest, profile, units = clean.manifest, clean._clean, clean._units
    task, worst = manifest.identity.task, profile.worst
    asked = f"is asked about {manifest.task_name}"
    if manifest.task_kind == "text":
        asked = f"has to repeat a token that followed the same one earlier in {manifest.task_name}"
    if manifest.task_kind == "needles":
        asked = f"reads {task['records']} records of a key and a value, and is asked for one value"
    best = int(np.argmax(profile.value))
    scores = (
        f"phase {worst}{', a window boundary' if worst in manifest.boundaries else ''}, with "
        f"{units.amount(profile.value[worst])} against {units.amount(profile.value[best])} at "
        f"phase {best}"
    )
    found = f"Its {units.name} is weakest at {scores}."
    if profile.p_value > ALPHA:
        found = f"No phase differs detectably in {units.name}; the lowest is {scores}."
    if best == worst:
        found = f"Its {units.name} is {units.amount(profile.value[best])} at every phase."
    moved = "code" if task["name"] == "codes" else "key"
    return (
        f"{manifest.title} {asked}, with the {moved} at each of {manifest.modulus} phases. {found}"
    )
