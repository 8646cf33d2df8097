"""Interpretability for language models whose KV cache pools windows of tokens.

The public interface is ``__all__`` and the commands that ``python -m interp`` lists. Names are
imported on first use, so that ``import interp`` does not wait for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from interp.errors import InterpError
    from interp.experiments.ablate import ablate_heads, find_specialists
    from interp.experiments.attribute import attribute_phases
    from interp.experiments.audit import audit_documents
    from interp.experiments.compare import compare_models
    from interp.experiments.cycle import cycle_gates
    from interp.experiments.filler import sweep_filler
    from interp.experiments.gate_biases import read_gate_biases
    from interp.experiments.gates import analyse_gates
    from interp.experiments.measure import measure_phases
    from interp.experiments.rebalance import rebalance_heads
    from interp.experiments.score import score_file
    from interp.experiments.theory import train_idealised
    from interp.explorer.page import build_report
    from interp.hooks.gates import CycleGates, PinGate, RollGateWeights, SharpenGate, UniformGate
    from interp.hooks.interventions import Intervention, PatchHead, PatchSite, Quantise, ZeroHead
    from interp.hooks.model import HookedModel
    from interp.loading import load, wrap
    from interp.reproduction.job import reproduce_paper
    from interp.results.gallery import plot_profiles
    from interp.results.loading import load_result
    from interp.results.published import published_results
    from interp.runner.launch import dry_run
    from interp.stats.power import plan_examples
    from interp.training.job import train_model

__all__ = [
    "CycleGates",
    "HookedModel",
    "InterpError",
    "Intervention",
    "PatchHead",
    "PatchSite",
    "PinGate",
    "Quantise",
    "RollGateWeights",
    "SharpenGate",
    "UniformGate",
    "ZeroHead",
    "ablate_heads",
    "analyse_gates",
    "attribute_phases",
    "audit_documents",
    "build_report",
    "compare_models",
    "cycle_gates",
    "dry_run",
    "find_specialists",
    "load",
    "load_result",
    "measure_phases",
    "plan_examples",
    "plot_profiles",
    "published_results",
    "read_gate_biases",
    "rebalance_heads",
    "reproduce_paper",
    "score_file",
    "sweep_filler",
    "train_idealised",
    "train_model",
    "wrap",
]

_HOMES = {
    "errors": ["InterpError"],
    "experiments.ablate": ["ablate_heads", "find_specialists"],
    "experiments.attribute": ["attribute_phases"],
    "experiments.audit": ["audit_documents"],
    "experiments.compare": ["compare_models"],
    "experiments.filler": ["sweep_filler"],
    "runner.launch": ["dry_run"],
    "experiments.rebalance": ["rebalance_heads"],
    "experiments.score": ["score_file"],
    "stats.power": ["plan_examples"],
    "experiments.gate_biases": ["read_gate_biases"],
    "experiments.cycle": ["cycle_gates"],
    "experiments.gates": ["analyse_gates"],
    "experiments.measure": ["measure_phases"],
    "experiments.theory": ["train_idealised"],
    "hooks.gates": ["CycleGates", "PinGate", "RollGateWeights", "SharpenGate", "UniformGate"],
    "hooks.interventions": ["Intervention", "PatchHead", "PatchSite", "Quantise", "ZeroHead"],
    "hooks.model": ["HookedModel"],
    "loading": ["load", "wrap"],
    "results.loading": ["load_result"],
    "explorer.page": ["build_report"],
    "reproduction.job": ["reproduce_paper"],
    "results.published": ["published_results"],
    "results.gallery": ["plot_profiles"],
    "training.job": ["train_model"],
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"interp.{home}"), name)
    raise AttributeError(f"module 'interp' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
