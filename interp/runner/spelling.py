"""Whether a space comes before an item's answer, where its text leaves that open."""

import torch

from interp.hooks.engine.passes import Passes, together
from interp.hooks.engine.sweep import sweeping
from interp.runner.budget import Budget
from interp.tasks.prompts import Task

# The usual spelling gives way only to one that the model is this likely to start, and this many
# times likelier.
_LIKELY, _LIKELIER = 0.05, 4


@torch.no_grad()
def as_the_model_spells(task: Task, budget: Budget) -> Task:
    """It takes one pass for each such item, as it was written."""
    model, cases = budget.model, task.open_spellings()

    def overrules(number: int) -> Passes[bool]:
        prompt, starts = cases[number]
        logits = yield from sweeping(model, torch.tensor([prompt]), 0, [()])
        usual, other = logits.flatten().softmax(dim=0)[list(starts)].tolist()
        return other > max(_LIKELY, _LIKELIER * usual)

    found: dict[int, bool] = {}
    with model.bare():
        for group in budget.sharing(cases, lambda number: (1, len(cases[number][0]))):
            found.update(zip(group, together(model, [*map(overrules, group)]), strict=True))
    return task.with_respelt(frozenset(number for number in found if found[number]))
