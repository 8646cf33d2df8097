"""Whether anything watches a module. Every pass asks, so this has to be quick."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from operator import attrgetter
from typing import Any, NoReturn

from torch import nn
from torch.nn.modules import module as torch_module

from interp.errors import InterpError

_HOOKS = attrgetter(
    "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
)
_CACHE = "past_key_values"
_NO_CACHE = (
    "a hook on the wrapped model uses transformers' KV cache, and we keep our own: remove it, or "
    "write it as an intervention on the sites hook_rot_k, hook_v or hook_attn_scores"
)


def every_module(network: nn.Module, but: nn.Module | None = None) -> list[nn.Module]:
    """As ``network.modules()``, at a tenth of its cost. A shared module comes up twice."""
    found = [network]
    for module in found:
        found += [x for x in module._modules.values() if x is not None and x is not but]
    return found


def _foreign(*tables: dict) -> list[int]:
    """transformers leaves idle hooks behind, for capturing outputs, and torch counts with some."""
    theirs = ("transformers.", "torch.")
    hooks = (pair for table in tables for pair in table.items())
    return [
        key for key, hook in hooks if not str(getattr(hook, "__module__", "")).startswith(theirs)
    ]


def _hooked(modules: Iterable[nn.Module]) -> list[nn.Module]:
    tables = ((m, _HOOKS(m)) for m in modules)
    return [m for m, hooks in tables if any(hooks) and _foreign(*hooks)]


def is_patched(module: nn.Module) -> bool:
    """accelerate keeps the name of the ``forward`` that it replaces, and nnsight adds a state."""
    if (forward := vars(module).get("forward")) is None or hasattr(forward, "state"):
        return False
    theirs = ("transformers.", "torch.", "accelerate.", "interp.")
    return not str(getattr(forward, "__module__", "")).startswith(theirs)


def _takes_keywords(module: nn.Module) -> bool:
    takers = {*module._forward_hooks_with_kwargs, *module._forward_pre_hooks_with_kwargs}
    return bool(takers.intersection(_foreign(module._forward_hooks, module._forward_pre_hooks)))


def has_foreign_hook(network: nn.Module) -> bool:
    """On the network, or on all of torch's modules."""
    everywhere = torch_module._global_forward_hooks, torch_module._global_forward_pre_hooks
    return bool(_foreign(*everywhere) or _hooked(every_module(network)))


@contextmanager
def hooks_must_fire(modules: Iterable[nn.Module]) -> Iterator[None]:
    """Refuse a pass that does the work of one of these itself, and so misses a user's hook on it,
    or a ``forward`` that a user gave it."""
    modules, called = list(modules), set[nn.Module]()
    hooked, patched = _hooked(modules), list(dict.fromkeys(filter(is_patched, modules)))

    def noting(module: nn.Module, forward: Callable, /, *arguments: Any, **named: Any) -> Any:
        called.add(module)
        return forward(*arguments, **named)

    with ExitStack() as stack:
        for module in patched:
            stack.callback(vars(module).update, forward=module.forward)
            vars(module)["forward"] = partial(noting, module, module.forward)
        for module in {*hooked} - {*patched}:
            stack.enter_context(module.register_forward_pre_hook(lambda m, _: called.add(m)))
        yield
    for module in (x for x in (*patched, *hooked) if x not in called):
        name = type(module).__name__
        if _takes_keywords(module) and "Attention" in name:
            raise InterpError(_NO_CACHE)
        what = f"your forward of {name}" if module in patched else f"a hook on {name}"
        raise InterpError(
            f"{what} would never run, since we do that module's work ourselves: remove it, and "
            "hook a site with model.hooks(...); model.hook_dict lists them"
        )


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
