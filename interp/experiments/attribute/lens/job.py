"""The logit lens: what the model would answer if it ended after each layer."""

from collections.abc import Iterator

import pandas as pd
import torch

from interp.experiments.attribute.direct.result import EMBEDDING
from interp.experiments.attribute.lens.result import Lens
from interp.hooks.edits.interventions import PatchSite
from interp.hooks.engine.observe import last, observe
from interp.hooks.model.sites import input_site, output_site
from interp.results.base import CLEAN
from interp.runner.job import Job
from interp.runner.local import LocalScorer


def logit_lens(scorer: LocalScorer) -> Job:
    """Each layer's stream replaces the last one's, so that the model's own read-out applies."""
    model, layers = scorer.model, scorer.model.cfg.n_layers
    sites = {EMBEDDING: input_site(0)} | {f"L{i}": output_site(i) for i in range(layers)}

    def rows(examples: range) -> Iterator[pd.DataFrame]:
        for prompts in scorer.batches(examples):
            seen = observe(model, torch.from_numpy(prompts.tokens), [*sites.values()], last(1))
            variants = {
                name: [PatchSite(output_site(layers - 1), seen[site], last=1)]
                for name, site in sites.items()
            }
            yield scorer.score(prompts, {CLEAN: (), **variants})

    return Job(Lens, [CLEAN, *sites], rows, passes=2)
