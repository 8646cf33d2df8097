"""What the page draws of knockouts."""

from typing import TYPE_CHECKING, Any

from interp.common.heads import Head, parse_parts
from interp.results.manifest import Manifest
from interp.results.panels import scores
from interp.stats.resampling import ALPHA

if TYPE_CHECKING:
    from interp.experiments.ablate.result import Ablation


def knockouts_panel(result: "Ablation", specialists: dict[str, tuple[int, ...]]) -> dict[str, Any]:
    effects, scale, ranking = result._effects, result._units.scale, result.ranking()
    knockouts = {
        name: {
            "rank": ranking.index(name),
            "edited": result._edited(name),
            "change": effects.change[i] * scale,
            "change_ci": effects.change_ci[i] * scale,
            "significant": (effects.p_value[i] <= ALPHA).astype(int),
            "specialist": specialists.get(name),
            **_writers(name, result.manifest),
        }
        for i, name in enumerate(result.heads)
    }
    return scores(result, result.clean, knockouts)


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
