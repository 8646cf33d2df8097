"""Per-phase attribution: one entry point for its methods."""

from dataclasses import replace

from interp.experiments.attribute.direct.job import direct_contributions
from interp.experiments.attribute.gradient.job import gradient_estimates
from interp.experiments.attribute.lens.job import logit_lens
from interp.experiments.attribute.options import AttributeOptions
from interp.experiments.attribute.patch.job import patch_sites
from interp.experiments.attribute.path.job import patch_paths
from interp.experiments.attribute.probe.job import probe_entries
from interp.experiments.attribute.selection.job import overrule_selection
from interp.experiments.attribute.stages.job import trace_stages
from interp.experiments.attribute.tokens.job import token_shares
from interp.hooks.analyses.needs import require_sites
from interp.results.base import Result
from interp.runner.job import Job
from interp.runner.launch import Experiment, experiment
from interp.runner.local import LocalScorer


@experiment(AttributeOptions)
def attribute_phases(options: AttributeOptions) -> Experiment[Result]:
    """Say, for each phase, what produced the answer or where it was lost."""
    if options.method in ("gradient", "path") and not options.has("metric"):
        options = options.model_copy(update={"metric": "logit-diff"})
    return Experiment(options, _job)


def _job(options: AttributeOptions, scorer: LocalScorer) -> Job:
    if options.method == "selection" and scorer.model.scheme is not None:
        return overrule_selection(scorer, options)
    scorer.whole_answers = False
    return replace(_method(options, scorer), scores="first token")


def _method(options: AttributeOptions, scorer: LocalScorer) -> Job:
    # The others first say whether the model has gates or an indexer at all, or take any site.
    if options.method not in ("stages", "selection", "patch", "probe"):
        require_sites(scorer.model, f"attribute {options.method}")
    layout = replace(scorer.model.heads, unit=options.unit or scorer.model.cfg.unit)
    if options.method == "direct":
        return direct_contributions(scorer, layout)
    if options.method == "stages":
        return trace_stages(scorer)
    if options.method == "tokens":
        return token_shares(scorer, layout)
    if options.method == "probe":
        return probe_entries(scorer)
    if options.method == "lens":
        return logit_lens(scorer)
    if options.method == "selection":
        return overrule_selection(scorer, options)
    patching = {"patch": patch_sites, "gradient": gradient_estimates, "path": patch_paths}
    return patching[options.method](scorer, layout, options)
