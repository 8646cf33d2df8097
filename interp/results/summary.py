"""What a result says to people. It is worded once, for the terminal, the notebook and the page."""

import html
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from interp.common.advice import either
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

    A term is defined once, in the heading, legend or sentence that uses it.

    Attributes:
        heading: What was asked of which model.
        findings: What came out, in sentences that stand without the tables.
        notes: What limits the findings.
    """

    heading: Sequence[str]
    tables: Sequence[Table]
    findings: Sequence[str] = ()
    notes: Sequence[str] = ()

    def as_text(self) -> str:
        blocks = (
            "\n".join(x if isinstance(x, str) else x.to_string(index=False) for x in block)
            for block in self._blocks()
        )
        return printable("\n\n".join(blocks))

    def as_html(self) -> str:
        return "\n".join(
            f"<p>{'<br>'.join(map(html.escape, run))}</p>"
            if is_text
            else next(run).to_html(index=False, border=0, escape=True)
            for block in self._blocks()
            for is_text, run in groupby(block, lambda x: isinstance(x, str))
        )

    def _blocks(self) -> list[Sequence[Any]]:
        """Each has lines, and at most one table among them."""
        tables = (
            [*filter(None, [table.caption]), table.cells, *table.legend]
            for table in self.tables
            if not table.cells.empty
        )
        return [x for x in (self.heading, *tables, [*self.findings, *self.notes]) if x]


def cut_short(shown: int, count: int) -> list[str]:
    """The legend of a table that has only its first rows."""
    whole = either("--json", "to_dict()")
    return [f"{shown} of {count} are shown; {whole} has all."] if shown < count else []


def cells(values: Array, units: Units, signed: bool = False) -> list[str]:
    """A column of numbers, or of intervals if they come in pairs."""
    if values.ndim == 2:
        return [units.span(ends, signed) for ends in values]
    return ["-" if np.isnan(x) else units.number(x, signed) for x in values]
