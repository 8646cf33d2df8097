"""What the page draws of a trace: for each shift and head, a row of numbers under the tokens."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from interp.common.heads import parse_heads
from interp.results.manifest import Manifest

# Heads × shifts × tokens. More would make the page slow to open.
_MOST_CELLS = 60_000
_ROWS = {
    "entry_attention": "attention via entries",
    "raw_attention": "attention, raw",
    "entry_share": "share via entries",
    "raw_share": "share, raw",
}


def trace_panel(
    summary: dict[str, Any],
    manifest: Manifest,
    reads: pd.DataFrame,
    measure: str,
    sources: Callable[[str, int], pd.DataFrame],
) -> dict[str, Any]:
    phases = sorted(range(manifest.modulus), key=lambda p: len(summary["phases"][p]["tokens"]))
    reads = reads.assign(size=reads[measure].abs())
    sizes = reads.groupby("condition")["size"].max().sort_values(ascending=False, kind="stable")
    fitting = max(1, _MOST_CELLS // sum(len(phase["tokens"]) for phase in summary["phases"]))
    largest = set(sizes.index[:fitting])
    names = [name for name in summary["heads"] if name in largest]
    strongest = reads[reads.condition.isin(largest)].groupby("phase")[measure].idxmax()
    has_key = not manifest.identity.task.get("unlocated")
    return {
        "answer": summary["answer"],
        "modulus": manifest.modulus,
        "boundaries": manifest.boundaries,
        "measure": measure,
        "largest": sizes.iloc[0],
        "traced": len(summary["heads"]),
        "shifts": [
            summary["phases"][phase]
            | {"phase": phase, "largest": reads.condition[strongest[phase]]}
            | ({} if has_key else {"position": None})
            for phase in phases
        ],
        "heads": [
            _head(manifest, name, sizes[name])
            | {"shifts": [_seen(sources(name, p)) for p in phases]}
            for name in names
        ],
    }


def _head(manifest: Manifest, name: str, size: float) -> dict[str, Any]:
    layer = manifest.geometry[parse_heads(name)[0].layer]
    return {"name": name, "size": size, "pooling": layer.model_dump() if layer.stride else None}


def _gate_name(column: str) -> str:
    """A token is in several windows if they overlap."""
    branch, _, window = column.split("_")
    return f"{branch} gate" + (f", window +{window}" if int(window) else "")


def _seen(tokens: Any) -> dict[str, Any]:
    """Rounded as the command prints them: shares in logits, and the rest in %."""
    gates = {x: _gate_name(x) for x in tokens if "_gate_" in x}
    pooled = "entry" in tokens
    rows = []
    for column, name in (gates | _ROWS).items():
        if column in tokens and (pooled or not column.startswith("entry")):
            share, values = column.endswith("share"), tokens[column].to_numpy(np.float64)
            rounded = values.round(2) if share else (100 * values).round(1)
            rows.append({"name": name, "share": share, "values": rounded})
    ends = tokens[tokens.entry.notna()] if pooled else tokens[:0]
    entries = {
        int(end.entry): {"read": round(100 * end.read, 1), "kept": end.kept, "says": end.says}
        for end in ends.itertuples()
    }
    return {"rows": rows, "entries": entries}
