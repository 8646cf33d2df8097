"""A server as a scorer: queries in, checked replies out."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from threading import Semaphore
from typing import Any

from interp.errors import InterpError
from interp.server.function import Caller
from interp.server.handshake import Handshake, Probe
from interp.server.log import ReplyLog, digest
from interp.server.prefixes import PrefixCache, prefixes_of
from interp.server.transport import Rejected, Transport
from interp.server.wire import START_TOKENS, Answer, Carrier, Form, Prompt
from interp.tasks.lexicon import Reader
from interp.tasks.queries import EMPTY, MOVED, Ending, Query, Reply
from interp.tasks.reasoning import marks_of
from interp.tasks.tokenizer import Tokenizer

# Tokenizers differ widely on this.
_TELLING_TEXT = "Unbelievably, 1234567890 naïve zoologists\n\n    re-tokenised 你好世界 at 09:41!"
_FILTERED = (
    "content_filter",
    "content_policy",
    "content management policy",
    "content exists risk",
    "moderation",
)
_OVERLONG = ("context length", "context size", "context_length", "context window", "too long")
# How far a hidden template's length may fall short of what the first prompts imply.
_SEAM_TOKENS = 8
_LONGEST_BACKEND = 240
_FEW_SLOTS = ("llamacpp", "ollama")


class Server:
    """One model, on a server or in a function. Until ``connect``, nothing costs money."""

    def __init__(self, transport: Transport | Caller, log: Path | None, likely: str = "") -> None:
        self.options = options = transport.options
        self.transport, self.log = transport, ReplyLog(log)
        self.is_function = isinstance(transport, Caller)
        self.handshake = Handshake(self.transport)
        self.model = options.served_model or self.handshake.only_model(likely)
        # Only a digest is ever saved, since these fields may hold a key.
        extra = {k: v for k, v in (options.extra_body or {}).items() if k != "cache_salt"}
        self.extra_body = {"extra_body": digest(extra)} if extra else {}
        is_paid = options.price is not None or self.transport.sends_key
        self.cache = PrefixCache(is_paid and options.prefix_cache is None)
        self._failures: list[BaseException] = []

    @property
    def uses_cache(self) -> bool:
        """Whether the options let prompts share their prefixes."""
        is_off = (self.options.extra_body or {}).get("cache_prompt") is False
        return self.options.prefix_cache != "off" and not is_off

    def cache_sent(self, shares: bool) -> dict[str, str]:
        """The caching fields that requests carry, for a manifest. A user's values are not shown."""
        sent, own = {}, self.options.extra_body or {}
        if self.form.is_salted:
            sent["cache_salt"] = f"fresh for each {'prefix' if shares else 'request'}"
        if self.form.engine == "llamacpp":
            sent["cache_prompt"] = "on for shared prefixes" if shares else "off"
        for name in sorted({"cache_salt", "cache_prompt"} & own.keys()):
            state = {True: "on", False: "off"}[x] if isinstance(x := own[name], bool) else "set"
            sent[name] = f"{'left out' if x is None else state} by extra_body"
        return sent

    def prepare(self, tokenizer: Tokenizer, chat: bool, text: bool, turns: bool) -> None:
        """``chat`` says that queries have messages, ``turns`` that some have several, and ``text``
        that their ids are text."""
        self.tokenizer, self._turns, api = tokenizer, turns, self.options.api
        self.marks = marks_of(tokenizer)
        # Without the template, only the server can turn messages into a prompt.
        usable: dict[Carrier, bool] = {
            "ids": api == "completions" or (api is None and (tokenizer.has_template or not chat)),
            "text": text and (api == "completions" or (api is None and not chat)),
            "chat": text and api != "completions",
        }
        self.carriers = [carrier for carrier, can in usable.items() if can]
        if not self.carriers:
            raise InterpError("raw ids cannot go through the chat route: use task text")
        self._asked: dict[str, Any] = {"model": self.model, "carriers": self.carriers}
        self._asked |= self.extra_body
        if isinstance(self.transport, Caller):
            self.form, self.connected = self.transport.form, True
            return
        saved = self.log.get(self._asked)
        self.form = Form.parse(saved or {"model": self.model, "carrier": self.carriers[0]}, "")
        # A saved form that cannot tell whether a prompt arrived as it was sent is settled anew.
        counts_turns = self.form.per_turn is not None or self.form.overhead is None
        is_blind = turns and self.form.carrier == "chat" and not counts_turns
        self.connected = saved is not None and not (is_blind or self.form.wraps_text)

    def connect(self, length: int) -> None:
        if not self.connected:
            self.form = self.handshake.settle(self.model, self._probe(), length)
            self.connected = True

    def is_saved(self, query: Query, max_tokens: int, again: bool = False) -> bool:
        return self._saved(query, max_tokens, again) is not None

    def require_unchanged(self, queries: Iterable[Query], max_tokens: int, count: int) -> None:
        """A name does not say what a function does. So this many saved replies are made again."""
        pairs = ((query, saved) for query in queries if (saved := self._saved(query, max_tokens)))
        for query, saved in islice(pairs, count):
            if self.handshake.send(self.form, self._body(query, max_tokens)).text != saved.text:
                raise InterpError(
                    f"{self.log.path} holds another run ({self.model} replies otherwise now, so "
                    "it has changed or is random): choose another folder"
                )

    def ask(
        self, queries: Sequence[Query], max_tokens: int, advance: Callable[[int], object]
    ) -> list[Reply]:
        """Queries with one ``stem`` go through the prefix cache. ``advance`` counts replies."""
        if not self.form.continues_replies and any(map(_has_prefill, queries)):
            raise InterpError(
                f"{self.transport.url} is not known to continue a last assistant message, and may "
                "close it: end the messages with a user's turn, or use a server that takes ids"
            )
        if digest(self.log.get(self._asked)) != digest(self.form.described()):
            self.log.put(self._asked, self.form.described())
        prefixes = prefixes_of(queries)
        asked = [(place, False) for place in range(len(queries))]
        asked += [(prefix.members[0], True) for prefix in prefixes]
        answers = {
            (place, again): saved
            for place, again in asked
            if (saved := self._saved(queries[place], max_tokens, again))
        }
        self._failures.clear()
        advance(sum(not again for _, again in answers))
        slots = Semaphore(self.options.concurrency)

        def send(place: int, fields: dict[str, Any], again: bool) -> Answer:
            with slots:
                answers[place, again] = self._answer(queries[place], max_tokens, fields, again)
            advance(not again)
            return answers[place, again]

        # Requests in flight together take several slots, and each computes or evicts a prefix.
        width = 1 if self.form.engine in _FEW_SLOTS else self.options.concurrency
        earlier = {place: answer for (place, again), answer in answers.items() if not again}
        form = self.form
        if "cache_salt" in (self.options.extra_body or {}):  # So ours is never sent.
            form = form.model_copy(update={"without": (*form.without, "cache_salt")})
        shared = [
            partial(self.cache.ask, form, prefix, earlier, send, partial(self._run, width))
            for prefix in prefixes
            if not all(place in earlier for place in prefix.members)
        ]
        # The first shows whether there are hits. Then only as many as keep the server busy.
        self._run(1, shared[:1])
        self._run(width // max((len(x.members) for x in prefixes), default=1) or 1, shared[1:])
        alone = [place for place in range(len(queries)) if (place, False) not in answers]
        self._run(self.options.concurrency, (partial(send, place, {}, False) for place in alone))
        firsts = [answers[place, False] for place in range(len(queries))]
        replies = self._checked(queries, firsts)
        if repeats := [place for place, again in answers if again]:
            seconds = [answers.get((place, True), first) for place, first in enumerate(firsts)]
            checked = self._checked(queries, seconds)
            for place in repeats:
                replies[place] = replace(replies[place], again=checked[place])
        return replies

    def got(self, tokens: list[int], reply: Reply) -> bool:
        """Whether a plain prompt reached the model as these very tokens, as far as we can check."""
        if self.form.carrier == "ids":
            return not abs(reply.extra_tokens) > 0
        if self.form.carrier == "chat" or reply.extra_tokens != 0:
            return False
        return self.tokenizer.encode(self.tokenizer.decode(tokens[len(self._start) :])) == tokens

    def _run(self, at_once: int, calls: Iterable[Callable[[], object]]) -> None:
        """After a failure, those in flight are still saved, and no more are sent."""
        if self.is_function:  # It may rely on its thread's state, as torch's modes do.
            for call in calls:
                call()
            return

        def run(call: Callable[[], object]) -> None:
            try:
                call()
            except BaseException as failure:
                self._fail(failure)
                raise

        with ThreadPoolExecutor(at_once) as pool:
            try:
                for future in as_completed([pool.submit(run, call) for call in calls]):
                    future.result()
            except BaseException as failure:
                self._fail(failure)
                pool.shutdown(cancel_futures=True)
                raise self._failures[0] from None

    def _fail(self, failure: BaseException) -> None:
        self._failures.append(failure)
        self.transport.stopped.set()

    def _key(self, query: Query, max_tokens: int, again: bool) -> dict[str, Any]:
        return self._body(query, max_tokens) | self.extra_body | ({"again": True} if again else {})

    def _saved(self, query: Query, max_tokens: int, again: bool = False) -> Answer | None:
        saved = None if self.log.is_empty else self.log.get(self._key(query, max_tokens, again))
        if saved is None:
            return None
        answer = Answer.parse(saved, self.log.path)
        return answer.model_copy(update={"text": self.transport.secrets.restore(answer.text)})

    def _answer(self, query: Query, max_tokens: int, fields: dict[str, Any], again: bool) -> Answer:
        if self._failures:
            raise self._failures[0]
        # The very same prompt may have been asked since.
        if (saved := self._saved(query, max_tokens, again)) is not None:
            return saved.model_copy(update={"cached_tokens": None})
        body, secrets = self._body(query, max_tokens) | fields, self.transport.secrets
        try:
            answer = self.handshake.send(self.form, body)
        except Rejected as refusal:
            if any(words in refusal.detail for words in _OVERLONG):
                raise InterpError(
                    f"a prompt of {len(query.tokens)} tokens is too long for the server: {refusal}"
                ) from None
            if not any(words in refusal.detail for words in _FILTERED):
                raise
            answer = Answer(text="", ending="refused")
        backend = secrets.hide(answer.backend)[:_LONGEST_BACKEND]
        answer = answer.model_copy(update={"backend": backend, "model": ""})
        kept = answer.model_copy(update={"text": secrets.hide(answer.text)})
        key = self._key(query, max_tokens, again)
        self.log.put(key, kept.model_dump(mode="json", exclude_defaults=True))
        return answer

    def _body(self, query: Query, max_tokens: int) -> dict[str, Any]:
        prompt = self._prompt(query, self.form.carrier)
        return self.form.body(prompt, max_tokens, logprobs=bool(query.candidates))

    def _prompt(self, query: Query, carrier: Carrier) -> Prompt:
        if carrier == "ids":
            return list(query.tokens)
        if carrier == "chat" and query.messages:
            return query.messages
        start = 0 if query.messages else len(self._start)
        text = query.text or self.tokenizer.decode(query.tokens[start:])
        return text if carrier == "text" else [{"role": "user", "content": text}]

    @cached_property
    def _start(self) -> tuple[int, ...]:
        return Reader(self.tokenizer).start()

    def _probe(self) -> Probe:
        try:
            text, tokens = _TELLING_TEXT, self.tokenizer.encode(_TELLING_TEXT)
        except InterpError:
            text = self.tokenizer.decode(range(8))
            tokens = self.tokenizer.encode(text)
        plain = Query(tokens, 0, text)
        counts = {"chat": len(self.tokenizer.chat([{"role": "user", "content": text}]))}
        prompts = {c: (self._prompt(plain, c), counts.get(c, len(tokens))) for c in self.carriers}
        turns = [{"role": role, "content": text} for role in ("user", "assistant", "user")]
        counted = (turns, len(self.tokenizer.chat(turns))) if self._turns else None
        return Probe(prompts, (text, len(tokens)), self.marks, counted)

    def _checked(self, queries: Sequence[Query], answers: Sequence[Answer]) -> list[Reply]:
        """A prompt whose length is not what the server's others imply was moved, or cut short."""
        extras = [
            math.nan if answer.prompt_tokens is None else answer.prompt_tokens - len(query.tokens)
            for query, answer in zip(queries, answers, strict=True)
        ]
        counts: dict[int, Counter[float]] = {}
        for query, extra in zip(queries, extras, strict=True):
            counts.setdefault(query.group, Counter()).update(filter(math.isfinite, [extra]))
        # Some servers strip a reply's first space. One that does not shows it sooner or later.
        keeps_spaces = self.form.carrier != "chat" and any(x.text[:1] == " " for x in answers)
        replies = []
        for query, answer, extra in zip(queries, answers, extras, strict=True):
            moved = math.isfinite(extra) and not self._as_expected(
                query, extra, counts[query.group]
            )
            chat = self.form.carrier == "chat" or query.messages is not None
            logprobs = self._by_id(answer, query, chat)
            ending: Ending = MOVED if moved else answer.ending
            # Only a bare continuation's probabilities can show that the model itself said nothing.
            if (
                ending == "stop"
                and not (answer.text.strip() or answer.verbatim)
                and (chat or not (logprobs or answer.text))
            ):
                ending = EMPTY
            counted = answer.model_dump(include={"prompt_tokens", "cached_tokens"})
            counted["verbatim"] = answer.verbatim or keeps_spaces
            reply = Reply(answer.text, ending, logprobs, chat, extra, answer.backend, **counted)
            # On the chat route the template is the server's, and it may take the reasoning out.
            is_ours = self.form.carrier != "chat"
            opened = not answer.reasoned and self.marks.opened_by(query.tokens)
            thinks = opened or (self.form.thinks and not answer.reasoned)
            lost = not answer.reasoned and self.marks.are_lost(reply, answer.reply_tokens)
            replies.append(self.marks.answer_of(reply, thinks, lost or (opened and is_ours)))
        return replies

    def _as_expected(self, query: Query, extra: float, group: Counter[float]) -> bool:
        overhead = self.form.overhead or 0
        if self.form.carrier == "ids":
            return extra == overhead
        if _has_prefill(query) and self.form.overhead == 0 and self.tokenizer.has_template:
            return extra == 0  # With the same template, more tokens mean that it was closed.
        least, seams = min(0.0, overhead), START_TOKENS
        if self.form.carrier == "chat":
            turns = query.messages or [{"role": "user"}]
            # A system message may take the place of one that the server's template has.
            has_system = turns[0]["role"] == "system"
            spoken = sum(turn["role"] != "system" for turn in turns)
            least = (least if has_system or len(turns) == 1 else overhead) + (
                self.form.per_turn or 0
            ) * (spoken - 1)
            is_same = overhead == 0 and not self.form.per_turn and self.tokenizer.has_template
            seams = START_TOKENS if is_same else _SEAM_TOKENS
        return extra == group.most_common(1)[0][0] and extra >= least - seams

    def _by_id(self, answer: Answer, query: Query, chat: bool) -> dict[int, float]:
        # After temperature 0, the token that was chosen has all the probability. That says nothing.
        if answer.reasoned or all(logprob == 0 for _, logprob in answer.top):
            return {}
        texts = {self.tokenizer.decode([token]): token for token in query.candidates}
        # A chat reply starts without the space that a candidate has inside a text.
        bare = {text.strip(): token for text, token in texts.items()} if chat else {}
        found: dict[int, float] = {}
        for token, logprob in sorted(answer.top, key=lambda pair: -pair[1]):
            text = token if isinstance(token, str) else self._text(token)
            ids = [] if isinstance(token, str) else [token]
            if text in bare or (isinstance(token, str) and text in texts):
                ids = [bare[text] if text in bare else texts[text]]
            elif isinstance(token, str):
                with suppress(InterpError):
                    ids = self.tokenizer.encode(token, special=False)
            if len(ids) == 1:
                found.setdefault(ids[0], logprob)
        return found

    def _text(self, token: int) -> str:
        try:
            return self.tokenizer.decode([token])
        except (InterpError, OverflowError):
            return ""


def _has_prefill(query: Query) -> bool:
    return bool(query.messages and query.messages[-1]["role"] == "assistant")
