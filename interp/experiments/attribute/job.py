"""Per-phase attribution: one entry point for its methods."""

from dataclasses import replace
from functools import partial

from interp.common.options import takes
from interp.experiments.attribute.direct.job import direct_contributions
from interp.experiments.attribute.gradient.job import gradient_estimates
from interp.experiments.attribute.lens.job import logit_lens
from interp.experiments.attribute.options import AttributeOptions, Method
from interp.experiments.attribute.patch.job import patch_sites
from interp.experiments.attribute.path.job import patch_paths
from interp.experiments.attribute.probe.job import probe_entries
from interp.experiments.attribute.selection.job import overrule_selection
from interp.experiments.attribute.stages.job import trace_stages
from interp.experiments.attribute.tokens.job import token_shares
from interp.hooks.analyses.needs import require_sites
from interp.results.base import Result
from interp.runner.job import Job
from interp.runner.local import LocalEvaluator
from interp.runner.loop import run


@takes(AttributeOptions)
def attribute_phases(options: AttributeOptions) -> Result:
    """Say, for each phase, what produced the answer or where it was lost."""
    if options.method in ("gradient", "path") and not options.has("metric"):
        options = options.model_copy(update={"metric": "logit-diff"})
    return run(options.parsed(), partial(attribute_job, options.part(Method)))


def attribute_job(options: Method, evaluator: LocalEvaluator) -> Job:
    if options.method != "selection" or evaluator.model.scheme is None:
        evaluator = replace(evaluator, scores="first token")
    # The others first say whether the model has gates or an indexer at all, or take any site.
    if options.method not in ("stages", "selection", "patch", "probe"):
        require_sites(evaluator.model, f"attribute {options.method}")
    layout = evaluator.heads(options.unit)
    if options.method == "direct":
        return direct_contributions(evaluator, layout)
    if options.method == "stages":
        return trace_stages(evaluator)
    if options.method == "tokens":
        return token_shares(evaluator, layout)
    if options.method == "probe":
        return probe_entries(evaluator)
    if options.method == "lens":
        return logit_lens(evaluator)
    if options.method == "selection":
        return overrule_selection(evaluator, options)
    patching = {"patch": patch_sites, "gradient": gradient_estimates, "path": patch_paths}
    return patching[options.method](evaluator, layout, options)
