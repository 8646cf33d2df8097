"""The marks around a model's reasoning, as its tokenizer and its chat template show them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import product
from typing import Any

from interp.tasks.queries import EMPTY, Reply
from interp.tasks.tokenizer import NO_THINKING, Tokenizer

Pair = tuple[str, str]

# These count with any tokenizer, since a server's template may not be ours.
_USUAL_START = r"<(?:\w+:)?think(?:ing)?>|\[THINK\]|◁think▷|<\|channel\|>analysis"
_USUAL_END = r"</(?:\w+:)?think(?:ing)?>|\[/THINK\]|◁/think▷|<\|channel\|>final<\|message\|>"
_CHANNELS = (
    "<|channel|>analysis<|message|>",
    "<|end|><|start|>assistant<|channel|>final<|message|>",
)
_FINAL = "<|channel|>final<|message|>"
_CHANNEL_TOKENS = set(re.findall(r"<\|\w+\|>", _CHANNELS[1]))

_ASKED, _THOUGHT, _SAID = "Xasked", "Xthought", "Xsaid"
_USER = {"role": "user", "content": _ASKED}
# The ways in which templates take a turn's reasoning.
_FIELDS = ("reasoning_content", "reasoning", "thinking", "thought")
_PARTS = [{"type": "thinking", "thinking": _THOUGHT}, {"type": "text", "text": _SAID}]
_BLOCKS = [{"type": "thoughts", "text": _THOUGHT}, {"type": "response", "text": _SAID}]
_TURNS: list[dict[str, Any]] = [
    {"content": _SAID} | dict.fromkeys(_FIELDS, _THOUGHT),
    {"content": _PARTS},
    {"content": {"blocks": _BLOCKS}},
]
_LONGEST_MARK = 32  # In tokens


class Marks:
    """Of one tokenizer.

    Attributes:
        special: The special tokens among its marks. They end no reply, and a server may drop them.
        may_vanish: Whether nothing would then show where the reasoning ends.
        framing: How many of them stand around an answer that has no reasoning.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        original: Any = getattr(tokenizer, "original", None)
        added = getattr(original, "added_tokens_decoder", {}).values()
        self._tokenizer, self._added = tokenizer, {token.content for token in added}
        self._split = re.compile(f"({_any(map(re.escape, self._added | _CHANNEL_TOKENS))})")
        template = _Template(original, self._split)
        own = [*template.pairs(), *_declared(original), *_named(self._added)]
        own += [_CHANNELS] * (self._added >= _CHANNEL_TOKENS)
        self._header, lead, tail = template.frame()

        special = {x.content for x in added if x.special} - {getattr(original, "eos_token", None)}
        pieces = {piece for pair in (*own, (lead, "")) for x in pair for piece in self._pieces(x)}
        pieces |= {x for x in special if re.fullmatch(f"{_USUAL_START}|{_USUAL_END}", x)}
        self.special = sorted(pieces & special)
        self.may_vanish = any(special >= set(self._pieces(end)) for _, end in own)
        self.framing = 2 * len(special.intersection(self._pieces(lead)))

        starts, ends = ([self._kept(pair[side]) for pair in own] for side in (0, 1))
        self._start = re.compile(_any([*starts, _USUAL_START]))
        self._end = re.compile(_any([*ends, _USUAL_END]))
        self._dropped = special | _CHANNEL_TOKENS
        self._bare = {(self._left(start), self._left(end)) for start, end in (*own, _CHANNELS)}
        leads = [self._kept(lead), *(_run_on(self._left(x)) for x in (lead, _FINAL))]
        closing = self._kept("".join(self._pieces(tail)[:1])) if lead else ""
        self._lead = re.compile(rf"\A\s*(?:{_any(leads)})\s*")
        self._tail = re.compile(rf"\s*(?:{_any([closing])})\s*\Z")
        self._has_lead = bool(self._added.intersection(self._pieces(lead)))

    def stops(self) -> set[int]:
        """The tokens that end a reply, which its marks do not."""
        known = set(self._tokenizer.stops) - {None}
        return {token for token in known if self._tokenizer.decode([token]) not in self.special}

    def opened_by(self, prompt: Sequence[int]) -> bool:
        """Whether the prompt ends with the mark at which reasoning starts, as some templates do."""
        ending = self._tokenizer.decode(prompt[-_LONGEST_MARK:])
        return bool(re.search(rf"(?:{self._start.pattern})\s*$", ending))

    def precede_answer(self, prompt: Sequence[int]) -> bool:
        """Whether the model must write reasoning or a mark before it can answer this prompt."""
        ending = self._tokenizer.decode(prompt[-_LONGEST_MARK:])
        return self.opened_by(prompt) or (self._has_lead and ending.endswith(self._header))

    def closes(self, text: str) -> bool:
        return self._after_end(text, False) is not None

    def starts(self, text: str, chat: bool = True) -> bool:
        bare = _any(_run_on(start) for start, _ in self._bare)
        return bool(self._start.search(text) or (chat and re.match(bare, text.lstrip())))

    def are_lost(self, reply: Reply, generated: int | None) -> bool:
        """Whether a server has dropped marks that leave no trace, going by its count of tokens."""
        if not (self.may_vanish and reply.chat and generated) or self.closes(reply.text):
            return False
        dropped = generated - len(self._tokenizer.encode(reply.text, special=False)) - self.framing
        # The end of the reply counts as one, and a finished thought has two marks.
        return dropped >= (3 if reply.ending == "stop" else 1)

    def answer_of(self, reply: Reply, thinks: bool = False, opened: bool = False) -> Reply:
        """The reply without its reasoning.

        A model that ``thinks`` need not mark its start. If the prompt has ``opened`` it, it is sure
        to.
        """
        text = self._after_end(reply.text, opened)
        if text is None:
            is_cut = thinks and reply.ending == "length"
            text = "" if opened or is_cut or self.starts(reply.text, reply.chat) else reply.text
        elif self._start.search(text):
            text = ""
        text = self._tail.sub("", self._lead.sub("", text)) if reply.chat else text
        if text == reply.text and not opened:
            return reply
        ending = EMPTY if reply.ending == "stop" and not text else reply.ending
        before = reply.text[: reply.text.rfind(text)]
        # The probabilities were those of a mark, or of the reasoning's first token.
        return replace(reply, text=text, ending=ending, logprobs={}, before=before)

    def _after_end(self, text: str, opened: bool) -> str | None:
        *closed, answer = self._end.split(text)
        if closed:
            return answer.lstrip()
        for start, end in sorted(self._bare):
            # One word that is left of a mark may be an ordinary word, and two run together are not.
            started = opened or (start and text.lstrip().startswith("".join(start)))
            if end and (started or len(end) > 1) and "".join(end).strip() in text:
                return text.rpartition("".join(end).strip())[2].lstrip()
        return None

    def _pieces(self, mark: str) -> list[str]:
        return [piece.strip() for piece in self._split.split(mark) if piece.strip()]

    def _kept(self, mark: str) -> str:
        """Some servers put spaces around special tokens."""
        return r"\s*".join(map(re.escape, self._pieces(mark)))

    def _left(self, mark: str) -> tuple[str, ...]:
        """The words that remain once a server has dropped the special tokens."""
        left = [x for x in self._split.split(mark) if x not in self._dropped]
        is_changed = "".join(left) != mark
        return tuple(x for x in left if x.strip()) if is_changed else ()


def marks_of(tokenizer: Tokenizer) -> Marks:
    template = getattr(getattr(tokenizer, "original", None), "chat_template", None)
    return _marks(tokenizer, str(template))


@lru_cache(maxsize=4)
def _marks(tokenizer: Tokenizer, template: str) -> Marks:
    return Marks(tokenizer)


class _Template:
    """Learns from what a chat template makes of a few made-up turns."""

    def __init__(self, original: Any, split: re.Pattern[str]) -> None:
        self.original, self.split = original, split

    def pairs(self) -> Iterator[Pair]:
        header = self._render([], False)
        for turn in _TURNS:
            before, _, rest = self._render([turn], True).partition(_THOUGHT)
            end, said, _ = rest.partition(_SAID)
            # A template that expects text writes any other content out as Python does.
            if said and end.strip() and "'" not in end:
                start = before.removeprefix(header)
                if start == before or not start.strip():  # The prompt has opened or closed it.
                    start = "".join(self.split.split(before)[-2:])
                yield start, end
        # Others only cut the reasoning out of earlier turns.
        source = str(getattr(self.original, "chat_template", ""))
        cuts = set(re.findall(r"""split\(\s*['"]([^'"\\]{4,})['"]""", source))
        ends = {end for end in cuts if self._drops("", end)}
        for start, end in product(sorted(cuts - ends), sorted(cuts)):
            if start != end and self._drops(start, end):
                yield start, end
        yield from (("", end) for end in sorted(ends))

    def frame(self) -> tuple[str, str, str]:
        """What ends a prompt, and what the model then writes before and after a plain answer."""
        header = self._render([], False)
        before, said, tail = self._render([{"content": _SAID}], False).partition(_SAID)
        lead = before.removeprefix(header) if said and before.startswith(header) else ""
        # Some write an empty thought here, which the model need not.
        is_thought = re.search(_USUAL_START, lead) or any(
            start.strip() and start.strip() in lead for start, _ in self.pairs()
        )
        return header, "" if is_thought else lead.strip(), tail

    def _drops(self, start: str, end: str) -> bool:
        text = self._render([{"content": f"{start}{_THOUGHT}{end}{_SAID}"}, _USER], False)
        return _SAID in text and _THOUGHT not in text

    def _render(self, turns: list[dict[str, Any]], thinking: bool) -> str:
        """From the end of a user's turn on. Empty if the template will not."""
        if getattr(self.original, "chat_template", None):
            messages = [_USER, *({"role": "assistant"} | turn for turn in turns)]
            how = dict.fromkeys(NO_THINKING, thinking) | {"add_generation_prompt": not turns}
            with suppress(Exception):  # A template raises whatever it likes.
                text = self.original.apply_chat_template(messages, tokenize=False, **how)
                return str(text).partition(_ASKED)[2]
        return ""


def _declared(original: Any) -> Iterator[Pair]:
    """In the tokenizer's own recipe for parsing a reply."""
    fields = (getattr(original, "response_template", None) or {}).get("fields", {})
    for field in (fields[name] for name in _FIELDS if name in fields):
        sides = (field.get(side, []) for side in ("open", "close"))
        yield from product(*([x] if isinstance(x, str) else x for x in sides))


def _named(tokens: set[str]) -> Iterator[Pair]:
    """Two tokens whose names say that one starts a thought and the other ends it."""
    about = {x.lower(): x for x in tokens if re.search("think|thought|reason", x, re.IGNORECASE)}
    swaps = [("/", ""), ("end", "start"), ("end", "begin"), ("close", "open")]
    for (name, end), swap in product(about.items(), swaps):
        if swap[0] in name and (start := about.get(name.replace(*swap))) and name[0] != "/":
            yield start, end


def _run_on(words: Sequence[str]) -> str:
    """A pattern for what is left of a mark, where it runs into a sentence as no word does."""
    text = "".join(words).lstrip()
    ahead = r"\S" if text.endswith("\n") else r"[^\sa-z.,;:!?'’)-]"
    return f"{re.escape(text)}(?={ahead})" if text else ""


def _any(patterns: Iterable[str]) -> str:
    """With none, it matches nothing."""
    return "|".join(sorted(filter(None, set(patterns)), key=len, reverse=True)) or "(?!)"
