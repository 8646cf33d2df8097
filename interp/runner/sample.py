"""A few real prompts, cut down to the tokens around the needle, for a result to carry."""

from collections.abc import Iterable

import pandas as pd

from interp.errors import InterpError
from interp.results.base import CLEAN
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


def take_sample(task: Task, examples: int, tokenizer: Tokenizer | None) -> Sample:
    """The first examples of a run, at each phase."""
    count = min(examples, _MOST_EXAMPLES, max(1, _DRAWN_TOKENS // (task.modulus * task.length)))
    return _sample_of(task, range(count), tokenizer)


def _sample_of(task: Task, examples: Iterable[int], tokenizer: Tokenizer | None) -> Sample:
    drawn = (prompts for number in examples for prompts in task.groups([number]))
    prompts = [each[i : i + 1] for each in drawn for i in range(len(each))]
    excerpts = tuple(_excerpt(prompt, task.modulus) for prompt in prompts)
    shown = {token for each in excerpts for token in (*each.tokens, *each.ending)}
    ids = {token for token in shown if token is not None} | {int(p.gold[0]) for p in prompts}
    return Sample(prompts=excerpts, texts=_texts(sorted(ids), tokenizer))


def completed(
    sample: Sample, rows: pd.DataFrame, task: Task, tokenizer: Tokenizer | None
) -> Sample:
    """Add the other examples of these rows, and the texts of the answers, the commonest first."""
    prompts, texts = list(sample.prompts), dict(sample.texts)
    missed = rows[(rows.condition == CLEAN) & (rows.get("correct", 1) == 0)]
    for example in sorted({*rows.example.tolist()} - {each.example for each in prompts}):
        more, phases = (
            _sample_of(task, [example], tokenizer),
            missed[missed.example == example].phase,
        )
        # Among many phases, only the misses are kept.
        wanted = range(task.modulus) if task.modulus <= _FRAME else phases.tolist()
        prompts += [each for each in more.prompts if each.position % task.modulus in wanted]
        texts |= more.texts
    if "predicted" in rows:
        answers = rows.predicted.dropna().astype(int).value_counts().index.tolist()
        texts |= _texts(
            [token for token in answers if token not in texts][:_MOST_ANSWERS], tokenizer
        )
    return Sample(prompts=tuple(prompts), texts=texts)


def _excerpt(prompt: Prompts, modulus: int) -> Excerpt:
    tokens, position = prompt.tokens[0], int(prompt.position[0])
    # Each phase stands at its own depth. Starting a fixed way before phase 0 keeps the windows
    # still from one excerpt to the next, while the key moves on by one token.
    start = position - position % modulus % _FRAME - _MARGIN
    frame = range(start, start + min(modulus, _FRAME) + 2 * _MARGIN)
    return Excerpt(
        example=int(prompt.example[0]),
        position=position,
        value_position=int(prompt.value_position[0]),
        start=start,
        tokens=tuple(int(tokens[at]) if 0 <= at < len(tokens) else None for at in frame),
        ending=tuple(tokens[-_ENDING:].tolist()),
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
