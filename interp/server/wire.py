"""The requests that each kind of server takes, and the replies that it gives."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from interp.common.advice import spelled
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
# A penalty acts at temperature 0 too, and a recalled answer repeats the prompt.
REPETITION = {"repetition_penalty": 1.0, "repeat_penalty": 1.0}
_COUNTED = {"presence_penalty": 0.0, "frequency_penalty": 0.0}
# Each kind's own name for it. Ollama takes none on this route.
REPETITION_FIELD = {
    "vllm": "repetition_penalty",
    "sglang": "repetition_penalty",
    "llamacpp": "repeat_penalty",
    "ollama": "",
}
_WITHOUT_PENALTY = ("deepseek", "api.openai.com")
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
        neutral: The fields that it takes to turn penalties off, and to keep marks of reasoning.
        unpenalised: Whether those are known to turn its repetition penalty off.
        top_apart: Whether its completions take ``top`` in a field of its own, as a chat does.
        miscounts: Whether it leaves cached tokens out of a prompt's length.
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
    neutral: dict[str, Any] = {}
    unpenalised: bool = False
    top_apart: bool = False
    miscounts: bool = False

    def described(self) -> dict[str, Any]:
        """As ``replies.jsonl`` has it: the rarer fields only where they are used."""
        first = {"model", "engine", "carrier", "top", "limit", "overhead"}
        return self.model_dump(include=first) | self.model_dump(exclude_defaults=True)

    def neutral_fields(self, marks: Sequence[str]) -> dict[str, Any]:
        """Those to try. ``marks`` are the special tokens that a reply must keep."""
        if self.engine in _WITHOUT_PENALTY:
            return {}
        fields: dict[str, Any] = {
            name: x
            for name, x in REPETITION.items()
            if REPETITION_FIELD.get(self.engine, name) == name
        }
        if self.engine == "llamacpp":
            kept = {"preserved_tokens": list(marks)} if marks else {}
            return fields | _COUNTED | {"dry_multiplier": 0.0} | kept
        return fields | _COUNTED | ({"skip_special_tokens": False} if marks else {})

    def penalty_note(self, own: Mapping[str, Any]) -> str | None:
        """What a result must say, if a penalty may have acted. ``own`` are the user's fields."""
        if any(own.get(name, x) != x for name, x in (REPETITION | _COUNTED).items()):
            cause = f"{spelled('extra_body')} sets a penalty, or takes a neutral one out"
        elif (
            self.unpenalised
            or self.engine in _WITHOUT_PENALTY
            or REPETITION_FIELD.get(self.engine) in own
        ):
            return None
        elif self.engine == "ollama":
            cause = "Ollama takes none but from the Modelfile, as PARAMETER repeat_penalty 1"
        elif self.neutral:
            cause = "it refuses or ignores a neutral one, so turn it off in the server's settings"
        else:
            cause = "no neutral one was sent. If replies.jsonl was there, measure again without it"
        return f"This describes the server with its own repetition penalty, if it has one: {cause}"

    @property
    def is_salted(self) -> bool:
        """Prefix caching changes some models' logits. There, only requests of one salt share."""
        return self.engine in ("vllm", "sglang") and "cache_salt" not in self.without

    @property
    def steers_cache(self) -> bool:
        """Whether a request can say if the prefix cache may answer it."""
        return self.is_salted or self.engine == "llamacpp"

    def cache_fields(self, salt: str) -> dict[str, Any]:
        """Those that let requests share a prefix. They are no part of a saved reply's key."""
        if self.engine == "llamacpp":
            return {"cache_prompt": True}
        return {"cache_salt": salt} if self.is_salted else {}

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
        body |= _EXTRAS.get(self.engine, {}) | self.switch | self.neutral
        body = {name: value for name, value in body.items() if name not in self.without}
        top = self.top if logprobs else 0
        if top:
            apart = self.carrier == "chat" or self.top_apart
            body |= {"logprobs": True, "top_logprobs": top} if apart else {"logprobs": top}
        if self.carrier != "chat":
            return body | {"prompt": prompt}
        last: Any = prompt[-1]
        if last["role"] == "assistant" and self.engine == "deepseek":
            prompt = [*prompt[:-1], {**last, "prefix": True}]
        if self.engine in _EXTRAS:
            body["chat_template_kwargs"] = NO_THINKING
            if last["role"] == "assistant" and self.engine != "llamacpp":
                body |= {"continue_final_message": True, "add_generation_prompt": False}
        return body | {"messages": prompt}


class Answer(Schema):
    """What is kept of a server's reply. ``top`` has ids, or else texts, with log-probabilities.

    A ``verbatim`` text was decoded here, from the reply's ids.
    """

    text: str
    ending: Literal["stop", "length", "refused"]
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    reply_tokens: int | None = None
    top: tuple[tuple[int | str, float], ...] = ()
    model: str = ""
    reasoned: bool = False
    backend: str = ""
    verbatim: bool = False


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
        cached_tokens=_cached_tokens(usage, reply.get("timings") or {}),
        reply_tokens=usage.get("completion_tokens") or None,
        reasoned=any(str(each or "").strip() for each in thoughts),
        top=tuple((token, x) for token, x in _first_step(choice) if x is not None and x > -9999),
        model=str(reply.get("model") or ""),
        backend=", ".join(name for name in names if name and isinstance(name, str)),
    )


def _cached_tokens(usage: dict[str, Any], timings: dict[str, Any]) -> int | None:
    """As OpenAI, DeepSeek or llama.cpp gives it."""
    counts = (
        (usage.get("prompt_tokens_details") or {}).get("cached_tokens"),
        usage.get("prompt_cache_hit_tokens"),
        timings.get("cache_n"),
    )
    return next((count for count in counts if isinstance(count, int) and count >= 0), None)


def _first_step(choice: dict[str, Any]) -> list[tuple[int | str, float | None]]:
    logprobs = choice.get("logprobs") or {}
    # llama.cpp gives completions the shape of chat.
    if steps := logprobs.get("content"):
        listed = [steps[0], *(steps[0].get("top_logprobs") or ())]
        return [
            (each["id"] if "id" in each else _token(each["token"]), each["logprob"])
            for each in filter(None, listed)
        ]
    first = (logprobs.get("top_logprobs") or [None])[0] or {}
    if isinstance(first, list):  # mlx-lm lists pairs of an id and its log-probability.
        return list(dict(first).items())
    return [(_token(text), logprob) for text, logprob in first.items()]


def _token(text: str) -> int | str:
    number = text.removeprefix(_TOKEN_ID)
    return int(number) if number != text and number.isdecimal() else text
