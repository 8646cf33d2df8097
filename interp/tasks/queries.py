"""What a scorer is asked in order to get a reply, and what it gives back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from interp.readers.items import Message

# How a reply ended. ``moved`` says that the model did not see the prompt as it was meant.
Ending = Literal["stop", "length", "refused", "moved"]
MOVED: Ending = "moved"


@dataclass(frozen=True)
class Query:
    """One prompt.

    Attributes:
        tokens: What the model should see.
        group: Queries of one group differ only in filler.
        text: The text behind ``tokens``, less start tokens, unless that is ``messages``.
        candidates: Next tokens whose probabilities are wanted.
    """

    tokens: Sequence[int]
    group: int
    text: str | None = None
    messages: Sequence[Message] | None = None
    candidates: Sequence[int] = ()


@dataclass(frozen=True)
class Reply:
    """The greedy reply to a query.

    Attributes:
        logprobs: Of those first tokens for which it is known.
        chat: Whether it is a turn of a chat, which ends by itself, or a bare continuation.
        extra_tokens: How much longer the prompt was than meant; NaN if that is not known.
    """

    text: str
    ending: Ending
    logprobs: Mapping[int, float] = field(default_factory=dict)
    chat: bool = False
    extra_tokens: float = 0
