"""The study of extra grids in ``docs/runs.md``. About 50 minutes on one core.

    python -m benchmarks.grids_study [MODEL ...]

These rules were committed before the first run. A rerun goes on where the last one stopped.

- Models: every bundled one with a stride above 1, and of the retrofits only the plain one.
- Examples: 200 of seed 3401, or 48 for a retrofit, on the model's own task.
- Chosen layers: each layer's reading of entries is replaced by its mean, on 32 examples of seed
  3402, or 16 for a retrofit. Those that cost at least half as much as the costliest are chosen.
- Remedies: 2 grids, 4, and as many as the stride, where they divide it; in the default layers, and
  in the chosen ones.
- Controls, all with k equal to the stride: one grid with its scores raised by log k; the same grid
  k times; as many other layers, drawn at random; and the average of k shifted copies.
- Loss: on 64 held-out passages of code, or for a retrofit on 16 of Python's manual. A model that
  knows no text has only the loss on its answers. Averaging has no loss on text.
- Target: the worst phase is at most 5 points below the old best phase, and the loss is no higher.
  Both are judged as measured, with no allowance for noise.
"""

import argparse
import math
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

import interp
from benchmarks.retrofit import PLAIN, manual_passages, text_loss
from interp.common.files import read_json, write_json
from interp.readers.documents import STDLIB_HELD_OUT, read_documents

SEED, CHOOSING_SEED, WITHIN = 3401, 3402, 0.05
ARTIFACTS = Path(__file__).parents[1] / "artifacts"
SAVED = ARTIFACTS / "results" / "extra_grids.json"
QUIET = {"progress": False}


@dataclass(frozen=True)
class RaiseScores(interp.Intervention):
    by: float

    def edits(self, model):
        layers = interp.ExtraGrids(1).layer_geometries(model)
        return {f"blocks.{i}.attn.hook_entry_scores": lambda x, _: x + self.by for i in layers}


@dataclass(frozen=True)
class RepeatOwnGrid(interp.Intervention):
    """Under ``ExtraGrids``, each added entry becomes a copy of the latest on the first grid."""

    whole_passes = True

    def edits(self, model):
        def repeat(geometry):
            def edit(x, remaining):
                entries = torch.arange(x.shape[1])
                since = (geometry.block_start(entries + 1) + geometry.offset) % geometry.block
                own = entries - since // geometry.stride
                return x[:, own.where(own >= 0, entries)]

            return edit

        return {
            site: repeat(geometry)
            for i, geometry in enumerate(model.geometry)
            for name in ("hook_entry_k", "hook_entry_v", "indexer.hook_index_k")
            if geometry.grids > 1 and (site := f"blocks.{i}.attn.{name}") in model.site_axes
        }


def passages(name: str, model: interp.HookedModel) -> torch.Tensor | None:
    if name == PLAIN:
        return manual_passages(model)[:16]
    if "text" not in model.cfg.suite:
        return None
    rows = (model.to_tokens(x[:4000])[0] for x in read_documents([STDLIB_HELD_OUT]).texts)
    return torch.stack([row[-128:] for row in rows if len(row) >= 128][:64])


def chosen_layers(model: interp.HookedModel, examples: int) -> list[str]:
    return interp.ablate_heads(
        model, "layers", reads="compressed", examples=examples, seed=CHOOSING_SEED, **QUIET
    ).needed_layers()


def conditions(model: interp.HookedModel, chosen: list[str]) -> dict[str, dict[str, Any]]:
    layers = interp.ExtraGrids(1).layer_geometries(model)
    stride = min(geometry.stride for geometry in layers.values())
    others = [
        f"L{i}" for i, x in layers.items() if x.entries_from is None and f"L{i}" not in chosen
    ]
    edits: dict[str, list] = {"as trained": []}
    for k in sorted(k for k in {2, 4, stride} if not stride % k):
        edits[f"{k} grids"] = [interp.ExtraGrids(k)]
        if others:
            edits[f"{k} grids, chosen layers"] = [interp.ExtraGrids(k, chosen)]
    if len(others) >= len(chosen):
        drawn = np.random.default_rng(SEED).choice(others, len(chosen), replace=False)
        edits["other layers"] = [interp.ExtraGrids(stride, drawn.tolist())]
    edits["raised scores"] = [RaiseScores(math.log(stride))]
    edits["same grid"] = [interp.ExtraGrids(stride), RepeatOwnGrid()]
    return {name: {"interventions": x} for name, x in edits.items()} | {
        "average": {"average": stride}
    }


def study(name: str) -> dict[str, Any]:
    model, is_large = interp.load(name), name == PLAIN
    chosen, text = chosen_layers(model, 16 if is_large else 32), passages(name, model)
    rows, results = {}, []
    for label, asked in conditions(model, chosen).items():
        start = time.process_time()
        result = interp.measure_phases(
            model, examples=48 if is_large else 200, seed=SEED, **asked, **QUIET
        )
        seconds, loss = time.process_time() - start, -result.rows.logprob.mean()
        if text is not None:
            with model.intervene(*asked.get("interventions", ())):
                loss = text_loss(model, text)
        results.append(result)
        rows[label] = {
            "edits": [*map(repr, asked.get("interventions", ()))],
            "accuracy": result.accuracy.round(4).tolist(),
            "loss": None if "average" in asked and text is not None else round(float(loss), 4),
            "cache": result.manifest.cache_per_token / model.cfg.cache_per_token,
            "seconds": round(seconds, 2),
        }
        print(name, label, rows[label], flush=True)
    compared = interp.compare_models(results).to_dict()["models"].values()
    for row, each in zip(rows.values(), compared, strict=True):
        row["change_ci"] = {key: np.round(x, 4).tolist() for key, x in each["change_ci"].items()}
    return {"chosen": chosen, "loss": "answer" if text is None else "text", "rows": rows}


def meets_target(row: dict[str, Any], old: dict[str, Any]) -> bool:
    gap = round(max(old["accuracy"]) - min(row["accuracy"]), 6)
    return gap <= WITHIN and row["loss"] <= old["loss"]


def bundled() -> list[str]:
    names = sorted(card.parent.name for card in ARTIFACTS.glob("*/card.json"))
    small = (name for name in names if PLAIN not in name)
    return [*(x for x in small if any(g.stride > 1 for g in interp.load(x).geometry)), PLAIN]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--out", type=Path, default=SAVED)
    arguments = parser.parse_args()
    found = read_json(arguments.out) if arguments.out.exists() else {}
    for name in arguments.models or bundled():
        if name not in found:
            found[name] = study(name)
            write_json(arguments.out, found)


if __name__ == "__main__":
    main()
