"""What the page draws of a result with a row for each prompt. Scores are in the metric's units."""

from itertools import count
from typing import Any

import numpy as np
import pandas as pd

from interp.common.units import UNITS, Units
from interp.experiments.ablate.result import Ablation
from interp.experiments.cycle.result import Cycling, shift_name
from interp.results.base import CLEAN
from interp.results.manifest import Manifest
from interp.results.measure import Measurement, Paired
from interp.results.profiles import profile_lines
from interp.results.shown import shown_examples
from interp.stats.profile import mean_intervals
from interp.stats.resampling import ALPHA


def scores(result: Measurement | Paired) -> dict[str, Any]:
    manifest, summary = result.manifest, result.to_dict()
    units, sample = UNITS[manifest.metric], manifest.sample
    profile = result if isinstance(result, Measurement) else result.clean
    clean = summary if profile is result else summary["clean"]
    held = {each.example for each in sample.prompts} if sample else {0}
    first = next(example for example in count() if example not in held)
    shown = shown_examples(result.rows, min(manifest.examples, first))
    tables = dict(iter(result.rows.sort_values(["example", "phase"]).groupby("condition")))

    def scaled(values: Any) -> Any:
        return np.asarray(values, np.float64) * units.scale

    def by_phase(rows: pd.DataFrame, column: str) -> np.ndarray:
        return rows[column].to_numpy().reshape(-1, manifest.modulus)

    conditions: dict[str, dict[str, Any]] = {}
    for name in manifest.identity.conditions:
        rows = tables[name]
        table = by_phase(rows, units.column).astype(np.float64)
        ci = clean["value_ci"] if name == CLEAN else mean_intervals(table, units.proportion)
        conditions[name] = {
            "name": name,
            "value": scaled(np.nanmean(table, axis=0)),
            "ci": scaled(ci),
            # These three are [example, phase], straight from the rows.
            "predicted": by_phase(rows, "predicted")[shown],
            "correct": by_phase(rows, "correct")[shown],
            "logprob": by_phase(rows, "logprob")[shown],
        }
    if isinstance(result, Ablation):
        for rank, name in enumerate(summary["ranking"]):
            effect = summary["knockouts"][name]
            conditions[name] |= {
                "rank": rank,
                "edited": result._edited(name),
                "change": scaled(effect["change"]),
                "change_ci": scaled(effect["change_ci"]),
                "significant": (np.array(effect["p_adjusted"]) <= ALPHA).astype(int),
                "specialist": summary.get("specialists", {}).get(name),
            }
    if isinstance(result, Cycling):
        for shift in result.shifts:
            fit = summary["shifts"][str(shift)]
            conditions[shift_name(shift)] |= {
                "shift": shift,
                **{name: fit[name] for name in ("finding", "r2", "r2_if_dead")},
                "edited": shift_name(shift),
                "grid": {"windows": _windows(manifest, shift), "boundaries": fit["boundaries"]},
            }
    straddling = straddles.lines() if (straddles := result._straddles(CLEAN)) else []
    return {
        "kind": "knockouts" if isinstance(result, Ablation) else result.experiment,
        "modulus": manifest.modulus,
        "examples": shown,
        "measured": manifest.examples,
        "lengths": [_length(manifest, example) for example in shown],
        "boundaries": manifest.boundaries,
        "units": units_of(units),
        "profile": profile_lines(profile._clean, units) + straddling + profile.warnings(),
        "windows": _windows(manifest),
        "subject": "code" if manifest.identity.task["name"] == "codes" else "key",
        "position": by_phase(tables[CLEAN], "position")[shown],
        "gold": by_phase(tables[CLEAN], "gold")[shown],
        "sample": sample and sample.model_dump(mode="json"),
        "conditions": list(conditions.values()),
    }


def units_of(units: Units) -> dict[str, Any]:
    return vars(units) | {"label": units.label}


def _length(manifest: Manifest, example: int) -> int | None:
    """Known only for prompts that a result can hold: a needle suite's, with the text moved."""
    task = manifest.identity.task
    if "records" not in task or task["name"] == "codes" or manifest.moves_grid:
        return None
    shorter = (task["length"] - 1 - example) % manifest.modulus if task.get("vary_query") else 0
    return int(task["length"] - shorter)


def _windows(manifest: Manifest, shift: int = 0) -> list[dict[str, Any]] | None:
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
