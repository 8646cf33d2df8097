"""A lens on entries: which tokens each would make a head say."""

from collections.abc import Iterator, Sequence

import pandas as pd
import torch
from jaxtyping import Float, Int
from torch import Tensor

from interp.common.heads import Head, HeadLayout, parse_heads
from interp.errors import InterpError
from interp.hooks.analyses.frozen import Frozen
from interp.hooks.analyses.linear import require_additive
from interp.hooks.analyses.needs import require_sites
from interp.hooks.analyses.parts import masks_of
from interp.hooks.edits.interventions import Write
from interp.hooks.engine.arguments import PLAIN, Pass
from interp.hooks.model.hooked import HookedModel
from interp.hooks.model.sites import z_site
from interp.hooks.model.text import Tokens


def entry_lens(model: HookedModel, prompt: Tokens, head: str, top: int = 5) -> pd.DataFrame:
    """For each entry, the tokens whose logits a head would raise most if it read only that one.

    It is read at the prompt's final position, with all else frozen. A row has the entry's ``start``
    and ``stop``, its ``text``, the head's ``attention``, and the ``tokens`` with their ``logits``.
    """
    tokens, padding = model._prepare(prompt, None)
    (chosen, *others), length = parse_heads(head), tokens.shape[1]
    if len(tokens) > 1 or padding is not None or others or chosen.head is None:
        raise InterpError("entry_lens takes one prompt and one head, such as L12H3")
    if not 1 <= top <= model.cfg.d_vocab:
        raise InterpError(f"top={top}: give 1 to {model.cfg.d_vocab}")
    masks_of(model, model.heads, [chosen], "compressed")  # Or refuse.
    geometry, rows = model.geometry[chosen.layer], []
    entries = range(geometry.entries_after(length))
    lens = EntryLens(model, tokens, model.heads)
    attention = lens.pattern(chosen)[0]

    def texts(ids: Tensor) -> list:
        return ids.tolist() if model.tokenizer is None else model.to_str_tokens(ids)

    for entry, logits in zip(
        entries, lens.logits([(chosen, torch.tensor([e])) for e in entries]), strict=True
    ):
        stop, best = geometry.block_start(entry + 1), logits[0].topk(top)
        start = max(0, stop - geometry.window)
        words = texts(tokens[0, start:stop])
        rows.append(
            (start, stop, words, float(attention[entry]), texts(best.indices), best.values.tolist())
        )
    columns = ["start", "stop", "text", "attention", "tokens", "logits"]
    return pd.DataFrame(rows, columns=columns).rename_axis("entry")


class EntryLens:
    @torch.no_grad()
    def __init__(
        self,
        model: HookedModel,
        tokens: Int[Tensor, "batch pos"],
        layout: HeadLayout,
        how: Pass = PLAIN,
    ) -> None:
        require_sites(model, "attribute direct")
        require_additive(model)
        self.model, self.layout = model, layout
        self.frozen = Frozen(model, tokens, True, ["v"], also=["hook_scale"], how=how)

    def pattern(self, head: Head) -> Float[Tensor, "batch entry"]:
        whole = self.frozen.clean[f"blocks.{head.layer}.attn.hook_entry_pattern"]
        return whole[:, self.layout.query_heads(head), -1].mean(dim=1).cpu()

    @torch.no_grad()
    def logits(self, reads: Sequence[tuple[Head, Int[Tensor, " batch"]]]) -> Iterator[Tensor]:
        """[batch, vocab] for each head and entry: the logits with that read, less with none."""
        frozen, length = self.frozen, self.frozen.tokens.shape[1]
        masks = [masks_of(self.model, self.layout, [head]) for head, _ in reads]
        pointed, senders = [], []
        for (head, entry), own in zip(reads, masks, strict=True):
            site, mask = f"blocks.{head.layer}.attn.hook_entry_pattern", own[z_site(head.layer)]
            one_hot = entry[:, None] == torch.arange(frozen.clean[site].shape[-1])
            pattern = Write({site: mask[..., None]}, {site: one_hot[:, None, None]}, None, length)
            pointed.append([pattern, Write({z_site(head.layer, "local"): mask}, None)])
        sites = [*{site for own in masks for site in own}]
        for own, seen in zip(masks, frozen.run(pointed, sites, "v"), strict=True):
            senders += [[Write(own, seen)], [Write(own, None)]]
        runs = frozen.run(senders, ["logits"], held=["hook_scale"])
        for read in runs:
            yield (read["logits"] - next(runs)["logits"]).cpu()
