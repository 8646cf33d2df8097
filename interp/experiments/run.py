"""What every experiment does: settle the model and task, then fill shards with rows."""

import json
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
import torch

from interp.errors import InterpError
from interp.experiments.environment import library_versions
from interp.experiments.sample import take_sample, with_answers
from interp.files import PathLike
from interp.hooks.interventions import Quantise
from interp.hooks.model import HookedModel
from interp.limits import MAX_MODULUS, MAX_ROWS
from interp.loading import load
from interp.options import Options, RunOptions
from interp.results.base import Result
from interp.results.manifest import Identity, LayerGeometry, Manifest
from interp.tasks import long
from interp.tasks.prompts import Prompts, Split, Task
from interp.tasks.suites import build_suite
from interp.tasks.tokenizer import Tokenizer

Model = HookedModel | PathLike | None
Kind = TypeVar("Kind", bound=Result)

_SMALL_MODEL = 10_000_000
# Tokens times model width.
_BATCH_ELEMENTS = 1 << 19
_SHARD_ELEMENTS = 1 << 22
_LARGEST_SHARD = 32


class Run:
    """A model, a task and the shared options, with every default filled in."""

    def __init__(self, model: Model, options: Options) -> None:
        self.options = RunOptions.of(options)
        placement = self.options.model_dump(include={"device", "offload"}, exclude_none=True)
        if not isinstance(model, HookedModel):
            model = load(model, **placement)
        elif placement:
            raise InterpError(f"{' and '.join(placement)}: only for a model given by name")
        self.model = model

        strides = (layer.stride for layer in model.geometry if 1 < layer.stride <= MAX_MODULUS)
        card = {**model.cfg.suite, "modulus": min(strides, default=8)}
        self.task: Task = build_suite(
            model.tokenizer, model.cfg.d_vocab, card, **self.options.suite()
        )
        if self.task.length > model.cfg.n_ctx:
            raise InterpError(
                f"prompts of {self.task.length} tokens are too long: "
                f"{model.cfg.name} takes at most {model.cfg.n_ctx}"
            )
        small = sum(p.numel() for p in model.network.parameters()) <= _SMALL_MODEL
        usual = long.EXAMPLES if self.options.task == "128k" else 100 if small else 32
        self.examples = self.options.examples or usual

    def batches(self, examples: range, split: Split = "evaluation") -> Iterator[Prompts]:
        """The prompts of these examples, in batches of even size that fit in memory."""
        budget = _BATCH_ELEMENTS * (1 if self.model.device.type == "cpu" else 16)
        size = max(1, budget // (self.model.cfg.d_model * self.task.length))
        for at in range(examples.start, examples.stop, self._shard_size):
            prompts = self.task.prompts(range(at, min(at + self._shard_size, examples.stop)), split)
            count = -(-len(prompts) // size)
            for i in range(count):
                yield prompts[i * len(prompts) // count : (i + 1) * len(prompts) // count]

    def execute(
        self,
        kind: type[Kind],
        conditions: Sequence[str],
        score: Callable[[range], Iterator[pd.DataFrame]],
        settings: Mapping[str, Any] | None = None,
    ) -> Kind:
        """Run ``score`` on each shard's examples, or read the shard if it is already saved."""
        if (count := len(conditions) * self.examples * self.task.modulus) > MAX_ROWS:
            raise InterpError(
                f"this run would make {count:,} rows, and the limit is {MAX_ROWS:,}: "
                "lower --examples, or split it"
            )

        def compute(examples: range) -> pd.DataFrame:
            return pd.concat(score(examples), ignore_index=True)

        with self.in_force():
            manifest = self._manifest(kind, conditions, settings or {})
            result = kind.compute(manifest, compute, self.options.out, self.options.progress)
        self._name_answers(result)
        return result

    @contextmanager
    def in_force(self) -> Iterator[None]:
        """What every pass of the run is under."""
        with torch.no_grad(), self.model.intervene(*[Quantise()] * self.options.quantise):
            yield

    @property
    def _shard_size(self) -> int:
        example = self.model.cfg.d_model * self.task.length * self.task.modulus
        return max(1, min(_LARGEST_SHARD, _SHARD_ELEMENTS // example))

    def _manifest(
        self, kind: type[Result], conditions: Sequence[str], settings: Mapping[str, Any]
    ) -> Manifest:
        model = self.model
        interventions = [intervention.describe() for intervention in model.interventions]
        if model.is_hooked:
            # Nothing says what a plain hook does, so such a run is never taken for another.
            interventions.append(f"plain hooks (run {uuid.uuid4().hex[:8]})")
        config = json.loads(json.dumps(dict(model.cfg.settings), default=str))
        identity = Identity(
            experiment=kind.experiment,
            layout=kind.layout,
            model={"weights": model.weights_digest(), "config": config},
            task=dict(self.task.describe()),
            conditions=tuple(conditions),
            settings=dict(settings),
            interventions=tuple(interventions),
            shard_size=self._shard_size,
        )
        return Manifest(
            identity=identity,
            examples=self.examples,
            metric=self.options.metric,
            model_name=model.cfg.name,
            boundaries=self._boundaries(),
            environment={"device": str(model.device), **library_versions()},
            queries_per_kv=model.cfg.n_heads // model.cfg.n_kv_heads,
            geometry=tuple(
                LayerGeometry(**{name: getattr(layer, name) for name in LayerGeometry.model_fields})
                for layer in model.geometry
            ),
            # Rows of channels belong to no one prompt.
            sample=take_sample(self.task, self.examples, self._tokenizer)
            if kind.layout == "prompts"
            else None,
        )

    @property
    def _tokenizer(self) -> Tokenizer | None:
        """Prompts of raw ids are not text, even if the model has a tokenizer."""
        return None if self.options.task == "ids" else self.model.tokenizer

    def _name_answers(self, result: Result) -> None:
        """Which tokens the model answers with is known only once the rows are."""
        if (before := result.manifest.sample) is None:
            return
        if (sample := with_answers(before, result.rows, self._tokenizer)) != before:
            result.manifest = result.manifest.model_copy(update={"sample": sample})
            if self.options.out is not None:
                result.manifest.write(Path(self.options.out).expanduser())

    def _boundaries(self) -> tuple[int, ...]:
        """The phases at which every layer of the smallest stride ends a window with no overlap."""
        pooling = [layer for layer in self.model.geometry if layer.stride > 1]
        stride = min((layer.stride for layer in pooling), default=0)
        finest = {(layer.window, layer.offset) for layer in pooling if layer.stride == stride}
        if len(finest) != 1 or self.task.modulus % stride:
            return ()
        window, offset = finest.pop()
        return (
            () if window > stride else tuple(range(stride - 1 - offset, self.task.modulus, stride))
        )
