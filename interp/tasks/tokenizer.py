"""The little that tasks need from a tokenizer."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from interp.errors import InterpError, nearest


class Tokenizer(Protocol):
    def encode(self, text: str, special: bool = True) -> list[int]:
        """Token ids; with ``special``, those that the tokenizer adds by itself too."""

    def decode(self, ids: Sequence[int]) -> str: ...

    def vocabulary(self) -> Mapping[str, int]: ...


class WordTokenizer:
    """One token for each word of a fixed list. Words are separated by white space."""

    def __init__(self, words: Sequence[str]) -> None:
        self.words = tuple(words)
        self._ids = {word: number for number, word in enumerate(self.words)}

    def encode(self, text: str, special: bool = True) -> list[int]:
        try:
            return [self._ids[word] for word in re.findall(r"\w+|\S", text)]
        except KeyError as error:
            word = error.args[0]
            raise InterpError(
                f"{word!r} is not one of this model's {len(self.words)} words; "
                f"nearest: {nearest(word, self.words)}"
            ) from None

    def decode(self, ids: Sequence[int]) -> str:
        return "".join(f" {self.words[number]}" for number in ids)

    def vocabulary(self) -> Mapping[str, int]:
        return self._ids


class HubTokenizer:
    """A transformers tokenizer. No chat template is applied."""

    def __init__(self, tokenizer: Any) -> None:
        self.original = tokenizer

    def encode(self, text: str, special: bool = True) -> list[int]:
        return list(self.original.encode(text, add_special_tokens=special, verbose=False))

    def decode(self, ids: Sequence[int]) -> str:
        return str(self.original.decode(list(ids), clean_up_tokenization_spaces=False))

    def vocabulary(self) -> Mapping[str, int]:
        return dict(self.original.get_vocab())
