"""What the page draws of a result with a row for each prompt. Scores are in the metric's units."""

from typing import Any

import numpy as np
import pandas as pd

from interp.common.units import UNITS
from interp.results.ablate import Ablation
from interp.results.base import CLEAN, Result
from interp.results.cycle import Cycling, shift_name
from interp.results.manifest import Manifest
from interp.results.measure import Measurement
from interp.stats.profile import mean_intervals
from interp.stats.resampling import ALPHA


def scores(result: Result) -> dict[str, Any]:
    manifest, summary = result.manifest, result.to_dict()
    units, sample = UNITS[manifest.metric], manifest.sample
    clean = summary if isinstance(result, Measurement) else summary["clean"]
    shown = min(manifest.examples, 1 + max(p.example for p in sample.prompts)) if sample else 1
    tables = dict(iter(result.rows.sort_values(["example", "phase"]).groupby("condition")))

    def scaled(values: Any) -> Any:
        return (np.asarray(values, np.float64) * units.scale).round(5)

    def by_phase(rows: pd.DataFrame, column: str) -> np.ndarray:
        return rows[column].to_numpy().reshape(-1, manifest.modulus)

    conditions: dict[str, dict[str, Any]] = {}
    for name in manifest.identity.conditions:
        rows = tables[name]
        table = by_phase(rows, units.column).astype(np.float64)
        ci = clean["value_ci"] if name == CLEAN else mean_intervals(table, units.proportion)
        conditions[name] = {
            "name": name,
            "value": scaled(table.mean(axis=0)),
            "ci": scaled(ci),
            # These three are [example, phase], straight from the rows.
            "predicted": by_phase(rows, "predicted")[:shown],
            "correct": by_phase(rows, "correct")[:shown],
            "logprob": by_phase(rows, "logprob")[:shown],
        }
    if isinstance(result, Ablation):
        for rank, name in enumerate(summary["ranking"]):
            effect = summary["knockouts"][name]
            conditions[name] |= {
                "rank": rank,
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
                "grid": {"windows": _windows(manifest, shift), "boundaries": fit["boundaries"]},
            }
    return {
        "kind": "knockouts" if isinstance(result, Ablation) else result.experiment,
        "label": label(manifest),
        "setting": setting(manifest),
        "modulus": manifest.modulus,
        "lengths": [_length(manifest, example) for example in range(shown)],
        "boundaries": manifest.boundaries,
        "units": vars(units) | {"label": units.label},
        "gap": {name: scaled(clean[name]) for name in ("gap", "gap_ci", "null_gap")},
        "period": clean["period"],
        "warnings": clean["warnings"],
        "windows": _windows(manifest),
        "position": by_phase(tables[CLEAN], "position")[:shown],
        "gold": by_phase(tables[CLEAN], "gold")[:shown],
        "sample": sample and sample.model_dump(mode="json"),
        "conditions": list(conditions.values()),
    }


def label(manifest: Manifest) -> str:
    """Enough to tell a result from the model's others in a menu."""
    identity = manifest.identity
    parts = [identity.experiment, identity.settings.get("mode"), f"mod {manifest.modulus}"]
    parts += [f"{manifest.examples} examples", identity.interventions and "under interventions"]
    return ", ".join(filter(None, parts))


def setting(manifest: Manifest) -> str:
    identity, task = manifest.identity, manifest.identity.task
    words = (
        f"The {task['name']} suite: {task['records']} records in {task['length']} tokens, "
        f"{manifest.examples} examples per phase, seed {task['seed']}."
    )
    options = [
        f"{name.replace('_', ' ')} {_option(name, value)}"
        for name, value in identity.settings.items()
        if name != "gates" and value is not False
    ]
    if options:
        words += f" Settings: {', '.join(options)}."
    if identity.interventions:
        words += f" Under {', '.join(map(str, identity.interventions))}."
    return words


def _length(manifest: Manifest, example: int) -> int:
    task = manifest.identity.task
    shorter = (task["length"] - 1 - example) % manifest.modulus if task.get("vary_query") else 0
    return int(task["length"] - shorter)


def _option(name: str, value: Any) -> str:
    if name == "positions":
        return {None: "all", 1: "final"}.get(value, f"last {value}")
    return " ".join(value) if isinstance(value, list) else str(value)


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
