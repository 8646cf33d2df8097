"""What every result can do: print, plot, save, and give its rows labelled by phase."""

import base64
import io
import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from interp import plots
from interp.common.advice import as_flags
from interp.common.files import PathLike
from interp.common.units import UNITS, Units
from interp.common.writing import figure_file, free_name
from interp.errors import InterpError
from interp.plots.data import Curve, Frame
from interp.results.agreement import disagreement
from interp.results.manifest import Layout, Manifest
from interp.results.replies import extra_tokens
from interp.results.store import KEY, Shards, writing
from interp.results.summary import Summary, Table, cells
from interp.stats.haystacks import FEWEST_HAYSTACKS, Haystacks
from interp.stats.profile import Profile
from interp.stats.resampling import Array

if TYPE_CHECKING:
    import xarray as xr

CLEAN = "clean"
FIGURE = "figure.png"
_AXIS = "the key's position"
_HEADS = {
    "kv": "; LxHy is KV head y of layer x, with its query heads",
    "query": "; LxHy is query head y of layer x",
}


class Result(ABC):
    """Per-prompt rows and their manifest. Every figure that it shows is computed from those.

    Attributes:
        rows: One row for each condition, example and phase.
        manifest: The model, task, seed, interventions and library versions.
        parts: Results that this one draws on, by name. They are saved in folders inside its own.
    """

    experiment: ClassVar[str]
    layout: ClassVar[Layout] = "prompts"
    # Whether a run checks its ``periods``, and whether its page shows a sample of its prompts.
    states_periods: ClassVar[bool] = False
    shows_prompts: ClassVar[bool] = False
    # The view of the explorer's page that draws its ``_panel``, if there is one.
    _view: ClassVar[str] = ""

    def __init__(self, manifest: Manifest, rows: pd.DataFrame) -> None:
        self.manifest = manifest
        self.rows = rows
        self.parts: dict[str, Result] = {}

    @property
    def command(self) -> str:
        """The command line that makes this result again, or else a comment that says why not."""
        why = "it is part of another result, or an earlier release saved it"
        if private := self.manifest.labels.get("command"):
            return str(private)
        return self.manifest.command or f"# No command was recorded for this result: {why}."

    @property
    def findings(self) -> list[str]:
        """What came out and what limits it, in sentences. Their advice names keywords."""
        return self._findings() + self._notes()

    def to_dict(self) -> dict[str, Any]:
        """The summary that ``--json`` prints."""
        with as_flags():
            return dict(plain(self._json()))

    def periods(self) -> dict[str, Profile]:
        """The profile of each condition whose period it states."""
        return {}

    @abstractmethod
    def plot(self) -> "plots.Figure":
        """A new matplotlib figure, which pyplot does not manage."""

    @abstractmethod
    def _json(self) -> dict[str, Any]:
        """What ``to_dict`` gives. It may hold arrays."""

    @abstractmethod
    def _tables(self) -> list[Table]: ...

    def _method(self) -> str:
        """What was done, for the heading and the figure's title."""
        return ""

    def _findings(self) -> list[str]:
        """What came out, in sentences that stand without the tables, as they do on the page."""
        return []

    def _notes(self) -> list[str]:
        """What limits the findings."""
        return []

    def _panel(self) -> dict[str, Any]:
        """What its view draws."""
        return {}

    def _subject(self) -> str:
        """What tells it from other results of its experiment, in the page's list."""
        return ""

    def to_xarray(self) -> "xr.Dataset":
        """Every column of the rows, over condition, example and phase."""
        by_key = self.rows.set_index(KEY).sort_index()
        return by_key.to_xarray().sel(condition=list(self.manifest.identity.conditions))

    def save(self, folder: PathLike) -> Path:
        """Write the rows, the manifest and the figure, for ``interp.load_result``."""
        path = Path(folder).expanduser()

        def differing(saved: Shards) -> str:
            each = saved.done.items()
            found = (disagreement(rows, self.rows[self.rows.example.isin(x)]) for x, rows in each)
            return next(filter(None, found), "")

        with writing(path, self.manifest, differing) as shards:
            for examples in shards.runs(len(shards.missing)):
                shards.add(examples, self.rows)
        for name, part in self.parts.items():
            part.save(path / name)
        self.save_figure(path)
        return path

    def save_figure(self, folder: PathLike) -> None:
        """Write ``figure.png`` into a folder, or else a file that ends in .png, .svg or .pdf.

        It replaces only a figure of ours. In a folder, any other makes it ``figure-2.png``.
        """
        path = Path(folder).expanduser()
        file = free_name(path / FIGURE) if path.is_dir() or not path.suffix else figure_file(path)
        plots.write_figure(self.plot(), file)

    def __str__(self) -> str:
        return self._summary().as_text()

    __repr__ = __str__

    def _repr_html_(self) -> str:
        png = io.BytesIO()
        self.plot().savefig(png, format="png", dpi=100)
        source = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
        return f'{self._summary().as_html()}\n<img alt="{self.experiment} by phase" src="{source}">'

    def _summary(self) -> Summary:
        notes = self._notes()
        notes = [*(line for line in self._scope() if line not in notes), *notes]
        return Summary(self._heading(), self._tables(), self._findings(), notes)

    @property
    def _settings(self) -> dict[str, Any]:
        return self.manifest.identity.settings

    @property
    def _about(self) -> dict[str, Any]:
        return self.manifest.about

    @property
    def _others(self) -> tuple[str, ...]:
        """The conditions after the clean one."""
        return self.manifest.identity.conditions[1:]

    @property
    def _units(self) -> Units:
        return UNITS[self.manifest.metric]

    @cached_property
    def _haystacks(self) -> Haystacks:
        return Haystacks.of(self.manifest.haystacks)

    @property
    def _haystack_noun(self) -> str:
        return "document" if self.manifest.task_kind == "items" else "haystack"

    def _scope(self) -> list[str]:
        """What the intervals describe, where haystacks are too few to stand for others."""
        if self._haystacks or not (count := len({*self.manifest.haystacks})):
            return []
        noun = self._haystack_noun
        these = f"these {count} {noun}s" if count > 1 else f"this {noun}"
        return [
            f"Intervals and p-values describe {these} only: it takes {FEWEST_HAYSTACKS} to speak "
            "of others."
        ]

    @cached_property
    def _by_condition(self) -> dict[str, pd.DataFrame]:
        return dict(iter(self.rows.sort_values(KEY).groupby("condition")))

    def _table(self, condition: str, column: str | None = None) -> Array:
        """[example, phase] of a column; by default the metric's."""
        column = column or self._units.column
        if column not in self.rows:
            raise InterpError(f"this result's rows have no column {column!r}")
        values = self._by_condition[condition][column].to_numpy(np.float64)
        return values.reshape(-1, self.manifest.modulus)

    def _mean(self, condition: str, column: str | None = None) -> Array:
        return self._table(condition, column).mean(axis=0)

    def _curve(self, condition: str) -> Curve:
        return Curve.mean(
            condition, self._table(condition), self._haystacks, self._units.proportion
        )

    def _frame(self, words: str | None = None) -> Frame:
        """Its title has the model, and ``words`` or else the method."""
        parts = self.manifest.title, self._method() if words is None else words
        return Frame(self._units, self.manifest.boundaries, ": ".join(filter(None, parts)))

    def _by_phase(
        self, columns: Mapping[str, Any], caption: str = "", legend: Sequence[str] = ()
    ) -> Table:
        """A row for each phase. A column of floats is written in the metric's units."""
        written = {
            name: cells(x, self._units) if getattr(x, "dtype", None) == np.float64 else x
            for name, x in columns.items()
        }
        return Table({"phase": self._phase_labels(), **written}, caption, legend)

    def _setting(self) -> list[str]:
        manifest, task = self.manifest, self.manifest.identity.task
        asked = (
            f"{manifest.task_name}: {manifest.examples} item(s) of up to {task['length']} tokens"
        )
        if manifest.task_kind == "text":
            asked = (
                f"copies in {manifest.task_name}: {manifest.examples} excerpts of up to "
                f"{task['length']} tokens, seed {task['seed']}"
            )
        if manifest.task_kind == "needles":
            asked = (
                f"the {task['name']} suite: {task['records']} records in {task['length']} tokens, "
                f"{manifest.examples} examples per phase, seed {task['seed']}"
            )
        lines = [f"{manifest.model_name} on {asked}", *manifest.notes]
        if sizes := Counter(manifest.haystacks).values():
            each = " to ".join(map(str, sorted({min(sizes), max(sizes)})))
            lines.insert(1, f"{len(sizes)} {self._haystack_noun}(s), each asked {each} questions")
        if task.get("vary_query") or task.get("vary_end"):
            lines.append(
                "Each example is shortened by a few tokens, to give its query another phase"
            )
        if active := manifest.identity.interventions:
            lines.append(f"Under {', '.join(map(str, active))}")
        if copies := self._settings.get("average"):
            lines.append(f"Probabilities are averaged over {copies} shifted copies of each prompt")
        return lines

    def _heading(self) -> list[str]:
        manifest, task = self.manifest, self.manifest.identity.task
        phase = f"Phase is {task.get('axis', _AXIS)} mod {manifest.modulus}"
        if start := task.get("start_tokens"):
            phase += f", counting {start} start token(s)"
        if manifest.boundaries:
            phase += "; * marks a boundary, the last token of a window"
        lines = [*self._setting(), phase]
        if manifest.moves_grid:
            lines.append("The text stays, and the grid moves")
        if hidden := extra_tokens(self.rows):
            lines.append(f"Phases are relative: {hidden}")
        if method := self._method():
            unit = _HEADS.get(self._settings.get("unit", ""), "")
            lines.append(f"{method[0].upper()}{method[1:]}{unit}")
        return lines

    def _phase_labels(self) -> list[str]:
        boundaries = self.manifest.boundaries
        return [f"{p}{'*' if p in boundaries else ' '}" for p in range(self.manifest.modulus)]


def shown_examples(rows: pd.DataFrame, first: int) -> list[int]:
    """Those whose prompts a result carries: the ``first`` few, and for each phase at which none of
    them misses, the next that does."""
    shown, clean = set(range(first)), rows[rows.condition == CLEAN]
    if "correct" in clean:
        for _, missed in clean[clean.correct == 0].groupby("phase").example:
            if shown.isdisjoint(missed):
                shown.add(int(missed.min()))
    return sorted(shown)


def plain(value: Any) -> Any:
    """``value`` in JSON's types; a number that is not finite becomes ``None``."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
