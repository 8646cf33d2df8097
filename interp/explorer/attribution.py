"""What the page draws of an attribution, as a map by phase, and of a circuit."""

from typing import Any

import numpy as np

from interp.common.heads import depth
from interp.common.units import ACCURACY
from interp.experiments.attribute.direct.result import Contributions
from interp.experiments.attribute.lens.result import Lens
from interp.experiments.attribute.path.names import parse_part
from interp.experiments.attribute.repairs.result import REPAIRS
from interp.experiments.attribute.stages.result import Stages
from interp.experiments.attribute.tokens.result import TokenShares
from interp.experiments.circuit.result import ONLY, WITHOUT, Circuit
from interp.plots.folding import folded
from interp.results.base import CLEAN, Result
from interp.results.edits import EditResult
from interp.results.panels import units_of


def attribution(result: Result) -> dict[str, Any]:
    units, significant, signed = result._units, None, True
    if isinstance(result, EditResult):
        rows, significant = folded(result.change, "largest", result._effects.significant)
        scale = f"change in {units.name} ({units.difference})"
    elif isinstance(result, Contributions | TokenShares):
        parts = result.components if isinstance(result, Contributions) else result._by_source
        rows, scale = folded(parts, "sum")[0], f"direct share of the {units.name} (logits)"
    elif isinstance(result, Lens):
        rows, scale, signed = result.layers, f"{units.label} after each layer", not units.proportion
    else:
        assert isinstance(result, Stages)
        rows, scale, signed = result.blame, "prompts lost at each stage (%)", False
        if (repairs := result._repairs) is not None:
            tried = [repair for repair in REPAIRS if repair in repairs.tried]
            rows, scale = {x: repairs.share(x) for x in tried}, "misses that a repair mends (%)"
            rows |= {f"{x}, control": repairs.share(x, "control") for x in tried}
    marks = np.zeros((len(rows), 0), bool) if significant is None else significant
    return {
        "kind": "attribution",
        "modulus": result.manifest.modulus,
        "boundaries": result.manifest.boundaries,
        "units": units_of(units),
        "scale": scale,
        "signed": signed,
        "rows": [
            {"name": name, "values": values * units.scale, "significant": marked}
            for (name, values), marked in zip(rows.items(), marks, strict=True)
        ],
    }


def circuit(result: Circuit) -> dict[str, Any]:
    levels = sorted({depth(parse_part(name)) for name in result._linked})
    curves = {CLEAN: ("clean", "clean")}
    if result._parts:
        curves |= {ONLY: ("only these", "moved"), WITHOUT: ("without them", "edited")}
    return {
        "kind": "circuit",
        "modulus": result.manifest.modulus,
        "boundaries": result.manifest.boundaries,
        "units": units_of(ACCURACY),
        "phase": result._phase,
        "levels": [[x for x in result._linked if depth(parse_part(x)) == at] for at in levels],
        "edges": result._edges,
        "conditions": [
            {"name": name, "kind": kind}
            | {field: 100 * x for field, x in result._curve(condition)._asdict().items()}
            for condition, (name, kind) in curves.items()
        ],
    }
