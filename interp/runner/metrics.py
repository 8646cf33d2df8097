"""The metrics that need all the logits: KL from the clean run, and a user's function."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from interp.errors import InterpError
from interp.runner.prompt_set import PromptSet

Logits = Float[Tensor, "variant prompt vocab"]


def kl_from(
    clean: Float[Tensor, "prompt vocab"], logits: Logits
) -> Float[Tensor, "variant prompt"]:
    p, q = (x.cpu().double().log_softmax(dim=-1) for x in (clean, logits))
    return (p.exp() * (p - q)).sum(dim=-1).clamp(min=0)


def own_metric(
    function: Callable[..., Any], prompts: PromptSet, logits: Logits
) -> Float[Tensor, "variant prompt"]:
    form = (
        "a metric takes final logits [prompt, vocab], and gives one finite number for each prompt"
    )
    try:
        inspect.signature(function).bind(None)
        arguments: tuple = ()
    except TypeError:
        arguments = (prompts,)
    values = []
    for each in logits:
        try:
            returned = function(each.cpu().clone(), *arguments)
        except IndexError as error:
            raise InterpError(f"{form}; this one fails with: {error}") from error
        try:
            value = torch.as_tensor(returned)
        except (TypeError, ValueError, RuntimeError):
            raise InterpError(f"{form}; this one gave {returned!r:.40}") from None
        if value.shape != (len(prompts),) or not value.isfinite().all():
            got = "NaN or infinity" if value.shape == (len(prompts),) else list(value.shape)
            raise InterpError(f"{form}; this one gave {got} for {len(prompts)} prompts")
        values.append(value.cpu().double())
    return torch.stack(values)
