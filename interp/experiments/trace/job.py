"""One prompt at each phase, token by token and head by head."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from interp.common.advice import call_of, spelled
from interp.common.heads import Head, HeadLayout, Unit, parse_places
from interp.common.limits import MAX_TRACE_ROWS, MAX_TRACE_TOKENS
from interp.common.options import takes
from interp.errors import InterpError
from interp.experiments.trace.options import TraceOptions
from interp.experiments.trace.result import Trace
from interp.hooks.analyses.additivity import is_additive
from interp.hooks.analyses.entry_lens import EntryLens
from interp.hooks.analyses.linear import Linearised, linearised
from interp.hooks.analyses.needs import require_sites
from interp.hooks.analyses.sources import token_sources, value_scope
from interp.hooks.model.sites import layer_of
from interp.results.base import CLEAN
from interp.runner.job import Job
from interp.runner.local import LocalEvaluator
from interp.runner.loop import run
from interp.runner.scoring import target_of
from interp.tasks.own import OwnTask
from interp.tasks.prompts import Prompts


@takes(TraceOptions)
def trace_prompt(options: TraceOptions) -> Trace:
    """Shift one prompt through the phases, and follow each head's read back to its sources."""
    return run(options.parsed(), partial(_job, options.heads, options.unit, options.answer))


@torch.no_grad()
def _job(
    named: Sequence[str] | None, unit: Unit | None, answer: str | None, evaluator: LocalEvaluator
) -> Job:
    model, task = evaluator.model, evaluator.task
    assert isinstance(task, OwnTask)
    require_sites(model, "trace")
    if task.length > MAX_TRACE_TOKENS:
        raise InterpError(
            f"the prompt has {task.length:,} tokens, and a trace takes {MAX_TRACE_TOKENS:,}: use "
            f"{call_of('attribute', method='tokens')}"
        )
    if not task.items[0].answer:
        task = _with_token(evaluator, task, answer)
    evaluator, layout = replace(evaluator, task=task, scores="first token"), evaluator.heads(unit)
    heads = _heads(named, evaluator, layout)

    def rows(examples: range) -> Iterator[pd.DataFrame]:
        for prompts in evaluator.batches(examples, watched=True):
            yield from _Tracer(evaluator, layout, prompts).rows(heads)

    about = {"heads": len(layout.all())}
    if task.as_written:
        about["as_typed"] = task.shortest(0).position % task.modulus
    return evaluator.job(
        Trace,
        [CLEAN, *map(str, heads)],
        rows,
        {"unit": layout.unit},
        4,
        about=about,
        labels={"answer": model.to_string(task.candidates(0)[1][0][:1])},
    )


def _with_token(evaluator: LocalEvaluator, task: OwnTask, blank: str | None) -> OwnTask:
    """The first token of a ``blank`` answer, or else the model's own for the prompt as typed."""
    model, shifter = evaluator.model, task.shifter(0)
    if blank:
        if not (tokens := shifter.answer_tokens(blank, spaced=False)[1]):
            raise InterpError(f"the answer {blank!r} is no token of this model")
        token = tokens[0]
    else:
        how = replace(evaluator.budget.how, question=shifter.unmoved().query.question)
        token = int(model(shifter.tokens, last=1, how=how).argmax())
    text = model.to_string([token])
    item = task.items[0].model_copy(update={"answer": (text,) if text.strip() else ()})
    return replace(task, items=(item,), token=token, as_written=task.shift == "all")


def _heads(
    named: Sequence[str] | None, evaluator: LocalEvaluator, layout: HeadLayout
) -> list[Head]:
    """If not all fit, those with the largest share at any phase."""
    places, task = parse_places(named or "all"), evaluator.task
    for place in places or ():
        layout.query_heads(place)  # Or refuse.
    heads = [x for x in layout.all() if places is None or x in places or Head(x.layer) in places]
    most = max(1, MAX_TRACE_ROWS // (task.modulus * task.length))
    if len(heads) <= most or evaluator.output.dry_run:
        return heads[:most]
    if places is not None or not is_additive(evaluator.model):
        raise InterpError(
            f"a trace of this length holds {most} heads: name no more with {spelled('heads')}"
        )
    sizes = dict.fromkeys(heads, 0.0)
    for prompts in evaluator.batches(range(1)):
        for site, x in _linearised(evaluator, prompts).shares.items():
            if site.endswith("pattern"):
                for head in (Head(layer_of(site), i) for i in range(layout.per_layer)):
                    share = x[:, layout.query_heads(head), -1].sum(dim=(1, 2))
                    sizes[head] = max(sizes[head], float(share.abs().max()))
    return sorted(sorted(heads, key=sizes.__getitem__)[-most:])


def _linearised(evaluator: LocalEvaluator, prompts: Prompts) -> Linearised:
    tokens, target = torch.from_numpy(prompts.tokens), target_of(prompts, False)
    return linearised(evaluator.model, tokens, target, evaluator.how(prompts))


class _Tracer:
    """For prompts of one length."""

    def __init__(self, evaluator: LocalEvaluator, layout: HeadLayout, prompts: Prompts) -> None:
        model, self.how = evaluator.model, evaluator.how(prompts)
        self.model, self.layout, self.prompts = model, layout, prompts
        self.tokens = torch.from_numpy(prompts.tokens)
        self.phases = prompts.position % evaluator.task.modulus
        self.linear = _linearised(evaluator, prompts)
        self.sources = token_sources(model, self.tokens, self.linear, self.how)
        sites = [x for x in model.site_axes if x.endswith("hook_gate") and ".indexer." not in x]
        self.gates = {
            x: gate.float().mean(dim=-1).cpu()
            for x, gate in evaluator.observe(prompts, sites, slice(None)).items()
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
        lens, said = EntryLens(self.model, self.tokens, self.layout, how=self.how), {}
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
