"""Whether anything watches a module. Every pass asks, so this has to be quick."""

from torch import nn


def every_module(network: nn.Module) -> list[nn.Module]:
    """As ``network.modules()``, at a tenth of its cost. A shared module comes up twice."""
    found = [network]
    for module in found:
        found += [child for child in module._modules.values() if child is not None]
    return found


def has_foreign_hook(network: nn.Module) -> bool:
    return any(
        # transformers leaves idle hooks of its own behind, for capturing outputs.
        not getattr(hook, "__module__", "").startswith("transformers.")
        for module in every_module(network)
        if module._forward_hooks or module._forward_pre_hooks
        for hook in [*module._forward_hooks.values(), *module._forward_pre_hooks.values()]
    )


def is_watched(site: nn.Module) -> bool:
    if site._forward_hooks or site._forward_pre_hooks or site._backward_hooks:
        return True
    # nnsight takes over a module's `forward` for good, but looks only during a trace.
    if (takeover := vars(site).get("forward")) is None:
        return False
    active = getattr(getattr(takeover, "state", None), "active", None)
    return active is None or active()[0] is not None
