"""Compressors with no gate: the MLP of NSA, and a user's own module."""

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn
from torch.nn.functional import gelu

from interp.errors import InterpError
from interp.kernels.tap import Tap
from interp.models.lab.config import AttentionConfig, LabConfig, OwnPooling

# The hidden layer's width, in heads' widths.
_HIDDEN = 4


class WindowMLP(nn.Module):
    """Each head's projections of a window's tokens, with their slots' encodings, go side by side
    through an MLP. After Native Sparse Attention (Yuan et al., arXiv:2502.11089)."""

    def __init__(self, window: int, d_model: int, kv_heads: int, d_head: int) -> None:
        super().__init__()

        def random(*shape: int) -> nn.Parameter:
            return nn.Parameter(torch.randn(shape) * shape[-2] ** -0.5)

        self.project = random(kv_heads, d_model, d_head)
        self.slots = nn.Parameter(torch.zeros(kv_heads, window, d_head))
        self.up = random(kv_heads, window * d_head, _HIDDEN * d_head)
        self.down = random(kv_heads, _HIDDEN * d_head, d_head)

    def forward(self, h: Float[Tensor, "batch entry slot model"]) -> Tensor:
        x = (torch.einsum("besm,hmd->behsd", h, self.project) + self.slots).flatten(3)
        hidden = gelu(torch.einsum("behx,hxy->behy", x, self.up))
        return torch.einsum("behy,hyd->behd", hidden, self.down)


class Ungated(nn.Module):
    """One branch. Its ``pooling`` takes the windows' tokens, with zeros before the prompt."""

    def __init__(self, model: LabConfig, config: AttentionConfig) -> None:
        super().__init__()
        kind = config.gate.kind if isinstance(config.gate, OwnPooling) else WindowMLP
        if kind is None:
            name = config.gate.removeprefix(OwnPooling.PREFIX)
            raise InterpError(
                f"this model pools with your class {name}, and no code is saved: in Python, give "
                f"the class again, as in interp.load(folder, pooling={name})"
            )
        self.entry = model.n_kv_heads, model.d_head
        try:
            self.pooling = kind(config.window, model.d_model, *self.entry)
        except TypeError as error:
            raise InterpError(
                f"{kind.__name__} must take (window, d_model, kv_heads, d_head): {error}"
            ) from error

    def forward(
        self,
        h: Float[Tensor, "batch entry slot model"],
        filled: Bool[Tensor, "entry slot"],
        tap: Tap,
        last: int = 0,
        grids: int = 1,
    ) -> Float[Tensor, "batch entry head dim"]:
        """The entries of all these windows, or only of the ``last``."""
        h, entries = h * filled[..., None].to(h), h.new_zeros(*h.shape[:2], *self.entry)
        # The pooling may read earlier windows, so each grid's go through it apart.
        for grid in range(min(grids, h.shape[1])):
            entries[:, grid::grids] = self._pooled(h[:, grid::grids])
        return tap("hook_pooled", entries[:, -last:])

    def _pooled(self, h: Tensor) -> Tensor:
        shape, entries = (*h.shape[:2], *self.entry), self.pooling(h)
        if entries.shape not in (shape, (*shape[:2], shape[2] * shape[3])):
            raise InterpError(
                f"from windows {list(h.shape)}, {type(self.pooling).__name__} gave "
                f"{list(entries.shape)}: it must give [batch, entry, kv_head, dim], {list(shape)}"
            )
        return entries.reshape(shape)

    def weight(self, name: str) -> None:
        """It has none of a gate's."""
