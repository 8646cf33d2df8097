"""Decorations that can stand before code without changing what it means."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import product

from interp.errors import InterpError
from interp.readers.items import Family
from interp.tasks.tokenizer import Tokenizer

_ROWS = {
    "A": ('"""\nHelpers.\n\n={}\n"""\n', "="),
    "B": ("# Helpers.\n#{}\n", "="),
    "C": ("# Helpers.\n#{}\n", "*"),
    "plain": (".{}\n", "."),
}
# Family D takes one wording of each part.
_COMMENT = (
    ("#", "# Note:", "# A note for the reader:"),
    (" this file", " this small file", " the code in this file", " all of the code below"),
    (" holds helpers", " holds some helpers", " holds a few helper functions"),
    ("", " for the rest of the project", " that are used in many other places in the project"),
    (".", ", and nothing else.", ", and it has no other purpose at all."),
    ("", " Keep it short.", " Please keep it short and easy to read."),
)
_MORE = "\n# It changes rarely, so read it once."
_WORDED = 24
# A seam can add or save this many tokens, so a filler's own length is only a first guess.
_SEAM = (0, 1, -1, 2)


def family_filler(family: Family, length: int, tokenizer: Tokenizer) -> Iterator[str]:
    """Fillers that may be ``length`` tokens long in front of a prompt, the likeliest first."""
    # Whole lines make up the bulk of a long comment, and wordings the rest.
    size = 64 * (1 + length // 64)
    if family == "D":
        size = max(0, length - _WORDED) // len(tokenizer.encode(_MORE, special=False))
    by_length = _by_length(family, tokenizer, size)
    for seam in _SEAM:
        yield from by_length.get(length + seam, [])[:3]


@lru_cache(maxsize=16)
def _by_length(family: Family, tokenizer: Tokenizer, size: int) -> dict[int, list[str]]:
    """``size`` is the extra lines of a comment, or the most marks in a row."""
    if family == "D":
        texts = ["".join(parts) + _MORE * size + "\n" for parts in product(*_COMMENT)]
    else:
        frame, mark = _ROWS[family]
        counts = range(max(0, size // 2 - 64), size + 2)
        texts = [frame.format(f" {mark}" * n + mark * more) for more in (0, 1) for n in counts]
    found: dict[int, list[str]] = {}
    for text in texts:
        with suppress(InterpError):
            found.setdefault(len(tokenizer.encode(text, special=False)), []).append(text)
    return found
