"""The result of ``interp.gates``: what each gate prefers."""

from collections import Counter
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from interp import plots
from interp.common.heads import Head
from interp.common.schema import Schema
from interp.experiments.ablate.result import Ablation
from interp.results.base import Result
from interp.results.summary import Table, cut_short
from interp.stats.fit import correlation
from interp.stats.gates import GateSummary, coverage, key_to_value_offset
from interp.stats.resampling import Array

if TYPE_CHECKING:
    import xarray as xr

KNOCKOUTS = "knockouts"
WEIGHTS_ONLY = "weights only"
_SHOWN = _MOST_CHANNELS = 32
_LEGENDS = {
    "static": "Static counts the slots that the mean gate spreads over.",
    "per window": "Per window counts those in one window; far fewer there make it content-driven.",
    "after key": "After key is how many slots the values' gate stands after the keys'.",
    "hurt at": "Hurt at is the phase that the head's knockout costs most.",
}
_NO_CONTENT = (
    "These are the gate biases alone. They ignore content: on real tokens the gates may prefer "
    "other slots, and a gate that follows its content looks uniform here."
)


class GateSpec(Schema):
    layer: int
    head: int
    branch: Literal["keys", "values", "tied", "indexer"]
    window: int
    stride: int
    offset: int = 0

    @property
    def head_name(self) -> str:
        return str(Head(self.layer, self.head))

    @property
    def name(self) -> str:
        return f"{self.head_name} {self.branch}"


def channel_rows(
    spec: GateSpec, example: int, windows: int, effective: Array, weights: Array
) -> pd.DataFrame:
    """A row for each channel, from sums over windows. ``weights`` is [slot, channel]."""
    keys = {"condition": spec.name, "example": example, "channel": range(len(effective))}
    slots = {f"slot_{slot}": row.round(6) for slot, row in enumerate(weights)}
    return pd.DataFrame({**keys, "windows": windows, "effective": effective.round(6), **slots})


class Gates(Result):
    """Each KV head's gates, and how well they predict the phases at which it matters."""

    experiment = "gates"
    layout = "channels"
    _view = "gates"

    @cached_property
    def gates(self) -> dict[str, GateSummary]:
        """By names such as ``"L12H3 keys"``."""
        sums = self.rows.groupby(["condition", "channel"]).sum()
        summaries = {}
        for spec in self._specs:
            rows = sums.loc[spec.name]
            windows = max(1, rows.windows.iloc[0])
            weights = rows[[f"slot_{slot}" for slot in range(spec.window)]].to_numpy() / windows
            summaries[spec.name] = GateSummary(weights, float(rows.effective.mean() / windows))
        return summaries

    @cached_property
    def coverage(self) -> dict[str, Array]:
        """By KV head and phase: the weight on a key there, times the weight on the next token."""
        return {
            spec.head_name: coverage(
                self.gates[spec.name],
                self.gates.get(f"{spec.head_name} values", self.gates[spec.name]),
                spec.stride,
                spec.offset,
            )
            for spec in self._specs
            if spec.branch in ("keys", "tied")
        }

    def _json(self) -> dict[str, Any]:
        gates = {
            spec.name: {
                **spec.model_dump(),
                "kind": (gate := self.gates[spec.name]).kind,
                "channels": len(gate.weights),
                "mean": gate.mean,
                "peak_share": gate.peak_share,
                "static_slots": gate.static,
                "per_window_slots": gate.per_window,
            }
            for spec in self._specs
        }
        return {
            "model": self.manifest.model_name,
            "notes": self.manifest.notes,
            "weights_only": self._weights_only,
            "gates": gates,
            "key_to_value_offset": self._offsets,
            "prediction": self._prediction,
            "warnings": self._notes(),
        }

    def to_xarray(self) -> "xr.Dataset":
        """The mean ``weight`` over gate, channel and slot; NaN where a gate has fewer."""
        import xarray as xr

        def labelled(weights: Array) -> xr.DataArray:
            return xr.DataArray(
                weights, [("channel", range(len(weights))), ("slot", range(weights.shape[1]))]
            )

        arrays = [labelled(gate.weights) for gate in self.gates.values()]
        return xr.concat(arrays, pd.Index(self.gates, name="gate"), join="outer").to_dataset(
            name="weight"
        )

    def plot(self) -> "plots.Figure":
        from interp.experiments.gates.plot import gates_figure

        panels: dict[str, dict[str, Array]] = {}
        for spec in self._specs:
            panel = panels.setdefault(f"{spec.branch}, window {spec.window}", {})
            panel[spec.head_name] = by_favourite_slot(self.gates[spec.name].weights)
        what = "gate biases alone (content ignored)" if self._weights_only else "mean gates"
        return gates_figure(panels, self._frame(what).title)

    @cached_property
    def _specs(self) -> list[GateSpec]:
        return [GateSpec.parse(spec, "gates") for spec in self._settings["gates"]]

    @property
    def _weights_only(self) -> bool:
        return self.manifest.identity.task["name"] == WEIGHTS_ONLY or "biases_only" in self._about

    @cached_property
    def _offsets(self) -> dict[str, int | None]:
        heads = [spec.head_name for spec in self._specs if spec.branch == "values"]
        gates = self.gates
        return {h: key_to_value_offset(gates[f"{h} keys"], gates[f"{h} values"]) for h in heads}

    @cached_property
    def _prediction(self) -> dict[str, Any] | None:
        """Over the heads whose knockout has a detectable effect at some phase."""
        knockouts = self.parts.get(KNOCKOUTS)
        if not isinstance(knockouts, Ablation):
            return None
        detected = dict(zip(knockouts.heads, knockouts._effects.detected, strict=True))
        predicted, lost, peaks, chance = [], [], {}, []
        for spec in self._specs:
            name, change = spec.head_name, knockouts.change[spec.head_name]
            usable = spec.branch in ("keys", "tied") and self.manifest.modulus % spec.stride == 0
            if usable and detected[name]:
                covered = self.coverage[name]
                loss = -change.reshape(-1, spec.stride).mean(axis=0)
                peaks[name] = {"gate": covered.argmax(), "knockout": loss.argmax()}
                predicted += [*covered]
                lost += [*loss]
                chance.append(1 / spec.stride)
        hits = sum(bool(peak["gate"] == peak["knockout"]) for peak in peaks.values())
        return {
            "peak_phases": peaks,
            "hits": hits,
            "expected_by_chance": sum(chance),
            "p_value": bdtrc(hits - 1, len(peaks), max(chance)) if peaks else None,
            "correlation": correlation(np.array(predicted), np.array(lost)),
        }

    def _panel(self) -> dict[str, Any]:
        return {"gates": [_drawn(spec, self.gates[spec.name]) for spec in self._specs]}

    def _heading(self) -> list[str]:
        setting = [self.manifest.model_name] if self._weights_only else self._setting()
        return [*setting, "A gate is the weights with which a head pools a window's slots (places)"]

    def _notes(self) -> list[str]:
        return [_NO_CONTENT] if self._weights_only else []

    def _tables(self) -> list[Table]:
        peaks = (self._prediction or {}).get("peak_phases", {})
        shown = [spec for spec in self._specs if self.gates[spec.name].kind != "uniform"]
        shown = sorted(
            shown or self._specs, key=lambda s: (s.head_name not in peaks, s.layer, s.head)
        )
        shown = shown[:_SHOWN]
        table = pd.DataFrame([self._row(spec, peaks) for spec in shown]).fillna("")
        table = table.loc[:, (table != "").any()]
        legend = [words for column, words in _LEGENDS.items() if column in table]
        return [Table(table, "", legend + cut_short(len(shown), len(self.gates)))]

    def _findings(self) -> list[str]:
        kinds = Counter(gate.kind for gate in self.gates.values())
        counts = ", ".join(f"{n} {kind}" for kind, n in kinds.items())
        lines = [f"{len(self.gates)} gates: {counts}."]
        if (prediction := self._prediction) and (peaks := prediction["peak_phases"]):
            r = "undefined" if (x := prediction["correlation"]) is None else f"{x:.2f}"
            lines.append(
                f"The gates predict the phase most hurt for {prediction['hits']} of the "
                f"{len(peaks)} heads that matter ({prediction['expected_by_chance']:.1f} by "
                f"chance, p = {prediction['p_value']:.2g}); their correlation with the knockout "
                f"map is {r}."
            )
        elif prediction is not None:
            lines.append("No knockout has a detectable effect, so there is no map to predict.")
        return lines

    def _row(self, spec: GateSpec, peaks: dict[str, Any]) -> dict[str, object]:
        gate, offset = self.gates[spec.name], self._offsets.get(spec.head_name)
        shares = gate.mean if len(gate.weights) == 1 else gate.peak_share
        best = [s for s in (-shares).argsort(kind="stable")[:3] if shares[s] >= shares.max() / 2]
        what = "weight" if len(gate.weights) == 1 else "channels"
        return {
            "gate": spec.name,
            "kind": gate.kind,
            f"slots (% of {what})": " ".join(f"{s} ({100 * shares[s]:.0f})" for s in best),
            "static": f"{gate.static:.1f}/{spec.window}",
            "per window": "" if self._weights_only else f"{gate.per_window:.1f}",
            "after key": f"{offset:+d}" if spec.branch == "values" and offset is not None else "",
            "hurt at": peaks.get(spec.head_name, {}).get("knockout", ""),
        }


def by_favourite_slot(weights: Array) -> Array:
    """The channels of [channel, slot] in an order in which groups of them show as steps."""
    return weights[np.lexsort([-weights.max(axis=1), weights.argmax(axis=1)])]


def _drawn(spec: GateSpec, gate: GateSummary) -> dict[str, Any]:
    ordered, channels = by_favourite_slot(gate.weights), len(gate.weights)
    # Channels are picked, not averaged, so that each row drawn is one that was measured.
    picked = np.linspace(0, channels - 1, min(channels, _MOST_CHANNELS)).round().astype(int)
    return spec.model_dump() | {
        "name": spec.name,
        "kind": gate.kind,
        "channels": channels,
        "mean": gate.mean.round(4),
        "favourites": ordered[picked].argmax(axis=1),
        "rows": ordered[picked].round(3) if channels > 1 else None,
    }
