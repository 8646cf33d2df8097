"""A few real prompts, cut down to the tokens around the needle, for a result to carry."""

from collections.abc import Iterable, Iterator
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
_LONGEST_TEXT, _LONGEST_REPLY = 64, 256


@dataclass(frozen=True)
class Sampler:
    task: Task
    tokenizer: Tokenizer | None
    moves_grid: bool

    def sample(self, rows: pd.DataFrame, examples: int, may_show: bool) -> Sample:
        """The first examples and a miss at each phase, and the commonest answers' texts."""
        if not may_show:
            return Sample(prompts=(), first=min(examples, _MOST_EXAMPLES))
        modulus = self.task.modulus
        fitting = max(1, _DRAWN_TOKENS // (modulus * self.task.length))
        first = min(examples, _MOST_EXAMPLES, fitting)
        rows, excerpts = rows[rows.example.isin(shown_examples(rows, first))], []
        clean = rows[rows.condition == CLEAN]
        missed = clean[clean.correct == 0]
        for example in sorted({*rows.example.tolist()}):
            # Of a later example among many phases, only the misses are kept.
            whole = example < first or modulus <= _FRAME
            wanted = range(modulus) if whole else missed[missed.example == example].phase.tolist()
            prompts = (x for x in self._prompts(example) if x.phase(modulus)[0] in wanted)
            own = clean[clean.example == example].set_index("phase")
            excerpts += [self._excerpt(x, own.loc[x.phase(modulus)[0]]) for x in prompts]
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

    def _excerpt(self, prompt: Prompts, row: pd.Series) -> Excerpt:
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
        answer = reply = None
        if self.tokenizer is not None and prompt.answers.shape[2] > 1:
            ids = prompt.answers[0, 0]
            answer = text_of(ids[ids >= 0].tolist(), self.tokenizer)
            is_answer = row.correct == 1 and prompt.answers.shape[1] == 1
            reply = row.get("reply", answer if is_answer else None)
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
            offset=int(prompt.offset[0]),
            answer=answer,
            reply=None if reply is None else reply[:_LONGEST_REPLY],
        )


def text_of(ids: list[int], tokenizer: Tokenizer) -> str:
    """As it stands within a text. Some tokenizers decode a first token without its space."""
    alone = tokenizer.decode(ids)
    return f" {alone}" if tokenizer.decode(2 * ids) == f"{alone} {alone}" else alone


def _texts(ids: Iterable[int], tokenizer: Tokenizer | None) -> dict[int, str]:
    if tokenizer is None:
        return {}
    texts = {}
    for token in ids:
        try:
            text = text_of([token], tokenizer)
        except InterpError:  # A model may have more logits than its tokenizer has words.
            continue
        if text:
            texts[token] = text[:_LONGEST_TEXT]
    return texts
