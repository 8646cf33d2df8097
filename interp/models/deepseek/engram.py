"""V4.1's Engram: rows that are looked up by the last few tokens, and gated into each stream."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from interp.checkpoints.shards import OnDisk
from interp.errors import InterpError
from interp.kernels.past import tile
from interp.kernels.streams import Streams, Weights
from interp.kernels.tap import Tap
from interp.kernels.transfer import to_device
from interp.models.deepseek.config import EngramConfig
from interp.models.deepseek.linear import project
from interp.models.deepseek.matrices import Packed
from interp.models.deepseek.ngrams import NgramHash
from interp.models.deepseek.step import Step

SITES = {
    "hook_rows": ("batch", "pos", "column"),
    "hook_lookup": ("batch", "pos", "column", "dim"),
    "hook_key": ("batch", "pos", "stream", "model"),
    "hook_value": ("batch", "pos", "model"),
    "hook_stream_gate": ("batch", "pos", "stream"),
}


@dataclass(frozen=True)
class TableOnDisk:
    """Of 100 GB in the release, so only the rows that are asked for are read."""

    codes: OnDisk
    scale: OnDisk | None

    def __call__(self, rows: Int[Tensor, " row"]) -> Float[Tensor, "row dim"]:
        numbers = rows.tolist()
        scale = None if self.scale is None else self.scale.read_rows(numbers)
        return Packed.of(self.codes.read_rows(numbers), scale, 1).widened(torch.float32)


class Engram(nn.Module):
    """``table`` and ``classes`` come from a checkpoint and its tokenizer, and stay on the host."""

    table: Callable[[Tensor], Tensor]
    classes: Int[Tensor, " vocab"]

    def __init__(self, config: EngramConfig, layer: int, width: int, streams: int) -> None:
        super().__init__()
        self.config, self.hash = config, NgramHash(config, layer)
        self.table_shape = config.num_embeddings[config.layer_ids.index(layer)], config.head_dim
        self.wkv = nn.Linear(config.columns * config.head_dim, (streams + 1) * width, bias=False)
        self.q_weight = nn.Parameter(torch.ones(streams, width))
        self.k_weight = nn.Parameter(torch.ones(streams, width))


def with_engram(engram: Engram, step: Step, eps: float, tap: Tap) -> Streams:
    """The step's streams, after Engram has written to them."""
    streams = step.streams
    rows = tile(_rows(engram, step), len(streams))
    if tap.watches("hook_rows"):
        rows = tap("hook_rows", rows.to(streams.device)).cpu()
    looked_up = to_device(_look_up(engram, rows).to(streams.dtype), streams.device)
    looked_up = tap("hook_lookup", looked_up)
    parts = project(engram.wkv, looked_up.flatten(2), step.fp8_block)
    parts = parts.unflatten(-1, (-1, streams.shape[-1]))
    keys, value = tap("hook_key", parts[:, :, :-1]), tap("hook_value", parts[:, :, -1])
    gain = engram.q_weight.float() * engram.k_weight.float()
    gate = tap("hook_stream_gate", stream_gate(streams, keys, gain, eps))
    return (streams + gate[..., None] * value[:, :, None]).to(streams.dtype)


def stream_gate(streams: Streams, keys: Streams, gain: Tensor, eps: float) -> Weights:
    precise = torch.promote_types(streams.dtype, torch.float32)
    h, k = streams.to(precise), keys.to(precise)
    scale = torch.rsqrt(h.square().mean(-1) + eps) * torch.rsqrt(k.square().mean(-1) + eps)
    score = (gain * h * k).sum(-1) * scale * h.shape[-1] ** -0.5
    return score.abs().clamp(min=1e-6).sqrt().copysign(score).sigmoid()


def _rows(engram: Engram, step: Step) -> Int[Tensor, "prompt pos column"]:
    tokens, earlier = step.tokens_on_host, engram.config.max_ngram_size - 1
    if (last := int(tokens.max())) >= len(engram.classes):
        raise InterpError(f"token {last} is not in the tokenizer, so Engram has no class for it")
    seen = step.past.extend((engram, "classes"), engram.classes[tokens], keep=earlier).whole()
    before = engram.classes[engram.config.pad_token_id].expand(len(seen), earlier)
    return engram.hash.rows(torch.cat([before, seen], dim=1)[:, -earlier - tokens.shape[1] :])


def _look_up(engram: Engram, rows: Tensor) -> Float[Tensor, "batch pos column dim"]:
    """Each row is read once. Row -1 is empty."""
    distinct, places = rows.unique(return_inverse=True)
    if distinct[0] < -1 or distinct[-1] >= engram.table_shape[0]:
        raise InterpError(f"Engram's rows run from 0 to {engram.table_shape[0] - 1}, or are -1")
    return (engram.table(distinct.clamp(min=0)) * (distinct >= 0)[:, None])[places]
