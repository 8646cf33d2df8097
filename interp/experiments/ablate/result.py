"""The result of ``interp.ablate``."""

from typing import Any, ClassVar

from interp.common.heads import Head, parse_parts
from interp.results.edits import EditResult
from interp.results.manifest import Manifest

_PLACES = {
    1: "the final position",
    None: "every position",
    "first-key": "the key's first mention",
    "second-key": "the key's second mention",
    "keys": "each mention of the key",
}


class Ablation(EditResult):
    """Clean and ablated scores by phase, paired on the same prompts."""

    experiment = "ablate"
    _terms: ClassVar[tuple[str, ...]] = ("Clean", "Knockout", "KV head")
    _noun, _key, _verb = "knockout", "knockouts", "Knocking out"
    _view = "knockouts"
    shows_prompts = True

    def _panel(self) -> dict[str, Any]:
        effects, scale, ranking = self._effects, self._units.scale, self.ranking()
        knockouts = {
            name: {
                "rank": ranking.index(name),
                "edited": self._edited(name),
                "change": effects.change[i] * scale,
                "change_ci": effects.change_ci[i] * scale,
                "significant": effects.significant[i].astype(int),
                "specialist": self._own_phases(name),
                **_writers(name, self.manifest),
            }
            for i, name in enumerate(self.heads)
        }
        return self._scores_panel(knockouts)

    def _own_phases(self, name: str) -> tuple[int, ...] | None:
        """Those that a head was confirmed to keep to."""
        return None

    def _method(self) -> str:
        settings, last = self._settings, self._settings["positions"]
        where = _PLACES.get(last, f"the last {last} positions")
        reads = f" of {settings['reads']} reads" if "reads" in settings else ""
        frozen = ", selection frozen" if "selection" in settings else ""
        others = " of everything else" if self._keeps else ""
        return f"{settings['mode']} ablation{reads}{others} at {where}{frozen}"

    @property
    def _keeps(self) -> bool:
        return bool(self._settings.get("keep_only"))

    def _edited(self, name: str) -> str:
        return f"only {name}" if self._keeps else f"without {name}"

    def _action(self, name: str) -> str:
        return f"Keeping only {name}" if self._keeps else super()._action(name)


def _writers(knockout: str, manifest: Manifest) -> dict[str, Any]:
    """The KV heads whose gates write what a knockout's heads read, and why they are those.

    A head of ``None`` stands for all of a layer's.
    """
    heads, notes = [], []
    by_query = manifest.identity.settings["unit"] == "query"
    for head in parse_parts(knockout):
        if not isinstance(head, Head):
            notes.append(f"{head} is an MLP, so it has no gates.")
            continue
        layer, number = head
        if by_query and number is not None:
            if manifest.queries_per_kv is None:
                number = None
                notes.append(f"This result does not say which KV head of L{layer} {head} reads.")
            elif manifest.queries_per_kv > 1:
                number //= manifest.queries_per_kv
                notes.append(f"Query head {head} reads KV head {Head(layer, number)}.")
        if layer < len(manifest.geometry):
            geometry = manifest.geometry[layer]
            if not geometry.stride:
                notes.append(f"Layer {layer} pools nothing, so it has no gates.")
                continue
            if geometry.entries_from not in (None, layer):
                notes.append(f"Layer {layer} reads the entries of layer {geometry.entries_from}.")
                layer = geometry.entries_from or 0
        heads.append({"layer": layer, "head": number})
    return {"writers": heads, "note": " ".join(dict.fromkeys(notes))}
