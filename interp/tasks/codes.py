"""Access codes of several tokens among prose, one of which is asked for at the end."""

import hashlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple, get_args

import numpy as np

from interp.common.advice import spelled
from interp.errors import InterpError
from interp.tasks.haystacks import Stems, Suite, askable, nearest, require_room
from interp.tasks.lexicon import Reader
from interp.tasks.options import SuiteOptions
from interp.tasks.prompts import Prompts, Split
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


class _Haystack(NamedTuple):
    """The first names and codes are asked for. ``values`` has where codes start, [shift, code]."""

    stems: Stems
    names: list[tuple[int, ...]]
    codes: list[tuple[int, ...]]
    values: np.ndarray


class CodeSuite(Suite):
    """The phase is that of the value's first token. Prose moves from after the records to before.

    With ``vary_end``, example e ends at phase e mod the modulus, and ``length`` is the longest.
    """

    modulus: int
    length: int
    questions: int
    seed: int

    def __init__(
        self, tokenizer: Tokenizer, options: SuiteOptions, vary_end: bool, local_window: int = 0
    ) -> None:
        self.questions, self.seed = options.questions or 1, options.seed
        self.local_window = local_window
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
        self.length = options.length or max(_LENGTH, least + 2 * _TAIL * (self.questions > 1))
        if self.length < least:
            raise InterpError(
                f"length {self.length} is too short: {self.records} codes at modulus "
                f"{self.modulus} need at least {least} tokens"
            )
        self._prose = Prose.of(self._reader, self.length + _SPARE_PROSE)
        # As for the shortest prompt, so that the control of a period asks for the same records.
        tail = self._spare(self.length - self.modulus + 1)[1] + len(self._stop)
        among = askable(self.records, 4 + record, tail, local_window)
        require_room(self.questions, len(among), self.records)
        self._asked = nearest(self.records // 2, self.questions, among)

    def describe(self) -> Mapping[str, Any]:
        first = self._example(0, "evaluation").tokens
        varied = "vary_query" if self.options.vary_query else "vary_end"
        return {
            "name": "codes",
            **{name: getattr(self, name) for name in ("modulus", "length", "records")},
            **self.options.model_dump(include={"value_tokens", "seed"}),
            **({varied: True} if self.vary_end else {}),
            **({"questions": self.questions} if self.questions > 1 else {}),
            "start_tokens": len(self.start),
            "blank": self._blank,
            "tokens": hashlib.sha256(repr(first.tolist()).encode()).hexdigest()[:16],
            "axis": "the position of the code's first token",
        }

    def key_mentions(self) -> list[range]:
        return [range(-len(self._link) - len(self._names[0]), -len(self._link))]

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
        return CodeSuite(self.tokenizer, options, True, self.local_window)

    def _at_every_shift(self, example: int, split: Split) -> Prompts:
        stems, names, codes, values = self._haystack(example // self.questions, split)
        asked = self._turn(example)
        code, question, value = codes[asked], self._asking(names[asked]), values[:, asked]
        others = (other[0] for i, other in enumerate(codes) if i != asked)
        prompts = stems.asked(
            self._after_stem(example),
            question,
            example=[example],
            position=value,
            key=value - len(self._link) - len(names[asked]),
            value=np.stack([value, value + len(code)], axis=1),
            question=[len(question) - len(self._stop)],
            blank=[self._blank],
            gold=[code[0]],
            answers=[[code]],
            # There may be more codes than digits, and one that starts like the answer is no rival.
            rivals=[[codes[-1][0] if first == code[0] else first for first in others]],
        )
        corrupt = prompts.tokens.copy()
        for row, at, rival in zip(corrupt, value, values[:, -1], strict=True):
            row[at : at + len(code)], row[rival : rival + len(code)] = codes[-1], code
        return replace(prompts, corrupt=corrupt)

    def _asking(self, name: tuple[int, ...]) -> list[int]:
        return [*self._question, *name, *self._link]

    def _after_stem(self, example: int) -> list[int]:
        is_padded = self.vary_end and self.questions > 1
        return self._prose.stretch(self._padding(example) * is_padded, 0).tolist()

    def _spare(self, length: int) -> tuple[int, int]:
        """The prose that no shift or gap needs, and how much of it follows the last record."""
        free = length - self._fixed - (self.modulus - 1) - 4 * self.records
        return free, min(_TAIL, max(free // 2, min(free, 4)))

    @lru_cache(maxsize=2)  # noqa: B019
    def _haystack(self, number: int, split: Split) -> _Haystack:
        rng = np.random.default_rng([self.seed, get_args(Split).index(split), number])
        for _ in range(_REDRAWS):
            if (haystack := self._draw(number, rng)) is not None:
                return haystack
        raise InterpError(
            f"this tokenizer keeps no code at {self.options.value_tokens} tokens when it reads "
            f"the prompt as text: try another {spelled('value_tokens')}, or your own items"
        )

    def _draw(self, number: int, rng: np.random.Generator) -> _Haystack | None:
        names = [self._names[i] for i in rng.choice(len(self._names), self.records, replace=False)]
        codes = self._codes(rng)
        if codes is None:
            return None
        shifts = self.modulus - 1
        order, gaps, tail = self._layout(number, rng)
        near = rng.integers(len(self._prose.tokens), size=self.records + 1)

        rows, masks, values = [], [], []
        for shift in range(self.modulus):
            tokens, value_at = list(self._opening), {}
            for i, gap, at in zip(order, gaps, near, strict=False):
                tokens += self._prose.stretch(gap + (shift if i == order[0] else 0), at).tolist()
                tokens += [*self._record, *names[i], *self._link]
                value_at[i] = len(tokens)
                tokens += [*codes[i], *self._stop]
            records_end = len(tokens)
            tokens += self._prose.stretch(tail + shifts - shift, near[-1]).tolist()
            whole = tokens + self._asking(names[0])
            if not self._reads_back(whole) or not self._reads_back([*whole, *codes[0]]):
                return None
            filler = np.zeros(len(tokens), bool)
            filler[len(self._opening) :][:shift] = filler[records_end:][: shifts - shift] = True
            rows.append(tokens)
            masks.append(filler)
            values.append([value_at[i] for i in range(self.records)])
        by_phase = np.argsort([at[0] % self.modulus for at in values])
        stems = Stems(np.array(rows)[by_phase], np.array(masks)[by_phase])
        first = number * self.questions
        for example in range(first, first + self.questions) if self.questions > 1 else ():
            asked = self._turn(example)
            ending = [*self._after_stem(example), *self._asking(names[asked]), *codes[asked]]
            if not stems.read_back(self.tokenizer, ending):
                return None
        return _Haystack(stems, names, codes, np.array(values)[by_phase])

    def _layout(self, number: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, int]:
        """The order of the records, the prose before each, and the prose after the last."""
        if self.questions == 1:
            order, shorter = rng.permutation(self.records), self.modulus - 1 - self._padding(number)
        else:
            # Both splits have these gaps, so that their prompts have one phase at one shift.
            rng, shorter = np.random.default_rng([self.seed, 3, number]), self.modulus - 1
            asked, others = np.split(np.arange(self.records), [self.questions])
            order = np.insert(others, self._asked[0], asked)
        free, tail = self._spare(self.length - shorter * self.vary_end)
        places = np.sort(rng.integers(free - tail + 1, size=self.records - 1))
        return order, 4 + np.diff([0, *places, free - tail]), tail

    def _codes(self, rng: np.random.Generator) -> list[tuple[int, ...]] | None:
        """One starts with a token of its own: the only one that is asked for, or else the last,
        which is every question's rival. Then no two are the same."""
        codes: list[tuple[int, ...]] = []
        is_shared = self.questions > 1
        for _ in range(_REDRAWS * self.records):
            code = self._code(rng)
            if (
                code
                and not (codes and code[0] == codes[0][0])
                and not (is_shared and code in codes)
            ):
                codes.append(code)
            if len(codes) == self.records:
                return codes[::-1] if is_shared else codes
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
