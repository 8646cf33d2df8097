"""Keeping a key, and the values of a user's own fields, out of what a server says back."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote

# In a reply, a shorter value may be an ordinary word.
_SHORTEST = 6
# An error may quote only a value's ends, or run it into other text.
_END, _RUN = 4, 8


class Secrets:
    def __init__(self, key: str, fields: Mapping[str, Any]) -> None:
        # What may change between reruns comes last, so that the others keep their numbers.
        lasting = sorted(_values({k: v for k, v in fields.items() if k != "cache_salt"}))
        values = [*lasting, *_values(fields.get("cache_salt")), key]
        forms = list(dict.fromkeys(form for value in values for form in _written(value)))
        self._labels = {x: f"[hidden {i}]" for i, x in enumerate(forms) if len(x) >= _SHORTEST}
        self._joined = "\0".join(forms).casefold()

    def hide(self, reply: str) -> str:
        """With a label for each value, which ``restore`` undoes: a value may be the answer."""
        return _replaced(reply, self._labels)

    def restore(self, reply: str) -> str:
        return _replaced(reply, {label: form for form, label in self._labels.items()})

    def scrub(self, error: str) -> str:
        """Without any word that comes from a value."""
        words = set(re.findall(r"[^\W_]+", self._joined))

        def shown(found: re.Match[str]) -> str:
            word = found[0].casefold()
            runs = (word[at : at + _RUN] for at in range(max(1, len(word) - _RUN + 1)))
            is_part = len(word) >= _END and any(run in self._joined for run in runs)
            return "***" if is_part or word in words else found[0]

        for form in sorted(self._labels, key=len, reverse=True):
            error = re.sub(re.escape(form), "***", error, flags=re.IGNORECASE)
        return re.sub(r"[^\W_]+", shown, error)


def _values(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping | list):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _values(each)
    elif value is not None and not isinstance(value, bool):
        yield str(value)


def _written(value: str) -> list[str]:
    """As it stands, and as a server may quote it."""
    quoted = [json.dumps(value), json.dumps(value, ensure_ascii=False), repr(value)]
    return [value, *(each[1:-1] for each in quoted), quote(value, safe="", errors="replace")]


def _replaced(text: str, table: Mapping[str, str]) -> str:
    pattern = "|".join(map(re.escape, sorted(table, key=len, reverse=True)))
    return re.sub(pattern, lambda found: table[found[0]], text) if table else text
