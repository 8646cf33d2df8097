"""The table of claims, as text, Markdown and JSON."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from interp import plots
from interp.common.files import PathLike, replacing, write_json
from interp.reproduction.claims import Claim, judge
from interp.reproduction.evidence import Evidence
from interp.results.gallery import plot_profiles

FORMAT = "phase-interp claims"
FORMAT_VERSION = 1
FILE = "claims.json"
_COLUMNS = ["Claim", "Paper", "Ours, with 95% interval", "Holds?"]


def markdown(claims: Sequence[Claim]) -> str:
    rows = [
        _COLUMNS,
        ["---"] * 4,
        *([*claim[:3], "yes" if claim.holds else "**no**"] for claim in claims),
    ]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


class Reproduction:
    """Each claim of the paper beside what we measure.

    Attributes:
        claims: Each has ``claim``, ``paper``, ``ours`` and ``holds``.
        evidence: The results that they were judged on.
    """

    def __init__(self, evidence: Evidence, settings: dict[str, Any]) -> None:
        self.evidence, self.settings = evidence, settings
        self.claims = judge(evidence)

    def to_dict(self) -> dict[str, Any]:
        return {**self.settings, "claims": [claim._asdict() for claim in self.claims]}

    def plot(self) -> "plots.Figure":
        return plot_profiles(self.evidence.profiles.values(), "The family")

    def save(self, folder: PathLike) -> Path:
        """Write the table, as ``claims.json`` and ``claims.md``, and the family's figure."""
        path = Path(folder).expanduser()
        write_json(
            path / FILE, {"format": FORMAT, "format_version": FORMAT_VERSION} | self.to_dict()
        )
        with replacing(path / "claims.md") as scratch:
            scratch.write_text(markdown(self.claims), encoding="utf-8")
        with replacing(path / "family.png") as scratch:
            self.plot().savefig(scratch, dpi=90)
        return path

    def __str__(self) -> str:
        lines = [
            f"{'holds' if claim.holds else 'FAILS'}  {claim.claim}\n"
            f"       paper: {claim.paper}\n       ours:  {claim.ours}"
            for claim in self.claims
        ]
        held = sum(claim.holds for claim in self.claims)
        return "\n".join([*lines, f"\n{held} of {len(self.claims)} claims hold at this scale."])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        rows = [[*claim[:3], "yes" if claim.holds else "no"] for claim in self.claims]
        return str(pd.DataFrame(rows, columns=_COLUMNS).to_html(index=False, border=0))
