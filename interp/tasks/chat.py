"""The chat format of DeepSeek-V4 and V4.1, whose tokenizers have no template. Thinking is off."""

from collections.abc import Sequence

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
    if strange := {message["role"] for message in messages} - {"system", "user", "assistant"}:
        raise InterpError(
            f"DeepSeek's chat format has no role {min(strange)!r}: use system, user, assistant"
        )
    text, roles = START, ["", *(message["role"] for message in messages)]
    for before, message in zip(roles, messages, strict=False):
        text += END * (before == "assistant")
        openings = {
            "system": SYSTEM * marks_system,
            "user": "\n\n" if before == "user" else USER,
            "assistant": (ASSISTANT + NO_THOUGHT) * (before == "user"),
        }
        text += openings[message["role"]] + message["content"]
    return text if roles[-1] == "assistant" else text + ASSISTANT + NO_THOUGHT
