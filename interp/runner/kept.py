"""How large a model's cache is, on a task's prompts."""

import numpy as np

from interp.hooks.model.hooked import HookedModel
from interp.tasks.prompts import Sizes, Task


def cache_per_token(model: HookedModel, task: Task) -> float:
    """The numbers kept for each token of a prompt. A scheme that evicts keeps a share of them."""
    if (scheme := model.scheme) is None or scheme.per_query:
        return model.cfg.cache_per_token
    layers = [layer for layer in model.geometry if layer.local is None]

    def share(sizes: Sizes) -> float:
        cut = min(sizes.prompt, scheme.cut_in(sizes.prompt, sizes.question))
        kept = [min(cut, layer.budget(cut) * layer.stride or cut) for layer in layers]
        return float(1 - (cut - np.mean(kept)) / sizes.prompt)

    return round(model.cfg.cache_per_token * float(np.mean([*map(share, task.sizes(None))])), 1)
