"""The order and the fields that make a server's prefix cache compute each shared prefix once."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any
from uuid import uuid4

from interp.server.wire import Answer, Form
from interp.tasks.queries import Query

# Of about this many prompts, at most one is asked both without the cache and with it.
_CHECKED_ONE_IN = 8
# So many requests that should have hit, with none that did, show that none will.
_TELLING_MISSES = 2


class NoHits(Exception):
    """The server says that it computed every prompt whole."""


@dataclass(frozen=True)
class Prefix:
    """Queries with one stem.

    Attributes:
        members: Their places among all the queries, in the order in which they are sent.
        stem: Its length.
        is_checked: Whether the first is to be computed whole, and asked again through the cache.
    """

    key: int
    members: list[int]
    stem: int
    is_checked: bool


def prefixes_of(queries: Sequence[Query]) -> list[Prefix]:
    groups: dict[int, list[int]] = defaultdict(list)
    for place, query in enumerate(queries):
        if query.stem:
            groups[hash(tuple(query.tokens[: query.stem]))].append(place)
    found, since = [], _CHECKED_ONE_IN
    for number, (key, members) in enumerate(groups.items()):
        # Each starts with another question, so that the checks are not all of one record.
        first = number % len(members)
        is_checked = len(members) > 1 and since >= _CHECKED_ONE_IN
        since = len(members) + (0 if is_checked else since)
        turned = members[first:] + members[:first]
        found.append(Prefix(key, turned, queries[members[0]].stem, is_checked))
    return found


# Sends the query at a place with these fields, and saves its answer. The flag says "again".
Send = Callable[[int, dict[str, Any], bool], Answer]
# Runs these calls, as many at once as the server may be sent.
Together = Callable[[Iterable[Callable[[], Answer]]], object]


class PrefixCache:
    """What one run knows of a server's cache. If hits are ``required``, it raises ``NoHits``."""

    def __init__(self, required: bool) -> None:
        self.required = required
        self._salts: dict[int, str] = {}
        self._has_hit, self._misses = False, 0

    def ask(
        self,
        form: Form,
        prefix: Prefix,
        saved: Mapping[int, Answer],
        send: Send,
        together: Together,
    ) -> None:
        """The first requests go singly, since those in flight together would each be computed."""
        lead, unsent = prefix.members[0], [place for place in prefix.members if place not in saved]
        checks = prefix.is_checked and prefix.key not in self._salts
        salt = self._salts.setdefault(prefix.key, uuid4().hex)
        # Of a server that we cannot steer, assume DeepSeek's rule: only the third request hits.
        primers = 1 if form.steers_cache else 2
        fields, answers = form.cache_fields(salt), list[Answer]()
        for place in unsent:
            # A salt is new at first, but llama.cpp would take part of another shift's prefix.
            whole = form.engine == "llamacpp" and checks and place == lead
            answers.append(answer := send(place, {} if whole else fields, False))
            hit = self._note(prefix, answer, should_hit=len(answers) > primers)
            is_open = self.required and not self._has_hit and answer.cached_tokens is not None
            if hit or (len(answers) >= primers and not is_open):
                break

        def one(place: int, again: bool = False) -> Answer:
            answer = send(place, fields, again)
            self._note(prefix, answer, should_hit=True)
            return answer

        together(partial(one, place) for place in unsent[len(answers) :])
        cached = saved.get(lead, answers[0]).cached_tokens
        was_whole = form.steers_cache if cached is None else 10 * cached <= prefix.stem
        # Last, so that another question has taken its place. A known miss would show nothing.
        if checks and was_whole and (self._has_hit or not self._misses):
            together([partial(one, lead, again=True)])

    def _note(self, prefix: Prefix, answer: Answer, should_hit: bool) -> bool:
        """Whether it hit. Caches hold whole blocks, and a template's few tokens are no hit."""
        if answer.cached_tokens is None:
            return False
        hit = 2 * answer.cached_tokens >= prefix.stem
        self._has_hit |= hit
        self._misses += should_hit and not hit
        if self.required and not self._has_hit and self._misses >= _TELLING_MISSES:
            raise NoHits
        return hit
