"""The indexer: a cheap score for every entry, and the few that attention then reads."""

from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import pad

from interp.kernels.geometry import Geometry
from interp.kernels.past import CachedSequence, shared_product
from interp.kernels.tap import NO_TAP, Tap
from interp.kernels.transfer import to_device

# Indices, of which -1 is empty.
Selection = Int[Tensor, "batch pos rank"]

# Head scores that a CPU holds at a time: few enough to stay in its cache.
_BLOCK_ELEMENTS = 1 << 21
# With fewer queries in a block, a CPU spends its time fetching the keys.
_FEWEST_QUERIES = 16


@dataclass(frozen=True)
class Candidates:
    """V4.1 lets one indexer pick ``count`` blocks of ``size`` entries for later ones to search."""

    size: int
    count: int


def index_scores(
    q: Float[Tensor, "batch pos index_head dim"],
    keys: CachedSequence,
    weights: Float[Tensor, "batch pos index_head"],
    closed: Int[Tensor, " pos"],
) -> Float[Tensor, "batch pos entry"]:
    """Σ_h weight_h ReLU(q_h · key) in FP32; -inf for an entry that a query cannot see yet."""
    batch, positions, heads, dim = q.shape
    precise = torch.promote_types(q.dtype, torch.float32)
    q, weights = q.to(precise).reshape(batch, 1, -1, dim), weights.to(precise)[:, :, None]
    pieces = keys.pieces
    if q.device.type == "cpu":
        entries = max(_FEWEST_QUERIES, _BLOCK_ELEMENTS // (batch * positions * heads))
        pieces = tuple(part for piece in pieces for part in piece.split(entries, dim=1))
    parts = []
    for piece in pieces:
        products = shared_product(q, piece.to(precise).permute(0, 2, 3, 1))
        rectified = products.view(batch, positions, heads, piece.shape[1]).relu_()
        parts.append((weights @ rectified)[:, :, 0])
    visible = torch.arange(keys.stop, device=q.device) < closed.to(q.device)[:, None]
    return torch.cat(parts, dim=-1).where(visible, -torch.inf)


def best_token_scores(
    q: Float[Tensor, "batch pos index_head dim"],
    keys: CachedSequence,
    geometry: Geometry,
    tap: Tap = NO_TAP,
) -> Float[Tensor, "batch pos index_head entry"]:
    """In FP32, the highest q · key among the tokens of each block, the open one included.

    The queries are those of the last tokens, and go a few at a time.
    """
    first, step = keys.stop - q.shape[1], _queries_per_block(q, keys.stop, tap)
    keys = CachedSequence(tuple(piece.detach().float() for piece in keys.pieces))
    blocks = geometry.entries_after(keys.stop - 1) + 1
    scores = torch.full((*q.shape[:3], blocks), -torch.inf, device=q.device)
    for at in range(0, q.shape[1], step):
        part = q[:, at : at + step].detach().float().transpose(1, 2)
        stop = first + at + part.shape[2]
        seen = (shared_product(part, x.permute(0, 2, 3, 1)) for x in keys.between(0, stop).pieces)
        tokens = torch.arange(stop, device=q.device)
        products = torch.cat([*seen], dim=-1).masked_fill_(
            tokens > tokens[first + at :, None], -torch.inf
        )
        margins = geometry.offset, -(stop + geometry.offset) % geometry.stride
        by_block = pad(products, margins, value=-torch.inf).unflatten(-1, (-1, geometry.stride))
        scores[:, at : at + step, :, : by_block.shape[3]] = by_block.amax(dim=-1).transpose(1, 2)
    return scores


def best(scores: Float[Tensor, "... item"], count: int) -> Int[Tensor, "... rank"]:
    """The ``count`` highest items above -inf, in no set order. Of equal ones, the earliest win.

    Every top-k of a pass goes through this. ``topk`` alone breaks ties by the row's length and the
    device, so that a position's logits would depend on how many tokens follow it.
    """
    values, indices = scores.topk(min(count, scores.shape[-1]), dim=-1, sorted=False)
    if 0 < count < scores.shape[-1]:
        lowest = values.amin(dim=-1, keepdim=True)
        tied, so_far = values == lowest, (scores == lowest).int().contiguous().cumsum_(dim=-1)
        earliest = torch.searchsorted(so_far, tied.cumsum(dim=-1, dtype=torch.int32))
        indices = earliest.where(tied, indices)
    return pad(
        indices.masked_fill(values == -torch.inf, -1), (0, count - indices.shape[-1]), value=-1
    )


def best_blocks(
    scores: Float[Tensor, "batch pos entry"], closed: Int[Tensor, " pos"], candidates: Candidates
) -> Selection:
    """Blocks by their best score. The block of the newest visible entry is always among them."""
    size = candidates.size
    padded = pad(scores, (0, size - scores.shape[-1] % size), value=-torch.inf)
    rating = padded.unflatten(-1, (-1, size)).amax(dim=-1)
    newest = ((closed.to(scores.device) - 1) // size)[:, None]
    forced = torch.arange(rating.shape[-1], device=scores.device) == newest
    return best(rating.masked_fill(forced, torch.inf), candidates.count)


def times_chosen(selection: Int[Tensor, "... rank"], items: int) -> Float[Tensor, "... item"]:
    """How often each of the first ``items`` indices occurs."""
    spare = selection.where((selection >= 0) & (selection < items), items).long()
    counts = torch.zeros(*selection.shape[:-1], items + 1, device=selection.device)
    return counts.scatter_add_(-1, spare, torch.ones_like(spare, dtype=counts.dtype))[..., :items]


def select(
    q: Float[Tensor, "batch pos index_head dim"],
    keys: CachedSequence,
    weights: Float[Tensor, "batch pos index_head"],
    closed: Int[Tensor, " pos"],
    topk: int,
    candidates: Candidates | None = None,
    within: Selection | None = None,
    tap: Tap = NO_TAP,
) -> tuple[Selection, Selection | None]:
    """Each query's best entries, and the candidate blocks. A ``topk`` of 0 keeps all.

    With ``candidates``, the search is confined to the blocks ``within``; if those are not given,
    it is free and picks them. Unless the scores are watched, queries go a block at a time.
    """
    whole = tap.watches("hook_index_scores")
    if tap.fuses(index_scores, q, keys, weights):
        step = max(1, tap.block_elements // max(1, len(q) * keys.stop))
    else:
        step = _queries_per_block(q, keys.stop, tap)
        precise = torch.promote_types(q.dtype, torch.float32)
        q, weights = q.to(precise), weights.to(precise)
        keys = CachedSequence(tuple(piece.to(precise) for piece in keys.pieces), keys.start)
    step = q.shape[1] if whole else step
    # The host's copy sizes the blocks, so that it never waits for the device.
    closed_on_host, closed = closed.tolist(), to_device(closed, q.device)
    # Filled in place: small results kept between large temporaries would fragment the heap until
    # a long prompt ran out of memory.
    selection = q.new_empty(*q.shape[:2], topk or keys.stop, dtype=torch.int32)
    picking = candidates is not None and within is None
    if candidates is not None and picking:
        within = selection.new_empty(*q.shape[:2], candidates.count)
    for at in range(0, q.shape[1], step):
        queries = slice(at, at + step)
        seen = keys if whole else keys.between(0, max(closed_on_host[queries]))
        scores = tap.run(index_scores, q[:, queries], seen, weights[:, queries], closed[queries])
        scores = tap("hook_index_scores", scores).detach()
        if candidates is not None and within is not None and picking:
            within[:, queries] = best_blocks(scores, closed[queries], candidates)
        elif candidates is not None and within is not None and topk:
            blocks = times_chosen(within[:, queries], -(-seen.stop // candidates.size))
            allowed = blocks.repeat_interleave(candidates.size, dim=-1)[..., : seen.stop] > 0
            scores = scores.where(allowed, -torch.inf)
        selection[:, queries] = best(scores, selection.shape[-1])
    if within is not None and picking:
        within = tap("hook_candidates", within)
    return tap("hook_selection", selection), within


def _queries_per_block(q: Tensor, entries: int, tap: Tap) -> int:
    scores_per_query = max(1, len(q) * q.shape[2] * entries)
    if q.device.type == "cpu":
        return max(_FEWEST_QUERIES // len(q), _BLOCK_ELEMENTS // scores_per_query, 1)
    return max(1, tap.block_elements // scores_per_query)
