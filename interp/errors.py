"""The error for mistakes that the caller can put right."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from textwrap import shorten

# Also of a mistyped URL, or of one that was taken for a path.
_PASSWORD = re.compile(r"(?<![\w.+-])(?:[\w.+-]{2,}:/+\S*|[\w.+-]{2,}:[^\s/]+)@(?=[\w\[])")
_QUERY = re.compile(r"((?:\w:/|\w:\d+|\w\.\w+/|localhost)[^\s?]{0,999})\?[^\s'\"]+")


class InterpError(ValueError):
    """Bad input. The message is one line that names the cause and the way out."""

    def __str__(self) -> str:
        """A message may quote what was given, but never the password or the query of a URL."""
        return _QUERY.sub(r"\1?***", _PASSWORD.sub("***@", super().__str__()))


def nearest(name: str, known: Iterable[str]) -> str:
    """The known names most like ``name``, for an error message."""
    return ", ".join(get_close_matches(name, list(known), n=3, cutoff=0.0))


def brief(error: object) -> str:
    """A library's error as a part of one line, cut between words."""
    return shorten(str(error), 200, placeholder=" ...")


def printable(text: str) -> str:
    """Without the control characters by which a file or a reply could steer a terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda found: ascii(found[0])[1:-1], text)


def format_bytes(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"
