"""Access codes of several tokens among prose, one of which is asked for at the end."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, get_args

import numpy as np

from interp.common.advice import spelled
from interp.errors import InterpError
from interp.tasks.lexicon import Reader
from interp.tasks.options import SuiteOptions
from interp.tasks.prompts import Prompts, Split, Task, joined
from interp.tasks.prose import Prose
from interp.tasks.tokenizer import Tokenizer
from interp.tasks.words import NAMES

_LENGTH, _RECORDS = 256, 3
_OPENING, _RECORD, _QUESTION = (
    "Notes:",
    ". The access code for",
    ".\nAs stated above, the access code for",
)
# Prose after the last record, so that a scheme's window does not hold the fact.
_TAIL = 96
_SPARE_PROSE = 4096
_REDRAWS = 20


class CodeSuite(Task):
    """The phase is that of the value's first token. Prose moves from after the records to before.

    With ``vary_end``, example e ends at phase e mod the modulus, and ``length`` is the longest.
    """

    modulus: int
    length: int

    def __init__(self, tokenizer: Tokenizer, options: SuiteOptions, vary_end: bool) -> None:
        self.tokenizer, self.options, self.modulus = tokenizer, options, options.modulus
        self.vary_end = vary_end or options.vary_query
        self.records, self._reader = options.records or _RECORDS, Reader(tokenizer)
        inside, self.start = self._reader.inside, self._reader.start()
        try:
            self._opening = (*self.start, *tokenizer.encode(_OPENING, special=False))
            self._record, self._question, self._stop = map(inside, (_RECORD, _QUESTION, "."))
            names, sample = [inside(f" {name}") for name in NAMES], inside(" is 1")
        except InterpError:
            raise InterpError(
                "task codes is written in prose and digits, which this model's list of words "
                "lacks: use task text, or a language model"
            ) from None
        # Where the space before a number is a token of its own, it is the reply's first.
        self._link, self._blank = sample[:-1], len(sample) - 1 - len(inside(" is"))
        usual = Counter(map(len, names)).most_common(1)[0][0]
        self._names = [name for name in names if len(name) == usual]
        if self.records > len(self._names):
            raise InterpError(f"records is {self.records}, and there are {len(self._names)} names")
        asking = usual + len(self._link)
        record = len(self._record) + asking + options.value_tokens + len(self._stop)
        self._fixed = len(self._opening) + self.records * record + len(self._question) + asking
        # A word of prose stands in each gap, and more makes room for the shifts.
        least = self._fixed + 4 * (self.records + 1) + 2 * (self.modulus - 1)
        self.length = options.length or max(_LENGTH, least)
        if self.length < least:
            raise InterpError(
                f"length {self.length} is too short: {self.records} codes at modulus "
                f"{self.modulus} need at least {least} tokens"
            )
        self._prose = Prose.of(self._reader, self.length + _SPARE_PROSE)

    def describe(self) -> Mapping[str, Any]:
        first = self._example(0, "evaluation").tokens
        varied = "vary_query" if self.options.vary_query else "vary_end"
        return {
            "name": "codes",
            **{name: getattr(self, name) for name in ("modulus", "length", "records")},
            **self.options.model_dump(include={"value_tokens", "seed"}),
            **({varied: True} if self.vary_end else {}),
            "start_tokens": len(self.start),
            "blank": self._blank,
            "tokens": hashlib.sha256(repr(first.tolist()).encode()).hexdigest()[:16],
            "axis": "the position of the code's first token",
        }

    def groups(self, examples: Iterable[int], split: Split = "evaluation") -> list[Prompts]:
        return [*joined(self._example(number, split) for number in examples)]

    def as_request(self, tokens: list[int]) -> str:
        text = self.tokenizer.decode(tokens[len(self.start) :])
        return f"Reply with only the code that comes next.\n\n{text}"

    @property
    def has_long_values(self) -> bool:
        return self.options.value_tokens > 1

    def with_query_varied(self) -> "CodeSuite":
        options = self.options.model_copy(
            update={"seed": self.options.seed + 1, "vary_query": True}
        )
        return CodeSuite(self.tokenizer, options, vary_end=True)

    def _example(self, number: int, split: Split) -> Prompts:
        rng = np.random.default_rng([self.options.seed, get_args(Split).index(split), number])
        for _ in range(_REDRAWS):
            if (prompts := self._draw(number, rng)) is not None:
                return prompts
        raise InterpError(
            f"this tokenizer keeps no code at {self.options.value_tokens} tokens when it reads "
            f"the prompt as text: try another {spelled('value_tokens')}, or your own items"
        )

    def _draw(self, number: int, rng: np.random.Generator) -> Prompts | None:
        """One example at every phase. The first name and code are the ones asked for."""
        names = [self._names[i] for i in rng.choice(len(self._names), self.records, replace=False)]
        codes = self._codes(rng)
        if codes is None:
            return None
        shifts, order = self.modulus - 1, rng.permutation(self.records)
        length = self.length - ((self.length - 1 - number) % self.modulus if self.vary_end else 0)
        free = length - self._fixed - shifts - 4 * self.records
        tail = min(_TAIL, max(free // 2, min(free, 4)))
        places = np.sort(rng.integers(free - tail + 1, size=self.records - 1))
        gaps = 4 + np.diff([0, *places, free - tail])
        near = rng.integers(len(self._prose.tokens), size=self.records + 1)
        question = [*self._question, *names[0], *self._link]

        rows = []
        for shift in range(self.modulus):
            tokens, value_at = list(self._opening), {}
            for i, gap, at in zip(order, gaps, near, strict=False):
                tokens += self._prose.stretch(gap + (shift if i == order[0] else 0), at).tolist()
                tokens += [*self._record, *names[i], *self._link]
                value_at[i] = len(tokens)
                tokens += [*codes[i], *self._stop]
            records_end = len(tokens)
            tokens += self._prose.stretch(tail + shifts - shift, near[-1]).tolist() + question
            if not self._reads_back(tokens) or not self._reads_back([*tokens, *codes[0]]):
                return None
            filler, corrupt = np.zeros(length, bool), np.array(tokens)
            filler[len(self._opening) :][:shift] = filler[records_end:][: shifts - shift] = True
            value, rival, size = value_at[0], value_at[self.records - 1], len(codes[0])
            corrupt[value : value + size], corrupt[rival : rival + size] = codes[-1], codes[0]
            columns = {
                "tokens": tokens,
                "example": number,
                "position": value,
                "key": value - len(self._link) - len(names[0]),
                "value": (value, value + size),
                "question": len(question) - len(self._stop),
                "blank": self._blank,
                "gold": codes[0][0],
                "answers": [codes[0]],
                "rivals": [code[0] for code in codes[1:]],
                "filler": filler,
                "corrupt": corrupt,
            }
            rows.append(Prompts(**{name: np.array([x]) for name, x in columns.items()}))
        return Prompts.concatenate(sorted(rows, key=lambda row: row.position[0] % self.modulus))

    def _codes(self, rng: np.random.Generator) -> list[tuple[int, ...]] | None:
        """The first starts with a token of its own."""
        codes: list[tuple[int, ...]] = []
        for _ in range(_REDRAWS * self.records):
            if (code := self._code(rng)) and not (codes and code[0] == codes[0][0]):
                codes.append(code)
            if len(codes) == self.records:
                return codes
        return None

    def _code(self, rng: np.random.Generator) -> tuple[int, ...]:
        """Digits are added until they take enough tokens. Empty if they then take too many."""
        wanted, text = self.options.value_tokens, ""
        for digit in np.concatenate([rng.permutation(10) for _ in range(wanted)]):
            text += str(digit)
            tokens = self._reader.inside(f" is {text}")
            link, code = tokens[: len(self._link)], tokens[len(self._link) :]
            if len(code) >= wanted:
                spelt = "".join(self.tokenizer.decode(code).split()) == text
                return code if spelt and (link, len(code)) == (self._link, wanted) else ()
        return ()

    def _reads_back(self, tokens: list[int]) -> bool:
        ids = tokens[len(self.start) :]
        return self.tokenizer.encode(self.tokenizer.decode(ids), special=False) == ids
