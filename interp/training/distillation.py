"""What a retrofit is taught on: its base model's own prose, and lists that have to be recalled."""

from functools import cached_property
from itertools import islice

import numpy as np
import torch
from numpy.typing import NDArray

from interp.common.progress import progress_bar
from interp.errors import InterpError
from interp.hooks.model.hooked import HookedModel
from interp.kernels.past import Past
from interp.tasks.lexicon import Reader
from interp.tasks.words import ANIMALS, NAMES, PROSE
from interp.training.recipe import Recipe, Stage

# Between key and value, and after the value. The needle suite's own form, a space and then a new
# line, is left out, and so are its words.
_FORMS = [
    (link, end)
    for link in ("", ":", " =", " is", " -")
    for end in ("", "\n", ",", ";", ".")
    if (link, end) != ("", "\n")
]
_WORDS_OF_A_KIND = 3000
_MOST_SAMPLES = 192
_SAMPLED_AT_ONCE = 64


class DistillationData:
    """Rows of the two kinds in turn."""

    def __init__(self, base: HookedModel, recipe: Recipe, progress: bool) -> None:
        if base.tokenizer is None:
            raise InterpError(f"{base.cfg.name} has no tokenizer, and a retrofit learns from text")
        self.base, self.recipe, self.progress = base, recipe, progress
        reader = Reader(base.tokenizer)
        tested = set(reader.singles([*ANIMALS, *NAMES, *PROSE]))
        kinds = (reader.words_like(pattern) for pattern in ("[a-z]{3,}", "[A-Z][a-z]{2,}"))
        found = (
            list(dict.fromkeys(islice((w for w in kind if w not in tested), _WORDS_OF_A_KIND)))
            for kind in kinds
        )
        self.words = [words for words in found if words]
        if not self.words:
            raise InterpError(f"the tokenizer of {base.cfg.name} has no whole words to recall")
        self.forms = [(reader.inside(link), reader.inside(end)) for link, end in _FORMS]
        self.start = list(reader.start())

    def batch(self, stage: Stage, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Tokens, and no answers: those come from the base model."""
        rows = [
            self._recall(stage.context, rng) if row % 2 == 0 else rng.choice(self._samples)
            for row in range(stage.batch)
        ]
        tokens = np.stack([row[: stage.context] for row in rows])
        return tokens, tokens[:, :0]

    def _recall(self, length: int, rng: np.random.Generator) -> NDArray[np.int64]:
        """A little prose, some records, and then those records over and over in new orders."""
        link, end = self.forms[rng.integers(len(self.forms))]
        count = max(2, int(length * rng.uniform(0.3, 0.5)) // (2 + len(link) + len(end)))
        keys, values = (
            rng.choice(self.words[rng.integers(len(self.words))], count) for _ in range(2)
        )
        records = [[k, *link, v, *end] for k, v in zip(keys, values, strict=True)]
        row = rng.choice(self._samples)[: len(self.start) + rng.integers(1 + length // 8)].tolist()
        while len(row) < length:
            row += [token for i in rng.permutation(count) for token in records[i]]
        return np.array(row)

    @cached_property
    def _samples(self) -> NDArray[np.int64]:
        stages = self.recipe.stages
        count = min(_MOST_SAMPLES, sum(stage.steps * stage.batch for stage in stages))
        openings = np.random.default_rng(self.recipe.seed).choice(self.words[-1], count)
        prompts = torch.tensor([[*self.start, word] for word in openings])
        length = max(stage.context for stage in stages)
        return sample(self.base, prompts, length, self.recipe.seed, self.progress).numpy()


@torch.no_grad()
def sample(
    model: HookedModel, prompts: torch.Tensor, length: int, seed: int, progress: bool
) -> torch.Tensor:
    """Each prompt continued to ``length`` tokens, drawn from the model's whole distribution."""
    generator, rows = torch.Generator().manual_seed(seed), []
    with progress_bar("sample", len(prompts) * length, "tokens", progress) as bar:
        for ids in prompts.split(_SAMPLED_AT_ONCE):
            past = Past()
            while ids.shape[1] < length:
                logits = model.advance(ids[:, past.position :], past, [], keep=1)[:, 0].cpu()
                # The inverse of the cumulative distribution is far quicker than multinomial.
                sums = logits.softmax(dim=1).cumsum(dim=1)
                draws = torch.rand(len(ids), 1, generator=generator) * sums[:, -1:]
                ids = torch.cat([ids, torch.searchsorted(sums, draws)], dim=1)
                bar.update(len(ids))
            rows.append(ids)
    return torch.cat(rows)
