"""What the page draws of gates."""

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from interp.experiments.gates.result import Gates

_MOST_CHANNELS = 32


def gates_panel(result: "Gates") -> dict[str, Any]:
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
    return {"gates": drawn}
