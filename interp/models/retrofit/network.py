"""The new weights of a retrofit: gates that pool the base model's own keys and values."""

from typing import TYPE_CHECKING

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn
from torch.nn.functional import rms_norm

from interp.kernels.attention import Source
from interp.kernels.cache import closing_windows, entry_source, raw_source
from interp.kernels.geometry import Geometry
from interp.kernels.past import Past
from interp.kernels.tap import Tap
from interp.models.gate import Gated
from interp.models.pooling import Pooling
from interp.models.retrofit.config import RetrofitConfig
from interp.models.sizes import kv_sizes

if TYPE_CHECKING:
    from transformers import PreTrainedModel

_MARKED_WEIGHTS = 64


class Branch(Gated):
    """Pools keys or values. Its adapter, a gain and a bias for each channel, starts idle."""

    def __init__(self, config: Pooling, d_model: int, kv_heads: int, d_head: int) -> None:
        super().__init__()
        self.add_gate(config, d_model, kv_heads, d_head)
        self.entry_gain = nn.Parameter(torch.ones(kv_heads, d_head))
        self.entry_bias = nn.Parameter(torch.zeros(kv_heads, d_head))

    def forward(
        self, h: Tensor, payload: Tensor, filled: Bool[Tensor, "entry slot"], tap: Tap
    ) -> Float[Tensor, "batch entry head dim"]:
        pooled = self.pool(h, payload, filled, tap)
        return (pooled * self.entry_gain + self.entry_bias).to(payload.dtype)


class Memory(nn.Module):
    """What one layer's queries read, in place of every earlier key and value.

    Keys are pooled after their rotation, so a gate that picks one token leaves the very key that
    the base model was trained to find.
    """

    def __init__(self, config: Pooling, d_model: int, kv_heads: int, d_head: int) -> None:
        super().__init__()
        self.compress_k = Branch(config, d_model, kv_heads, d_head)
        self.compress_v = Branch(config, d_model, kv_heads, d_head)

    def forward(
        self,
        h: Float[Tensor, "batch pos model"],
        k: Float[Tensor, "batch pos head dim"],
        v: Float[Tensor, "batch pos head dim"],
        past: Past,
        tap: Tap,
        geometry: Geometry,
    ) -> list[Source]:
        def cut(name: str, x: Tensor) -> tuple[Tensor, Tensor]:
            return closing_windows(past, (self, name), x, geometry)[:2]

        # The scale of h differs by orders of magnitude between layers.
        inputs, filled = cut(
            "h", rms_norm(h.to(self.compress_k.entry_gain), h.shape[-1:], eps=1e-9)
        )
        entry_k = self.compress_k(inputs, cut("k", k)[0], filled, tap.at("compress_k"))
        entry_k = tap("hook_entry_k", entry_k)
        entry_v = self.compress_v(inputs, cut("v", v)[0], filled, tap.at("compress_v"))
        entries = past.extend_pair((self, "entries"), entry_k, tap("hook_entry_v", entry_v))
        return [
            raw_source(past, (self, "raw"), k, v, geometry),
            entry_source(*entries, past.positions(h.shape[1]), geometry),
        ]


class RetrofitWeights(nn.Module):
    """All that a retrofit saves. ``base_mark`` is a few of the base's weights, to know it by."""

    base_mark: Tensor

    def __init__(self, config: RetrofitConfig, base: "PreTrainedModel") -> None:
        super().__init__()
        text = base.config.get_text_config()
        d_model, count = text.hidden_size, text.num_hidden_layers
        self.layers = nn.ModuleList(
            Memory(config.attention.in_layer(layer, count), d_model, *sizes)
            for layer, sizes in enumerate(kv_sizes(text, count))
        )
        last = [weight for weight in base.base_model.parameters() if weight.ndim == 2][-1]
        self.register_buffer("base_mark", last.detach().flatten()[:_MARKED_WEIGHTS].float().clone())


class Retrofit(nn.Module):
    def __init__(self, config: RetrofitConfig, base: "PreTrainedModel") -> None:
        super().__init__()
        self.config, self.base = config, base
        self.added = RetrofitWeights(config, base).to(base.device)
