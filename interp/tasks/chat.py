"""DeepSeek-V4's chat format, for which its tokenizer has no template. Thinking is off."""

from collections.abc import Sequence
from itertools import groupby

from interp.errors import InterpError
from interp.readers.items import Message

START, END = "<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>"
USER, ASSISTANT, NO_THOUGHT = "<｜User｜>", "<｜Assistant｜>", "</think>"
# A tokenizer that has all of these as tokens, and no template, is taken for V4's.
MARKERS = (START, END, USER, ASSISTANT, NO_THOUGHT)


def v4_chat(messages: Sequence[Message]) -> str:
    """The text up to the assistant's reply, which a last assistant message begins."""
    text, role = START, ""
    for next_role, turn in groupby(messages, key=lambda message: message["role"]):
        if role == "assistant":
            text += END
        role, content = next_role, "\n\n".join(message["content"] for message in turn)
        openings = {"system": "", "user": USER, "assistant": ASSISTANT + NO_THOUGHT}
        if role not in openings:
            raise InterpError(
                f"DeepSeek's chat format has no role {role!r}: use {', '.join(openings)}"
            )
        text += openings[role] + content
    return text if role == "assistant" else text + ASSISTANT + NO_THOUGHT
