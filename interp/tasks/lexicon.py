"""The single tokens that needle prompts are made of."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from interp.errors import InterpError
from interp.tasks.tokenizer import Tokenizer
from interp.tasks.words import ANIMALS, FILLER, NAMES, PROSE

_FEWEST_WORDS = 4


@dataclass(frozen=True)
class Lexicon:
    """A record is a key, ``link``, a value and ``end``. No token has two roles."""

    keys: tuple[int, ...]
    values: tuple[int, ...]
    filler: tuple[int, ...]
    spacer: int
    link: tuple[int, ...] = ()
    end: tuple[int, ...] = ()
    start: tuple[int, ...] = ()

    @property
    def record_length(self) -> int:
        return 2 + len(self.link) + len(self.end)

    @property
    def capacity(self) -> int:
        return min(len(self.keys), len(self.values))


def id_lexicon(vocab_size: int) -> Lexicon:
    """Id 0 fills; the lower half of the rest are keys and the upper half values."""
    half = (vocab_size - 1) // 2
    if half < _FEWEST_WORDS:
        raise InterpError(f"a vocabulary of {vocab_size} is too small for a needle suite")
    return Lexicon(tuple(range(1, 1 + half)), tuple(range(1 + half, 1 + 2 * half)), (0,), 0)


def text_lexicon(tokenizer: Tokenizer, records: int, link: str, end: str) -> Lexicon:
    """Animals as keys and names as values, as far as each is one token.

    If ``records`` needs more, lower-case and capitalised words of the vocabulary follow them.
    """
    reader = Reader(tokenizer)
    spacer = reader.singles([FILLER, "-", ",", "and"])
    filler = reader.singles(PROSE) or spacer[:1]
    keys, values = reader.singles(ANIMALS), reader.singles(NAMES)
    if min(len(keys), len(values)) < max(records, _FEWEST_WORDS):
        taken = {*filler, *spacer}
        keys = _top_up(keys, reader.words_like("[a-z]{3,}"), taken, records)
        values = _top_up(values, reader.words_like("[A-Z][a-z]{2,}"), taken, records)
        if len(values) < records:  # An uncased vocabulary, or one with few capitalised words.
            values = _top_up(values, reader.words_like("[a-z]{3,}"), taken | {*keys}, records)
    used = set(keys)
    values = tuple(value for value in values if value not in used)
    if not spacer or min(len(keys), len(values)) < _FEWEST_WORDS:
        raise InterpError("this tokenizer has too few whole words for the text suite: use task ids")
    return Lexicon(
        keys, values, filler, spacer[0], reader.inside(link), reader.inside(end), reader.start()
    )


def _top_up(
    chosen: tuple[int, ...], more: Iterable[int], taken: set[int], records: int
) -> tuple[int, ...]:
    pool = dict.fromkeys(chosen)
    for token in more:
        if len(pool) >= max(records, len(ANIMALS)):
            break
        if token not in taken:
            pool[token] = None
    return tuple(pool)


class Reader:
    """Tokenises pieces of text as they stand in the middle of a prompt, not at its start."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self.lead = f" {ANIMALS[0]}"
        try:
            self.lead_ids = tokenizer.encode(self.lead, special=False)
        except InterpError:
            self.lead, self.lead_ids = "", []

    def inside(self, text: str) -> tuple[int, ...]:
        return tuple(self.tokenizer.encode(self.lead + text, special=False)[len(self.lead_ids) :])

    def singles(self, words: Iterable[str]) -> tuple[int, ...]:
        """The tokens of those words that are one token after a space, and read back the same."""
        found = []
        for word in words:
            with suppress(InterpError):
                ids = self.inside(f" {word}")
                if len(ids) == 1 and self.tokenizer.decode(ids).strip().lower() == word.lower():
                    found.append(ids[0])
        return tuple(found)

    def words_like(self, pattern: str) -> Iterable[int]:
        vocabulary = self.tokenizer.vocabulary()
        for piece in sorted(vocabulary, key=vocabulary.__getitem__):
            if re.fullmatch(pattern, word := piece.lstrip("Ġ▁ ")):
                yield from self.singles([word])

    def start(self) -> tuple[int, ...]:
        """What the tokenizer puts before any text: usually a BOS, or nothing."""
        ids = self.tokenizer.encode(self.lead)
        return tuple(ids[: ids.index(self.lead_ids[0])]) if self.lead_ids else ()
