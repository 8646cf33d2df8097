"""Whether a space comes before an item's answer, where its text leaves that open."""

from dataclasses import replace

import torch

from interp.hooks.passes import Passes, together
from interp.hooks.sweep import sweeping
from interp.runner.budget import Budget
from interp.tasks.own import OwnTask

# The usual spelling gives way only to one that the model is this likely to start, and this many
# times likelier.
_LIKELY, _LIKELIER = 0.05, 4


@torch.no_grad()
def as_the_model_spells(task: OwnTask, budget: Budget) -> OwnTask:
    """It takes one pass for each such item, as it was written."""
    model = budget.model
    starts = {number: pair for number in range(task.size) if (pair := task.open_starts(number))}
    prompts = {number: task.shifter(number).tokens for number in starts}

    def overrules(number: int) -> Passes[bool]:
        logits = yield from sweeping(model, torch.tensor([prompts[number]]), 0, [()])
        usual, other = logits.flatten().softmax(dim=0)[list(starts[number])].tolist()
        return other > max(_LIKELY, _LIKELIER * usual)

    found: dict[int, bool] = {}
    with model.bare():
        for group in budget.sharing(starts, lambda number: (1, len(prompts[number]))):
            found.update(zip(group, together(model, [*map(overrules, group)]), strict=True))
    return replace(task, respelt=frozenset(number for number in found if found[number]))
