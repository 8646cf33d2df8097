"""The table of claims, as text, Markdown and JSON."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from interp import plots
from interp.common.files import PathLike, read_versioned, write_versioned
from interp.common.writing import free_name, write_sealed
from interp.reproduction.claims import judge
from interp.reproduction.evidence import Evidence
from interp.reproduction.verdicts import NOT_REPRODUCED, VERDICTS, Claim, study_runs, weigh
from interp.results.gallery import plot_profiles

FORMAT = "phase-interp claims"
FORMAT_VERSION = 1
FILE = "claims.json"
_COLUMNS = ["Claim", "Paper", "Ours, with 95% intervals", "Training seeds", "Verdict"]


def markdown(claims: Sequence[Claim]) -> str:
    rows = [_COLUMNS, ["---"] * len(_COLUMNS), *map(_cells, claims)]
    text = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    return text.replace(NOT_REPRODUCED, f"**{NOT_REPRODUCED}**")


def tally(claims: Sequence[Claim]) -> str:
    held, qualified, once, failed = (sum(c.verdict == each for c in claims) for each in VERDICTS)
    return (
        f"Of {len(claims)} claims, {held} hold, {qualified} hold with a caveat, {once} were seen "
        f"in one seed and {failed} are not reproduced"
    )


def _cells(claim: Claim) -> list[str]:
    seeds = claim.seeds or [any(claim.evaluations)]
    verdict = f"{claim.verdict}: {'; '.join(claim.caveats)}" if claim.caveats else claim.verdict
    return [*claim[:3], f"{sum(seeds)} of {len(seeds)}", verdict]


class Reproduction:
    """Each claim of the paper beside what we measure.

    Attributes:
        claims: Each has ``claim``, ``paper``, ``ours``, ``holds``, ``verdict``, ``caveats``, and
            its outcomes by evaluation seed (``evaluations``) and by training seed (``seeds``).
        evidence: The results at the first evaluation seed.
    """

    def __init__(self, evidence: Sequence[Evidence], settings: dict[str, Any]) -> None:
        self.evidence, self.settings, runs = evidence[0], settings, study_runs()
        self.claims = [weigh(each, runs) for each in zip(*map(judge, evidence), strict=True)]

    def to_dict(self) -> dict[str, Any]:
        return {**self.settings, "claims": [claim._asdict() for claim in self.claims]}

    def plot(self) -> "plots.Figure":
        return plot_profiles(self.evidence.profiles.values(), "The family")

    def save(self, folder: PathLike) -> Path:
        """Write the table, as ``claims.json`` and ``claims.md``, and the family's figure."""
        path = Path(folder).expanduser()
        if (path / FILE).exists():
            read_versioned(path / FILE, FORMAT, FORMAT_VERSION)  # Or it is not ours to replace.
        write_versioned(path / FILE, FORMAT, FORMAT_VERSION, self.to_dict())
        write_sealed(free_name(path / "claims.md"), markdown(self.claims).encode())
        plots.write_figure(self.plot(), free_name(path / "family.png"), dpi=90)
        return path

    def __str__(self) -> str:
        lines = [
            f"{claim}\n    {verdict}\n    paper: {paper}\n    ours:  {ours}\n    seeds: {seeds}"
            for claim, paper, ours, seeds, verdict in map(_cells, self.claims)
        ]
        return "\n".join([*lines, f"\n{tally(self.claims)} at this scale."])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        rows = map(_cells, self.claims)
        return str(pd.DataFrame(rows, columns=_COLUMNS).to_html(index=False, border=0))
