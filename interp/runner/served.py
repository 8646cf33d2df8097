"""A model behind a server as a scorer. This imports no torch of its own accord."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from interp.checkpoints.card import Card
from interp.checkpoints.locate import locate
from interp.common.advice import spelled
from interp.errors import InterpError
from interp.options.shared import LOCAL, RunOptions
from interp.options.tasks import Subject
from interp.results.base import CLEAN
from interp.results.manifest import Manifest
from interp.results.store import REPLIES
from interp.runner.cost import Cost
from interp.runner.job import Job
from interp.runner.task_scorer import TaskScorer
from interp.server.handshake import CHAT_TOKENS, LOST_MARKS
from interp.server.scorer import Server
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


class ServerScorer(TaskScorer):
    def __init__(self, options: RunOptions) -> None:
        options.refuse(LOCAL, "is for a local model, not a server")
        if options.metric_function is not None:
            raise InterpError("a server gives no logits for a metric of your own")
        self.server = Server(options.model, options, options.folder and options.folder / REPLIES)
        if not options.dry_run and not (options.folder and (options.folder / REPLIES).exists()):
            _ = self.server.handshake.models  # A dead server or a wrong key, before anything slow.
        tokenizer, card = _tokenizer(options, self.server.model)
        size = len(tokenizer.vocabulary())
        subject = Subject(self.server.model, tokenizer, size, card, _USUAL_EXAMPLES, _LOCAL_WINDOW)
        super().__init__(options, subject)
        turns = any(len(item.turns) > 1 for item in self.task.items)
        self.server.prepare(tokenizer, super().chats, self.tokenizer is not None, turns)
        self._counted: list[tuple[int, int]] | None = None

    @property
    def chats(self) -> bool:
        return super().chats or self.server.form.carrier == "chat"

    def _is_sent_bare(self) -> bool:
        return super()._is_sent_bare() and self.server.form.carrier != "chat"

    def _notes(self) -> list[str]:
        notes, form = super()._notes(), self.server.form
        if "temperature" in form.without:
            notes.append("The server refuses temperature 0, so its replies are sampled, not greedy")
        if penalty := form.penalty_note(self.options.extra_body or {}):
            notes.append(penalty)
        if form.thinks:
            notes.append("The model reasons before it answers, and only its answer is judged")
        if form.engine == "deepseek":
            notes.append(
                "This host's replies are reported to vary between runs, even at temperature 0"
            )
        return notes

    def connect(self) -> None:
        self.server.connect(self.task.length)

    def close(self) -> None:
        self.server.transport.close()

    def manifest(self, job: Job) -> Manifest:
        form = self.server.form
        identity: dict[str, Any] = {
            "model": {"served": form.model, "form": form.described(), **self.server.extra_body}
        }
        environment = {"server": self.server.transport.url, "engine": form.engine}
        if form.is_salted:
            environment["cache_salt"] = "fresh for each request"
        if self._names_backends:
            job = replace(job, about={**job.about, "backends": True})
        if self.chats and self.server.marks.opened_by(self.server.tokenizer.chat(_GREETING)):
            identity["model"]["opens_reasoning"] = True
        sizes = {"shard_size": self._shard_size(_WIDTH)}
        return self._manifest(job, identity | sizes, environment=environment)

    @property
    def _names_backends(self) -> bool:
        """A folder that lacks the column keeps so."""
        return self.saved is None or "backends" in self.saved.about

    def with_backends(self, rows: pd.DataFrame, replies: Sequence[Reply]) -> pd.DataFrame:
        """Rows are saved and shown, so here their replies also lose any secret."""
        if "reply" in rows:
            rows = rows.assign(reply=rows.reply.map(self.server.transport.secrets.hide))
        return rows.assign(backend=[x.backend for x in replies]) if self._names_backends else rows

    def ask(self, queries: Sequence[Query], max_tokens: int) -> list[Reply]:
        if self._counted is not None:
            unsent = self.server.unsent(queries, max_tokens)
            self._counted += [(len(query.tokens), max_tokens) for query in unsent]
            return [Reply("", "refused")] * len(queries)
        replies = self.server.ask(queries, max_tokens)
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
            raise InterpError(
                f"{len(replies)} replies in a row were empty or held only reasoning: turn thinking "
                f"off with {spelled('extra_body')}, or raise {spelled('max_tokens')}"
                + LOST_MARKS
                * self.server.marks.may_vanish
            )
        return replies

    def cost(self, job: Job, shards: Sequence[range]) -> Cost:
        """The job runs as it would, but its requests are counted and not sent."""
        counted = self._counted = []
        for shard in shards:
            self.compute(job, shard)
        notes = ["Nothing was sent to the model."]
        if not self.server.connected:
            notes.append("A few short requests come first, to learn how to ask the server.")
        return Cost(
            model=f"{self.name} at {self.server.transport.url}",
            prompts=sum(map(len, shards)) * self.task.modulus,
            requests=len(counted),
            prompt_tokens=sum(prompt for prompt, _ in counted),
            reply_tokens=sum(reply for _, reply in counted),
            notes=tuple(notes),
        )

    def recall(self, examples: range, copies: int) -> Iterator[pd.DataFrame]:
        groups = list(self.task.groups(examples))
        queries = [query for prompts in groups for query in self._queries(prompts, copies)]
        chat = self.server.form.carrier == "chat"
        longest = max(prompts.answers.shape[2] + int(prompts.blank.max()) for prompts in groups)
        # One token more shows whether the answer's last word goes on.
        limit = max(self.task.reply_tokens, longest + 1 if longest > 1 else 1)
        # What follows a letter shows whether it is a word.
        is_lettered = any(item.is_lettered for item in self.task.items)
        limit = max(limit, _CHAT_TOKENS) if chat or is_lettered else limit
        limit = self.options.max_tokens or (CHAT_TOKENS if self.server.form.thinks else limit)
        limit = limit if copies == 1 else 1
        every = self.ask(queries, limit)
        replies = iter(every)
        rows = pd.DataFrame(
            {
                "condition": CLEAN,
                "example": prompts.example[i],
                "phase": prompts.position[i] % self.task.modulus,
                "position": prompts.position[i],
                **self._outcome(prompts[i : i + 1], [next(replies) for _ in range(copies)], limit),
            }
            for prompts in groups
            for i in range(len(prompts))
        )
        yield self.with_backends(rows, every[::copies])

    def _queries(self, prompts: Prompts, copies: int) -> Iterator[Query]:
        task, words = self.task, self.server.tokenizer
        shifted = [task.moved_on(prompts.tokens, k) for k in range(copies)]
        for i, number in enumerate(prompts.example.tolist()):
            candidates = [int(prompts.gold[i]), *prompts.rivals[i].tolist()]
            # A blank starts the reply, so the server writes it, and no candidate comes first.
            blank = int(prompts.blank[i])
            candidates = [] if blank else candidates
            for tokens in (copy[i, : -blank or None].tolist() for copy in shifted):
                messages = None
                if self.server.form.carrier == "chat":
                    messages = [{"role": "user", "content": task.as_request(tokens)}]
                    tokens = words.chat(messages)
                yield Query(tokens, number, messages=messages, candidates=candidates)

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
        if len(replies) > 1 and usable:
            logprobs, correct = _averaged(replies, gold)
        elif limit > 1 and item is not None and item.is_lettered:
            correct = choice_verdict(reply, item)
        elif self.task.reply_tokens > 1:
            correct = starts_with(reply, answers[0])
        elif limit > 1 or prompt.blank[0] or (prompt.answers[0, :, 1:] >= 0).any():
            correct = verdict(reply, [answer.strip() for answer in answers], "prefix")
        elif usable and (reply.text or reply.ending == "stop" or logprobs):
            # Its text may have lost a leading space, and "x" is not the token " x".
            top = max(logprobs, key=logprobs.__getitem__, default=None)
            said = reply.text if top is None else self.server.tokenizer.decode([top])
            is_sure = not reply.chat and said.strip() == reply.text.strip()
            is_sure &= top is not None or said != said.lstrip()
            correct = float(
                said in answers if is_sure else reply.text.strip() in map(str.strip, answers)
            )
        rivals = prompt.rivals[0].tolist() or [token for token in logprobs if token != gold]
        best_rival = max((logprobs[t] for t in rivals if t in logprobs), default=math.nan)
        return {
            "gold": gold,
            "predicted": max(logprobs, key=logprobs.__getitem__, default=math.nan),
            "correct": correct,
            # A server gives the probabilities of the first token alone.
            "logprob": math.nan
            if prompt.has_long_answers
            else round(logprobs.get(gold, math.nan), 6),
            "logit_diff": round(logprobs.get(gold, math.nan) - best_rival, 6),
            "ending": "stop" if len(replies) > 1 and usable else reply.ending,
            "extra_tokens": reply.extra_tokens,
        }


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


def _tokenizer(options: RunOptions, served: str) -> tuple[Tokenizer, Mapping[str, Any]]:
    """The tokenizer, and the suite that a bundled model's card asks for."""
    try:
        source = locate(options.tokenizer or served)
        if isinstance(source, Path) and source.is_file():
            source = source.parent
        card = Card.read(source) if isinstance(source, Path) else None
        if card is not None and card.tokenizer is not None:
            return card.tokenizer, card.suite
        from interp.checkpoints.pretrained import load_tokenizer

        if (found := load_tokenizer(source)) is None:
            raise InterpError(f"{source} has no tokenizer files")
    except InterpError:
        if options.tokenizer is not None:
            raise
        raise InterpError(
            f"phases are counted in tokens, and no tokenizer goes by the name {served!r}: "
            f"give {spelled('tokenizer')}, a Hugging Face id or a folder"
        ) from None
    return HubTokenizer(found), {} if card is None else card.suite
