"""What the page draws of several kinds of result. Scores are in the metric's units."""

from collections.abc import Mapping
from itertools import count
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from interp.common.units import Units
from interp.plots.folding import folded
from interp.results.base import CLEAN, Result
from interp.results.manifest import Manifest
from interp.results.profiles import profile_lines
from interp.results.shown import shown_examples
from interp.stats.profile import mean_intervals
from interp.stats.resampling import Array

if TYPE_CHECKING:
    from interp.results.measure import Measurement


def phase_map(
    result: Result,
    rows: Mapping[str, Array],
    scale: str,
    significant: np.ndarray | None = None,
    signed: bool = True,
    rest: Literal["largest", "sum"] | None = None,
) -> dict[str, Any]:
    """For the view ``attribution``: a value for each row and phase.

    With ``rest``, the rows that matter little are folded into one.
    """
    table = pd.DataFrame(rows) * result._units.scale
    largest = [
        [(name, values[name]) for name in values.dropna().abs().nlargest(3).index]
        for _, values in table.iterrows()
    ]
    if rest:
        rows, significant = folded(rows, rest, significant)
    marks = np.zeros((len(rows), 0), bool) if significant is None else significant
    return {
        **axes_of(result.manifest, result._units),
        "scale": scale,
        "signed": signed,
        "largest": largest,
        "rows": [
            {"name": name, "values": values * result._units.scale, "significant": marked}
            for (name, values), marked in zip(rows.items(), marks, strict=True)
        ],
    }


def axes_of(manifest: Manifest, units: Units) -> dict[str, Any]:
    described = vars(units) | {"label": units.label}
    return {"modulus": manifest.modulus, "boundaries": manifest.boundaries, "units": described}


def scores(
    result: Result, clean: "Measurement", more: Mapping[str, Mapping[str, Any]] = {}
) -> dict[str, Any]:
    """Each condition's profile, with ``more`` about it, and its answers to a few prompts."""
    manifest, units, sample = result.manifest, result._units, result.manifest.sample
    held = {each.example for each in sample.prompts} if sample else {0}
    first = (sample and sample.first) or next(x for x in count() if x not in held)
    shown = shown_examples(result.rows, min(manifest.examples, first))
    tables = dict(iter(result.rows.sort_values(["example", "phase"]).groupby("condition")))

    def by_phase(rows: pd.DataFrame, column: str) -> np.ndarray:
        return rows[column].to_numpy().reshape(-1, manifest.modulus)

    def tokens(rows: pd.DataFrame, column: str) -> np.ndarray | None:
        return by_phase(rows, column)[shown] if manifest.shows_prompts else None

    conditions = []
    for name in manifest.identity.conditions:
        rows = tables[name]
        table = by_phase(rows, units.column).astype(np.float64)
        ci = clean._clean.ci if name == CLEAN else mean_intervals(table, units.proportion)
        conditions.append(
            {
                "name": name,
                "value": np.nanmean(table, axis=0) * units.scale,
                "ci": ci * units.scale,
                "predicted": tokens(rows, "predicted"),
                **{x: by_phase(rows, x)[shown] for x in ("correct", "logprob")},
                **more.get(name, {}),
            }
        )
    straddling = straddles.lines() if (straddles := result._straddles(CLEAN)) else []
    return {
        **axes_of(manifest, units),
        "examples": shown,
        "measured": manifest.examples,
        "lengths": [_length(manifest, example) for example in shown],
        "profile": profile_lines(clean._clean, units) + straddling + clean.warnings(),
        "windows": windows_of(manifest),
        "subject": "code" if manifest.identity.task["name"] == "codes" else "key",
        "position": by_phase(tables[CLEAN], "position")[shown],
        "gold": tokens(tables[CLEAN], "gold"),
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
