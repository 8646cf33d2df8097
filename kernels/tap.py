"""The one way in which a kernel exposes an intermediate."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from torch import Tensor

Handler = Callable[[Tensor], Tensor]

# More would not keep an accelerator any busier.
LARGEST_BLOCK = 1 << 28


@dataclass(frozen=True)
class Tap:
    """Passes named intermediates to handlers. Kernels always go on with what it returns.

    What no handler watches, they compute in blocks. On an accelerator a block's largest tensor
    holds up to ``block_elements`` numbers; on a CPU, blocks are sized for its cache.

    A pass may skip the layers below ``first_layer``, since a handler replaces that layer's input.
    """

    handlers: Mapping[str, Handler] = field(default_factory=dict)
    prefix: str = ""
    block_elements: int = LARGEST_BLOCK
    first_layer: int = 0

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
        return Tap(self.handlers, f"{self.prefix}{scope}.", self.block_elements)


NO_TAP = Tap()
