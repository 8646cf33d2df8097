"""Finding out, with a few one-token requests, how a server wants to be asked."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from interp.errors import InterpError, nearest
from interp.server.transport import Rejected, Transport
from interp.server.wire import Answer, Carrier, Form, Prompt, read_answer

# A server may add a start token to text, and ours may have one that it does not add.
_START_TOKENS = 1


@dataclass(frozen=True)
class Probe:
    """A short prompt in each form that may be tried, the best first, with our count of it."""

    prompts: dict[Carrier, tuple[Prompt, int]]
    text: tuple[str, int]


class Handshake:
    def __init__(self, transport: Transport) -> None:
        self.transport = transport

    @cached_property
    def models(self) -> dict[str, dict[str, Any]]:
        """What the server lists, which may be nothing."""
        try:
            return self.transport.send("/models", None, _listed, probing=True)
        except Rejected:
            return {}

    def only_model(self) -> str:
        if len(self.models) != 1:
            listed = f"{len(self.models)} models, such as {', '.join(list(self.models)[:3])}"
            raise InterpError(
                f"{self.transport.url} lists {listed if self.models else 'no models'}: "
                "name one with --served-model"
            )
        return next(iter(self.models))

    def settle(self, model: str, probe: Probe, length: int) -> Form:
        """The first form that works. Raises if the model or a prompt of ``length`` would not."""
        listed = self.models.get(model, {})
        if isinstance(most := listed.get("max_model_len"), int) and length >= most:
            raise InterpError(
                f"prompts of {length} tokens are too long: the server's context holds {most}"
            )
        form = Form(model=model, engine=str(listed.get("owned_by", "")))
        form, answer = self._first_that_works(form, probe)
        # llama.cpp answers to any name, with the one model that it has.
        if not listed and answer.model != model and answer.model in self.models:
            raise self._unknown(model)
        if form.carrier == "ids":
            self._check_tokenizer(form, *probe.text)
        counted, ours = answer.prompt_tokens, probe.prompts[form.carrier][1]
        return form.model_copy(update={"overhead": None if counted is None else counted - ours})

    def _first_that_works(self, form: Form, probe: Probe) -> tuple[Form, Answer]:
        refusals: list[Rejected] = []
        for carrier, (prompt, _) in probe.prompts.items():
            tried: Form | None = form.model_copy(update={"carrier": carrier})
            while tried is not None:
                try:
                    return tried, self._ask(tried, prompt)
                except Rejected as refusal:
                    refusals.append(refusal)
                    tried = _simpler(tried, refusal.detail)
        if self.models and form.model not in self.models:
            raise self._unknown(form.model)
        # A route that exists says more than one that does not.
        raise min(reversed(refusals), key=lambda refusal: refusal.status in (404, 405))

    def _check_tokenizer(self, form: Form, text: str, ours: int) -> None:
        """Ids from the wrong tokenizer would be nonsense of exactly the right length."""
        try:
            theirs = self._ask(form, text).prompt_tokens
        except Rejected:
            return
        if theirs is not None and abs(theirs - ours) > _START_TOKENS:
            raise InterpError(
                f"the server reads a test prompt as {theirs} tokens, and this tokenizer as {ours}: "
                f"give the tokenizer of {form.model} with --tokenizer"
            )

    def _ask(self, form: Form, prompt: Prompt) -> Answer:
        body = form.body(prompt, max_tokens=1, logprobs=True)
        return self.transport.send(form.route, body, read_answer, probing=True)

    def _unknown(self, model: str) -> InterpError:
        return InterpError(
            f"{self.transport.url} has no model {model!r}; nearest: {nearest(model, self.models)}"
        )


def _listed(reply: Any) -> dict[str, dict[str, Any]]:
    return {str(model["id"]): model for model in reply["data"]}


def _simpler(form: Form, complaint: str) -> Form | None:
    """The form without what the server complained of, if that can be done without."""
    if form.top and "logprobs" in complaint:
        return form.model_copy(update={"top": 5 if form.top > 5 else 0})
    if form.limit == "max_tokens" and "max_completion_tokens" in complaint:
        return form.model_copy(update={"limit": "max_completion_tokens"})
    return None
