"""A local model as a scorer, with its sites."""

import json
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from itertools import groupby

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from interp.checkpoints.contents import require_exact_cache
from interp.common.advice import spelled
from interp.common.limits import MAX_MODULUS
from interp.common.units import UNITS
from interp.errors import InterpError
from interp.hooks.analyses.checks import check_before_use
from interp.hooks.edits.interventions import Quantise
from interp.hooks.engine.dense import DensePasses
from interp.hooks.engine.passes import Passes, alone, together
from interp.hooks.engine.sweep import sweeping
from interp.hooks.engine.variants import Variant
from interp.hooks.model.hooked import HookedModel
from interp.kernels.geometry import Geometry
from interp.kernels.past import Past
from interp.loading import open_model
from interp.options.shared import RunOptions, ServerOptions
from interp.options.tasks import Subject
from interp.results.agreement import ROUNDING
from interp.results.base import CLEAN
from interp.results.manifest import LayerGeometry, Manifest, Sample
from interp.runner.boundaries import boundary_phases
from interp.runner.budget import Budget
from interp.runner.cost import Cost
from interp.runner.environment import library_versions
from interp.runner.forecast import forecast
from interp.runner.interventions import as_intervention
from interp.runner.job import Job
from interp.runner.kept import cache_per_token
from interp.runner.metrics import kl_from, own_metric
from interp.runner.prompt_set import PromptSet
from interp.runner.replies import reply_to
from interp.runner.sample import Sampler
from interp.runner.schemes import kept_chunks, scheme_notes, share_after_cut
from interp.runner.scoring import (
    answer_outcomes,
    averaged_logits,
    best_answer,
    judged_rows,
    plain_rows,
)
from interp.runner.spelling import as_the_model_spells
from interp.runner.task_scorer import TaskScorer
from interp.tasks.prompts import Prompts, Split, joined
from interp.tasks.queries import Query, Reply

# From an answer and its logits to ``answer_outcomes``, and any metric beyond those.
Reader = Callable[[np.ndarray, Tensor], Tensor]

_SMALL_MODEL = 10_000_000


class LocalScorer(TaskScorer):
    whole_answers = True

    def __init__(self, options: RunOptions, checked: bool = True) -> None:
        model, self._checked = options.model, checked
        own = type(options).advertised().items()
        options.refuse(
            (name for name, title in own if title == ServerOptions.title),
            "goes with a model that is a server's URL",
        )
        placement = options.placement()
        if not isinstance(model, HookedModel | str | os.PathLike | None):
            raise InterpError(
                f"the model is a {type(model).__name__}: give it to interp.wrap first"
            )
        if not isinstance(model, HookedModel):
            model = open_model(model, **placement, estimate=options.dry_run)
        elif placement:
            raise InterpError(f"{' and '.join(placement)}: only for a model given by name")
        self.model = model
        # An object may have been changed in any way. Names and text can run only our code.
        objects = [options.metric_function, *options.interventions, options.model]
        is_ours = all(isinstance(x, str | os.PathLike | None) for x in objects)
        if model.runs_others_code or model.is_hooked or not is_ours:
            self.rounding = max(ROUNDING, 16 * torch.finfo(model.dtype).eps)
        with ExitStack() as stack:
            stack.enter_context(model.intervene(*map(as_intervention, options.interventions)))
            stack.callback(setattr, model, "question_tokens", model.question_tokens)
            stack.callback(setattr, model, "blank_tokens", model.blank_tokens)
            stack.callback(setattr, model, "whole_passes", model.whole_passes)
            self._prepare(options)
            self._in_force = stack.pop_all()

    def _prepare(self, options: RunOptions) -> None:
        model, cfg = self.model, self.model.cfg
        require_exact_cache(model.network)
        self._geometry, self._dense_passes = model.geometry, DensePasses(model)
        if (chunk := max(x.stride for x in model.geometry) if model.scheme else 0) > MAX_MODULUS:
            raise InterpError(f"a chunk has {chunk} phases, and the limit is {MAX_MODULUS}")
        stride = min((x.stride for x in model.geometry if 1 < x.stride <= MAX_MODULUS), default=0)
        card = {**cfg.suite, "modulus": stride or 8}
        small = sum(shape.numel() for shape in model.parameter_shapes().values()) <= _SMALL_MODEL
        local = max(
            (layer.raw_reach or 0 for layer in model.geometry if layer.compressed), default=0
        )
        examples = 100 if small else 32
        subject = Subject(
            cfg.name, model.tokenizer, cfg.d_vocab, card, examples, local, chunk, stride
        )
        super().__init__(options, subject)
        if self.task.length > cfg.n_ctx:
            raise InterpError(
                f"prompts of {self.task.length} tokens are too long: "
                f"{cfg.name} takes at most {cfg.n_ctx}"
            )
        self.budget = Budget.of(model, options.memory)
        self.shard_size = self._shard_size(cfg.d_model)
        prompts = self.shard_size * self.task.modulus
        self.shards_at_once = self.budget.shards_at_once(prompts, self.task.length)
        lacks_weights = options.dry_run and any(x.is_meta for x in model.network.parameters())
        if self._checked and not lacks_weights:
            if self.rounding is not None and not options.dry_run:
                self.budget.require_one_prompt(self.task.length)
            check_before_use(model, self._first_prompts)
        if options.judged != "reply" and not lacks_weights:
            self.task = as_the_model_spells(self.task, self.budget)
        self._scheme_notes = scheme_notes(model, self.task, options.judged)

    def _first_prompts(self) -> Tensor:
        tokens, question = self.task.first_prompt()
        self.place(question, 0)
        return torch.tensor([tokens])

    def close(self) -> None:
        self._in_force.close()

    def batches(
        self, examples: range, split: Split = "evaluation", watched: bool = False
    ) -> Iterator[Prompts]:
        """The prompts of these examples, in batches of even size that fit the budget.

        ``watched`` says that hooks will see whole prompts, and not only a few positions. Under a
        moving grid a batch comes once for each offset. The model is placed for the latest batch.
        """
        task, step = self.task, self.shard_size * self.shards_at_once
        for at in range(examples.start, examples.stop, step):
            numbers = range(at, min(at + step, examples.stop))
            groups = (task.fixed_texts if self.moves_grid else task.groups)(numbers, split)
            for prompts in (
                joined(groups) if self.budget.joins_examples or self.moves_grid else groups
            ):
                count = -(-len(prompts) // self.budget.batch(prompts.tokens.shape[1], watched))
                for i in range(count):
                    batch = prompts[i * len(prompts) // count : (i + 1) * len(prompts) // count]
                    for offset in self.offsets:
                        self.place(batch.question[0], offset, batch.blank[0])
                        yield replace(batch, offset=np.full(len(batch), offset))

    def place(self, question: int, offset: int, blank: int = 0) -> None:
        """Put a scheme's cut and grid where a batch needs them, until the next call."""
        if self.model.scheme is not None:
            self.model.question_tokens, self.model.blank_tokens = int(question), int(blank)
            self.model.geometry = tuple(layer.moved(int(offset)) for layer in self._geometry)

    def sharing(
        self, examples: range, split: Split = "evaluation", watched: bool = False
    ) -> Iterator[list[Prompts]]:
        """The ``batches``, in groups that can share their passes."""
        batches = self.batches(examples, split, watched)
        return self.budget.sharing(batches, lambda prompts: prompts.tokens.shape, watched)

    def score(
        self, prompts: Prompts, conditions: Mapping[str, Variant], prefill: Past | None = None
    ) -> pd.DataFrame:
        """A row for each prompt under each condition. ``prefill`` is as for ``sweep``."""
        elements = self.budget.variant_elements
        return alone(self.model, self._scoring(prompts, conditions, elements, prefill))

    def score_together(
        self, group: Sequence[tuple[Prompts, Mapping[str, Variant]]]
    ) -> list[pd.DataFrame]:
        """``score`` for each batch of a group from ``sharing``."""
        if len(group) == 1:
            return [self.score(*group[0])]
        elements = self.budget.variant_elements // len(group)
        return together(self.model, [self._scoring(*each, elements) for each in group])

    def _scoring(
        self,
        prompts: Prompts,
        conditions: Mapping[str, Variant],
        elements: int,
        prefill: Past | None = None,
    ) -> Passes[pd.DataFrame]:
        self.place(prompts.question[0], prompts.offset[0], prompts.blank[0])
        variants, reads = list(conditions.values()), []
        reader = yield from self._reading(prompts, prefill)
        answers = prompts.answers if self.whole_answers else prompts.answers[:, :1, :1]
        for answer in answers.swapaxes(0, 1):
            answer = answer[:, (answer >= 0).any(axis=0)]
            tokens = torch.from_numpy(np.hstack([prompts.tokens, answer[:, :-1].clip(min=0)]))
            given, read = answer.shape[1] - 1, partial(reader, answer)
            job = sweeping(self.model, tokens, given, variants, read, elements, prefill)
            reads.append((yield from job))
        best = best_answer(reads)
        rows = judged_rows(self.model, prompts, self.task, conditions, best, self._column)
        if not self.whole_answers:
            return rows
        each = np.tile(range(len(prompts)), len(conditions))
        answer = (prompts.answers[:, 0] >= 0).sum(axis=1)
        wrong = best[..., 4].flatten().numpy()
        return self.with_grid(rows, prompts.offset[each], prompts.value[each], answer[each], wrong)

    def reader(self, prompts: Prompts, prefill: Past | None = None) -> Reader:
        return alone(self.model, self._reading(prompts, prefill))

    def _reading(self, prompts: Prompts, prefill: Past | None) -> Passes[Reader]:
        metric: Callable[[Tensor], Tensor]
        if (function := self.options.metric_function) is not None:
            metric = partial(own_metric, function, PromptSet.of([prompts], self.task.modulus))
        elif self.options.metric == "kl":
            tokens = torch.from_numpy(prompts.tokens)
            clean = yield from sweeping(self.model, tokens, 0, [()], prefill=prefill)
            metric = partial(kl_from, clean[0, :, 0])
        else:
            return partial(answer_outcomes, prompts)

        def read(answer: np.ndarray, logits: Tensor) -> Tensor:
            more = metric(logits[:, :, 0]).cpu()[..., None]
            return torch.cat([answer_outcomes(prompts, answer, logits), more], dim=2)

        return read

    def rows_of(self, prompts: Prompts, conditions: Sequence[str], read: Tensor) -> pd.DataFrame:
        """From what a ``reader`` gave for the answers' first tokens."""
        return plain_rows(self.model, prompts, self.task, list(conditions), read, self._column)

    @property
    def _column(self) -> str:
        metric = self.options.metric
        return UNITS[metric].column if metric in ("kl", "custom") else ""

    def rows(self, conditions: Mapping[str, Variant], examples: range) -> Iterator[pd.DataFrame]:
        for group in self.sharing(examples):
            yield from self.score_together([(prompts, conditions) for prompts in group])

    def recall(self, examples: range, copies: int) -> Iterator[pd.DataFrame]:
        if copies == 1:
            return self.rows({CLEAN: ()}, examples)

        def averaged(prompts: Prompts) -> pd.DataFrame:
            logits = averaged_logits(self.model, prompts, self.task, copies)[None, :, None]
            return self.rows_of(
                prompts, [CLEAN], self.reader(prompts)(prompts.gold[:, None], logits)
            )

        return map(averaged, self.batches(examples))

    def ask(self, queries: Sequence[Query], max_tokens: int) -> list[Reply]:
        if self.model.scheme is None:
            return reply_to(queries, max_tokens, self.budget)
        replies = []
        for place, alike in groupby(queries, key=lambda query: (query.question, query.offset)):
            self.place(*place)
            replies += reply_to(list(alike), max_tokens, self.budget)
        return replies

    def sample(self, rows: pd.DataFrame) -> Sample:
        def kept(prompt: Prompts) -> np.ndarray:
            self.place(prompt.question[0], prompt.offset[0], prompt.blank[0])
            return kept_chunks(self.model, prompt)

        with self.inference_context():
            return Sampler(self, kept if self.model.scheme else None).sample(rows)

    def connect(self) -> None:
        """In a rehearsal, the budget is what the weights would leave."""
        budget, planned = self.budget, getattr(self.model.network, "planned_free", None)
        if planned is not None and planned > 0 and self.options.memory is None:
            budget = Budget.within(self.model, planned)
        budget.require_one_prompt(self.task.length)

    def compute(self, job: Job, examples: range) -> pd.DataFrame:
        """An accelerator that runs out of memory says so, and gets smaller batches."""
        while True:
            self._dense_passes = DensePasses(self.model)  # The last ones stay, for the sample.
            try:
                with self.inference_context():
                    return job.table(list(job.rows(examples)))
            except torch.OutOfMemoryError:
                if not self.budget.halve(self.task.length):
                    raise InterpError(
                        f"{self.model.device} ran out of memory on a single prompt of "
                        f"{self.task.length:,} tokens: lower {spelled('length')}, or use "
                        f"{spelled('device', 'auto')}"
                    ) from None
            torch.cuda.empty_cache()

    def cost(self, job: Job, shards: Sequence[range]) -> Cost:
        if self.moves_grid:  # The phases share the dense pass, and only the rest is run for each.
            dense = 1 / self.task.modulus
            rest = share_after_cut(self.model, self.task, self.options.judged)
            passes = job.passes - 1 + dense + rest * len(job.conditions)
            job = replace(job, passes=passes, setup=math.ceil(job.setup * (dense + rest)))
        return forecast(job, shards, self.task, self.budget, self.compute)

    @contextmanager
    def inference_context(self) -> Iterator[None]:
        """Disable gradients, apply the budget and, if asked, quantise the KV cache."""
        model = self.model
        before = model.progress, model.dense_passes
        model.progress = self.options.progress
        quantise = [Quantise()] if self.options.quantise else []
        try:
            with torch.no_grad(), self.budget.applied(), model.intervene(*quantise):
                if model.scheme is not None:
                    model.dense_passes = self._dense_passes.resumed()
                yield
        finally:
            model.progress, model.dense_passes = before

    def _notes(self) -> list[str]:
        return super()._notes() + self._scheme_notes

    def manifest(self, job: Job) -> Manifest:
        model = self.model
        with self.inference_context():
            interventions = [intervention.describe() for intervention in model.interventions]
        if model.is_hooked:
            interventions.append("plain hooks")
        if self._column:
            job = replace(job, settings={**job.settings, "scored": self.options.metric})
        config = json.loads(json.dumps(dict(model.cfg.settings), default=str))
        identity = {
            "model": {"weights": self._weights, "config": config},
            "interventions": tuple(interventions),
            "shard_size": self.shard_size,
        }
        environment = {"device": str(model.device), "weights": model.cfg.weights}
        environment |= {"kernels": model.cfg.kernels}
        if model.twins():
            environment |= library_versions("triton")
        return self._manifest(
            job,
            identity,
            boundaries=boundary_phases(self.grid, self.task),
            environment=environment,
            queries_per_kv=model.cfg.n_heads // model.cfg.n_kv_heads,
            cache_per_token=cache_per_token(model, self.task),
            geometry=tuple(
                LayerGeometry(**{name: getattr(layer, name) for name in LayerGeometry.model_fields})
                for layer in model.geometry
            ),
        )

    @cached_property
    def _weights(self) -> str:
        """A checkpoint's own digest if its weights are as they were loaded, so that a run may go
        on in another mode. A folder that has another digest of these weights keeps that."""
        model, saved = self.model, self.saved and self.saved.identity.model.get("weights")
        if self.options.dry_run and not saved:
            return ""
        in_memory = model.weights_digest()
        if saved == in_memory:
            return in_memory
        return model.checkpoint_digests.get(in_memory, lambda: in_memory)()

    @cached_property
    def grid(self) -> Geometry | None:
        pooling = [layer for layer in self._geometry if layer.stride > 1]
        stride = min((layer.stride for layer in pooling), default=0)
        finest = {(layer.window, layer.offset) for layer in pooling if layer.stride == stride}
        if len(finest) != 1 or self.task.modulus % stride:
            return None
        window, offset = finest.pop()
        return Geometry(window, stride, offset)
