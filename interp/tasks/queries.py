"""What a scorer is asked in order to get a reply, and what it gives back."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from interp.readers.items import Message
from interp.tasks.tokenizer import Tokenizer

# How a reply ended. ``moved`` says that the model did not see the prompt as it was meant,
# and ``empty`` that a server lost the reply, or gave only reasoning.
Ending = Literal["stop", "length", "refused", "moved", "empty"]
MOVED: Ending = "moved"
EMPTY: Ending = "empty"
THOUGHT_START = re.compile(r"<(?:\w+:)?think(?:ing)?>|\[THINK\]|◁think▷|<\|channel\|>analysis")
THOUGHT_END = re.compile(
    r"</(?:\w+:)?think(?:ing)?>|\[/THINK\]|◁/think▷|<\|channel\|>final<\|message\|>"
)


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
    """

    tokens: Sequence[int]
    group: int
    text: str | None = None
    messages: Sequence[Message] | None = None
    candidates: Sequence[int] = ()
    question: int = 0
    offset: int = 0


@dataclass(frozen=True)
class Reply:
    """The greedy reply to a query.

    Attributes:
        logprobs: Of those first tokens for which it is known.
        chat: Whether it is a turn of a chat, which ends by itself, or a bare continuation.
        extra_tokens: How much longer the prompt was than meant; NaN if that is not known.
        backend: Who computed it, as far as a server says.
    """

    text: str
    ending: Ending
    logprobs: Mapping[int, float] = field(default_factory=dict)
    chat: bool = False
    extra_tokens: float = 0
    backend: str = ""


def opens_thought(tokenizer: Tokenizer, prompt: Sequence[int]) -> bool:
    """Whether the prompt ends with the mark at which reasoning starts, as some templates do."""
    return bool(re.search(rf"(?:{THOUGHT_START.pattern})\s*$", tokenizer.decode(prompt[-8:])))


def after_thinking(reply: Reply, thinks: bool = False, opened: bool = False) -> Reply:
    """Without any reasoning in its text.

    A model that ``thinks`` need not mark its start. If the prompt has ``opened`` it, it is sure to.
    """
    *closed, answer = THOUGHT_END.split(reply.text)
    started = opened or THOUGHT_START.search(answer) or (thinks and reply.ending == "length")
    unfinished = started and not closed
    if not closed and not unfinished:
        return reply
    answer = "" if unfinished else answer.lstrip()
    ending = EMPTY if reply.ending == "stop" and not answer else reply.ending
    # The probabilities were those of the reasoning's first token.
    return replace(reply, text=answer, ending=ending, logprobs={})
