"""GLM-5.3-Flash. A gate pools a block's index keys, with a softmax over slots for each channel.

A token's keys and values are all made from one *latent*, and only that is cached. So the queries
are taken into the latent's space, and what they read is taken out of it.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from accelerate.utils import align_module_device
from torch import Tensor
from torch.nn.functional import linear

from interp.kernels.attention import RAW_SITES
from interp.kernels.cache import closing_windows, raw_source
from interp.kernels.compress import pool
from interp.kernels.geometry import SCAN_CHUNK, Geometry
from interp.kernels.indexer import Selection, select
from interp.kernels.past import with_new_variants
from interp.kernels.tap import Tap
from interp.models.selectors.family import (
    Family,
    Hidden,
    Place,
    Step,
    indexer_sites,
    read,
    tokens_of,
)

_GATE_SITES = ("gate_content", "gate_bias", "gate_logits", "gate", "payload", "pooled")


class GLM(Family):
    before: ClassVar[Mapping[str, Place]] = {
        "attn_hc.hook_post_mix": ("attn_hc", 0),
        "attn_hc.hook_comb": ("attn_hc", 1),
        "ln1.hook_normalized": ("input_layernorm", 0),
    }
    after: ClassVar[Mapping[str, Place]] = {
        "hook_resid_mid": ("ffn_hc", None),
        "mlp_hc.hook_post_mix": ("ffn_hc", 0),
        "mlp_hc.hook_comb": ("ffn_hc", 1),
        "ln2.hook_normalized": ("post_attention_layernorm", 0),
        "hook_mlp_out": ("mlp", 0),
    }
    unused_outputs = 2

    def sizes(self) -> dict[str, int]:
        config = self.config
        return {
            "n_kv_heads": 1,
            "d_head": config.v_head_dim,
            "n_streams": config.hc_mult,
            "index_heads": config.index_n_heads,
            "d_index": config.index_head_dim,
            # Each channel decays at its own rate, between each two tokens of a chunk.
            "scan_width": SCAN_CHUNK * config.linear_num_heads * config.linear_head_dim,
        }

    def kernel_sizes(self) -> dict[str, int]:
        return {"dim": self.config.kv_lora_rank}

    def obstacle(self) -> str | None:
        if not self.config.index_kpool_always_select_tail:
            return "without index_kpool_always_select_tail, its first tokens have nothing to read"
        indexer_before = None
        for number, (module, attends) in enumerate(map(self.mixer, self.text.layers)):
            if attends and module.indexer is None and indexer_before is None:
                return f"layer {number} shares the indexer of the layer before it, which has none"
            indexer_before = getattr(module, "indexer", None)
        return None

    def geometry(self, module: Any) -> Geometry:
        block, owner = self.config.index_kpool, None if module.indexer else module.layer_idx - 1
        topk = self.config.index_topk // block
        return Geometry(block, block, entries_from=owner, cycle=block, topk=topk, index_only=True)

    def cache_per_token(self, module: Any) -> float:
        index_keys = self.config.index_head_dim / self.config.index_kpool
        return module.kv_lora_rank + (index_keys if module.indexer else 0)

    def attention_sites(self, module: Any) -> Sequence[str]:
        gate = (f"compress.hook_{name}" for name in _GATE_SITES)
        own = indexer_sites(*gate, "hook_index_k", "hook_index_q", "hook_index_weights")
        return ["hook_q", "hook_k", "hook_v", *(own if module.indexer else RAW_SITES)]

    def through(self, layer: Any, x: Tensor, tokens: Tensor) -> Tensor:
        return layer(x.contiguous())[0]

    def final(self, x: Tensor, tap: Tap) -> Hidden:
        return super().final(self.text.hc_head(x), tap)

    def attention(self, module: Any, step: Step, h: Hidden) -> Tensor:
        tap, low_q = step.tap, module.q_a_layernorm(module.q_a_proj(h))
        q = tap("hook_q", module.q_b_proj(low_q).unflatten(-1, (module.num_heads, -1)))
        latent = tap("hook_k", module.kv_a_layernorm(module.kv_a_proj_with_mqa(h))[:, :, None])
        source = raw_source(step.past, module, latent, tap("hook_v", latent), step.geometry)
        if (owner := step.geometry.entries_from) is None:
            tokens = _chosen(module.indexer, step, h.detach(), low_q.detach())
            step.chosen.clear()
            step.chosen[step.number] = tokens
        elif (tokens := step.chosen[owner]) is not None:
            tokens = with_new_variants(tokens.to(h.device), len(h), step.prompts)
        with align_module_device(module.kv_b_proj):
            by_head = module.kv_b_proj.weight.to(q).unflatten(0, (module.num_heads, -1))
        to_key, to_value = by_head.split([module.qk_nope_head_dim, module.v_head_dim], dim=1)
        z = read(module, step, torch.einsum("bphd,hdl->bphl", q, to_key), source, tokens)
        return torch.einsum("bphl,hdl->bphd", z, to_value)


def _chosen(indexer: Any, step: Step, h: Hidden, low_q: Tensor) -> Selection | None:
    """The tokens that each query reads; ``None`` if it keeps every block."""
    geometry, past, tap = step.geometry, step.past, step.tap.at("indexer")
    with align_module_device(indexer):
        content = linear(h, indexer.index_kpool_compress_gate.to(h))
        bias = indexer.index_kpool_compress_ape.to(h.device, torch.float32)[:, None]
    per_token = torch.stack([indexer.k_norm(indexer.wk(h)), content], dim=2)
    slots, filled, _ = closing_windows(past, (indexer, "tokens"), per_token, geometry)
    (payload, content), gate = slots.split(1, dim=3), tap.at("compress")
    logits = gate("hook_gate_content", content) + gate("hook_gate_bias", bias)
    keys = past.extend((indexer, "keys"), tap("hook_index_k", pool(payload, logits, filled, gate)))
    q = tap("hook_index_q", indexer.wq_b(low_q).unflatten(-1, (indexer.n_heads, -1)))
    weights = indexer.weights_proj(h.to(indexer.weights_proj.weight.dtype)).float()
    weights = tap("hook_index_weights", weights * (indexer.n_heads * indexer.head_dim) ** -0.5)
    if keys.stop <= (geometry.topk or keys.stop) and not tap.watches_any():
        return None
    closed = geometry.entries_after(past.positions(h.shape[1]) + 1)
    blocks, _ = select(q, keys, weights, closed, geometry.topk, tap=tap)
    return tokens_of(blocks, step, with_open=True)
