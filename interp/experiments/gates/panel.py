"""What the page draws of gates, and which gates belong to a knockout."""

from typing import Any

import numpy as np

from interp.common.heads import Head, parse_parts
from interp.experiments.gates.result import Gates
from interp.explorer.wording import verdicts
from interp.results.manifest import Manifest

_MOST_CHANNELS = 32


def gates(result: Gates) -> dict[str, Any]:
    summary, drawn = result.to_dict(), []
    for name, gate in summary["gates"].items():
        weights = result.gates[name].weights
        ordered = weights[np.lexsort([-weights.max(axis=1), weights.argmax(axis=1)])]
        # Channels are picked, not averaged, so that each row drawn is one that was measured.
        picked = np.linspace(0, len(ordered) - 1, min(len(ordered), _MOST_CHANNELS)).round()
        fields = ("layer", "head", "branch", "window", "stride", "offset", "kind", "channels")
        drawn.append(
            {field: gate[field] for field in fields}
            | {
                "name": name,
                "mean": np.round(gate["mean"], 4),
                "rows": ordered[picked.astype(int)].round(3) if len(weights) > 1 else None,
            }
        )
    return {"kind": "gates", "gates": drawn, "verdicts": summary["warnings"] + verdicts(result)}


def writers(knockout: str, manifest: Manifest) -> dict[str, Any]:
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
