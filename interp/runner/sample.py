"""A few real prompts, cut down to the tokens around the needle, for a result to carry."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import pandas as pd

from interp.errors import InterpError
from interp.results.base import CLEAN, shown_examples
from interp.results.manifest import Excerpt, Sample
from interp.tasks.prompts import Prompts, Task
from interp.tasks.tokenizer import Tokenizer

_MOST_EXAMPLES = 4
# Examples after the first are drawn only while all their prompts stay under this many tokens.
_DRAWN_TOKENS = 1 << 14
# The key crosses at most this many positions before an excerpt's frame moves on.
_FRAME = 24
_MARGIN = 4
_ENDING = 6
_MOST_ANSWERS = 1024
_LONGEST_TEXT = 64


@dataclass(frozen=True)
class Sampler:
    """``kept`` gives, under a scheme, the share of layers that keep each of a prompt's chunks."""

    task: Task
    tokenizer: Tokenizer | None
    moves_grid: bool
    stride: int
    kept: Callable[[Prompts], np.ndarray] | None = None

    def sample(self, rows: pd.DataFrame, examples: int, may_show: bool) -> Sample:
        """The first examples and a miss at each phase, and the commonest answers' texts."""
        if not may_show:
            return Sample(prompts=(), first=min(examples, _MOST_EXAMPLES))
        modulus = self.task.modulus
        fitting = max(1, _DRAWN_TOKENS // (modulus * self.task.length))
        first = min(examples, _MOST_EXAMPLES, fitting)
        rows, excerpts = rows[rows.example.isin(shown_examples(rows, first))], []
        missed = rows[(rows.condition == CLEAN) & (rows.get("correct", 1) == 0)]
        for example in sorted({*rows.example.tolist()}):
            # Of a later example among many phases, only the misses are kept.
            whole = example < first or modulus <= _FRAME
            wanted = range(modulus) if whole else missed[missed.example == example].phase.tolist()
            prompts = (x for x in self._prompts(example) if x.phase(modulus)[0] in wanted)
            excerpts += [self._excerpt(prompt) for prompt in prompts]
        ids = {token for each in excerpts for token in (*each.tokens, *each.ending)} - {None}
        for column in rows.columns.intersection(["gold", "predicted"]):
            ids |= {
                *rows[column].dropna().astype(int).value_counts().index[:_MOST_ANSWERS].tolist()
            }
        texts = _texts(sorted(x for x in ids if x is not None), self.tokenizer)
        return Sample(prompts=tuple(excerpts), texts=texts, first=first)

    def _prompts(self, example: int) -> Iterator[Prompts]:
        make = self.task.fixed_texts if self.moves_grid else self.task.groups
        for group in make([example], "evaluation"):
            for row, offset in product(
                range(len(group)), range(self.task.modulus if self.moves_grid else 1)
            ):
                yield replace(group[row : row + 1], offset=np.array([offset]))

    def _excerpt(self, prompt: Prompts) -> Excerpt:
        tokens, position, modulus = prompt.tokens[0], int(prompt.position[0]), self.task.modulus
        key, value = int(prompt.key[0]), int(prompt.value_position[0])
        size = min(_FRAME, max(1, int(np.ptp(prompt.value[0]))))
        # Each phase stands at its own depth. Starting a fixed way before phase 0 keeps the windows
        # still from one excerpt to the next, while the key moves on by one token.
        lead = min(modulus, _FRAME // 2) if self.moves_grid else position % modulus % _FRAME
        start = position - lead - _MARGIN
        frame = range(
            start,
            start + min(modulus, _FRAME) + size - 1 + 2 * _MARGIN + lead * self.moves_grid,
        )
        kept = {}
        if self.kept is not None and prompt.example[0] == 0:  # It may take a pass.
            kept = dict(enumerate(self.kept(prompt).round(3).tolist()))
        stride, offset = self.stride, int(prompt.offset[0])
        near = range(start // stride - 1, frame.stop // stride + 3)
        return Excerpt(
            example=int(prompt.example[0]),
            position=position,
            value_position=value,
            start=start,
            tokens=tuple(int(tokens[at]) if 0 <= at < len(tokens) else None for at in frame),
            ending=tuple(tokens[-_ENDING:].tolist()),
            length=len(tokens),
            key=None if key == position else key,
            value_tokens=size,
            offset=offset,
            kept={chunk: kept[chunk] for chunk in near if chunk in kept},
        )


def _texts(ids: Iterable[int], tokenizer: Tokenizer | None) -> dict[int, str]:
    if tokenizer is None:
        return {}
    texts = {}
    for token in ids:
        try:
            text = tokenizer.decode([token])
        except InterpError:  # A model may have more logits than its tokenizer has words.
            continue
        if text:
            texts[token] = text[:_LONGEST_TEXT]
    return texts
