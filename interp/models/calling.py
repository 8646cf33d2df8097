"""Doing a module's work ourselves, without losing a user's hooks on it."""

from collections.abc import Callable
from typing import Any

from torch import nn
from torch.nn.modules import module as torch_module


def call_as(module: nn.Module, forward: Callable[..., Any], *inputs: Any, **named: Any) -> Any:
    """Call ``module`` with another ``forward``, so that a user's hooks on it still fire."""
    attributes = vars(module)
    theirs, attributes["forward"] = attributes.get("forward"), forward
    try:
        return module(*inputs, **named)
    finally:
        del attributes["forward"]
        if theirs is not None:
            attributes["forward"] = theirs


def is_hooked(module: nn.Module) -> bool:
    """Whether someone would miss a call of it: a hook, or nnsight, which takes its ``forward``."""
    everywhere = torch_module._global_forward_hooks or torch_module._global_forward_pre_hooks
    own = module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module)
    return bool(own or everywhere)
