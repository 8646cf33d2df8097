"""The chat format of DeepSeek-V4 and V4.1, whose tokenizers have no template. Thinking is off."""

from collections.abc import Sequence
from itertools import groupby

from interp.errors import InterpError
from interp.readers.items import Message

START, END = "<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>"
USER, ASSISTANT, NO_THOUGHT = "<｜User｜>", "<｜Assistant｜>", "</think>"
# V4.1 puts this before a system message, and V4's vocabulary lacks it.
SYSTEM = "<｜System｜>"
# A tokenizer that has all of these as tokens, and no template, is taken for V4's.
MARKERS = (START, END, USER, ASSISTANT, NO_THOUGHT)


def v4_chat(messages: Sequence[Message], marks_system: bool = False) -> str:
    """The text up to the assistant's reply, which a last assistant message begins."""
    text, role, system = START, "", SYSTEM if marks_system else ""
    for next_role, turn in groupby(messages, key=lambda message: message["role"]):
        if role == "assistant":
            text += END
        role, content = next_role, "\n\n".join(message["content"] for message in turn)
        openings = {"system": system, "user": USER, "assistant": ASSISTANT + NO_THOUGHT}
        if role not in openings:
            raise InterpError(
                f"DeepSeek's chat format has no role {role!r}: use {', '.join(openings)}"
            )
        text += openings[role] + content
    return text if role == "assistant" else text + ASSISTANT + NO_THOUGHT
