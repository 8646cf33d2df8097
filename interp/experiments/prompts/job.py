"""An experiment's prompts, for analyses of one's own."""

import torch

from interp.common.limits import MAX_PROMPT_TOKENS
from interp.common.options import takes
from interp.errors import InterpError
from interp.experiments.prompts.options import PromptsOptions
from interp.runner.opening import opened
from interp.runner.prompt_set import PromptSet


@takes(PromptsOptions)
def make_prompts(options: PromptsOptions) -> PromptSet:
    """The prompts that an experiment with these options asks, in order of example and phase."""
    options.refuse(options.unused, "does not go with make_prompts")
    with opened(options.setup(), options.output()) as evaluator:
        task = evaluator.task
        if (size := evaluator.examples * task.modulus * task.length) > MAX_PROMPT_TOKENS:
            raise InterpError(
                f"these prompts have {size:,} tokens, and the limit is {MAX_PROMPT_TOKENS:,}: "
                "lower examples"
            )
        groups = [*task.groups(range(evaluator.examples))]
        if evaluator.subject.chunk:  # A plain call under a scheme would cut after a lone space.
            groups = [each.as_sent() for each in groups]
        prompts = PromptSet.of(groups, task.modulus)
        return prompts[torch.argsort(prompts.example * task.modulus + prompts.phase)]
