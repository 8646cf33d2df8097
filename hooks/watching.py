"""Whether anything watches a module. Every pass asks, so this has to be quick."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NoReturn

from torch import nn
from torch.nn.modules import module as torch_module

from interp.errors import InterpError

_CACHE = "past_key_values"
_NO_CACHE = (
    "a hook on the wrapped model uses transformers' KV cache, and we keep our own: remove it, or "
    "write it as an intervention on the sites hook_rot_k, hook_v or hook_attn_scores"
)


def every_module(network: nn.Module) -> list[nn.Module]:
    """As ``network.modules()``, at a tenth of its cost. A shared module comes up twice."""
    found = [network]
    for module in found:
        found += [child for child in module._modules.values() if child is not None]
    return found


def _foreign(*tables: dict) -> list[int]:
    """transformers leaves idle hooks behind, for capturing outputs, and torch counts with some."""
    theirs = ("transformers.", "torch.")
    hooks = (pair for table in tables for pair in table.items())
    return [
        key for key, hook in hooks if not str(getattr(hook, "__module__", "")).startswith(theirs)
    ]


def _hooked(modules: Iterable[nn.Module]) -> list[nn.Module]:
    any_hook = (m for m in modules if m._forward_hooks or m._forward_pre_hooks)
    return [m for m in any_hook if _foreign(m._forward_hooks, m._forward_pre_hooks)]


def _takes_keywords(module: nn.Module) -> bool:
    takers = {*module._forward_hooks_with_kwargs, *module._forward_pre_hooks_with_kwargs}
    return bool(takers.intersection(_foreign(module._forward_hooks, module._forward_pre_hooks)))


def has_foreign_hook(network: nn.Module) -> bool:
    """On the network, or on all of torch's modules."""
    everywhere = torch_module._global_forward_hooks, torch_module._global_forward_pre_hooks
    return bool(_foreign(*everywhere) or _hooked(every_module(network)))


def warn_of_bypassed_hooks(bypassed: Iterable[nn.Module]) -> None:
    """Say so if someone has a hook on a module whose work we do ourselves."""
    for module in _hooked(bypassed):
        name = type(module).__name__
        if _takes_keywords(module) and "Attention" in name:
            raise InterpError(_NO_CACHE)
        warnings.warn(f"a hook on {name} never fires here: put it on a site", stacklevel=2)


class _NoCache:
    def __getattr__(self, name: object) -> NoReturn:
        if str(name).startswith("_"):
            raise AttributeError(name)
        raise InterpError(_NO_CACHE)

    __getitem__ = __getattr__


@contextmanager
def cache_withheld(network: nn.Module) -> Iterator[None]:
    """Show users' hooks a cache that raises. With ``None``, a press would fail or do nothing."""

    def setter(cache: object) -> Any:
        def hook(module: nn.Module, arguments: tuple, named: dict[str, Any], *output: Any) -> None:
            if _CACHE in named:
                named[_CACHE] = cache

        return hook

    with ExitStack() as stack:
        for module in filter(_takes_keywords, _hooked(every_module(network))):
            before, after = module.register_forward_pre_hook, module.register_forward_hook
            for register in (before, after):
                stack.enter_context(register(setter(_NoCache()), with_kwargs=True, prepend=True))
            stack.enter_context(before(setter(None), with_kwargs=True))
        yield


def is_watched(site: nn.Module) -> bool:
    if site._forward_hooks or site._forward_pre_hooks or site._backward_hooks:
        return True
    # nnsight takes over a module's `forward` for good, but looks only during a trace.
    if (takeover := vars(site).get("forward")) is None:
        return False
    active = getattr(getattr(takeover, "state", None), "active", None)
    return active is None or active()[0] is not None
