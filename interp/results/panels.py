"""What the page draws of several kinds of result. Scores are in the metric's units."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from interp.common.units import Units
from interp.plots.data import PhaseMap
from interp.results.base import CLEAN, Result, shown_examples
from interp.results.manifest import Manifest
from interp.stats.resampling import Array


class Guide(NamedTuple):
    """In plain words, for the page: what was ``done``, and the ``reading`` of its view."""

    done: str
    reading: str

    def after(self, method: str) -> dict[str, str]:
        lead = f"{method[0].upper()}{method[1:]}. " if method else ""
        return {"done": lead + self.done, "reading": self.reading}


def map_panel(cells: PhaseMap, result: Result, guide: Guide) -> dict[str, Any]:
    """A map by phase, with a sentence among its ``readouts`` for each phase."""
    units, (rows, significant) = result._units, cells.drawn()
    marks = np.zeros((len(rows), 0), bool) if significant is None else significant
    dots = " A dot marks a change that is detectable." * bool(marks.any())
    return {
        **axes_of(result.manifest, units),
        **guide._replace(reading=guide.reading + dots).after(result._method()),
        "scale": cells.label,
        "signed": not (cells.levels and units.proportion),
        "readouts": largest(cells.rows, units),
        "rows": [
            {"name": name, "values": values * units.scale, "significant": marked}
            for (name, values), marked in zip(rows.items(), marks, strict=True)
        ],
    }


def largest(rows: Mapping[str, Array], units: Units) -> list[str]:
    """For each phase, a sentence on the rows that are furthest from 0."""
    return [_largest(phase, x, units) for phase, x in pd.DataFrame(rows).iterrows()]


def _largest(phase: Any, values: pd.Series, units: Units) -> str:
    names = values[values.abs() > 0].abs().nlargest(3).index
    listed = ", ".join(f"{name} ({units.number(values[name])})" for name in names)
    if listed:
        return f"Largest at phase {phase}: {listed}."
    return f"{'No row has a value' if values.isna().all() else 'Every row is 0'} at phase {phase}."


def axes_of(manifest: Manifest, units: Units) -> dict[str, Any]:
    described = vars(units) | {"label": units.label}
    return {"modulus": manifest.modulus, "boundaries": manifest.boundaries, "units": described}


def scores_panel(result: Result, more: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Each condition's profile, with ``more`` about it, and its answers to a few prompts."""
    manifest, units, sample = result.manifest, result._units, result.manifest.sample
    shown = shown_examples(result.rows, min(manifest.examples, sample.first if sample else 1))

    def answers(condition: str, column: str) -> np.ndarray | None:
        if column in ("gold", "predicted") and not manifest.shows_prompts:
            return None
        values = result._by_condition[condition][column].to_numpy()
        return values.reshape(-1, manifest.modulus)[shown]

    conditions = [
        {
            "name": name,
            **{key: x * units.scale for key, x in result._curve(name).to_dict().items()},
            **{column: answers(name, column) for column in ("predicted", "correct", "logprob")},
            **more.get(name, {}),
        }
        for name in (CLEAN, *result._others)
    ]
    return {
        **axes_of(manifest, units),
        "examples": shown,
        "measured": manifest.examples,
        "lengths": [_length(manifest, example) for example in shown],
        "windows": windows_of(manifest),
        "subject": "code" if manifest.identity.task["name"] == "codes" else "key",
        **{column: answers(CLEAN, column) for column in ("position", "gold")},
        "sample": sample.model_dump(mode="json") if sample and manifest.shows_prompts else None,
        "conditions": conditions,
    }


def _length(manifest: Manifest, example: int) -> int | None:
    """Known only for prompts that a result can hold: a needle suite's, with the text moved."""
    task = manifest.identity.task
    if manifest.task_kind != "needles" or task["name"] == "codes" or manifest.moves_grid:
        return None
    shorter = (task["length"] - 1 - example) % manifest.modulus if task.get("vary_query") else 0
    return int(task["length"] - shorter)


def windows_of(manifest: Manifest, shift: int = 0) -> list[dict[str, Any]] | None:
    """Each way of pooling, finest first, with its layers; ``None`` if the result does not say."""
    if not manifest.geometry:
        return None
    layers: dict[tuple[int, int, int], list[int]] = {}
    moved: Any = manifest.about.get("layers", ())
    for number, layer in enumerate(manifest.geometry):
        if layer.stride:
            offset = (layer.offset - shift) % layer.stride if number in moved else layer.offset
            layers.setdefault((layer.stride, layer.window, offset), []).append(number)
    return [
        {"stride": stride, "window": window, "offset": offset, "layers": numbers}
        for (stride, window, offset), numbers in sorted(layers.items())
    ]
