"""Following the needle through writing, selecting and reading."""

from collections.abc import Iterator

import pandas as pd
import torch
from jaxtyping import Float, Int
from torch import Tensor

from interp.common.heads import Head
from interp.experiments.attribute.repairs.job import Writers, mended
from interp.experiments.attribute.stages.result import Stages
from interp.hooks.analyses.needs import require_sites
from interp.hooks.edits.gates import gates_of
from interp.hooks.engine.observe import last
from interp.kernels.geometry import Geometry
from interp.results.base import CLEAN
from interp.runner.job import Job
from interp.runner.local import LocalEvaluator
from interp.runner.scoring import component_rows
from interp.tasks.prompts import Prompts, require_facts


def trace_stages(evaluator: LocalEvaluator) -> Job:
    require_facts(evaluator.task)
    model = evaluator.model
    gates = [gate for gate in gates_of(model) if gate.branch != "indexer"]
    require_sites(model, "attribute stages")
    writers: Writers = {
        layer: own
        for layer, geometry in enumerate(model.geometry)
        if (own := [g for g in gates if g.layer in (layer, geometry.entries_from)])
    }
    heads = [Head(layer, head) for layer in writers for head in range(model.cfg.n_kv_heads)]

    def rows(examples: range) -> Iterator[pd.DataFrame]:
        for prompts in evaluator.batches(examples, watched=True):
            correct = evaluator.score(prompts, {CLEAN: ()}).correct.to_numpy()
            traced = _trace(evaluator, writers, prompts)
            parts = {
                str(head): {name: x[:, head.head] for name, x in traced[head.layer].items()}
                for head in heads
            }
            clean = {"correct": torch.tensor(correct)} | mended(
                evaluator, writers, prompts, correct
            )
            yield component_rows(prompts, evaluator.task, {CLEAN: clean, **parts})

    settings = {"repairs": "where held"}
    about = {"selects": any(site.endswith("hook_selection") for site in model.site_axes)}
    # Three passes, and five more for a miss, which is taken to be every third prompt.
    return evaluator.job(
        Stages, [CLEAN, *map(str, heads)], rows, settings, passes=3 + 5 / 3, about=about
    )


def _trace(
    evaluator: LocalEvaluator, writers: Writers, prompts: Prompts
) -> dict[int, dict[str, Float[Tensor, "batch kv_head"]]]:
    """For each layer, the fate of the entry that holds the key and most of its value."""
    model, length = evaluator.model, prompts.tokens.shape[1]
    key, value = (torch.from_numpy(at)[:, None] for at in (prompts.key, prompts.value_position))
    widest = max(gates[0].geometry.window for gates in writers.values())
    near = slice(int(key.min()), min(length, int(key.max()) + widest))
    written = evaluator.observe(
        prompts, [*{g.site("gate") for gs in writers.values() for g in gs}], near
    )
    selections = [site for site in model.site_axes if site.endswith("hook_selection")]
    patterns = {layer: f"blocks.{layer}.attn.hook_entry_pattern" for layer in writers}
    final = evaluator.observe(prompts, [*patterns.values(), *selections], last(1))

    traced = {}
    for layer, gates in writers.items():
        geometry = gates[0].geometry
        entries = torch.arange(*map(geometry.entries_after, (near.start, near.stop)))
        # [batch, entry, kv_head]; zero for an entry that does not hold the key.
        holds = geometry.holds(entries, key)[..., None]
        of_key = _weight_on(written[gates[0].site("gate")].cpu(), entries, key, geometry)
        of_value = (
            _weight_on(written[gates[-1].site("gate")].cpu(), entries, value, geometry) * holds
        )
        pattern = final[patterns[layer]][:, :, -1].float().cpu()[..., entries]
        read = pattern.unflatten(1, (model.cfg.n_kv_heads, -1)).amax(dim=2).transpose(1, 2) * holds
        kept = holds
        # A layer uses the latest selection since the one that wrote its entries.
        for source in range(gates[0].layer, layer + 1):
            if (site := f"blocks.{source}.attn.indexer.hook_selection") in final:
                chosen = final[site][:, -1].cpu()
                kept = holds & (chosen[:, None] == entries[:, None]).any(dim=-1, keepdim=True)
        kept = kept.expand_as(read).float()
        stages = {"key": of_key, "value": of_value, "kept": kept, "read": read}
        # One entry of zeros stands in where the key's window has not closed.
        stages = {name: torch.nn.functional.pad(x, (0, 0, 0, 1)) for name, x in stages.items()}
        best = (stages["key"] * (stages["value"] + 1e-6)).argmax(dim=1, keepdim=True)
        traced[layer] = {name: x.gather(1, best)[:, 0] for name, x in stages.items()}
    return traced


def _weight_on(
    gate: Float[Tensor, "batch entry slot kv_head channel"],
    entries: Int[Tensor, " entry"],
    position: Int[Tensor, "batch 1"],
    geometry: Geometry,
) -> Float[Tensor, "batch entry kv_head"]:
    """The weight that each entry gives to one token, averaged over channels."""
    slot = geometry.slot(entries, position)[..., None] == torch.arange(geometry.window)
    return (gate.mean(dim=-1) * slot[..., None]).sum(dim=2)
