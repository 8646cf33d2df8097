"""One softmax over several sources of keys: raw tokens, compressed entries and a sink."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from interp.kernels.chunks import ChunkMask
from interp.kernels.indexer import Selection, times_chosen
from interp.kernels.past import CachedSequence, shared_product
from interp.kernels.sparse_attention import selected_attn, sparse_attn
from interp.kernels.tap import NO_TAP, Tap
from interp.kernels.transfer import to_device

QUERY_BLOCK = 256
# With a short local window most of such a block is masked, so a large batch takes smaller ones.
_NARROW_BLOCK = 32
# An accelerator takes more, if they fit. A longer block would mostly score keys that are masked.
_ACCELERATOR_QUERY_BLOCK = 1024
# Gathered keys that a CPU holds at a time, in numbers.
_GATHERED_ELEMENTS = 1 << 22
# The same where few heads share each key, so that it pays to keep them in the CPU's cache.
_CACHED_ELEMENTS = 1 << 20
# Plain causal attention goes in one call up to this length. Some of torch's kernels are quadratic.
_CAUSAL_UP_TO = 2048
# Gathering each query's keys beats masking once a selection keeps less than one entry in this many.
SPARSE_FROM = 8
# The same for raw tokens, whose values are apart from their keys. Measured at Qwen's sizes.
_RAW_SPARSE_FROM = 2

# A source's scores, its weights, and what the heads read from it.
RAW_SITES = ("hook_attn_scores", "hook_pattern", "hook_local_z")
ENTRY_SITES = ("hook_entry_scores", "hook_entry_pattern", "hook_entry_z")
SINK_SITES = ("hook_sink_scores", "hook_sink_pattern")
ATTENTION_SITES = (*RAW_SITES, *ENTRY_SITES, *SINK_SITES)


@dataclass(frozen=True)
class Source:
    """Keys and values, [batch, key, kv_head, dim], of which query t reads first[t]..stop[t]-1.

    With a ``selection`` it reads only those of them that are listed there, and with a ``mask``
    only those that it allows. Raw tokens may be listed by KV head: [batch, pos, kv_head, rank].
    ``first`` and ``stop`` stay on the host, which sizes the blocks; ``bounds`` is their copy on the
    device. ``lift`` is added to every score.
    """

    keys: CachedSequence
    values: CachedSequence
    first: Int[Tensor, " pos"]
    stop: Int[Tensor, " pos"]
    sites: tuple[str, str, str] = RAW_SITES
    selection: Selection | None = None
    bounds: Int[Tensor, "2 pos 1"] | None = None
    mask: ChunkMask | None = None
    lift: float = 0.0

    @property
    def requires_grad(self) -> bool:
        return self.keys.requires_grad or self.values.requires_grad

    def bounds_on(self, device: torch.device) -> Int[Tensor, "2 pos 1"]:
        if self.bounds is not None:
            return self.bounds
        return to_device(torch.stack([self.first, self.stop])[..., None], device)

    def seen_by(self, queries: slice | Tensor) -> "Source":
        """Only what these queries read."""
        first, stop = self.first[queries], self.stop[queries]
        reach = int(first.min()), int(stop.max())
        keys, values = self.keys.between(*reach), self.values.between(*reach)
        selection = None if self.selection is None else self.selection[:, queries]
        bounds = None if self.bounds is None else self.bounds[:, queries]
        mask = None if self.mask is None else self.mask.seen_by(queries)
        return Source(keys, values, first, stop, self.sites, selection, bounds, mask, self.lift)

    @property
    def most_read(self) -> int:
        """The most keys that one query reads."""
        if self.selection is not None:
            return self.selection.shape[-1]
        return int((self.stop - self.first).max())

    @property
    def is_causal(self) -> bool:
        """Whether query t reads exactly the keys 0 to t, and there are no others."""
        length, free = len(self.stop), self.selection is None and self.mask is None
        whole = free and (self.keys.start, self.keys.stop) == (0, length)
        return whole and not self.first.any() and self.stop.equal(torch.arange(1, length + 1))

    def visible(self, device: torch.device) -> Bool[Tensor, "pos key"]:
        index = torch.arange(self.keys.start, self.keys.stop, device=device)
        first, stop = self.bounds_on(device)
        return (first <= index) & (index < stop)

    def bias(self, like: Tensor, heads: int) -> Float[Tensor, "#batch #head pos key"]:
        """What to add to the scores: the lift, and the log of how often each key is read."""
        bias = like.new_zeros(1, 1, 1, 1)
        if self.selection is not None:
            counts = times_chosen(self.selection, self.keys.stop)[..., self.keys.start :]
            bias = counts.clamp(min=1).log().where(counts > 0, -torch.inf).to(like.dtype)
            bias = bias.transpose(1, 2) if bias.ndim == 4 else bias[:, None]
        bias = (bias + self.lift).where(self.visible(like.device), -torch.inf)
        if bias.shape[1] > 1:
            bias = bias.repeat_interleave(heads // bias.shape[1], dim=1)
        if self.mask is None:
            return bias
        keys = torch.arange(self.keys.start, self.keys.stop, device=like.device)
        return bias.where(self.mask.allows(keys), -torch.inf)

    def listed(self, like: Tensor) -> Selection:
        """The keys that each query reads, counted from the first one held."""
        first, stop = self.bounds_on(like.device)
        indices = self.selection
        if indices is None:
            run = first + torch.arange(self.most_read, device=like.device)
            indices = run.expand(len(like), -1, -1)
        if indices.ndim == 4:
            first, stop = first[..., None], stop[..., None]
        return (indices - self.keys.start).where((first <= indices) & (indices < stop), -1)


@dataclass(frozen=True)
class _Softmax:
    scale: float
    softcap: float | None
    sink: Tensor | None


def attend(
    q: Float[Tensor, "batch pos head dim"],
    sources: Sequence[Source],
    scale: float,
    tap: Tap = NO_TAP,
    softcap: float | None = None,
    sink: Float[Tensor, " head"] | None = None,
) -> Float[Tensor, "batch pos head dim"]:
    """Attend to all sources at once. Consecutive query heads share a KV head.

    Scores and patterns are built whole only if one of them is watched. Otherwise the queries go
    in blocks, and memory is linear in the length.
    """
    whole = tap.watches(*RAW_SITES[:2], *ENTRY_SITES[:2], *SINK_SITES)
    reads = (_explicit if whole else _blockwise)(q, sources, _Softmax(scale, softcap, sink), tap)
    reads = [tap(source.sites[2], read) for source, read in zip(sources, reads, strict=False)]
    return sum(reads[1:], reads[0])


def _blockwise(q: Tensor, sources: Sequence[Source], softmax: _Softmax, tap: Tap) -> list[Tensor]:
    """What is read from each source, or, unless one of those is watched, maybe just their sum."""
    scale, softcap, sink = softmax.scale, softmax.softcap, softmax.sink
    unshared = all(len(piece) == len(q) for source in sources for piece in source.keys.pieces)
    plain = len(sources) == 1 and unshared and softcap is None and sink is None
    if plain and q.shape[1] <= _CAUSAL_UP_TO and sources[0].is_causal:
        keys, values = sources[0].keys.whole(), sources[0].values.whole()
        return [_causal(q, keys, values, scale)]

    sources = [replace(source, bounds=source.bounds_on(q.device)) for source in sources]
    fusable = unshared and softcap is None and not tap.watches(RAW_SITES[2], ENTRY_SITES[2])
    # On a CPU, the fused kernel's backward pass in BF16 is slower than the plain products.
    if q.requires_grad and torch.is_autocast_enabled("cpu"):
        fusable = False
    tied = all(s.values is s.keys and s.keys.pieces[0].shape[2] == 1 for s in sources)
    if fusable and tied and sink is not None and any(_is_sparse(s, SPARSE_FROM) for s in sources):
        return _gathered(q, sources, scale, sink, tap)
    # A backward pass would hold every query's own copy of its keys and values.
    fusable_alone = fusable and plain and not (q.requires_grad or sources[0].requires_grad)
    if fusable_alone and _is_sparse(source := sources[0], _RAW_SPARSE_FROM):
        keys, values = source.keys.whole(), source.values.whole()
        elements = _CACHED_ELEMENTS if q.device.type == "cpu" else tap.block_elements
        return [selected_attn(q, keys, values, source.listed(q), scale, elements)]

    def block(queries: slice) -> list[Tensor]:
        seen = [source.seen_by(queries) for source in sources]
        if fusable:
            return [_fused(q[:, queries], seen, scale, sink)]
        return _explicit(q[:, queries], seen, softmax, NO_TAP)

    return _in_blocks(block, q, _queries_per_block(q, sources, tap))


def _queries_per_block(q: Tensor, sources: Sequence[Source], tap: Tap) -> int:
    if q.device.type == "cpu":
        narrow = sources[0].most_read <= _NARROW_BLOCK and len(q) >= _NARROW_BLOCK
        return min(_NARROW_BLOCK, QUERY_BLOCK) if narrow else QUERY_BLOCK
    # A block sees a span of keys for its first query, and at most one more for each other.
    keys = sum(int((s.stop - s.first).max()) + _ACCELERATOR_QUERY_BLOCK for s in sources)
    fits = tap.block_elements // (len(q) * q.shape[2] * keys)
    return max(1, min(_ACCELERATOR_QUERY_BLOCK, fits))


def _in_blocks(block: Callable[[slice], list[Tensor]], q: Tensor, step: int) -> list[Tensor]:
    if q.shape[1] <= step:
        return block(slice(None))
    # Filled in place: blocks kept between growing temporaries would fragment the heap.
    reads: list[Tensor] = []
    for at in range(0, q.shape[1], step):
        parts = block(slice(at, at + step))
        reads = reads or [part.new_empty(*q.shape[:3], part.shape[-1]) for part in parts]
        for read, part in zip(reads, parts, strict=True):
            read[:, at : at + step] = part
    return reads


def _is_sparse(source: Source, one_in: int) -> bool:
    selection = source.selection
    return selection is not None and source.keys.stop > one_in * selection.shape[-1]


def _gathered(
    q: Tensor, sources: Sequence[Source], scale: float, sink: Tensor, tap: Tap
) -> list[Tensor]:
    keys, indices, lifts, before = [], [], [], 0
    precise = torch.promote_types(q.dtype, torch.float32)
    for source in sources:
        listed = source.listed(q)
        indices.append((listed + before).where(listed >= 0, -1))
        lifts.append(q.new_full(listed.shape[-1:], source.lift, dtype=precise))
        keys.append(source.keys.whole()[:, :, 0])
        before += keys[-1].shape[1]
    lift = _join(lifts, dim=0) if any(source.lift for source in sources) else None
    kv, chosen, sink = _join(keys, dim=1).to(precise), _join(indices, dim=-1), sink.to(precise)

    def block(queries: slice) -> list[Tensor]:
        return [sparse_attn(q[:, queries], kv, sink, chosen[:, queries], scale, lift=lift)]

    elements = _GATHERED_ELEMENTS if q.device.type == "cpu" else tap.block_elements
    per_query = len(q) * chosen.shape[-1] * max(q.shape[2:])
    return _in_blocks(block, q, max(1, elements // per_query))


def _fused(q: Tensor, sources: Sequence[Source], scale: float, sink: Tensor | None) -> Tensor:
    keys = _join([source.keys.whole() for source in sources], dim=1)
    values = _join([source.values.whole() for source in sources], dim=1)
    biases = [source.bias(q, q.shape[2]) for source in sources]
    bias = _join([part.expand(max(map(len, biases)), -1, -1, -1) for part in biases], dim=-1)
    dim = values.shape[-1]
    if sink is not None:
        # The sink is one more key, which meets the queries in a channel of its own. That channel
        # comes with seven empty ones, since fused kernels want a multiple of 8.
        q, bias = pad(q, (0, 8)), pad(bias, (0, 1))
        keys, values = (pad(x, (0, 8, 0, 0, 0, 1)) for x in (keys, values))
        q[..., -1], keys[:, -1, :, -1] = sink / scale, 1
    return _masked(q, keys, values, bias, scale)[..., :dim]


def _causal(q: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
    q, keys, values = (x.transpose(1, 2) for x in (q, keys, values))
    z = scaled_dot_product_attention(q, keys, values, is_causal=True, scale=scale, enable_gqa=True)
    return z.transpose(1, 2)


def _masked(q: Tensor, keys: Tensor, values: Tensor, bias: Tensor, scale: float) -> Tensor:
    """A mask with ``enable_gqa`` leaves CUDA only its slow kernel. So each KV head becomes a row
    of the batch, in which its query heads see one copy of its keys."""
    batch, positions, heads, _ = q.shape
    kv_heads = keys.shape[2]
    q, keys, values = (x.transpose(1, 2) for x in (q, keys, values))
    if kv_heads < heads:
        q = q.reshape(batch * kv_heads, heads // kv_heads, positions, -1)
        keys, values = (
            x.flatten(0, 1)[:, None].expand(-1, q.shape[1], -1, -1) for x in (keys, values)
        )
        if bias.shape[1] > 1:
            bias = bias.reshape(*q.shape[:3], -1)
        elif len(bias) > 1 and kv_heads > 1:
            bias = bias.repeat_interleave(kv_heads, dim=0)
    z = scaled_dot_product_attention(q, keys, values, attn_mask=bias, scale=scale)
    return z.reshape(batch, heads, positions, -1).transpose(1, 2)


def _explicit(q: Tensor, sources: Sequence[Source], softmax: _Softmax, tap: Tap) -> list[Tensor]:
    """What is read from each source."""
    q, softcap, sink = (q * softmax.scale).transpose(1, 2), softmax.softcap, softmax.sink
    scores = []
    for source in sources:
        score = _join([shared_product(q, k.permute(0, 2, 3, 1)) for k in source.keys.pieces], -1)
        if softcap is not None:
            score = softcap * torch.tanh(score / softcap)
        scores.append(tap(source.sites[0], score + source.bias(q, q.shape[1])))
    if sink is not None:
        scores.append(tap(SINK_SITES[0], sink.to(q.dtype)[:, None, None].expand(*q.shape[:3], 1)))

    precise = torch.promote_types(q.dtype, torch.float32)
    patterns = _cut(_join(scores, dim=-1).softmax(dim=-1, dtype=precise).to(q.dtype), scores, -1)
    if sink is not None and tap.watches(SINK_SITES[1]):
        # The sink has no value. What a write takes from it or gives to it, the others make up.
        others = _join(patterns[:-1], dim=-1).sum(dim=-1, keepdim=True)
        freed = patterns[-1] - tap(SINK_SITES[1], patterns[-1])
        patterns = [pattern * (1 + freed / others.clamp(min=1e-7)) for pattern in patterns]
    patterns = [tap(s.sites[1], pattern) for s, pattern in zip(sources, patterns, strict=False)]
    reads = []
    for source, pattern in zip(sources, patterns, strict=True):
        pieces = source.values.pieces
        pairs = zip(_cut(pattern, pieces, 1), pieces, strict=True)
        parts = [shared_product(part, values.transpose(1, 2)) for part, values in pairs]
        reads.append(sum(parts[1:], parts[0]).transpose(1, 2))
    return reads


def _join(tensors: Sequence[Tensor], dim: int) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.cat(list(tensors), dim=dim)


def _cut(tensor: Tensor, like: Sequence[Tensor], dim: int) -> Sequence[Tensor]:
    """Split the last axis into the sizes that ``like`` have along ``dim``."""
    return tensor.split([part.shape[dim] for part in like], dim=-1)
