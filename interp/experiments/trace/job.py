"""One prompt at each phase, token by token and head by head."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from interp.common.advice import call_of, spelled
from interp.common.heads import Head, HeadLayout, parse_places
from interp.common.limits import MAX_TRACE_ROWS, MAX_TRACE_TOKENS
from interp.errors import InterpError
from interp.experiments.trace.options import TraceOptions
from interp.experiments.trace.result import Trace
from interp.hooks.analyses.additivity import is_additive
from interp.hooks.analyses.entry_lens import EntryLens
from interp.hooks.analyses.linear import Linearised, linearised
from interp.hooks.analyses.needs import require_sites
from interp.hooks.analyses.sources import Sources, token_sources, value_scope
from interp.hooks.engine.observe import observe
from interp.hooks.model.hooked import HookedModel
from interp.hooks.model.sites import layer_of
from interp.results.base import CLEAN
from interp.runner.job import Job
from interp.runner.launch import Experiment, experiment
from interp.runner.local import LocalScorer
from interp.runner.scoring import target_of
from interp.tasks.own import OwnTask
from interp.tasks.prompts import Prompts


@experiment(TraceOptions)
def trace_prompt(options: TraceOptions) -> Experiment[Trace]:
    """Shift one prompt through the phases, and follow each head's read back to its sources."""
    return Experiment(options, _job)


def _job(options: TraceOptions, scorer: LocalScorer) -> Job:
    model, task = scorer.model, scorer.task
    assert isinstance(task, OwnTask)
    require_sites(model, "trace")
    if task.length > MAX_TRACE_TOKENS:
        raise InterpError(
            f"the prompt has {task.length:,} tokens, and a trace takes {MAX_TRACE_TOKENS:,}: use "
            f"{call_of('attribute', method='tokens')}"
        )
    layout = replace(model.heads, unit=options.unit or model.cfg.unit)
    with scorer.inference_context():
        if not task.items[0].answer:
            scorer.task = task = _with_token(scorer, task, options.answer)
        heads = _heads(options, scorer, layout)

    def rows(examples: range) -> Iterator[pd.DataFrame]:
        for prompts in scorer.batches(examples, watched=True):
            yield from _Tracer(model, layout, prompts, task.modulus).rows(heads)

    about = {"heads": len(layout.all())}
    if task.as_written:
        about["as_typed"] = task.shortest(0).position % task.modulus
    return Job(
        Trace,
        [CLEAN, *map(str, heads)],
        rows,
        {"unit": layout.unit},
        4,
        scores="first token",
        about=about,
        labels={"answer": model.to_string(task.candidates(0)[1][0][:1])},
    )


def _with_token(scorer: LocalScorer, task: OwnTask, blank: str | None) -> OwnTask:
    """The first token of a ``blank`` answer, or else the model's own for the prompt as typed."""
    model, shifter = scorer.model, task.shifter(0)
    if blank:
        if not (tokens := shifter.answer_tokens(blank, spaced=False)[1]):
            raise InterpError(f"the answer {blank!r} is no token of this model")
        token = tokens[0]
    else:
        scorer.place(shifter.unmoved().query.question, 0)
        token = int(model(shifter.tokens, last=1).argmax())
    text = model.to_string([token])
    item = task.items[0].model_copy(update={"answer": (text,) if text.strip() else ()})
    return replace(task, items=(item,), token=token, as_written=task.shift == "all")


def _heads(options: TraceOptions, scorer: LocalScorer, layout: HeadLayout) -> list[Head]:
    """If not all fit, those with the largest share at any phase."""
    places, task = parse_places(options.heads or "all"), scorer.task
    for place in places or ():
        layout.query_heads(place)  # Or refuse.
    heads = [x for x in layout.all() if places is None or x in places or Head(x.layer) in places]
    most = max(1, MAX_TRACE_ROWS // (task.modulus * task.length))
    if len(heads) <= most or options.dry_run:
        return heads[:most]
    if places is not None or not is_additive(scorer.model):
        raise InterpError(
            f"a trace of this length holds {most} heads: name no more with {spelled('heads')}"
        )
    sizes = dict.fromkeys(heads, 0.0)
    for prompts in scorer.batches(range(1)):
        tokens = torch.from_numpy(prompts.tokens)
        for site, x in linearised(scorer.model, tokens, target_of(prompts, False)).shares.items():
            if site.endswith("pattern"):
                for head in (Head(layer_of(site), i) for i in range(layout.per_layer)):
                    share = x[:, layout.query_heads(head), -1].sum(dim=(1, 2))
                    sizes[head] = max(sizes[head], float(share.abs().max()))
    return sorted(sorted(heads, key=sizes.__getitem__)[-most:])


class _Tracer:
    """For prompts of one length."""

    def __init__(
        self, model: HookedModel, layout: HeadLayout, prompts: Prompts, modulus: int
    ) -> None:
        self.model, self.layout, self.prompts = model, layout, prompts
        self.tokens, self.phases = torch.from_numpy(prompts.tokens), prompts.position % modulus
        self.linear: Linearised = linearised(model, self.tokens, target_of(prompts, False))
        self.sources: dict[int, Sources] = token_sources(model, self.tokens, self.linear)
        sites = [x for x in model.site_axes if x.endswith("hook_gate") and ".indexer." not in x]
        self.gates = {
            x: gate.float().mean(dim=-1).cpu()
            for x, gate in observe(model, self.tokens, sites, slice(None)).items()
        }

    def rows(self, heads: Sequence[Head]) -> Iterator[pd.DataFrame]:
        yield self._clean_rows()
        said = self._said(heads)
        for head in heads:
            columns = self._reads(head) | self._entries(head)
            text = np.full(self.tokens.shape, "", object)
            for row, (at, word) in enumerate(said.get(head, ())):
                text[row, at] = word
            yield self._table(str(head), columns | {"text": text})

    def _clean_rows(self) -> pd.DataFrame:
        """The tokens, and after them the model's top token, with the answer's log-probability."""
        logits, prompts = self.linear.logits, self.prompts
        ids = torch.cat([self.tokens, logits.argmax(dim=1, keepdim=True)], dim=1)
        columns: dict[str, Any] = {
            name: torch.full(ids.shape, torch.nan) for name in ("logprob", "logit", "correct")
        }
        columns["logprob"][:, -1] = logits.log_softmax(dim=1)[range(len(ids)), prompts.gold]
        columns["logit"][:, -1] = self.linear.logit
        columns["correct"][:, -1] = ids[:, -1] == torch.from_numpy(prompts.gold)
        columns["is_key"] = (
            torch.arange(ids.shape[1]) == torch.from_numpy(prompts.position)[:, None]
        ).long()
        text = np.array([[*map(self._text, row)] for row in ids.tolist()], object)
        return self._table(CLEAN, columns | {"token": ids, "text": text})

    def _reads(self, head: Head) -> dict[str, Any]:
        sources, heads = self.sources[head.layer], self.layout.query_heads(head)
        columns = {
            name: getattr(sources, name)[:, heads].mean(dim=1)
            for name in ("raw_attention", "entry_attention")
        }
        for name in ("raw_share", "entry_share"):
            share = getattr(sources, name)[:, heads].sum(dim=1)
            columns[name] = share if is_additive(self.model) else torch.full_like(share, torch.nan)
        return columns

    def _entries(self, head: Head) -> dict[str, Any]:
        """An entry stands at its window's last token. Gate i of a token is in its i-th window."""
        if (scope := value_scope(self.model, head.layer)) is None:
            return {}
        geometry, heads = self.model.geometry[head.layer], self.layout.query_heads(head)
        at = torch.arange(self.tokens.shape[1])
        entries = torch.arange(geometry.entries_after(len(at)))
        columns = {
            name: torch.full(self.tokens.shape, torch.nan) for name in ("entry", "read", "kept")
        }
        ends = geometry.block_start(entries + 1) - 1
        pattern = self.linear.values[f"blocks.{head.layer}.attn.hook_entry_pattern"]
        columns["entry"][:, ends], columns["kept"][:, ends] = entries.float(), 1
        columns["read"][:, ends] = pattern[:, heads, -1].mean(dim=1)
        # A layer uses the latest selection since the one that wrote its entries.
        for layer in range(layer_of(scope), head.layer + 1):
            if (
                chosen := self.linear.values.get(f"blocks.{layer}.attn.indexer.hook_selection")
            ) is not None:
                columns["kept"][:, ends] = (
                    (chosen[:, -1, None] == entries[:, None]).any(dim=-1).float()
                )
        kv_head = heads.start * self.layout.n_kv_heads // self.layout.n_heads
        for name, site in (("key", scope.replace("compress_v", "compress_k")), ("value", scope)):
            if (gate := self.gates.get(f"{site}.hook_gate")) is None:
                continue
            gate = torch.cat(
                [gate, gate.new_full((len(gate), 1, *gate.shape[2:]), torch.nan)], dim=1
            )
            for i in range(-(-geometry.window // geometry.stride)):
                entry = geometry.entries_after(at) + i
                inside = geometry.holds(entry, at) & (entry < len(entries))
                slot = geometry.slot(entry, at).clamp(min=0)
                columns[f"{name}_gate_{i}"] = gate[:, entry.where(inside, -1), slot, kv_head]
        return columns

    def _said(self, heads: Sequence[Head]) -> dict[Head, list[tuple[int, str]]]:
        """For each prompt, where a head's most read entry ends, and what the lens shows on it."""
        geometry, length = self.model.geometry, self.tokens.shape[1]
        readers = [
            x
            for x in heads
            if geometry[x.layer].compressed and geometry[x.layer].entries_after(length)
        ]
        if not readers or not is_additive(self.model):
            return {}
        lens, said = EntryLens(self.model, self.tokens, self.layout), {}
        reads = [(head, lens.pattern(head).argmax(dim=1)) for head in readers]
        for (head, entries), logits in zip(reads, lens.logits(reads), strict=True):
            ends = geometry[head.layer].block_start(entries + 1) - 1
            said[head] = [
                *zip(ends.tolist(), map(self._text, logits.argmax(dim=1).tolist()), strict=True)
            ]
        return said

    def _text(self, token: int) -> str:
        with suppress(InterpError):  # A model may have more logits than its tokenizer has words.
            return str(self.model.to_string([token]))
        return f"<{token}>"

    def _table(self, condition: str, columns: dict[str, Tensor | np.ndarray]) -> pd.DataFrame:
        batch, length = columns["text"].shape
        keys = {
            "condition": condition,
            "example": 0,
            "phase": self.phases.repeat(length),
            "position": np.tile(range(length), batch),
        }
        flat = {
            name: x.ravel() if isinstance(x, np.ndarray) else x.double().numpy().ravel().round(6)
            for name, x in columns.items()
        }
        return pd.DataFrame(keys | flat)
