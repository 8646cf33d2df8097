"""The public names, by module. ``python docs/stub.py`` writes their types to ``__init__.pyi``."""

EXPORTS = {
    "errors": ["InterpError"],
    "experiments.ablate.job": ["ablate_heads"],
    "experiments.attribute.job": ["attribute_phases"],
    "experiments.audit.job": ["audit_documents"],
    "experiments.circuit.job": ["find_circuit"],
    "experiments.compare.job": ["compare_models"],
    "experiments.cycle.job": ["cycle_gates"],
    "experiments.diagnose.job": ["diagnose_model"],
    "experiments.filler.job": ["sweep_filler"],
    "experiments.gates.biases": ["read_gate_biases"],
    "experiments.gates.job": ["analyse_gates"],
    "experiments.measure.job": ["measure_phases"],
    "experiments.plan.job": ["plan_examples"],
    "experiments.prompts.job": ["make_prompts"],
    "experiments.rebalance.job": ["rebalance_heads"],
    "experiments.score.job": ["score_file"],
    "experiments.specialize.job": ["find_specialists"],
    "experiments.theory.job": ["train_idealised"],
    "experiments.trace.job": ["trace_prompt"],
    "experiments.report": ["build_report"],
    "hooks.analyses.checks": ["check_model"],
    "hooks.edits.chunkkv": ["ChunkKV"],
    "hooks.analyses.entry_lens": ["entry_lens"],
    "hooks.edits.gates": ["CycleGates", "PinGate", "RollGateWeights", "SharpenGate", "UniformGate"],
    "hooks.edits.grid": ["ExtraGrids", "ShiftWindows"],
    "hooks.edits.base": ["Intervention"],
    "hooks.edits.interventions": ["PatchHead", "PatchSite", "Quantise", "ZeroHead"],
    "hooks.model.hooked": ["HookedModel"],
    "hooks.edits.press": ["Press"],
    "hooks.edits.quest": ["Quest"],
    "hooks.edits.selection": ["ForceBlocks", "KeepAll", "SetBudget"],
    "loading": ["load", "wrap"],
    "reproduction.job": ["reproduce_paper"],
    "results.gallery": ["plot_profiles"],
    "experiments.saved": ["load_result"],
    "results.published": ["published_results"],
    "runner.loop": ["dry_run"],
    "training.job": ["train_model"],
}

_OTHER_COMMANDS = {
    "report": "experiments.report",
    "reproduce": "reproduction.job",
    "train": "training.job",
}


def function_of(command: str) -> str | None:
    """The function that does in Python what a command does."""
    module = _OTHER_COMMANDS.get(command, f"experiments.{command}.job")
    return EXPORTS[module][0] if module in EXPORTS else None
