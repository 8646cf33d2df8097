"""What a result says to people. It is worded once, for the terminal, the notebook and the page."""

import html
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from interp.common.advice import either
from interp.common.terms import TERMS
from interp.common.units import Units
from interp.errors import printable
from interp.stats.resampling import Array


class Table:
    """Its ``caption`` and its ``legend`` are shown only where the cells are."""

    def __init__(
        self,
        cells: pd.DataFrame | Mapping[str, Iterable] | Sequence[Mapping[str, Any]],
        caption: str = "",
        legend: Sequence[str] = (),
    ) -> None:
        if isinstance(cells, Mapping):
            cells = {heading: list(column) for heading, column in cells.items()}
        self.cells, self.caption, self.legend = pd.DataFrame(cells), caption, legend


@dataclass(frozen=True)
class Summary:
    """Each string is a line. A table with no cells is left out.

    Attributes:
        heading: What was asked of which model.
        findings: What came out, in sentences that stand without the tables.
        notes: What limits the findings.
        terms: Those of the glossary that it uses.
    """

    heading: Sequence[str]
    tables: Sequence[Table]
    findings: Sequence[str] = ()
    notes: Sequence[str] = ()
    terms: Sequence[str] = ()

    def as_text(self) -> str:
        blocks = (
            block.to_string(index=False) if isinstance(block, pd.DataFrame) else "\n".join(block)
            for block in self._blocks()
        )
        return printable("\n\n".join(blocks))

    def as_html(self) -> str:
        return "\n".join(
            block.to_html(index=False, border=0, escape=True)
            if isinstance(block, pd.DataFrame)
            else f"<p>{'<br>'.join(map(html.escape, block))}</p>"
            for block in self._blocks()
        )

    def _blocks(self) -> Iterator[Sequence[str] | pd.DataFrame]:
        blocks: list[Sequence[str] | pd.DataFrame] = [self.heading]
        for table in self.tables:
            if not table.cells.empty:
                blocks += [[table.caption] if table.caption else [], table.cells, table.legend]
        blocks += [
            [*self.findings, *self.notes],
            [f"{term}: {TERMS[term]}." for term in self.terms],
        ]
        return (block for block in blocks if len(block))


def cut_short(shown: int, count: int) -> list[str]:
    """The legend of a table that has only its first rows."""
    whole = either("--json", "to_dict()")
    return [f"{shown} of {count} are shown; {whole} has all."] if shown < count else []


def cells(values: Array, units: Units, signed: bool = False) -> list[str]:
    """A column of numbers, or of intervals if they come in pairs."""
    if values.ndim == 2:
        return [units.span(ends, signed) for ends in values]
    return ["-" if np.isnan(x) else units.number(x, signed) for x in values]
