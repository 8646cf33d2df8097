"""``interp.report``: finding the results that the page can show, and naming the others."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from interp.common.advice import spelled
from interp.common.files import PathLike
from interp.common.options import takes
from interp.errors import InterpError
from interp.experiments.saved import load_result, result_kinds
from interp.explorer.options import ReportOptions, source
from interp.explorer.page import Report
from interp.results.agreement import disagreement
from interp.results.base import Result
from interp.results.manifest import CONTROLS, FILE, Manifest


@takes(ReportOptions)
def build_report(options: ReportOptions) -> Report:
    """One page for profiles, knockouts, gates, shifts, attributions, circuits and traces."""
    results, out = options.results, options.out
    one = isinstance(results, str | os.PathLike) or not isinstance(results, Iterable)
    sources: Any = [results] if one else results
    found = Found(sources)
    report = Report(found.results, found.skipped)
    if out is not None:
        report.save(out)
    return report


class Found:
    """The results among some objects and folders, each once, with their parts.

    Attributes:
        skipped: For each result that is left out, where it is and why.
    """

    def __init__(self, sources: Iterable[Result | PathLike]) -> None:
        self.results: list[Result] = []
        self.skipped: list[dict[str, str]] = []
        for given in sources:
            if isinstance(given, Result):
                if self._shows(given.manifest, given.manifest.model_name):
                    self._add(given)
            elif isinstance(given, str | os.PathLike):
                self._search(source(given))
            else:
                raise InterpError(f"a report takes results or folders, not {type(given).__name__}")
        if not self.results:
            first = " ({source}: {reason})".format(**self.skipped[0]) if self.skipped else ""
            raise InterpError(
                f"found no result to show{first}: save one with {spelled('out')} of "
                "diagnose, measure, ablate, specialize, gates, cycle, attribute, circuit, compare "
                "or trace"
            )

    def _search(self, root: Path) -> None:
        seen = False
        for folder, inner, files in os.walk(root):
            inner[:] = sorted(name for name in inner if not name.startswith("."))
            if FILE not in files:
                continue
            path, seen = Path(folder), True
            try:
                manifest = Manifest.read(path)
                inner[:] = [name for name in inner if name not in (*manifest.parts, *CONTROLS)]
                if manifest.identity.layout == "tokens" and not manifest.shows_prompts:
                    why = f"it would show your prompt: run it with {spelled('keep_prompts', True)}"
                    self.skipped.append({"source": str(path), "reason": why})
                elif self._shows(manifest, str(path)):
                    self._add(load_result(path))
            except InterpError as error:
                # One unfinished run should not block a whole tree, unless it was asked for by name.
                if path == root:
                    raise
                self.skipped.append({"source": str(path), "reason": str(error)})
        if not seen:
            self.skipped.append({"source": str(root), "reason": "it holds no saved result"})

    def _shows(self, manifest: Manifest, where: str) -> bool:
        experiment = manifest.identity.experiment
        if not (view := result_kinds().get(experiment, Result)._view):
            self.skipped.append(
                {"source": where, "reason": f"the page has no panel for {experiment}"}
            )
        return bool(view)

    def _add(self, result: Result) -> None:
        if not any(_same(result, other) for other in self.results):
            self.results.append(result)
        for name, part in result.parts.items():
            if name not in CONTROLS:
                self._add(part)


def _same(one: Result, other: Result) -> bool:
    # Through JSON, since a tuple in memory is a list once saved.
    fields = {"identity", "examples", "metric"}
    ours, theirs = (x.manifest.model_dump(mode="json", include=fields) for x in (one, other))
    return ours == theirs and not disagreement(one.rows, other.rows)
