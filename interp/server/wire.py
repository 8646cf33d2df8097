"""The requests that each kind of server takes, and the replies that it gives."""

from collections.abc import Sequence
from typing import Any, Literal

from interp.common.schema import Schema
from interp.readers.items import Message
from interp.tasks.tokenizer import NO_THINKING

# How a prompt travels: as ids or text to the completions route, or as messages to the chat route.
Carrier = Literal["ids", "text", "chat"]
Prompt = Sequence[int] | str | Sequence[Message]

# By what a server says owns its models. Hosted APIs refuse fields that they do not know.
_EXTRAS: dict[str, dict[str, Any]] = {
    "vllm": {"return_tokens_as_token_ids": True},
    "sglang": {},
    "llamacpp": {"cache_prompt": False},
}
# The fields that turn thinking off in a chat, as each kind of host takes them.
THINKING_OFF: dict[str, dict[str, Any]] = {
    "deepseek": {"thinking": {"type": "disabled"}},
    "ollama": {"reasoning_effort": "none"},
    "openrouter": {"reasoning": {"enabled": False}},
    "template": {"chat_template_kwargs": NO_THINKING},
}
_TRY_AGAIN = ("abort", "aborted", "error", "insufficient_system_resource")
# A server may add a start token to text, and ours may have one that it does not add.
START_TOKENS = 1
_TOKEN_ID = "token_id:"


class Form(Schema):
    """How to ask one server.

    Attributes:
        engine: What the server lists as the model's owner.
        top: How many likely tokens it lists; 0 for none.
        limit: Its name for the most tokens of a reply.
        overhead: How many tokens longer than ours it counted a first prompt.
        switch: The fields that turn its thinking off.
        thinks: Whether it reasons before it answers, all the same.
        without: Fields that it refuses.
        per_turn: By how many tokens each further message adds to the overhead.
    """

    model: str
    engine: str = ""
    carrier: Carrier = "ids"
    top: int = 20
    limit: str = "max_tokens"
    overhead: int | None = None
    switch: dict[str, Any] = {}
    thinks: bool = False
    without: tuple[str, ...] = ()
    per_turn: float | None = None

    def described(self) -> dict[str, Any]:
        """A field that format 1 did not have is left out unless it is used."""
        unused = {k for k in ("switch", "thinks", "without") if not getattr(self, k)}
        return self.model_dump(exclude=unused | ({"per_turn"} if self.per_turn is None else set()))

    @property
    def is_salted(self) -> bool:
        """Prefix caching changes some models' logits, so there each request gets its own salt."""
        return self.engine in ("vllm", "sglang") and "cache_salt" not in self.without

    @property
    def wraps_text(self) -> bool:
        """Whether text for the completions route is put into a template, as Ollama does."""
        is_longer = (
            self.engine == "ollama" if self.overhead is None else self.overhead > START_TOKENS
        )
        return self.carrier == "text" and is_longer

    @property
    def continues_replies(self) -> bool:
        """Whether a last assistant message is known to be left open."""
        return self.carrier != "chat" or self.engine in (*_EXTRAS, "deepseek", "openrouter")

    @property
    def route(self) -> str:
        return "/chat/completions" if self.carrier == "chat" else "/completions"

    def body(self, prompt: Prompt, max_tokens: int, logprobs: bool) -> dict[str, Any]:
        body = {"model": self.model, "temperature": 0, self.limit: max_tokens}
        body |= _EXTRAS.get(self.engine, {}) | self.switch
        body = {name: value for name, value in body.items() if name not in self.without}
        top = self.top if logprobs else 0
        if self.carrier != "chat":
            return body | {"prompt": prompt} | ({"logprobs": top} if top else {})
        last: Any = prompt[-1]
        if last["role"] == "assistant" and self.engine == "deepseek":
            prompt = [*prompt[:-1], {**last, "prefix": True}]
        if self.engine in _EXTRAS:
            body["chat_template_kwargs"] = NO_THINKING
            if last["role"] == "assistant" and self.engine != "llamacpp":
                body |= {"continue_final_message": True, "add_generation_prompt": False}
        return (
            body | {"messages": prompt} | ({"logprobs": True, "top_logprobs": top} if top else {})
        )


class Answer(Schema):
    """What is kept of a server's reply. ``top`` has ids, or else texts, with log-probabilities."""

    text: str
    ending: Literal["stop", "length", "refused"]
    prompt_tokens: int | None = None
    top: tuple[tuple[int | str, float], ...] = ()
    model: str = ""
    reasoned: bool = False
    backend: str = ""


class Aborted(ValueError):
    """The server gave up on a request, and may manage it next time."""


def read_answer(reply: dict[str, Any]) -> Answer:
    """Raises one of Python's own errors on a reply that is malformed, or was broken off."""
    choice = reply["choices"][0]
    message, reason = choice.get("message"), choice.get("finish_reason")
    if reason in _TRY_AGAIN or choice.get("error"):
        raise Aborted(reason)
    refusal = message and message.get("refusal")
    text = choice["text"] if message is None else refusal or message.get("content") or ""
    usage = reply.get("usage") or {}
    thoughts = [(message or {}).get(name) for name in ("reasoning", "reasoning_content")]
    thoughts.append((usage.get("completion_tokens_details") or {}).get("reasoning_tokens"))
    if isinstance(text, list):  # Typed chunks
        thoughts += [chunk for chunk in text if chunk["type"] in ("thinking", "reasoning")]
        text = "".join(chunk["text"] for chunk in text if chunk["type"] in ("text", "output_text"))
    names = (reply.get(name) for name in ("provider", "model", "system_fingerprint"))
    ending: Any = "length" if reason == "length" else "stop"
    return Answer(
        text=text.encode(errors="replace").decode(),
        ending="refused" if refusal or reason == "content_filter" else ending,
        prompt_tokens=usage.get("prompt_tokens") or None,
        reasoned=any(str(each or "").strip() for each in thoughts),
        top=tuple((token, x) for token, x in _first_step(choice) if x is not None and x > -9999),
        model=str(reply.get("model") or ""),
        backend=", ".join(name for name in names if name and isinstance(name, str)),
    )


def _first_step(choice: dict[str, Any]) -> list[tuple[int | str, float | None]]:
    logprobs = choice.get("logprobs") or {}
    # llama.cpp gives completions the shape of chat.
    if steps := logprobs.get("content"):
        listed = [steps[0], *(steps[0].get("top_logprobs") or ())]
        return [(each.get("id", _token(each["token"])), each["logprob"]) for each in listed]
    first = (logprobs.get("top_logprobs") or [None])[0] or {}
    return [(_token(text), logprob) for text, logprob in first.items()]


def _token(text: str) -> int | str:
    number = text.removeprefix(_TOKEN_ID)
    return int(number) if number != text and number.isdecimal() else text
