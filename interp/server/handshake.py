"""Finding out, with a few short requests, how a server wants to be asked."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit
from uuid import uuid4

from interp.common.advice import spelled
from interp.errors import InterpError, nearest
from interp.server.function import Caller
from interp.server.transport import Rejected, Transport
from interp.server.wire import (
    REPETITION,
    REPETITION_FIELD,
    START_TOKENS,
    THINKING_OFF,
    Answer,
    Carrier,
    Form,
    Prompt,
    read_answer,
)
from interp.tasks.queries import Reply
from interp.tasks.reasoning import Marks

# Long enough for reasoning that has no mark at its start to reach the one at its end.
_THINKING_TOKENS = 128
CHAT_TOKENS = 64
LOST_MARKS = ". If the server drops special tokens, turn its reasoning parser on"
_HOSTS = {
    "api.deepseek.com": "deepseek",
    "openrouter.ai": "openrouter",
    "api.openai.com": "api.openai.com",
}
_OWNERS, _OLLAMA = {"library": "ollama"}, "fp_ollama"
# How many likely tokens to ask for, and whether in a field of their own. The best comes first.
_LISTINGS = ((20, False), (10, False), (5, False), (10, True))
# Under these two repetition penalties, a few tokens of any model differ.
_EXTREMES, _PENALISED_TOKENS = (0.05, 2.0), 8
# So says transformers' server, which makes its repetition penalty from the frequency penalty.
_TRANSFORMERS = "unexpected fields in the request"


@dataclass(frozen=True)
class Probe:
    """A short prompt in each form that may be tried, the best first, with our count of it.

    ``turns`` is the chat's prompt after two more messages, if conversations will be sent.
    """

    prompts: dict[Carrier, tuple[Prompt, int]]
    text: tuple[str, int]
    marks: Marks
    turns: tuple[Prompt, int] | None = None


class Handshake:
    def __init__(self, transport: Transport | Caller) -> None:
        self.transport = transport

    @cached_property
    def models(self) -> dict[str, dict[str, Any]]:
        """What the server lists, which may be nothing."""
        try:
            return self.transport.send("/models", None, _listed, probing=True)
        except Rejected:
            return {}

    @property
    def known_host(self) -> str:
        """The engine, if the address alone tells it."""
        return _HOSTS.get(urlsplit(self.transport.url).hostname or "", "")

    def send(self, form: Form, body: dict[str, Any], probing: bool = False) -> Answer:
        """With the user's own fields, and a salt of its own unless it has one."""
        if form.is_salted:
            body = {"cache_salt": uuid4().hex} | body
        body = body | (self.transport.options.extra_body or {})
        body = {name: value for name, value in body.items() if value is not None}
        beta = "prefix" in body.get("messages", [{}])[-1]
        answer = self.transport.send(form.route, body, read_answer, probing, beta)
        return answer.model_copy(update={"prompt_tokens": None}) if form.miscounts else answer

    def only_model(self, likely: str = "") -> str:
        """Or else the ``likely`` one, unless the server lists others and not that."""
        if likely and (likely in self.models or not self.models):
            return likely
        if len(self.models) != 1:
            listed = f"{len(self.models)} models, such as {', '.join(list(self.models)[:3])}"
            raise InterpError(
                f"{self.transport.url} lists {listed if self.models else 'no models'}: "
                f"name one with {spelled('served_model')}"
            )
        return next(iter(self.models))

    def settle(self, model: str, probe: Probe, length: int) -> Form:
        """The first form that works. Raises if the model or a prompt of ``length`` would not."""
        listed = self.models.get(model, {})
        if isinstance(most := listed.get("max_model_len"), int) and length >= most:
            raise InterpError(
                f"prompts of {length} tokens are too long: the server's context holds {most}"
            )
        owner = str(listed.get("owned_by", ""))
        form = Form(model=model, engine=self.known_host or _OWNERS.get(owner, owner))
        form, answer = self._first_that_works(form, probe)
        # Ollama lists a model only with its tag, and not always under the owner that we know.
        if _OLLAMA in answer.backend and form.engine != "ollama":
            form, answer = self._first_that_works(Form(model=model, engine="ollama"), probe)
        # llama.cpp answers to any name, with the one model that it has.
        if not listed and answer.model != model and answer.model in self.models:
            raise self._unknown(model)
        if form.carrier == "ids":
            self._check_tokenizer(form, *probe.text)
        if form.carrier == "chat":
            form, answer = self._without_thinking(form, probe.prompts["chat"][0], probe.marks)
        if self._heeds_penalty(form, probe.prompts[form.carrier][0]):
            form = form.model_copy(update={"unpenalised": True})
        form = _with_overhead(form, answer, probe)
        if form.carrier != "chat" or probe.turns is None or form.overhead is None:
            return form
        if (counted := self._ask(form, probe.turns[0]).prompt_tokens) is None:
            return form
        return form.model_copy(update={"per_turn": (counted - probe.turns[1] - form.overhead) / 2})

    def _first_that_works(self, form: Form, probe: Probe) -> tuple[Form, Answer]:
        refusals: list[Rejected] = []
        for carrier, (prompt, _) in probe.prompts.items():
            switch = THINKING_OFF.get(form.engine, {}) if carrier == "chat" else {}
            neutral = form.neutral_fields(probe.marks.special)
            tried = form.model_copy(
                update={"carrier": carrier, "switch": switch, "neutral": neutral}
            )
            try:
                tried, answer = self._fullest(tried, prompt)
            except Rejected as refusal:
                refusals.append(refusal)
                continue
            if not _with_overhead(tried, answer, probe).wraps_text:
                return tried, answer
            if "chat" not in probe.prompts:
                raise InterpError(
                    f"{self.transport.url} puts a completion's text into a template, so it "
                    f"would answer and not continue: use {spelled('api', 'chat')}"
                )
        # transformers' server lists its cache, and names its real model only in a refusal.
        is_pinned = any("is pinned to" in refusal.detail for refusal in refusals)
        if self.models and form.model not in self.models and not is_pinned:
            raise self._unknown(form.model)
        # A route that exists says more than one that does not.
        telling = min(reversed(refusals), key=lambda refusal: refusal.status in (404, 405))
        raise (
            InterpError(f"{telling} Name it with {spelled('served_model')}")
            if is_pinned
            else telling
        )

    def _fullest(self, full: Form, prompt: Prompt) -> tuple[Form, Answer]:
        """With as many optional fields as the server takes. A refusal need not say which it
        dislikes, so they are added one at a time."""
        with suppress(Rejected):
            return full, self._ask(full, prompt)
        form, first = self._plainest(full.model_copy(update={"top": 0, "neutral": {}}), prompt)
        answer, complaints = first, ""
        for name, value in full.neutral.items():
            tried = form.model_copy(update={"neutral": form.neutral | {name: value}})
            try:
                form, answer = tried, self._ask(tried, prompt)
            except Rejected as refusal:
                complaints += refusal.detail
        for top, apart in _LISTINGS:
            tried = form.model_copy(update={"top": top, "top_apart": apart})
            with suppress(Rejected):
                form, answer = tried, self._ask(tried, prompt)
                break
        found = {
            "unpenalised": _TRANSFORMERS in complaints and "frequency_penalty" in form.neutral,
            "miscounts": (answer.prompt_tokens or 0) < (first.prompt_tokens or 0),
        }
        return form.model_copy(update=found), answer

    def _plainest(self, form: Form, prompt: Prompt) -> tuple[Form, Answer]:
        try:
            return form, self._ask(form, prompt)
        except Rejected as refusal:
            if (simpler := _simpler(form, refusal.detail)) is None:
                raise
        return self._plainest(simpler, prompt)

    def _heeds_penalty(self, form: Form, prompt: Prompt) -> bool:
        """A server of no known kind may take a field, and ignore it."""
        names = REPETITION.keys() & form.neutral.keys()
        if not names or form.engine in REPETITION_FIELD:
            return bool(names)
        fields = (form.neutral | dict.fromkeys(names, penalty) for penalty in _EXTREMES)
        forms = (form.model_copy(update={"neutral": each}) for each in fields)
        try:
            texts = {self._ask(each, prompt, _PENALISED_TOKENS).text for each in forms}
        except Rejected:  # So it reads the value.
            return True
        return len(texts) > 1

    def _without_thinking(self, form: Form, prompt: Prompt, marks: Marks) -> tuple[Form, Answer]:
        """Try each switch until one works. Raises if replies would hold nothing but reasoning."""
        first = self._ask(form, prompt, _THINKING_TOKENS)
        if not _thinks(first, marks):
            return form, first
        for switch in (each for each in THINKING_OFF.values() if each != form.switch):
            switched = form.model_copy(update={"switch": switch})
            with suppress(Rejected):
                if not _thinks(answer := self._ask(switched, prompt, _THINKING_TOKENS), marks):
                    return switched, answer
        limit = self.transport.options.max_tokens or CHAT_TOKENS
        answer = self._ask(form, prompt, limit)
        reply = Reply(answer.text, answer.ending, chat=True)
        is_lost = marks.are_lost(reply, answer.reply_tokens) and not answer.reasoned
        if is_lost or not marks.answer_of(reply, marks.closes(first.text)).text.strip():
            raise InterpError(
                f"{form.model} gives only reasoning in {limit} tokens, and no switch that we know "
                f"turns its thinking off: send its own with {spelled('extra_body')}, or raise "
                f"{spelled('max_tokens')}{LOST_MARKS * marks.may_vanish}"
            )
        return form.model_copy(update={"thinks": True}), answer

    def _check_tokenizer(self, form: Form, text: str, ours: int) -> None:
        """Ids from the wrong tokenizer would be nonsense of exactly the right length."""
        try:
            theirs = self._ask(form, text).prompt_tokens
        except Rejected:
            return
        if theirs is not None and abs(theirs - ours) > START_TOKENS:
            raise InterpError(
                f"the server reads a test prompt as {theirs} tokens, and this tokenizer as {ours}: "
                f"give the tokenizer of {form.model} with {spelled('tokenizer')}"
            )

    def _ask(self, form: Form, prompt: Prompt, max_tokens: int = 1) -> Answer:
        return self.send(form, form.body(prompt, max_tokens, logprobs=True), probing=True)

    def _unknown(self, model: str) -> InterpError:
        return InterpError(
            f"{self.transport.url} has no model {model!r}; nearest: {nearest(model, self.models)}"
        )


def _with_overhead(form: Form, answer: Answer, probe: Probe) -> Form:
    counted = None if form.miscounts else answer.prompt_tokens
    ours = probe.prompts[form.carrier][1]
    return form.model_copy(update={"overhead": None if counted is None else counted - ours})


def _thinks(answer: Answer, marks: Marks) -> bool:
    """Some hosts hide the reasoning, and show only that the tokens ran out."""
    lost = marks.are_lost(Reply(answer.text, answer.ending, chat=True), answer.reply_tokens)
    marked = lost or marks.starts(answer.text) or marks.closes(answer.text)
    return answer.reasoned or marked or (answer.ending == "length" and not answer.text)


def _listed(reply: Any) -> dict[str, dict[str, Any]]:
    return {str(model["id"]): model for model in reply["data"]}


def _simpler(form: Form, complaint: str) -> Form | None:
    """The form without what the server complained of, if that can be done without."""
    if form.limit == "max_tokens" and "max_completion_tokens" in complaint:
        return form.model_copy(update={"limit": "max_completion_tokens"})
    for name in ("temperature", "cache_salt"):
        if name in complaint and name not in form.without:
            return form.model_copy(update={"without": (*form.without, name)})
    if any(name in complaint for name in form.switch):
        return form.model_copy(update={"switch": {}})
    return None
