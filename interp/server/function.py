"""A user's function in the place of a server's transport."""

import re
from itertools import takewhile
from operator import index
from reprlib import repr as short
from threading import Event
from typing import Any

from interp.errors import InterpError, brief
from interp.options.shared import ServerOptions
from interp.options.values import ReplyFunction
from interp.server.secrets import Secrets
from interp.server.wire import Answer, Form
from interp.tasks.reasoning import marks_of
from interp.tasks.tokenizer import HubTokenizer, Tokenizer


class Caller:
    """Calls the function with a request's ids. Its ``form`` is known without a handshake."""

    url, sends_key = "", False

    def __init__(
        self, function: ReplyFunction, tokenizer: Tokenizer, options: ServerOptions
    ) -> None:
        self.function, self.tokenizer = function, tokenizer
        fixed = {"served_model": function.name, "api": "completions"}
        self.options = options.model_copy(update=fixed)
        self.stopped, self.secrets = Event(), Secrets("", {})
        self.form = Form(
            model=function.name, engine="function", top=0, overhead=0, unpenalised=True
        )
        self._stops = marks_of(tokenizer).stops()

    def send(self, route: str, body: Any, *_: object, **__: object) -> Any:
        prompt, limit = body["prompt"], body[self.form.limit]
        try:
            said = self.function.reply(list(prompt), limit)
        except Exception as error:
            raise InterpError(
                f"{self.function.name} raised {type(error).__name__} on a prompt of "
                f"{len(prompt)} tokens: {brief(error)}"
            ) from error
        said = said.tolist() if hasattr(said, "tolist") else said
        if isinstance(said, list | tuple) and len(said) == 1:  # It may be a batch of one.
            only = said[0].tolist() if hasattr(said[0], "tolist") else said[0]
            said = only if isinstance(only, str | list | tuple) else said
        read = self._from_text if isinstance(said, str) else self._from_ids
        return read(said, prompt, limit).model_copy(update={"prompt_tokens": len(prompt)})

    def _from_ids(self, said: Any, prompt: list[int], limit: int) -> Answer:
        try:
            if isinstance(said, bytes | dict | set):
                raise TypeError
            ids = [index(token) for token in said]
            ids = ids[len(prompt) :] if ids[: len(prompt)] == prompt else ids
            kept = list(takewhile(lambda token: token not in self._stops, ids))
            if min(kept, default=0) < 0:
                raise TypeError
            text = self.tokenizer.decode(kept)
        except (TypeError, OverflowError):
            raise InterpError(
                f"{self.function.name} returned {short(said)}: return the token ids or the text "
                "of one reply"
            ) from None
        if len(ids) > limit:
            raise self._too_long(len(ids), limit)
        return Answer(text=text, ending="length" if len(kept) == limit else "stop", verbatim=True)

    def _from_text(self, said: str, prompt: list[int], limit: int) -> Answer:
        echoes = [self.tokenizer.decode(prompt)]
        if isinstance(self.tokenizer, HubTokenizer):
            echoes.append(self.tokenizer.original.decode(prompt, skip_special_tokens=True))
        said = said.encode(errors="replace").decode()
        said = next((said.removeprefix(x) for x in echoes if said.startswith(x)), said)
        # Text may read back as more tokens than wrote it, above all a part of a character.
        if (count := self._count(said.replace("\ufffd", ""))) > 2 * limit:
            raise self._too_long(count, limit)
        ends = filter(None, (self.tokenizer.decode([token]) for token in self._stops))
        text = re.split("|".join(map(re.escape, ends)) or "(?!)", said)[0]
        is_cut = text == said and self._count(text) >= limit
        return Answer(text=text, ending="length" if is_cut else "stop")

    def _count(self, text: str) -> int:
        try:
            return len(self.tokenizer.encode(text, special=False))
        except InterpError:  # A word that a list of words lacks
            return len(text.split())

    def _too_long(self, count: int, limit: int) -> InterpError:
        return InterpError(
            f"{self.function.name} returned {count} tokens where max_new_tokens was {limit}, and "
            "they do not start with the prompt: keep to that limit, and leave the prompt as it is"
        )
