"""The one way in which a kernel exposes an intermediate, and in which a pass picks its kernels."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad

Handler = Callable[[Tensor], Tensor]
# Handlers by site. A pass applies several stages, in order.
Stage = dict[str, Handler]
# From a plain kernel to its fused twin, which has the same signature.
Twins = Mapping[Callable, Callable]
Output = TypeVar("Output")

# More would not keep an accelerator any busier.
LARGEST_BLOCK = 1 << 28


@dataclass(frozen=True)
class Tap:
    """Passes named intermediates to handlers. Kernels always go on with what it returns.

    What no handler watches, they compute in blocks. On an accelerator a block's largest tensor
    holds up to ``block_elements`` numbers; on a CPU, blocks are sized for its cache.

    A pass may skip the layers below ``first_layer``, since a handler replaces that layer's input.

    With ``last_queries``, the handlers inside attention concern only that many final queries, and
    may be given those alone.
    """

    handlers: Mapping[str, Handler] = field(default_factory=dict)
    prefix: str = ""
    block_elements: int = LARGEST_BLOCK
    first_layer: int = 0
    twins: Twins = field(default_factory=dict)
    last_queries: int | None = None

    def __call__(self, name: str, tensor: Tensor) -> Tensor:
        handler = self.handlers.get(self.prefix + name)
        return tensor if handler is None else handler(tensor)

    def watches(self, *names: str) -> bool:
        """Whether a kernel has to materialise any of these intermediates."""
        return any(self.prefix + name in self.handlers for name in names)

    def watches_any(self) -> bool:
        """Whether anything inside this scope is watched."""
        return any(name.startswith(self.prefix) for name in self.handlers)

    def at(self, scope: str) -> "Tap":
        """The same handlers, as seen from inside ``scope``."""
        prefix = f"{self.prefix}{scope}."
        return Tap(self.handlers, prefix, self.block_elements, 0, self.twins, self.last_queries)

    def muted(self) -> "Tap":
        """Watches the same intermediates, and changes none."""
        return replace(self, handlers=dict.fromkeys(self.handlers, lambda tensor: tensor))

    def fuses(self, kernel: Callable, *inputs: Any) -> bool:
        """Whether ``kernel`` has a twin for these inputs. Twins have no derivatives."""
        if kernel not in self.twins:
            return False
        if forward_ad._current_level >= 0 or torch.is_autocast_enabled(inputs[0].device.type):
            return False
        return not (torch.is_grad_enabled() and _require_grad(inputs))

    def run(self, kernel: Callable[..., Output], *inputs: Any) -> Output:
        """``kernel(*inputs)``, fused if it can be."""
        return (self.twins[kernel] if self.fuses(kernel, *inputs) else kernel)(*inputs)


def _require_grad(inputs: Any) -> bool:
    if isinstance(inputs, list | tuple):
        return any(map(_require_grad, inputs))
    return getattr(inputs, "requires_grad", False)


NO_TAP = Tap()
