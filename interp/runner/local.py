"""A local model as an evaluator, with its sites."""

import math
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial, reduce
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from interp.checkpoints.contents import require_exact_cache
from interp.common.advice import spelled
from interp.common.heads import HeadLayout, Unit
from interp.common.limits import MAX_MODULUS
from interp.common.units import UNITS
from interp.errors import InterpError
from interp.hooks.analyses.checks import check_before_use
from interp.hooks.edits.base import Intervention
from interp.hooks.edits.grid import on_grid
from interp.hooks.edits.interventions import Quantise
from interp.hooks.edits.press import no_sites
from interp.hooks.engine.arguments import Pass
from interp.hooks.engine.observe import observing
from interp.hooks.engine.passes import Outcome, Passes, together
from interp.hooks.engine.sharing import SharedPasts
from interp.hooks.engine.sweep import sweep_passes, sweeping
from interp.hooks.engine.variants import Variant
from interp.hooks.model.hooked import HookedModel
from interp.kernels.past import Past
from interp.loading import open_model
from interp.options.tasks import Subject, TaskSpec
from interp.options.values import LocalModel, Output, ReplyFunction, Scoring
from interp.results.agreement import ROUNDING
from interp.results.base import CLEAN
from interp.results.manifest import Sample
from interp.runner import described, schemes
from interp.runner.budget import Budget
from interp.runner.cost import Cost, Effort
from interp.runner.evaluator import Evaluator, Rows, task_fields
from interp.runner.forecast import forecast
from interp.runner.haystacks import by_stem, spans
from interp.runner.interventions import as_intervention
from interp.runner.metrics import kl_from, own_metric
from interp.runner.prompt_set import PromptSet
from interp.runner.replay import replayed
from interp.runner.replies import as_the_model_spells, judge_replies, reply_to
from interp.runner.scoring import answer_outcomes, best_answer, plain_rows, with_margin
from interp.tasks.prompts import Prompts, Split, Task, joined
from interp.tasks.queries import Query, Reply

# From an answer and its logits to ``answer_outcomes``, and any metric beyond those.
Reader = Callable[[np.ndarray, Tensor], Tensor]
Conditions = Mapping[str, Variant]

_OWN_COLUMN = ("kl", "custom")


@contextmanager
def open_local(
    asked: LocalModel, spec: TaskSpec, scoring: Scoring, output: Output
) -> Iterator["LocalEvaluator"]:
    """For a block in which the run's interventions are in force."""
    model = _loaded(asked, output.dry_run)
    require_exact_cache(model.network)
    # An object may have been changed in any way. Names and text can run only our code.
    given = [asked.source, scoring.function, *asked.interventions, *chain(*asked.alternatives)]
    is_ours = all(isinstance(each, str | os.PathLike | None) for each in given)
    is_ours = is_ours and not (model.runs_others_code or model.is_hooked)
    with ExitStack() as stack:
        stack.enter_context(model.intervene(*map(as_intervention, asked.interventions)))
        if scoring.needs_sites and model.press is not None:
            raise no_sites("this experiment")
        subject = _subject(model, asked.alternatives, spec)
        fields = task_fields(spec, subject, model.cfg.d_model, output)
        if (task := fields["task"]).length > model.cfg.n_ctx:
            raise InterpError(
                f"prompts of {task.length} tokens are too long: "
                f"{model.cfg.name} takes at most {model.cfg.n_ctx}"
            )
        question = task.first_prompt()[1] if model.scheme else None
        how = Pass(question, progress=output.progress, left={})
        budget = Budget.of(model, asked.memory, how)
        if scoring.judged and not output.dry_run:
            budget.require_one_prompt(task.length)
        if scoring.judged:
            budget.base = replace(how, whole=needs_whole_passes(budget, task))
        if scoring.judged != "reply" and model.has_weights:
            fields["task"] = as_the_model_spells(task, budget)
        stack.enter_context(model.intervene(*[Quantise()] * asked.quantise))
        budget.base = replace(budget.base, shared=SharedPasts(model, budget.stems(task.length)))
        yield LocalEvaluator(
            **fields,
            scoring=scoring,
            rounding=None if is_ours else max(ROUNDING, 16 * torch.finfo(model.dtype).eps),
            grid=described.finest_grid(model, task),
            budget=budget,
            notes=schemes.scheme_notes(model, fields["task"], scoring.judged),
            digest=cache(model.weights_digest),
        )


def needs_whole_passes(budget: Budget, task: Task) -> bool:
    """Try any of a user's classes that take part on the task's first prompt."""
    return budget.model.has_weights and check_before_use(
        budget.model, lambda: torch.tensor([task.first_prompt()[0]]), budget.how
    )


def _subject(model: HookedModel, alternatives: Sequence[Sequence[Any]], spec: TaskSpec) -> Subject:
    """One set of prompts must have whole cycles of the chunks of every alternative."""
    subject, chunks = described.subject_of(model), set()
    for each in alternatives:
        with model.intervene(*map(as_intervention, each)):
            own = described.subject_of(model)
        # A press's grid may be long. With a modulus that cannot show it, its row says so.
        is_unseen = own.pressed and spec.suite.get("modulus", 0) % own.chunk
        chunks.add(1 if is_unseen else own.chunk)
        subject = replace(subject, pressed=subject.pressed or own.pressed)
    if not (chunks := chunks - {0}):
        return subject
    cycle, sizes = math.lcm(*chunks), ", ".join(map(str, sorted(chunks)))
    if cycle > MAX_MODULUS:
        raise InterpError(
            f"chunks of {sizes} tokens have {cycle:,} phases together, and the limit is "
            f"{MAX_MODULUS}: compare fewer sizes at a time"
        )
    if spec.suite.get("modulus", 0) % cycle:
        raise InterpError(
            f"the phases of chunks of {sizes} tokens need a {spelled('modulus')} that is a "
            f"multiple of {cycle}"
        )
    card = {**subject.card, "modulus": cycle} if cycle > 1 else subject.card
    return replace(subject, card=card, chunk=cycle, stride=cycle * (cycle > 1))


def subject_of(asked: LocalModel) -> Subject:
    """Under its interventions. No weights are read."""
    with _loaded(asked, estimate=True).intervene(*map(as_intervention, asked.interventions)) as x:
        return described.subject_of(x)


def _loaded(asked: LocalModel, estimate: bool) -> HookedModel:
    if asked.is_named:
        return open_model(asked.source, **asked.placement, estimate=estimate)
    if isinstance(asked.source, ReplyFunction):
        raise InterpError(
            "a function gives replies but no weights or activations, and this needs them: load "
            "the model itself, or use measure, audit, filler or compare"
        )
    if not isinstance(asked.source, HookedModel):
        kind = type(asked.source).__name__
        raise InterpError(f"the model is a {kind}: give it to interp.wrap first")
    if asked.placement:
        raise InterpError(f"{' and '.join(asked.placement)}: only for a model given by name")
    return asked.source


@dataclass(frozen=True, kw_only=True)
class LocalEvaluator(Evaluator):
    """``digest`` gives that of the weights in memory. ``notes`` are about its scheme."""

    budget: Budget
    notes: Sequence[str]
    digest: Callable[[], str]

    @property
    def model(self) -> HookedModel:
        return self.budget.model

    def heads(self, unit: Unit | None) -> HeadLayout:
        return replace(self.model.heads, unit=unit or self.model.cfg.unit)

    @contextmanager
    def under(
        self, *interventions: Intervention, whole: bool = False
    ) -> Iterator["LocalEvaluator"]:
        """For a block, the same prompts with these in force too. ``whole`` is as for a ``Pass``."""
        with self.model.intervene(*interventions) as model:
            question = self.task.first_prompt()[1] if model.scheme else None
            how = replace(
                self.budget.base, question=question, whole=whole or self.budget.base.whole
            )
            budget = replace(self.budget, base=how)
            budget.base = replace(how, shared=SharedPasts(model, budget.stems(self.task.length)))
            yield replace(self, budget=budget)

    def how(self, prompts: Prompts) -> Pass:
        """The arguments of a pass over one batch."""
        question, blank = int(prompts.question[0]), int(prompts.blank[0])
        return replace(
            self.budget.how, question=question, blank=blank, stem=int(prompts.stem.min())
        )

    def passes(self, layers: Sequence[int], reach: int | None) -> float:
        """The work of a sweep whose edits start at these layers, in clean passes."""
        return sweep_passes(self.model, layers, reach, self.task.length, self.budget.how)

    # Prompts

    def batches(
        self,
        examples: range,
        split: Split = "evaluation",
        watched: bool = False,
        forks: bool = False,
    ) -> Iterator[Prompts]:
        """The prompts of these examples, in batches of even size that fit the budget.

        ``watched`` says that hooks will see whole prompts, and not only a few positions. ``forks``
        says that every pass can go on from a stem. Under a moving grid a batch comes once for each
        offset.
        """
        for numbers in spans(examples, self.shard_size * self.shards_at_once, self.links):
            yield from self.batches_of(numbers, split, watched, forks)

    def batches_of(
        self,
        numbers: Sequence[int],
        split: Split = "evaluation",
        watched: bool = False,
        forks: bool = False,
    ) -> Iterator[Prompts]:
        """``batches`` of a few examples, whose prompts are all made at once."""
        task = self.task
        groups = (task.fixed_texts if self.moves_grid else task.groups)(numbers, split)
        if self.budget.joins_examples or self.moves_grid:
            groups = joined(groups)
        for prompts in by_stem(groups, task.haystack):
            _, length, stem = _shape(prompts)
            count = -(-len(prompts) // self.budget.batch(length, watched, stem * forks))
            for i in range(count):
                batch = prompts[i * len(prompts) // count : (i + 1) * len(prompts) // count]
                for offset in self.offsets:
                    yield replace(batch, offset=np.full(len(batch), offset))

    def sharing(
        self, examples: range, split: Split = "evaluation", watched: bool = False
    ) -> Iterator[list[Prompts]]:
        """The ``batches`` of sweeps, in groups that can share their passes."""
        return self.budget.sharing(self.batches(examples, split, watched, True), _shape, watched)

    @property
    def shards_at_once(self) -> int:
        return self.budget.shards_at_once(self.shard_size * self.task.modulus, self.task.length)

    # Passes

    def observe(
        self, prompts: Prompts, sites: Sequence[str], positions: slice, given: int = 0
    ) -> dict[str, Tensor]:
        """The sites at these positions, with the answer's first ``given`` tokens fed in."""
        return self.observe_together([prompts], sites, positions, given)[0]

    def observe_together(
        self, group: Sequence[Prompts], sites: Sequence[str], positions: slice, given: int = 0
    ) -> list[dict[str, Tensor]]:
        """``observe`` for each batch of a group from ``sharing``."""

        def job(prompts: Prompts) -> Passes[dict[str, Tensor]]:
            tokens = _answered(prompts, prompts.answers[:, 0, :given])
            return observing(self.model, tokens, sites, positions, given, self.how(prompts))

        return self._together(group[0], [*map(job, group)])

    def score(
        self, prompts: Prompts, conditions: Conditions, prefill: Past | None = None
    ) -> pd.DataFrame:
        """A row for each prompt under each condition. ``prefill`` is as for ``sweep``."""
        job = self._scoring(prompts, conditions, self.budget.variant_elements, prefill)
        return self._together(prompts, [job])[0]

    def score_together(self, group: Sequence[tuple[Prompts, Conditions]]) -> list[pd.DataFrame]:
        """``score`` for each batch of a group from ``sharing``."""
        elements = self.budget.variant_elements // len(group)
        return self._together(group[0][0], [self._scoring(*each, elements) for each in group])

    def rows(self, conditions: Conditions, examples: range) -> Iterator[pd.DataFrame]:
        for group in self.sharing(examples):
            yield from self.score_together([(prompts, conditions) for prompts in group])

    def reader(self, prompts: Prompts, prefill: Past | None = None) -> Reader:
        return self._together(prompts, [self._reading(prompts, prefill)])[0]

    def rows_of(self, prompts: Prompts, conditions: Sequence[str], read: Tensor) -> pd.DataFrame:
        """From what a ``reader`` gave."""
        rows = plain_rows(self.model, prompts, self.task, list(conditions), read, self._column)
        return rows.assign(**self.budget.left)

    def recall(self, examples: range, copies: int) -> Iterator[pd.DataFrame]:
        if copies == 1:
            return self.rows({CLEAN: ()}, examples)

        def averaged(prompts: Prompts) -> pd.DataFrame:
            moved = (self.task.moved_on(prompts.tokens, k) for k in range(copies))
            each = (self.model(x, last=1, how=self.how(prompts))[:, 0] for x in moved)
            logits = reduce(torch.logaddexp, (x.log_softmax(dim=1) for x in each))[None, :, None]
            return self.rows_of(
                prompts, [CLEAN], self.reader(prompts)(prompts.gold[:, None], logits)
            )

        return map(averaged, self.batches(examples, forks=True))

    def ask(self, queries: Sequence[Query], max_tokens: int) -> list[Reply]:
        return reply_to(queries, max_tokens, self.budget, self.task.modulus)

    def with_backends(self, rows: pd.DataFrame, replies: Sequence[Reply]) -> pd.DataFrame:
        """A reply's text hides most changes of a model, and a rerun must see them."""
        top = [round(max(x.logprobs.values(), default=0), 6) for x in replies]
        left = {name: [x.left[name] for x in replies] for name in replies[0].left}
        return rows.assign(top_logprob=top, **left)

    @torch.no_grad()
    def _together(self, first: Prompts, jobs: Sequence[Passes[Outcome]]) -> list[Outcome]:
        """Jobs that share their passes share their grid too."""
        with on_grid(self.model, first.offset[0]):
            return together(self.model, jobs)

    def _scoring(
        self, prompts: Prompts, conditions: Conditions, elements: int, prefill: Past | None = None
    ) -> Passes[pd.DataFrame]:
        variants, how, reads = list(conditions.values()), self.how(prompts), []
        reader = yield from self._reading(prompts, prefill)
        is_whole = self.scores == "whole answer"
        for answer in (prompts.answers if is_whole else prompts.answers[:, :1, :1]).swapaxes(0, 1):
            answer = answer[:, (answer >= 0).any(axis=0)]
            tokens, given = _answered(prompts, answer[:, :-1]), answer.shape[1] - 1
            read = partial(reader, answer)
            job = sweeping(self.model, tokens, given, variants, read, elements, prefill, how)
            reads.append((yield from job))
        best = best_answer(reads)
        rows = self.rows_of(prompts, list(conditions), best)
        if (limit := self.task.reply_tokens) > 1 and self.model.tokenizer is not None:
            pairs = zip(variants, rows.predicted.to_numpy().reshape(len(variants), -1), strict=True)
            judged = [judge_replies(self.model, prompts, *pair, limit, how) for pair in pairs]
            rows["correct"] = np.concatenate(judged).astype(np.int64)
        if not is_whole:
            return rows
        each = np.tile(range(len(prompts)), len(conditions))
        answer = (prompts.answers[:, 0] >= 0).sum(axis=1)
        wrong = best[..., 4].flatten().numpy()
        return self.with_grid(rows, prompts.offset[each], prompts.value[each], answer[each], wrong)

    def _reading(self, prompts: Prompts, prefill: Past | None) -> Passes[Reader]:
        metric: Callable[[Tensor], Tensor]
        if (function := self.scoring.function) is not None:
            metric = partial(own_metric, function, PromptSet.of([prompts], self.task.modulus))
        elif self.scoring.metric == "kl":
            tokens, how = torch.from_numpy(prompts.tokens), self.how(prompts)
            clean = yield from sweeping(self.model, tokens, 0, [()], prefill=prefill, how=how)
            metric = partial(kl_from, clean[0, :, 0])
        else:
            return partial(with_margin if self.scoring.margins else answer_outcomes, prompts)

        def read(answer: np.ndarray, logits: Tensor) -> Tensor:
            more = metric(logits[:, :, 0]).cpu()[..., None]
            return torch.cat([answer_outcomes(prompts, answer, logits), more], dim=2)

        return read

    @property
    def _column(self) -> str:
        if (metric := self.scoring.metric) in _OWN_COLUMN:
            return UNITS[metric].column
        return "margin" * self.scoring.margins

    # What a job is made of

    @torch.no_grad()
    def _computed(self, rows: Rows, examples: range) -> list[pd.DataFrame]:
        """An accelerator that runs out of memory says so, and gets smaller batches."""
        while True:
            if (shared := self.budget.base.shared) is not None:
                shared.clear()  # The last ones stay, for the sample.
            try:
                return list(rows(examples))
            except torch.OutOfMemoryError:
                self.budget.halve(self.task.length)
            torch.cuda.empty_cache()

    def _cost(
        self, rows: Callable[[range], object], effort: Effort, shards: Sequence[range]
    ) -> Cost:
        own, long_passes = self._unshared([number for shard in shards for number in shard])
        passes, setup = effort.passes - effort.forking * (1 - own), effort.setup * own
        if self.moves_grid:  # The phases share the dense pass, and only the rest is run for each.
            dense = own / self.task.modulus
            rest = 0.0
            if self.model.scheme is not None:
                rest = schemes.share_after_cut(self.model, self.task, self.scoring.judged)
            passes = effort.passes - 1 + dense + rest * effort.conditions
            setup = effort.setup * (dense + rest)
        effort = effort._replace(passes=passes, setup=math.ceil(setup))
        cost = forecast(None if long_passes else rows, effort, shards, self.task, self.budget)
        return replace(cost, long_passes=long_passes)

    def _unshared(self, examples: Sequence[int]) -> tuple[float, int | None]:
        """The share of these prompts' tokens that is run, and how many stems that takes."""
        if not self.haystacks or self.model.runs_whole(self.budget.base):
            return 1, None
        sizes = Counter(self.haystacks[number] for number in examples)
        if not (shared := [first for first, size in sizes.items() if size > 1]):
            return 1, None
        prompts = next(iter(self.task.groups(shared[:1])))
        if not (stem := prompts.stem.min() / prompts.tokens.shape[1]):
            return 1, None
        shifts = 1 if self.moves_grid else self.task.modulus
        return float(1 - stem * (1 - len(sizes) / len(examples))), len(shared) * shifts

    def _sample(self, rows: pd.DataFrame) -> Sample:
        sample = super()._sample(rows)
        return replayed(sample, rows, self) if self.output.is_kept else sample

    def _notes(self) -> list[str]:
        return [*super()._notes(), *self.notes]

    def _about_model(self) -> tuple[dict[str, Any], dict[str, Any]]:
        identity = described.identity_of(self.model, self._weights())
        metric = self.scoring.metric
        identity["settings"] = {"scored": metric} if metric in _OWN_COLUMN else {}
        return identity, described.manifest_of(self.model, self.task, self.grid)

    def _weights(self) -> str:
        """A checkpoint's own digest if its weights are as they were loaded, so that a run may go
        on in another mode. A folder that has the digest of these weights in memory keeps that."""
        saved = self.saved and self.saved.identity.model.get("weights")
        if self.output.dry_run and not saved:
            return ""
        of_files = self.model.checkpoint_digests.get(self.digest())
        return self.digest() if of_files is None or saved == self.digest() else of_files()


def _shape(prompts: Prompts) -> tuple[int, int, int]:
    """With the length of their stem, if they really share it."""
    stem = prompts.tokens[:, : prompts.stem.min()]
    return len(prompts), prompts.tokens.shape[1], stem.shape[1] * bool((stem == stem[0]).all())


def _answered(prompts: Prompts, answer: np.ndarray) -> Tensor:
    return torch.from_numpy(np.hstack([prompts.tokens, answer.clip(min=0)]))
