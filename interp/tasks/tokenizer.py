"""The little that tasks need from a tokenizer."""

import re
from collections.abc import Collection, Hashable, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, Protocol

from interp.errors import InterpError, brief, nearest
from interp.readers.items import Message
from interp.tasks.chat import MARKERS, SYSTEM, v4_chat

# Chat templates know one name or the other.
NO_THINKING = {"thinking": False, "enable_thinking": False}
# Some templates print today's date. They get this one, so that a prompt is the same on every day.
# A template takes no functions, so a macro stands in for the one that transformers gives it.
_DAY = datetime(2026, 10, 15, 12)
_FIELDS = {f"%{x}": _DAY.strftime(f"%{x}") for x in "aAbBcdDeFHIjmMpSTxXyYzZ"}
_FIELDS |= {f"%-{x}": _FIELDS[f"%{x}"] for x in "dmHI"}
_DATE_MACRO = (
    "{% macro strftime_now(format) %}{{ format"
    + "".join(f"|replace({field!r}, {text!r})" for field, text in _FIELDS.items())
    + " }}{% endmacro %}\n"
)


class Tokenizer(Hashable, Protocol):
    def encode(self, text: str, special: bool = True) -> list[int]:
        """Token ids; with ``special``, those that the tokenizer adds by itself too."""

    def decode(self, ids: Sequence[int]) -> str: ...

    def vocabulary(self) -> Mapping[str, int]: ...

    def chat(self, messages: Sequence[Message]) -> list[int]:
        """The ids up to the assistant's reply, which a last assistant message begins."""

    @property
    def has_template(self) -> bool:
        """Whether ``chat`` marks the turns, by a template or by a format that we know."""

    @property
    def stops(self) -> Collection[int]:
        """The tokens that end a reply."""


def _joined(messages: Sequence[Message]) -> str:
    return "\n\n".join(message["content"] for message in messages)


class _UnknownWordError(InterpError):
    """Suggestions are slow to find, and most of these errors are caught unread."""

    def __str__(self) -> str:
        word, words = self.args
        return (
            f"{word!r} is not one of this model's {len(words)} words; "
            f"nearest: {nearest(word, words)}; interp.load(MODEL).tokenizer.words lists them"
        )


class WordTokenizer:
    """One token for each word of a fixed list. Words are separated by white space."""

    has_template = False
    stops: Collection[int] = ()

    def __init__(self, words: Sequence[str]) -> None:
        self.words = tuple(words)
        self._ids = {word: number for number, word in enumerate(self.words)}

    def encode(self, text: str, special: bool = True) -> list[int]:
        try:
            return [self._ids[word] for word in re.findall(r"\w+|\S", text)]
        except KeyError as error:
            raise _UnknownWordError(error.args[0], self.words) from None

    def decode(self, ids: Sequence[int]) -> str:
        if (last := max(ids, default=0)) >= len(self.words):
            raise InterpError(f"token {last} is past this tokenizer's {len(self.words)} words")
        return "".join(f" {self.words[number]}" for number in ids)

    def vocabulary(self) -> Mapping[str, int]:
        return self._ids

    def chat(self, messages: Sequence[Message]) -> list[int]:
        return self.encode(_joined(messages))


class HubTokenizer:
    """A transformers tokenizer. Only ``chat`` applies its template."""

    def __init__(self, tokenizer: Any, marks_system: bool = False) -> None:
        self.original, self._known_to_mark_system = tokenizer, marks_system

    def encode(self, text: str, special: bool = True) -> list[int]:
        return list(self.original.encode(text, add_special_tokens=special, verbose=False))

    def decode(self, ids: Sequence[int]) -> str:
        return str(self.original.decode(list(ids), clean_up_tokenization_spaces=False))

    def encode_each(self, texts: Sequence[str]) -> list[list[int]]:
        how = {"add_special_tokens": False, "return_attention_mask": False}
        return self.original(list(texts), **how)["input_ids"] if texts else []

    def texts_of(self, ids: Sequence[int]) -> list[str]:
        """Each token's text."""
        return [
            self.original.convert_tokens_to_string([piece])
            for piece in self.original.convert_ids_to_tokens(ids)
        ]

    def vocabulary(self) -> Mapping[str, int]:
        return dict(self.original.get_vocab())

    def chat(self, messages: Sequence[Message]) -> list[int]:
        if not self.has_template:
            return self.encode(_joined(messages))
        if not self.original.chat_template:
            return self.encode(v4_chat(messages, self._marks_system), special=False)
        prefill = messages[-1]["role"] == "assistant"
        how: dict[str, Any] = {
            "add_generation_prompt": not prefill,
            "continue_final_message": prefill,
        }
        try:
            how["chat_template"] = _DATE_MACRO + self.original.get_chat_template()
            text = self.original.apply_chat_template(messages, tokenize=False, **how, **NO_THINKING)
        except Exception as error:  # A template raises whatever it likes.
            raise InterpError(f"the chat template refuses these messages: {brief(error)}") from None
        return self.encode(text, special=False)

    @cached_property
    def _marks_system(self) -> bool:
        return self._known_to_mark_system or SYSTEM in self.vocabulary()

    @cached_property
    def has_template(self) -> bool:
        if getattr(self.original, "chat_template", None):
            return True
        return self.vocabulary().keys() >= set(MARKERS)

    @property
    def stops(self) -> Collection[int]:
        return set(self.original.all_special_ids) - {self.original.unk_token_id} | {
            self.original.eos_token_id
        }
