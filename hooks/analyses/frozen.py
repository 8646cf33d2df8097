"""Passes in which every head and MLP writes what it wrote in the clean run, but for one.

What that one changes then reaches each later part directly, and through nothing in between.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Literal

from jaxtyping import Int
from torch import Tensor

from interp.hooks.engine.arguments import PLAIN, Pass
from interp.hooks.engine.pieces import countdown, edit_stage, piece, pieces_of
from interp.hooks.engine.variants import ELEMENTS, Variant, in_groups, stacked
from interp.hooks.model.hooked import HookedModel
from interp.hooks.model.sites import OUTPUT_SITES, QUERY_SITES
from interp.hooks.model.sizes import require_room
from interp.kernels.past import Past, Piece, tile
from interp.kernels.tap import Stage

HeadInput = Literal["q", "k", "v", "gate"]

_VALUES = ("hook_v", "hook_entry_v")
_KEYS = ("hook_k", "hook_rot_k")
# What is held clean so that a head notices a change through one input alone. A tied head's values
# are made from its keys, so for values the patterns are held.
_HELD: dict[HeadInput | None, tuple[str, ...]] = {
    "q": (*_KEYS, "hook_entry_k", *_VALUES, "hook_selection"),
    "k": (*QUERY_SITES, *_VALUES, "hook_gate_logits", "hook_selection"),
    "v": ("hook_pattern", "hook_entry_pattern", "hook_gate_logits", *QUERY_SITES),
    "gate": (*QUERY_SITES, *_KEYS, "hook_v", "hook_payload", "hook_selection"),
    None: (),
}


class _Done(Exception):
    pass


class Frozen:
    """A clean run of some prompts, and frozen ones over its final position or over all.

    Attributes:
        clean: The held sites in the clean run, at the positions from ``start`` on.
        prefill: The KV cache before ``start``; ``None`` if that is 0.
    """

    def __init__(
        self,
        model: HookedModel,
        tokens: Int[Tensor, "batch pos"],
        final_only: bool,
        inputs: Iterable[HeadInput | None] = (),
        also: Sequence[str] = (),
        how: Pass = PLAIN,
    ) -> None:
        self.model, self.tokens, self._how, length = model, tokens, how, tokens.shape[1]
        # Someone's plain hook must see whole sequences.
        self.start = length - 1 if final_only and not model.runs_whole(how) else 0
        self._remaining = countdown(length)
        self._past = Past(length=length, prompts=(length,))
        self.prefill = self._past if self.start else None
        before = pieces_of(
            model, tokens[:, : self.start], self._past, self._remaining[:, : self.start], 0, how
        )
        sites = self._sites(
            [*OUTPUT_SITES, *also, *(leaf for each in inputs for leaf in _HELD[each])]
        )
        require_room(model, sites, len(tokens), range(self.start, length), 1, held=True)
        self.clean: dict[str, Tensor] = {}
        save: Stage = {site: partial(self.clean.setdefault, site) for site in sites}
        (self.logits,) = model.compute_pieces([*before, self._piece([], [save])])

    def run(
        self,
        senders: Sequence[Variant],
        record: Sequence[str],
        through: HeadInput | None = None,
        held: Sequence[str] = (),
        elements: int = ELEMENTS,
    ) -> Iterator[dict[str, Tensor]]:
        """For each sender, what the sites in ``record`` would be if they were not frozen.

        ``"logits"`` among them gives the final position's. ``held`` names further sites to freeze.
        """
        cfg, prompts = self.model.cfg, len(self.tokens)
        span, keys = self.tokens.shape[1] - self.start, self.tokens.shape[1]
        widths = [span * cfg.n_heads * keys, span * cfg.d_model * cfg.n_streams]
        widths += [span * cfg.n_heads * cfg.d_head * len(record), cfg.d_vocab]
        frozen = self._sites([*OUTPUT_SITES, *held, *_HELD[through]])
        for group in in_groups(senders, elements // (prompts * max(widths)) if self.start else 1):
            seen = self._run_group(group, record, frozen)
            for i in range(len(group)):
                yield {site: x[i * prompts : (i + 1) * prompts] for site, x in seen.items()}

    def _run_group(
        self, group: Sequence[Variant], record: Sequence[str], frozen: Sequence[str]
    ) -> dict[str, Tensor]:
        prompts, remaining, seen = len(self.tokens), self._remaining[:, self.start :], {}

        def save(site: str, x: Tensor) -> Tensor:
            seen[site] = tile(x, prompts * len(group))
            if len(seen) == len(record):
                raise _Done
            return x

        def hold(site: str, x: Tensor) -> Tensor:
            return tile(self.clean[site], len(x))

        saving: Stage = {x: partial(save, x) for x in record if x != "logits"}
        holding: Stage = {site: partial(hold, site) for site in frozen}
        joins, edits = stacked(self.model, group, prompts, remaining, with_clean=False)
        with suppress(_Done):
            frozen_piece = self._piece([joins], [saving, holding, edits])
            seen["logits"] = self.model.logits_of([frozen_piece])[:, -1]
        return seen

    def _piece(self, first: list[Stage], last: list[Stage]) -> Piece:
        model, span = self.model, slice(self.start, None)
        in_force = edit_stage(model, self._remaining[:, span])
        stages = [*first, in_force, model.hook_stage(), *last]
        return piece(model, self.tokens[:, span], self._past.fork(), stages, 1, self._how)

    def _sites(self, leaves: Sequence[str]) -> list[str]:
        """An indexer's own compressor is left alone: its selection is held, or has no effect."""
        sites = (site for site in self.model.site_axes if ".indexer.compress" not in site)
        return [site for site in sites if site.rpartition(".")[2] in leaves]
