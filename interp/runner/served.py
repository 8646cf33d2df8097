"""A model behind a server as an evaluator. This imports no torch of its own accord."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from interp.checkpoints.card import Card
from interp.checkpoints.locate import locate
from interp.common.advice import spelled
from interp.common.files import PathLike
from interp.errors import InterpError
from interp.options.tasks import Subject, TaskSpec
from interp.options.values import Output, Scoring, ServedModel
from interp.results.base import CLEAN
from interp.results.store import REPLIES
from interp.runner.cost import Cost, Effort
from interp.runner.evaluator import Evaluator, task_fields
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


@contextmanager
def open_served(
    asked: ServedModel, spec: TaskSpec, scoring: Scoring, output: Output
) -> Iterator["ServerEvaluator"]:
    log = output.folder and output.folder / REPLIES
    server = Server(asked.url, asked.options, log)
    with closing(server.transport):
        if not output.dry_run and not (log and log.exists()):
            _ = server.handshake.models  # A dead server or a wrong key, before anything slow.
        tokenizer, card = _tokenizer(asked.options.tokenizer, server.model)
        size = len(tokenizer.vocabulary())
        subject = Subject(server.model, tokenizer, size, card, _USUAL_EXAMPLES, _LOCAL_WINDOW)
        fields = task_fields(spec, subject, _WIDTH, output)
        evaluator = ServerEvaluator(**fields, scoring=scoring, server=server)
        turns = any(len(item.turns) > 1 for item in evaluator.task.items)
        server.prepare(tokenizer, evaluator.task.is_chat, evaluator.reads_text, turns)
        yield evaluator


@dataclass(frozen=True, kw_only=True)
class ServerEvaluator(Evaluator):
    """In a dry run, ``unsent`` gets the tokens of each request's prompt, and its reply's limit."""

    server: Server
    unsent: list[tuple[int, int]] = field(default_factory=list)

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
        environment = {"server": server.transport.url, "engine": server.form.engine}
        if server.form.is_salted:
            environment["cache_salt"] = "fresh for each request"
        return {"model": model}, {"environment": environment}

    def with_backends(self, rows: pd.DataFrame, replies: Sequence[Reply]) -> pd.DataFrame:
        """Rows are saved and shown, so here their replies also lose any secret."""
        if "reply" in rows:
            rows = rows.assign(reply=rows.reply.map(self.server.transport.secrets.hide))
        return rows.assign(backend=[x.backend for x in replies])

    def ask(self, queries: Sequence[Query], max_tokens: int) -> list[Reply]:
        if self.output.dry_run:
            unsent = self.server.unsent(queries, max_tokens)
            self.unsent.extend((len(query.tokens), max_tokens) for query in unsent)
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

    def _cost(
        self, rows: Callable[[range], object], effort: Effort, shards: Sequence[range]
    ) -> Cost:
        """The job runs as it would, but its requests are counted and not sent."""
        self.unsent.clear()
        for shard in shards:
            rows(shard)
        notes = ["Nothing was sent to the model."]
        if not self.server.connected:
            notes.append("A few short requests come first, to learn how to ask the server.")
        return Cost(
            model=f"{self.subject.name} at {self.server.transport.url}",
            prompts=sum(map(len, shards)) * self.task.modulus,
            requests=len(self.unsent),
            prompt_tokens=sum(prompt for prompt, _ in self.unsent),
            reply_tokens=sum(reply for _, reply in self.unsent),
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


def _tokenizer(named: PathLike | None, served: str) -> tuple[Tokenizer, Mapping[str, Any]]:
    """The tokenizer, and the suite that a bundled model's card asks for."""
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
