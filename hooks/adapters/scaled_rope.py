"""RoPE scaling in a transformers model: the lengths that it allows, and tables that depend on the
length of the whole prompt."""

import inspect
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

from interp.common.limits import MAX_LENGTH
from interp.errors import InterpError


def _scalings(config: Any) -> list[dict[str, Any]]:
    """One, or one for each type of layer."""
    given = getattr(config, "rope_parameters", None) or {}
    each = [given] if "rope_type" in given else given.values()
    return [x for x in each if isinstance(x, dict) and x.get("rope_type", "default") != "default"]


def longest_prompt(config: Any) -> int:
    longest = trained = getattr(config, "max_position_embeddings", None) or MAX_LENGTH
    for scaling in _scalings(config):
        if "dynamic" in scaling["rope_type"]:
            longest = MAX_LENGTH
        elif scaling["rope_type"] in ("linear", "yarn", "longrope"):
            original = scaling.get("original_max_position_embeddings") or trained
            longest = max(longest, min(MAX_LENGTH, int(original * (scaling.get("factor") or 1))))
    return longest


def rope_table(config: Any, length: int) -> tuple[Hashable, ...]:
    """Equal for two lengths only if they get the same table. Empty if all do."""
    table: list[Hashable] = []
    for scaling in _scalings(config):
        if "dynamic" in scaling["rope_type"]:
            table.append(max(length, config.max_position_embeddings))
        if scaling["rope_type"] == "longrope" or "long_mscale" in scaling:
            table.append(length > scaling["original_max_position_embeddings"])
    return tuple(table)


@contextmanager
def rotating_for(network: Any, length: int) -> Iterator[None]:
    """Give a piece of a prompt the table of the whole, by showing RoPE its last position too."""

    def whole(module: nn.Module, arguments: tuple, named: dict[str, Any], _: Any) -> Any:
        call = inspect.signature(module.forward).bind(*arguments, **named)
        positions = call.arguments["position_ids"]

        def at(shown: torch.Tensor) -> Any:
            call.arguments["position_ids"] = shown
            return module.forward(*call.args, **call.kwargs)

        # A dynamic table only grows, until it is shown a short prompt.
        at(0 * positions[:, :1])
        tables = at(torch.cat([positions, torch.full_like(positions[:, :1], length - 1)], dim=1))
        at(0 * positions[:, :1])
        return tuple(x[:, :-1] for x in tables) if isinstance(tables, tuple) else tables[:, :-1]

    with ExitStack() as stack:
        if rope_table(network.config, length):
            if not (tables := [each for each in network.modules() if hasattr(each, "rope_type")]):
                raise InterpError(f"{type(network).__name__} scales its RoPE in an unknown way")
            for module in tables:
                stack.enter_context(module.register_forward_hook(whole, with_kwargs=True))
        yield
