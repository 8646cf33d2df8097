"""The logit lens: what the model would answer if it ended after each layer."""

from collections.abc import Iterator

import pandas as pd

from interp.experiments.attribute.direct.result import EMBEDDING
from interp.experiments.attribute.lens.result import Lens
from interp.hooks.edits.interventions import PatchSite
from interp.hooks.engine.observe import last
from interp.hooks.model.sites import input_site, output_site
from interp.results.base import CLEAN
from interp.runner.job import Job
from interp.runner.local import LocalEvaluator


def logit_lens(evaluator: LocalEvaluator) -> Job:
    """Each layer's stream replaces the last one's, so that the model's own read-out applies."""
    layers = evaluator.model.cfg.n_layers
    sites = {EMBEDDING: input_site(0)} | {f"L{i}": output_site(i) for i in range(layers)}

    def rows(examples: range) -> Iterator[pd.DataFrame]:
        for prompts in evaluator.batches(examples):
            seen = evaluator.observe(prompts, [*sites.values()], last(1))
            variants = {
                name: [PatchSite(output_site(layers - 1), seen[site], last=1)]
                for name, site in sites.items()
            }
            yield evaluator.score(prompts, {CLEAN: (), **variants})

    return evaluator.job(Lens, [CLEAN, *sites], rows, passes=2)
