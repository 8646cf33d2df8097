"""One of a diagnosis's three answers, for the terminal, the notebook and the page."""

import html
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from interp.common.units import Units


@dataclass(frozen=True)
class Answer:
    """``steps`` name the results behind it. The first row of its ``table`` is the heading."""

    question: str
    answer: str
    lines: Sequence[str] = ()
    steps: Sequence[str] = ()
    table: Sequence[Sequence[str]] = ()

    def as_lines(self) -> list[str]:
        widths = [max(map(len, column)) for column in zip(*self.table, strict=True)]
        rows = [
            "  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip()
            for first, *rest in self.table
        ]
        return [f"{self.question} {self.answer}", *rows, *self.lines]

    def as_html(self) -> str:
        rows = (
            "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row)
            for i, row in enumerate(self.table)
            for tag in ["td" if i else "th"]
        )
        table = "".join(f"<tr>{row}</tr>" for row in rows)
        return (
            f"<p><b>{html.escape(self.question)}</b> {html.escape(self.answer)}</p>"
            + f"<table>{table}</table>" * bool(table)
            + f"<p>{'<br>'.join(map(html.escape, self.lines))}</p>"
        )


def rough(units: Units) -> Units:
    """Percentages in whole points."""
    return replace(units, finer=-1) if units.proportion else units


def listed(words: Iterable[str]) -> str:
    *first, last = words
    return " and ".join(filter(None, [", ".join(first), last]))


def phases_named(phases: Sequence[int]) -> str:
    """``phase 7``, or ``phases 1 and 5 to 9``."""
    runs = np.split(np.array(phases), np.flatnonzero(np.diff(phases) > 1) + 1)
    each = ([f"{x[0]} to {x[-1]}"] if len(x) > 2 else [*map(str, x)] for x in runs)
    return f"phase{'s' * (len(phases) > 1)} {listed(word for words in each for word in words)}"
