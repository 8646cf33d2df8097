"""Attention over a few raw tokens and the compressed entries of everything before them."""

from jaxtyping import Float
from torch import Tensor, nn

from interp.kernels.attention import Source, attend
from interp.kernels.cache import closing_windows, entry_source, raw_source
from interp.kernels.geometry import Geometry
from interp.kernels.past import Past
from interp.kernels.rope import rotate
from interp.kernels.tap import Tap
from interp.models.lab.compressor import Compressor
from interp.models.lab.config import AttentionConfig, LabConfig, OwnPooling
from interp.models.lab.ungated import Ungated


class Attention(nn.Module):
    """A tied layer has no value maps: its values are its rotated keys."""

    def __init__(self, model: LabConfig, config: AttentionConfig) -> None:
        super().__init__()
        self.d_head = model.d_head
        self.rope = model.rope_dims(config), model.rope_theta
        queries, keys = model.n_heads * model.d_head, model.n_kv_heads * model.d_head
        compressed = config.memory != "full"

        def norm() -> nn.Module:
            return nn.RMSNorm(model.d_head, model.norm_eps) if model.qk_norm else nn.Identity()

        self.q_proj = nn.Linear(model.d_model, queries, bias=False)
        self.k_proj = nn.Linear(model.d_model, keys, bias=False)
        self.v_proj = None if config.tied else nn.Linear(model.d_model, keys, bias=False)
        self.o_proj = nn.Linear(queries, model.d_model, bias=False)
        self.q_norm, self.k_norm = norm(), norm()
        # It may read earlier windows too, so it is always given them all.
        self.has_own_pooling = isinstance(config.gate, OwnPooling)
        kind = Compressor if config.is_gated else Ungated
        self.compress_k = kind(model, config) if compressed else None
        self.compress_v = kind(model, config) if compressed and not config.tied else None

    def forward(
        self, h: Float[Tensor, "batch pos model"], past: Past, tap: Tap, geometry: Geometry
    ) -> Float[Tensor, "batch pos model"]:
        positions = past.positions(h.shape[1])
        q = self.q_norm(tap("hook_q", self._heads(self.q_proj(h))))
        q = tap("hook_rot_q", rotate(q, positions, *self.rope))
        sources = [self._raw(h, past, tap, geometry)]
        if geometry.compressed:
            sources.append(self._entries(h, past, tap, geometry))
        z = attend(q, sources, self.d_head**-0.5, tap)
        if self.v_proj is None:
            z = rotate(z, -positions, *self.rope)
        return self.o_proj(tap("hook_z", z).flatten(2))

    def _heads(self, x: Tensor) -> Float[Tensor, "batch pos head dim"]:
        return x.unflatten(-1, (-1, self.d_head))

    def _raw(self, h: Tensor, past: Past, tap: Tap, geometry: Geometry) -> Source:
        k = self.k_norm(tap("hook_k", self._heads(self.k_proj(h))))
        k = tap("hook_rot_k", rotate(k, past.positions(h.shape[1]), *self.rope))
        v = tap("hook_v", k if self.v_proj is None else self._heads(self.v_proj(h)))
        return raw_source(past, (self, "raw"), k, v, geometry)

    def _entries(self, h: Tensor, past: Past, tap: Tap, geometry: Geometry) -> Source:
        assert self.compress_k is not None
        slots, filled, starts = closing_windows(
            past, (self, "inputs"), h, geometry, earlier=self.has_own_pooling
        )

        def pooled(branch: nn.Module, scope: str) -> Tensor:
            only = {"last": len(starts), "grids": geometry.grids} if self.has_own_pooling else {}
            return branch(slots, filled, tap.at(scope), **only)

        k = self.k_norm(pooled(self.compress_k, "compress_k"))
        k = tap("hook_entry_k", rotate(k, starts, *self.rope))
        v = k if self.compress_v is None else pooled(self.compress_v, "compress_v")
        keys, values = past.extend_pair((self, "entries"), k, tap("hook_entry_v", v))
        return entry_source(keys, values, past.positions(h.shape[1]), geometry)
