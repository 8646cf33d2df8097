"""A server, or a function in its place, as an evaluator. It imports no torch of its own accord."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from interp.checkpoints.card import Card
from interp.checkpoints.locate import locate
from interp.common.advice import spelled
from interp.common.files import PathLike
from interp.common.progress import progress_bar
from interp.errors import InterpError
from interp.options.tasks import Subject, TaskSpec
from interp.options.values import Output, ReplyFunction, Scoring, ServedModel
from interp.readers.items import Message
from interp.results.agreement import ROUNDING
from interp.results.base import CLEAN
from interp.results.store import REPLIES
from interp.runner.cost import Cost, Effort, in_dollars
from interp.runner.evaluator import Evaluator, task_fields
from interp.server.function import Caller
from interp.server.handshake import CHAT_TOKENS, LOST_MARKS
from interp.server.prefixes import NoHits, Prefix, prefixes_of
from interp.server.scorer import Server
from interp.server.transport import Transport
from interp.tasks.matching import choice_verdict, starts_with, verdict
from interp.tasks.prompts import Prompts
from interp.tasks.queries import EMPTY, MOVED, Query, Reply
from interp.tasks.tokenizer import HubTokenizer, Tokenizer

# DeepSeek-V4's. A server does not tell its own.
_LOCAL_WINDOW = 128
_USUAL_EXAMPLES = 32
_CHAT_TOKENS = 8
_TELLING = 8
_GREETING = [{"role": "user", "content": "."}]
# A shard has as many examples as it would for a model of this width.
_WIDTH = 64
_ASKED_AGAIN = ("correct", "logprob")


class _Request(NamedTuple):
    """One that a dry run counts. ``limit`` is the most tokens of its reply."""

    tokens: int
    limit: int
    prefix: Prefix | None
    again: bool = False


@contextmanager
def open_served(
    asked: ServedModel, spec: TaskSpec, scoring: Scoring, output: Output
) -> Iterator["ServerEvaluator"]:
    log = output.folder and output.folder / REPLIES
    source, options, like = asked.source, asked.options, asked.like
    with ExitStack() as stack:
        if isinstance(source, ReplyFunction):
            tokenizer, card = _tokenizer(source.tokenizer, source.name)
            server = Server(Caller(source, tokenizer, options), log)
        else:
            transport = stack.enter_context(closing(Transport(source, options)))
            server = Server(transport, log, like.name if like else "")
            if not output.dry_run and not (log and log.exists()):
                _ = server.handshake.models  # A dead server or a wrong key, before anything slow.
            named = options.tokenizer or (like.tokenizer if like else None)
            tokenizer, card = _tokenizer(named, server.model)
        size = len(tokenizer.vocabulary())
        subject = Subject(server.model, tokenizer, size, card, _USUAL_EXAMPLES, _LOCAL_WINDOW)
        if like is not None:
            subject = replace(like, name=server.model, tokenizer=tokenizer)
        fields = task_fields(spec, subject, _WIDTH, output)
        rounding = ROUNDING if server.is_function else None
        evaluator = ServerEvaluator(**fields, scoring=scoring, server=server, rounding=rounding)
        turns = any(len(item.turns) > 1 for item in evaluator.task.items)
        server.prepare(tokenizer, evaluator.task.is_chat, evaluator.reads_text, turns)
        yield evaluator


@dataclass(frozen=True, kw_only=True)
class ServerEvaluator(Evaluator):
    """In a dry run, ``unsent`` gets the requests."""

    server: Server
    unsent: list[_Request] = field(default_factory=list)

    @property
    def shares(self) -> bool:
        """Whether any prompts go through the server's prefix cache."""
        return bool(self.haystacks) and self.server.uses_cache

    @property
    def chats(self) -> bool:
        return super().chats or self.server.form.carrier == "chat"

    def _is_sent_bare(self) -> bool:
        return super()._is_sent_bare() and self.server.form.carrier != "chat"

    def _notes(self) -> list[str]:
        notes, form = super()._notes(), self.server.form
        if "temperature" in form.without:
            notes.append("The server refuses temperature 0, so its replies are sampled, not greedy")
        if penalty := form.penalty_note(self.server.options.extra_body or {}):
            notes.append(penalty)
        if self.haystacks and not (self.shares or form.steers_cache):
            notes.append("No request is known to turn this server's prefix cache off")
        if form.thinks:
            notes.append("The model reasons before it answers, and only its answer is judged")
        if form.engine == "deepseek":
            notes.append(
                "This host's replies are reported to vary between runs, even at temperature 0"
            )
        return notes

    def _about_model(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Only now is the server asked anything that costs money, since a job may be refused."""
        server = self.server
        if not self.output.dry_run:
            server.connect(self.task.length)
        model: dict[str, Any] = {
            "served": server.form.model,
            "form": server.form.described(),
            **server.extra_body,
        }
        if self.chats and server.marks.opened_by(server.tokenizer.chat(_GREETING)):
            model["opens_reasoning"] = True
        environment = {} if server.is_function else {"server": server.transport.url}
        environment["engine"] = server.form.engine
        environment |= server.cache_sent(self.shares)
        if self.haystacks and server.options.prefix_cache == "off":
            model["prefix_cache"] = "off"
        return {"model": model}, {"environment": environment}

    def with_backends(self, rows: pd.DataFrame, replies: Sequence[Reply]) -> pd.DataFrame:
        """Rows are saved and shown, so here their replies also lose any secret."""
        if "reply" in rows:
            rows = rows.assign(reply=rows.reply.map(self.server.transport.secrets.hide))
        if self.haystacks:  # Every shard needs the same columns.
            again = [f"{name}_again" for name in _ASKED_AGAIN if name in rows]
            rows = rows.assign(**{name: math.nan for name in again if name not in rows})
        if self.server.is_function:
            return rows
        # A row has a reply for each of its shifted copies.
        size = len(replies) // len(rows)
        each = [replies[at : at + size] for at in range(0, len(replies), size)]
        counts = {x: [_total(own, x) for own in each] for x in ("prompt_tokens", "cached_tokens")}
        return rows.assign(backend=[own[0].backend for own in each], **counts)

    def ask(self, queries: Sequence[Query], max_tokens: int) -> list[Reply]:
        if not self.shares:
            queries = [replace(query, stem=0) for query in queries]
        if self.output.dry_run:
            self._count(queries, max_tokens)
            return [Reply("", "refused")] * len(queries)
        if self.server.is_function:
            self.server.require_unchanged(queries, max_tokens, self.task.modulus)
        shown = self.output.progress
        try:
            with progress_bar("asking", len(queries), "prompts", shown, inner=True) as bar:
                replies = self.server.ask(queries, max_tokens, bar.update)
        except NoHits:
            raise self._without_hits(queries) from None
        moved = [reply.extra_tokens for reply in replies if reply.ending == MOVED]
        if 2 * len(moved) > len(replies):
            raise InterpError(
                f"the server counted {len(moved)} of {len(replies)} prompts differently from us, "
                f"by {min(moved):+.0f} to {max(moved):+.0f} tokens: it cuts long prompts short, or "
                f"{spelled('tokenizer')} is not its model's, or it closes a last assistant message"
            )
        if len(replies) >= _TELLING and all(
            r.ending in ("length", EMPTY) and not (r.text or r.logprobs) for r in replies
        ):
            step = f"turn thinking off with {spelled('extra_body')}"
            raise InterpError(
                f"{len(replies)} replies in a row were empty or held only reasoning: "
                f"{'return token ids' if self.server.is_function else step}, "
                f"or raise {spelled('max_tokens')}" + LOST_MARKS * self.server.marks.may_vanish
            )
        return replies

    def _cost(
        self, rows: Callable[[range], object], effort: Effort, shards: Sequence[range]
    ) -> Cost:
        """The job runs as it would, but its requests are counted and not sent."""
        self.unsent.clear()
        runs: list[range] = []
        for shard in shards:
            is_linked = runs and runs[-1].stop == shard.start and shard.start in self.links
            runs.append(range(runs.pop().start, shard.stop) if is_linked else shard)
        for examples in runs:
            rows(examples)
        notes = ["Nothing was sent to the model."]
        if not self.server.connected:
            notes.append("A few short requests come first, to learn how to ask the server.")
        tokens = sum(request.tokens for request in self.unsent)
        again = [request.tokens for request in self.unsent if request.again]
        # Of each prefix, the first request is computed, and the others hit.
        stems = {x.prefix.key: x.prefix.stem for x in self.unsent if x.prefix}
        cached = sum(x.prefix.stem for x in self.unsent if x.prefix) - sum(stems.values())
        if again:
            notes.append(f"{len(again):,} of the requests repeat a prompt, to check the cache.")
        dollars = without = None
        if (price := self.server.options.price) is not None:
            dollars = _dollars(price, tokens, cached)
            without = _dollars(price, tokens - sum(again), 0)
        if stems and self.server.handshake.known_host == "deepseek":
            more = ""
            if price is not None:
                missed = _dollars(price, tokens, max(0, cached - sum(stems.values())))
                more = f", which would make it {in_dollars(missed)}"
            notes.append(f"On this host the second request of each prefix may miss too{more}.")
        return Cost(
            model=" at ".join(filter(None, [self.subject.name, self.server.transport.url])),
            prompts=sum(map(len, shards)) * self.task.modulus,
            requests=len(self.unsent),
            prompt_tokens=tokens,
            reply_tokens=sum(request.limit for request in self.unsent),
            long_passes=len(stems) or None,
            cached_tokens=cached if stems else None,
            dollars=dollars,
            dollars_without_hits=without,
            notes=tuple(notes),
        )

    def _count(self, queries: Sequence[Query], limit: int) -> None:
        prefixes = [] if self.server.is_function else prefixes_of(queries)
        of = {place: prefix for prefix in prefixes for place in prefix.members}
        unsent = {n for n, query in enumerate(queries) if not self.server.is_saved(query, limit)}
        self.unsent.extend(_Request(len(queries[n].tokens), limit, of.get(n)) for n in unsent)
        for prefix in prefixes:
            lead = queries[prefix.members[0]]
            is_open = prefix.is_checked and not unsent.isdisjoint(prefix.members)
            if is_open and not self.server.is_saved(lead, limit, again=True):
                self.unsent.append(_Request(len(lead.tokens), limit, prefix, again=True))

    def _without_hits(self, queries: Sequence[Query]) -> InterpError:
        """These queries stand for the others."""
        each = sum(len(query.tokens) for query in queries) / len({x.group for x in queries})
        tokens, price = round(each * self.examples), self.server.options.price
        cost = f"{spelled('price')} would give that in dollars"
        if price is not None:
            cost = f"that is {in_dollars(_dollars(price, tokens, 0))}"
        kept = "The replies so far are saved. " * (self.server.log.path is not None)
        return InterpError(
            f"the server's prefix cache gave no hits, so the whole run would cost about {tokens:,} "
            f"new prompt tokens; {cost}. {kept}Turn the server's cache on, or go on at that cost "
            f"with {spelled('prefix_cache', 'try')}"
        )

    def recall(self, examples: range, copies: int) -> Iterator[pd.DataFrame]:
        groups = list(self.task.groups(examples))
        firsts: dict[Any, Query] = {}
        queries = [query for prompts in groups for query in self._queries(prompts, copies, firsts)]
        chat = self.server.form.carrier == "chat"
        longest = max(prompts.answers.shape[2] + int(prompts.blank.max()) for prompts in groups)
        # One token more shows whether the answer's last word goes on.
        limit = max(self.task.reply_tokens, longest + 1 if longest > 1 else 1)
        # What follows a letter shows whether it is a word.
        is_lettered = any(item.is_lettered for item in self.task.items)
        limit = max(limit, _CHAT_TOKENS) if chat or is_lettered else limit
        limit = self.server.options.max_tokens or (
            CHAT_TOKENS if self.server.form.thinks else limit
        )
        limit = limit if copies == 1 else 1
        every = self.ask(queries, limit)
        replies = iter(every)
        rows = pd.DataFrame(
            {
                "condition": CLEAN,
                "example": prompts.example[i],
                "phase": prompts.position[i] % self.task.modulus,
                "position": prompts.position[i],
                **self._outcomes(prompts[i : i + 1], [next(replies) for _ in range(copies)], limit),
            }
            for prompts in groups
            for i in range(len(prompts))
        )
        yield self.with_backends(rows, every)

    def _queries(self, prompts: Prompts, copies: int, firsts: dict[Any, Query]) -> Iterator[Query]:
        """``firsts`` keeps the first query of each stem."""
        task = self.task
        shifted = [task.moved_on(prompts.tokens, k) for k in range(copies)]
        for i, number in enumerate(prompts.example.tolist()):
            candidates = [int(prompts.gold[i]), *prompts.rivals[i].tolist()]
            # A blank starts the reply, so the server writes it, and no candidate comes first.
            blank = int(prompts.blank[i])
            candidates = [] if blank else candidates
            for k, copy in enumerate(shifted):
                key = task.haystack(number), int(prompts.shift[i]), k
                stem = int(prompts.stem[i]) and int(prompts.stem[i]) + k
                query = self._query(copy[i, : -blank or None], stem, firsts.get(key))
                if stem:
                    firsts.setdefault(key, query)
                yield replace(query, group=number, candidates=candidates)

    def _query(self, ids: NDArray[np.int64], stem: int, first: Query | None) -> Query:
        """Those of one stem take their tokens from the ``first``, which spares time and memory."""
        if self.server.form.carrier != "chat":
            head = ids[:stem].tolist() if first is None else first.tokens[:stem]
            return Query([*head, *ids[stem:].tolist()], 0, stem=stem)
        if first is not None and self.output.dry_run and self.server.log.is_empty:
            return first  # Questions are about as long, and a haystack is slow to tokenise.
        messages, tokens = self._as_chat(ids)
        if first is not None:
            stem = first.stem
            if (head := list(first.tokens[:stem])) == tokens[:stem]:
                tokens[:stem] = head
        elif stem:
            pairs = enumerate(zip(tokens, self._as_chat(ids[:stem])[1], strict=False))
            common = next((n for n, (ours, alone) in pairs if ours != alone), stem)
            stem = max(0, common - 1)  # The last of those may merge with another question's first.
        return Query(tokens, 0, messages=messages, stem=stem)

    def _as_chat(self, ids: NDArray[np.int64]) -> tuple[list[Message], list[int]]:
        messages: list[Message] = [{"role": "user", "content": self.task.as_request(ids.tolist())}]
        return messages, list(self.server.tokenizer.chat(messages))

    def _outcomes(self, prompt: Prompts, replies: list[Reply], limit: int) -> dict[str, Any]:
        outcome, sent = self._outcome(prompt, replies, limit), prompt.as_sent().tokens[0].tolist()
        is_answered = replies[0].ending != "refused"
        outcome["same_tokens"] = (
            float(self.server.got(sent, replies[0])) if is_answered else math.nan
        )
        if self.task.has_long_values:
            outcome["reply"] = replies[0].text
        if any(reply.again for reply in replies):
            again = self._outcome(prompt, [reply.again or reply for reply in replies], limit)
            outcome |= {f"{name}_again": again[name] for name in _ASKED_AGAIN}
        return outcome

    def _outcome(self, prompt: Prompts, replies: list[Reply], limit: int) -> dict[str, Any]:
        gold = int(prompt.gold[0])
        # One copy that was refused or moved spoils the average.
        reply = next((r for r in replies if r.ending not in ("stop", "length")), replies[0])
        answers = [
            self.server.tokenizer.decode(ids[ids >= 0].tolist()) for ids in prompt.answers[0]
        ]
        usable = reply.ending in ("stop", "length")
        logprobs = reply.logprobs if usable and not prompt.blank[0] else {}
        correct, items = math.nan, self.task.items
        item = items[prompt.example[0]] if items else None
        top, strict = max(logprobs, key=logprobs.__getitem__, default=None), None
        if len(replies) > 1 and usable:
            logprobs, correct = _averaged(replies, gold)
            top = max(logprobs, key=logprobs.__getitem__, default=None)
        elif limit > 1 and item is not None and item.is_lettered:
            correct, strict = choice_verdict(reply, item), _strictly(reply, answers, False)
        elif self.task.reply_tokens > 1:
            correct = starts_with(reply, answers[0])
        elif limit > 1 or prompt.blank[0] or (prompt.answers[0, :, 1:] >= 0).any():
            correct = verdict(reply, [answer.strip() for answer in answers], "prefix")
            strict = _strictly(reply, answers, bool(prompt.blank[0]))
        elif usable and (reply.text or reply.ending == "stop" or logprobs):
            # Its text may have lost a leading space, and "x" is not the token " x".
            said = reply.text if top is None else self.server.tokenizer.decode([top])
            is_sure = not reply.chat and said.strip() == reply.text.strip()
            is_sure &= top is not None or reply.verbatim or said != said.lstrip()
            correct = float(
                said in answers if is_sure else reply.text.strip() in map(str.strip, answers)
            )
        rivals = prompt.rivals[0].tolist() or [token for token in logprobs if token != gold]
        best_rival = max((logprobs[t] for t in rivals if t in logprobs), default=math.nan)
        if len(replies) == 1 and usable and not prompt.blank[0]:
            top = self._first_token(reply, top, limit)
        return {
            "gold": gold,
            "predicted": math.nan if top is None else top,
            "correct": correct,
            "strict": correct if strict is None else strict,
            # A server gives the probabilities of the first token alone.
            "logprob": math.nan
            if prompt.has_long_answers
            else round(logprobs.get(gold, math.nan), 6),
            "logit_diff": round(logprobs.get(gold, math.nan) - best_rival, 6),
            "ending": "stop" if len(replies) > 1 and usable else reply.ending,
            "extra_tokens": reply.extra_tokens,
        }

    def _first_token(self, reply: Reply, top: int | None, limit: int) -> int | None:
        """The likeliest listed, unless the text says otherwise, as it may under a penalty."""
        words, text = self.server.tokenizer, reply.text
        if reply.before or "\ufffd" in text:
            return top
        if top is not None and (not text or text.lstrip().startswith(words.decode([top]).strip())):
            return top
        if limit == 1 and reply.verbatim:
            with suppress(InterpError):
                ids = words.encode(text, special=False)
                # Twice, since some tokenizers decode a first token without its space.
                if len(ids) == 1 and words.decode(2 * ids) == 2 * text:
                    return ids[0]
        return None


def _strictly(reply: Reply, answers: Sequence[str], after_blank: bool) -> float:
    """Nearly as a local model's tokens are judged. That is given the blank before a digit, so a
    reply that leaves the blank out has answered another question."""
    if after_blank and not re.match(r"\s*\d", reply.text):
        return math.nan
    return max(starts_with(reply, answer) for answer in answers)


def _dollars(price: tuple[float, float], tokens: int, cached: int) -> float:
    return (price[0] * (tokens - cached) + price[1] * cached) / 1e6


def _total(replies: Sequence[Reply], count: str) -> float:
    """Over every request behind these, as far as the server says."""
    counts = (getattr(x, count) for reply in replies for x in (reply, reply.again) if x)
    known = [each for each in counts if each is not None]
    return sum(known) if known else math.nan


def _averaged(replies: Sequence[Reply], gold: int) -> tuple[Mapping[int, float], float]:
    """Mean probabilities of the tokens that every reply lists, and whether gold is the likeliest.

    A token that a reply leaves out is less likely than any that it lists, so each mean has two
    bounds, and those may leave the verdict open.
    """
    floors = [min(map(math.exp, reply.logprobs.values()), default=1) for reply in replies]
    low: dict[int, float] = defaultdict(float)
    high: dict[int, float] = defaultdict(lambda: sum(floors))
    for reply, floor in zip(replies, floors, strict=True):
        for token, logprob in reply.logprobs.items():
            low[token] += math.exp(logprob)
            high[token] += math.exp(logprob) - floor
    known = [token for token in low if all(token in reply.logprobs for reply in replies)]
    means = {token: math.log(low[token] / len(replies)) for token in known if low[token]}
    others = [token for token in low if token != gold]
    if low[gold] > max([sum(floors), *(high[token] for token in others)]):
        return means, 1.0
    return means, 0.0 if any(low[token] > high[gold] for token in others) else math.nan


def _tokenizer(
    named: Tokenizer | PathLike | None, served: str
) -> tuple[Tokenizer, Mapping[str, Any]]:
    """The tokenizer, and the suite that a bundled model's card asks for."""
    if not isinstance(named, str | os.PathLike | None):
        return named, {}
    try:
        source = locate(named or served)
        if isinstance(source, Path) and source.is_file():
            source = source.parent
        card = Card.read(source) if isinstance(source, Path) else None
        if card is not None and card.tokenizer is not None:
            return card.tokenizer, card.suite
        from interp.checkpoints.pretrained import load_tokenizer

        if (found := load_tokenizer(source)) is None:
            raise InterpError(f"{source} has no tokenizer files")
    except InterpError:
        if named is not None:
            raise
        raise InterpError(
            f"phases are counted in tokens, and no tokenizer goes by the name {served!r}: "
            f"give {spelled('tokenizer')}, a Hugging Face id or a folder"
        ) from None
    return HubTokenizer(found), {} if card is None else card.suite
