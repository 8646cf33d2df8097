"""What an evaluator is asked in order to get a reply, and what it gives back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from interp.readers.items import Message

# How a reply ended. ``moved`` says that the model did not see the prompt as it was meant,
# and ``empty`` that a server lost the reply, or gave only reasoning.
Ending = Literal["stop", "length", "refused", "moved", "empty"]
MOVED: Ending = "moved"
EMPTY: Ending = "empty"


@dataclass(frozen=True)
class Query:
    """One prompt.

    Attributes:
        tokens: What the model should see.
        group: Queries of one group differ only in filler.
        text: The text behind ``tokens``, less start tokens, unless that is ``messages``.
        candidates: Next tokens whose probabilities are wanted.
        question: How many of the last tokens are the question.
        offset: How many tokens early a local model's windows close.
        stem: How many first tokens other queries share, if any do.
        draft: The expected reply, which a local model checks in the prompt's own pass.
        settled_by: With that, whether the start of a reply is all that is needed of it.
    """

    tokens: Sequence[int]
    group: int
    text: str | None = None
    messages: Sequence[Message] | None = None
    candidates: Sequence[int] = ()
    question: int = 0
    offset: int = 0
    stem: int = 0
    draft: Sequence[int] = ()
    settled_by: Callable[["Reply"], bool] = lambda reply: False


@dataclass(frozen=True)
class Reply:
    """The greedy reply to a query.

    Attributes:
        logprobs: Of those first tokens for which it is known.
        chat: Whether it is a turn of a chat, which ends by itself, or a bare continuation.
        extra_tokens: How much longer the prompt was than meant; NaN if that is not known.
        backend: Who computed it, as far as a server says.
        before: The reasoning and the marks that came before ``text``.
        prompt_tokens: By a server's count, of which ``cached_tokens`` came from its prefix cache.
        again: If a server computed this prompt whole, its reply once more from that cache.
        left: Under a press, the shares of the KV cache that it left.
        verbatim: Whether a served text is known to have lost no space.
    """

    text: str
    ending: Ending
    logprobs: Mapping[int, float] = field(default_factory=dict)
    chat: bool = False
    extra_tokens: float = 0
    backend: str = ""
    before: str = ""
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    again: "Reply | None" = None
    left: Mapping[str, float] = field(default_factory=dict)
    verbatim: bool = False
