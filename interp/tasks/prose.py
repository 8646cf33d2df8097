"""Prose that says nothing in particular, at any length, and cutting it to a count of tokens."""

import random
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from interp.errors import InterpError
from interp.tasks.lexicon import Reader

_SENTENCES = """
    {Time}, the {person} {went} {way} the {place} and {did} the {kind} {thing}.
    The {thing} that stood {near} the {place} had been {state} since {season}.
    Nobody could say why the {person} kept a {kind} {thing} {near} the {place}.
    When {weather}, most people stayed {near} the {place} and talked about {topic}.
    A {kind} {thing} was found {near} the {place}, and the {person} {did} it {manner}.
    It took {count} days to reach the {place}, partly because {weather}.
    The {person} wrote {count} pages on {topic}, and then {went} {way} the {place}.
    Although the {place} looked {state}, the {person} {did} each {thing} {manner}.
    {Time} there was some talk of {topic}, but the {person} thought it could wait until {season}.
    Was the {thing} really {state}? The {person} {did} it again and said nothing.
    From the {place} one could see {count} roofs, a {kind} {thing}, and very little else.
    Visitors who {went} {way} the {place} in {season} often asked about {topic}.
    Before {season} the {person} had {count} helpers, and all of them worked {manner}.
    Since {weather}, the {kind} {thing} was moved to the {place} and left there.
"""
_CHOICES = {
    "Time": """Early that morning|Toward evening|On the following day|Long after midnight|Later
        that week|At about noon|Some years ago|Once the bell had rung|After a short rest|On market
        day|Soon afterwards|In the second year""",
    "person": """miller|surveyor|teacher|ferryman|baker|clerk|gardener|doctor|carpenter|librarian
        |weaver|pilot|printer|shepherd|tailor|engineer|keeper|painter|merchant|nurse|mason|cook""",
    "went": "walked|hurried|wandered|rode|drove|climbed|came back|set out|strolled|travelled",
    "way": "past|toward|around|beyond|as far as|away from|along the edge of|up to|down to",
    "place": """harbour|orchard|bridge|station|quarry|meadow|school|market|lighthouse|valley|canal
        |village|workshop|forest|museum|square|reservoir|farm|chapel|warehouse|hill|island|inn""",
    "did": """repaired|measured|counted|painted|examined|carried|described|cleaned|weighed|sketched
        |borrowed|wrapped|polished|inspected|replaced|admired""",
    "kind": """narrow|heavy|wooden|faded|small|crooked|plain|green|broad|rusty|tall|round|cheap
        |handsome|curious|sturdy|yellow|dusty|shallow|modest""",
    "thing": """ladder|lantern|barrel|clock|bench|wagon|gate|basket|map|kettle|window|boat|fence
        |table|wheel|chest|sign|bucket|carpet|mirror|stove|rope|shelf|bell""",
    "near": "beside|behind|near|below|above|across from|not far from|just outside|in front of",
    "state": """empty|forgotten|damp|broken|unchanged|in good order|half finished|for sale|out of
        use|badly worn|newly built|locked""",
    "season": """the spring|the harvest|last winter|the long summer|the autumn fair|the first frost
        |the flood|the new year|the dry months""",
    "weather": """the rain would not stop|the wind turned north|fog lay over the water|the roads
        were icy|the heat was hard to bear|snow fell all night|the river ran high|a storm was
        coming|the light was failing""",
    "topic": """the price of flour|the new railway|local history|the state of the roads|the coming
        election|old sea charts|the water supply|the history of printing|next year's crops|the
        cost of timber|the evening classes|the postal service|the habits of the tides""",
    "manner": """with great care|without a word|in a hurry|slowly|quite cheerfully|as usual|for an
        hour|with some doubt|by hand|in good time""",
    "count": "three|four|five|six|seven|eight|nine|twelve|fifteen|twenty|forty|a few|several",
}


def sentences() -> Iterator[str]:
    """Without end, and the same each time."""
    forms = [line.strip() for line in _SENTENCES.strip().splitlines()]
    choices = {
        name: [" ".join(x.split()) for x in text.split("|")] for name, text in _CHOICES.items()
    }
    draw = random.Random(0).random  # The one method whose numbers Python keeps between versions.

    def pick(items: list[str]) -> str:
        return items[int(draw() * len(items))]

    while True:
        yield re.sub(r"\{(\w+)\}", lambda slot: pick(choices[slot[1]]), pick(forms))


@dataclass(frozen=True, eq=False)
class Prose:
    """Tokens of prose. A stretch may begin where ``starts`` is set, and stop where ``stops`` is."""

    tokens: np.ndarray
    starts: np.ndarray
    stops: np.ndarray

    @classmethod
    def of(cls, reader: Reader, count: int, text: str | None = None) -> "Prose":
        """``count`` tokens of ours, or of ``text``, which is repeated if it is too short."""
        if text is None:
            words: list[str] = []
            for sentence in sentences():
                words += sentence.split()
                if len(words) >= count:
                    break
        else:
            words = text.split()[:count]
        tokens = np.resize(reader.inside(" " + " ".join(words)), count)
        distinct, index = np.unique(tokens, return_inverse=True)
        # Twice, since some tokenizers drop the space at the start of a text.
        texts = [reader.tokenizer.decode([token, token]) for token in distinct.tolist()]
        # In a script without spaces, any whole character starts a word.
        starts = np.array([" " in t or (t.isalpha() and not t.isascii()) for t in texts])[index]
        ends = np.array([t[-1:].isalpha() for t in texts])[index]
        return cls(tokens, starts, starts & np.roll(ends, 1))

    def stretch(self, count: int, near: int) -> np.ndarray:
        """``count`` tokens of whole words, from the first place after ``near`` that has them."""
        if count == 0:
            return self.tokens[:0]
        places = np.flatnonzero(self.starts[:-count] & self.stops[count:])
        if not len(places):
            raise InterpError(f"the prose has no {count} tokens of whole words: give a longer text")
        start = places[np.searchsorted(places, near) % len(places)]
        return self.tokens[start : start + count]
