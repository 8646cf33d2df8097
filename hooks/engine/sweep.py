"""Many edits of the same prompts, for little more than the price of one pass.

An edit of the last positions cannot change anything before them. So the prompts are run once up to
there, and only the rest is run for each variant, from its first edited layer up, with all variants
in one batch that reads the one stored past. A variant that may change any position gets a pass of
its own, which starts at the first edited layer of the variant before it.

Under a scheme, a change of the grid, the budget or the choice counts as an edit of the positions
after the cut. Variants of one geometry share a batch.

A GPU's rounding depends on the shape of a batch, and may flip a top-k. So with fused kernels each
variant is measured against clean rows that went through the same calls.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import torch
from jaxtyping import Float, Int
from torch import Tensor

from interp.hooks.edits.base import Intervention
from interp.hooks.edits.schemes import Scheme
from interp.hooks.edits.writing import Edit, Remaining
from interp.hooks.engine.arguments import PLAIN, Pass
from interp.hooks.engine.budgets import under_largest_budget
from interp.hooks.engine.passes import Passes, Work, alone
from interp.hooks.engine.pieces import countdown, edit_stage, piece, pieces_of, queries_edited
from interp.hooks.engine.variants import ELEMENTS, Variant, first_layer, in_groups, stacked
from interp.hooks.model.hooked import HookedModel
from interp.hooks.model.sites import input_site
from interp.kernels.geometry import SCAN_CHUNK
from interp.kernels.past import Past, Piece

# Receives final logits [variant, batch, vocab] and keeps the variant axis first.
Read = Callable[[Tensor], Tensor]

_CLEAN = -1


def sweep(
    model: HookedModel,
    tokens: Int[Tensor, "batch pos"],
    variants: Sequence[Variant],
    read: Read = lambda logits: logits,
    elements: int = ELEMENTS,
    prefill: Past | None = None,
    how: Pass = PLAIN,
) -> Float[Tensor, "variant ..."]:
    """What ``read`` makes of the final logits under each variant. An empty variant is clean.

    While a hook is on, each variant gets a plain pass. ``prefill`` is the KV cache of the prompts'
    start, if the caller has it.
    """
    job = sweeping(model, tokens, 0, variants, lambda x: read(x[:, :, 0]), elements, prefill, how)
    return alone(model, job)


def sweeping(
    model: HookedModel,
    tokens: Int[Tensor, "batch pos"],
    given: int,
    variants: Sequence[Variant],
    read: Read = lambda logits: logits,
    elements: int = ELEMENTS,
    prefill: Past | None = None,
    how: Pass = PLAIN,
) -> Passes[Float[Tensor, "variant ..."]]:
    """As ``sweep``, where the last ``given`` tokens follow the prompt as if they were generated.

    ``read`` gets the logits [variant, batch, given + 1, vocab] from the prompt's last token on.
    """
    prompts, length = tokens.shape
    results: dict[int, Tensor] = {}
    remaining = countdown(length, given)
    reaches = {i: _reach(model, variant, length - given, how) for i, variant in enumerate(variants)}
    forked = [i for i, reach in reaches.items() if reach is not None]
    reach = given + max((reaches[i] or 0 for i in forked), default=0)
    # Even a clean variant goes on from the shared pass. A press's pass cannot take variants.
    if how.shared and model.scheme and not model.press:
        reach = max(reach, given + 1)
    if prefill is not None and prefill.position <= length - max(reach, given + 1):
        reach = length - prefill.position
    else:
        prefill = None
    baseline = _Baseline(read, model.cfg.kernels == "fused")
    if forked and reach > given and not model.runs_whole(how):
        past, pieces = prefill or Past(length=length), []
        if prefill is None:
            pieces = pieces_of(model, tokens[:, :-reach], past, remaining[:, :-reach], 0, how)
        shared: Mapping[int, Variant] = {i: variants[i] for i in forked}
        if model.scheme is not None:
            shared = under_largest_budget(model, shared, length - given, how)
        for under, edits in _by_geometry(model, shared):
            with model.intervene(*under):
                order = sorted(edits, key=lambda i: first_layer(model, edits[i]))
                chosen = [edits[i] for i in order]
                passes = list(_passes(model, tokens, remaining, chosen, reach, elements, past, how))
            outputs = []
            for more in passes:
                outputs += yield Work(
                    [*pieces, *more], partial(baseline.read_group, prompts), under
                )
                pieces = []
            results.update(zip(order, torch.cat(outputs), strict=True))
    others = {i: variant for i, variant in enumerate(variants) if i not in results}
    if others and baseline.first is not None:
        others = {_CLEAN: (), **others}
    clean = None
    for i, whole in _whole_passes(model, tokens, remaining, others, how):
        logits = torch.cat((yield whole), dim=1)
        clean = logits if i == _CLEAN else clean
        results[i] = baseline.read(logits[None], clean)[0]
    return torch.stack([results[i] for i in range(len(variants))])


class _Baseline:
    """Reads a variant's logits as the first clean ones, plus its difference from its own."""

    def __init__(self, read: Read, is_on: bool) -> None:
        self._read, self._is_on = read, is_on
        self.first: Tensor | None = None

    def read_group(self, prompts: int, logits: Tensor) -> Tensor:
        clean = logits[:prompts]
        if self._is_on and self.first is None:
            self.first = clean.clone()
        return self.read(logits[prompts:].unflatten(0, (-1, prompts)), clean)

    def read(self, logits: Tensor, clean: Tensor | None) -> Tensor:
        if self.first is None or clean is None:
            return self._read(logits)
        return self._read((logits - clean).add_(self.first))


def prefilled(
    model: HookedModel, tokens: Int[Tensor, "batch pos"], how: Pass = PLAIN
) -> Past | None:
    """The KV cache of all but the final position, for several sweeps. Hooks rule that out."""
    if model.runs_whole(how):
        return None
    past, remaining = Past(length=tokens.shape[1]), countdown(tokens.shape[1])[:, :-1]
    list(model.compute_pieces(pieces_of(model, tokens[:, :-1], past, remaining, 0, how)))
    return past


def sweep_passes(
    model: HookedModel, layers: Sequence[int], reach: int | None, length: int, how: Pass = PLAIN
) -> float:
    """The work of a clean variant and of edits that start at these layers, in clean passes."""
    if model.runs_whole(how):
        return 1 + len(layers)
    if reach is None or reach >= length:
        reach = length
    return 1 + reach / length * sum(1 - layer / model.cfg.n_layers for layer in layers)


def _reach(model: HookedModel, variant: Variant, length: int, how: Pass) -> int | None:
    """How many final positions a variant changes, or ``None`` if it cannot be forked."""
    if any(isinstance(edit, Scheme) or edit.whole_passes for edit in variant):
        return None
    reach = 0
    for edit in variant:
        sites = model.sites(edit.edits(model))
        if not all(site.startswith("blocks.") and "pos" in model.axes(site) for site in sites):
            return None
        if edit.layer_geometries(model) and (sites or model.scheme is None):
            return None
        if model.scheme is not None and all(".indexer." in site for site in sites):
            reach = max(reach, 1, length + 1 - model.cut_in(length, how))
        else:
            reach = max(reach, edit.reach or length)
    return reach if reach < length else None


def _by_geometry(
    model: HookedModel, variants: Mapping[int, Variant]
) -> list[tuple[Variant, dict[int, Variant]]]:
    """The interventions that give each geometry, and the edits of the variants that have it."""
    groups: dict[str, tuple[Variant, dict[int, Variant]]] = {}
    for i, variant in variants.items():
        under = [edit for edit in variant if edit.layer_geometries(model)]
        edits = [edit for edit in variant if not edit.layer_geometries(model)]
        with model.intervene(*under):
            key = repr(model.geometry)  # Geometries that differ only in their top-k compare equal.
        groups.setdefault(key, (under, {}))[1][i] = edits
    return list(groups.values())


def _whole_passes(
    model: HookedModel,
    tokens: Tensor,
    remaining: Remaining,
    variants: Mapping[int, Variant],
    how: Pass,
) -> Iterator[tuple[int, Work]]:
    """In order of layer. Each pass keeps the clean input of its first edited layer for the next."""
    layers = {i: first_layer(model, variant) for i, variant in variants.items()}
    if _CLEAN in layers:  # The others are measured against it, so it goes first.
        layers[_CLEAN] = min(layers.values())
    whole = model.runs_whole(how) or any(edit.whole_passes for edit in chain(*variants.values()))
    # A stem saves more than the lower layers do, and needs a pass that starts at the first.
    shares_stem = how.stem and all(edit.is_uniform for edit in chain(*variants.values()))
    shared = len(variants) > 1 and not (whole or shares_stem)
    length, keep, stream = tokens.shape[1], 1 - int(remaining[0, -1]), _CleanStream()
    for i in sorted(variants, key=layers.__getitem__):
        start = stream.layer
        if shared and input_site(layers[i]) in model.site_axes:
            stream.next_layer = layers[i]
        with model.intervene(*[stream] * shared, *variants[i]):
            pieces = pieces_of(
                model, tokens, Past(remember=False, length=length), remaining, keep, how
            )
        pieces = [replace(each, tap=replace(each.tap, first_layer=start)) for each in pieces]
        stream.layer = stream.next_layer
        yield i, Work(pieces, under=variants[i])


class _CleanStream(Intervention):
    """Restores the input of ``layer``, piece by piece, and keeps that of ``next_layer``."""

    def __init__(self) -> None:
        self.layer = self.next_layer = 0
        self.pieces: dict[int, Tensor] = {}

    def edits(self, model: HookedModel) -> dict[str, Edit]:
        edits: dict[str, Edit] = {}
        if self.layer:
            edits[input_site(self.layer)] = self._restore
        if self.next_layer > self.layer:
            edits[input_site(self.next_layer)] = self._keep
        return edits

    def _restore(self, x: Tensor, remaining: Remaining) -> Tensor:
        return self.pieces[int(remaining[0, 0])].to(x, copy=True)

    def _keep(self, x: Tensor, remaining: Remaining) -> Tensor:
        self.pieces[int(remaining[0, 0])] = x.clone()
        return x


def _passes(
    model: HookedModel,
    tokens: Tensor,
    remaining: Remaining,
    variants: Sequence[Variant],
    reach: int,
    elements: int,
    past: Past,
    how: Pass,
) -> Iterator[list[Piece]]:
    """A piece for each group of the variants, which are in order of layer."""
    (prompts, length), cfg, keep = tokens.shape, model.cfg, 1 - int(remaining[0, -1])
    keys = max(layer.most_keys(length) for layer in model.geometry) + reach
    scores = cfg.n_heads * keys
    if cfg.kernels == "fused":
        edits = chain(model.interventions, *variants)
        if not queries_edited(model, edits, remaining):  # Only the indexer's scores are made.
            scores = max(keys, cfg.n_heads * cfg.d_head)
    scan = cfg.scan_width * (reach + SCAN_CHUNK if reach > 1 else 1)
    width = max(keep * cfg.d_vocab, reach * scores, reach * cfg.d_model, scan)
    groups, own = in_groups(variants, elements // (prompts * width)), remaining[:, -reach:]
    # Between layers a group holds only its streams, so several can share a pass with the prompts.
    for sharing in in_groups(groups, width // (reach * cfg.d_model * cfg.n_streams)):
        pieces = []
        for group in sharing:
            joins, edits_of_rows = stacked(model, group, prompts, own)
            stages = [joins, edit_stage(model, own), edits_of_rows]
            pieces.append(piece(model, tokens[:, -reach:], past.fork(), stages, keep, how))
        yield pieces
