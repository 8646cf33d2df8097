"""The result of ``interp.trace``: one prompt at each phase, by head and token."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from interp import plots
from interp.common.files import PathLike
from interp.common.heads import parse_heads
from interp.common.units import ACCURACY
from interp.common.writing import free_name
from interp.errors import InterpError
from interp.experiments.trace.panel import trace_panel
from interp.explorer.page import Report
from interp.results.base import CLEAN, Result, plain
from interp.results.store import KEY
from interp.results.summary import Table
from interp.stats.resampling import Array

if TYPE_CHECKING:
    import xarray as xr

PAGE = "trace.html"
_LISTED = 3


class Trace(Result):
    """Attention, gates and shares of the answer's logit are those of the final position."""

    experiment = "trace"
    layout = "tokens"
    _view = "trace"

    @property
    def probability(self) -> Array:
        """Of the answer, at each phase."""
        return np.asarray(np.exp(self._ends.logprob))

    def sources(self, head: str, phase: int) -> pd.DataFrame:
        """A row for each token, by position. ``docs/cause.md`` explains the columns."""
        name, known = "+".join(map(str, parse_heads(head))), self._others
        if name not in known or phase not in range(self.manifest.modulus):
            raise InterpError(
                f"this trace has phases 0-{self.manifest.modulus - 1}, and heads {known[0]} to "
                f"{known[-1]}"
            )
        rows = self._rows_of(name, phase).rename(columns={"text": "says"}).dropna(axis=1, how="all")
        return pd.concat([self._texts[phase], rows], axis=1)

    def to_xarray(self) -> "xr.Dataset":
        """Every column, over condition, phase and position."""
        return (
            self.rows.drop(columns="example")
            .set_index(["condition", "phase", "position"])
            .to_xarray()
        )

    def _json(self) -> dict[str, Any]:
        phases = []
        for phase, end in enumerate(self._ends.itertuples()):
            phases.append(
                {
                    "tokens": self._texts[phase].tolist(),
                    "position": self._rows_of(CLEAN, phase).is_key.idxmax(),
                    "predicted": end.text,
                    "correct": bool(end.correct),
                    "probability": self.probability[phase],
                    "logit": end.logit,
                    "sources": self._largest(phase),
                }
            )
        return {
            "answer": self._answer,
            "notes": self.manifest.notes + self._notes(),
            "phases": phases,
            "heads": self._others,
        }

    def plot(self) -> "plots.Figure":
        """Prompts line up at their ends."""
        from interp.experiments.trace.plot import trace_figure

        phases = range(self.manifest.modulus)
        texts = min(self._texts, key=len).tolist()
        by_token = self._reads.groupby(["phase", "position"])[self._measure].sum()
        table = np.array([by_token.loc[p].to_numpy()[-len(texts) :] for p in phases])
        what = "share of the logit" if self._measure == "share" else "attention"
        label = f"{what}, over all heads"
        title = self._frame(f"where {self._answer!r} comes from").title
        return trace_figure(texts, table, self.probability, self._phase_labels(), label, title)

    def save_figure(self, folder: PathLike) -> None:
        """As for any result. The live view goes to a file ending in .html, and with
        ``keep_prompts`` into a folder too."""
        path = Path(folder).expanduser()
        if path.is_dir() or path.suffix.lower() != ".html":
            super().save_figure(path)
        else:
            Report([self]).save(path)
        if path.is_dir() and self.manifest.shows_prompts:
            Report([self]).save(free_name(path / PAGE))

    def _repr_html_(self) -> str:
        return Report([self])._repr_html_() + self._summary().as_html()

    @property
    def _answer(self) -> Any:
        return self.manifest.labels["answer"]

    @cached_property
    def _ends(self) -> pd.DataFrame:
        return self.rows[self.rows.logprob.notna()].sort_values("phase")

    @cached_property
    def _groups(self) -> Any:
        rows = self.rows.set_index("position")
        return rows.drop(columns=KEY).groupby([rows.condition, rows.phase])

    def _rows_of(self, condition: str, phase: int) -> pd.DataFrame:
        return self._groups.get_group((condition, phase))

    @cached_property
    def _texts(self) -> list[pd.Series]:
        """Of the prompt's tokens, at each phase."""
        return [self._rows_of(CLEAN, phase).text[:-1] for phase in range(self.manifest.modulus)]

    @cached_property
    def _reads(self) -> pd.DataFrame:
        """A row for each head, phase, token and route."""
        rows = self.rows[self.rows.condition != CLEAN]
        keys = rows[["condition", "phase", "position"]]
        routes = (
            keys.assign(route=x, share=rows[f"{x}_share"], attention=rows[f"{x}_attention"])
            for x in ("raw", "entry")
        )
        return pd.concat(routes, ignore_index=True)

    @property
    def _measure(self) -> str:
        return "share" if self._reads.share.notna().any() else "attention"

    def _largest(self, phase: int) -> list[dict[str, Any]]:
        texts, found = self._texts[phase], []
        reads = self._reads[self._reads.phase == phase].nlargest(_LISTED, self._measure)
        for read in reads.to_dict("records"):
            source = {"head": read["condition"], "text": texts[read["position"]]}
            found.append(
                source | {name: read[name] for name in ("position", "route", "share", "attention")}
            )
        return found

    def _notes(self) -> list[str]:
        notes, kept = [], len(self.manifest.identity.conditions) - 1
        if kept != self._about["heads"]:
            notes.append(f"The trace holds {kept} of the {self._about['heads']} heads.")
        if self._measure != "share":
            notes.append(
                "This model's logits are no sum of its heads' outputs, so sources go by attention."
            )
        return notes

    def _subject(self) -> str:
        return f"the answer {self._answer!r}"

    def _panel(self) -> dict[str, Any]:
        summary = plain(self._json())
        return trace_panel(summary, self.manifest, self._reads, self._measure, self.sources)

    def _method(self) -> str:
        return "dots in front shift the prompt"

    def _tables(self) -> list[Table]:
        summary, rows = self.to_dict(), []
        for label, phase in zip(self._phase_labels(), summary["phases"], strict=True):
            source = phase["sources"][0]
            rows.append(
                {
                    "phase": label,
                    "P(answer) %": ACCURACY.number(phase["probability"]),
                    "says": repr(phase["predicted"]),
                    "largest source": f"{source['text']!r} at {source['position']}",
                    "through": source["head"]
                    + ("'s entry" if source["route"] == "entry" else ", raw"),
                    "attention %": ACCURACY.number(source["attention"]),
                    "share": ""
                    if source["share"] is None
                    else f"{source['share']:+.2f} of {phase['logit']:.2f}",
                }
            )
        share = " Its share is what it adds directly to the logit." * (self._measure == "share")
        legend = [
            f"A token is read raw, or through the entry that pools its window.{share}",
            "In Python, .sources(head, phase) has each token's gates, selection and attention.",
        ]
        return [Table(rows, legend=legend)]

    def _findings(self) -> list[str]:
        found = f"The model gives {self._answer!r} at every phase."
        if wrong := ", ".join(map(str, np.flatnonzero(self._ends.correct == 0))):
            found = f"The model misses {self._answer!r} at phase(s) {wrong}."
        if (typed := self._about.get("as_typed")) is not None:
            found += f" Phase {typed} is the prompt as it was typed."
        return [found]
