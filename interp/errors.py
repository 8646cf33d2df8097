"""The error for mistakes that the caller can put right."""

from collections.abc import Iterable
from difflib import get_close_matches


class InterpError(ValueError):
    """Bad input. The message is one line that names the cause and the way out."""


def nearest(name: str, known: Iterable[str]) -> str:
    """The known names most like ``name``, for an error message."""
    return ", ".join(get_close_matches(name, list(known), n=3, cutoff=0.0))
