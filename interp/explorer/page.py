"""One self-contained HTML page from results."""

import html
import json
import re
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from typing import Any

from interp.common.advice import as_flags
from interp.common.files import PathLike
from interp.common.terms import TERMS
from interp.common.writing import write_sealed
from interp.explorer.data import models
from interp.results.base import Result

# They share one scope, and each uses only those before it.
_SCRIPTS = """draw charts profile tokens prompt map shifts gates attribution circuit remedies
diagnosis trace view panels page""".split()


class Report:
    """A page that needs no network. In a notebook it shows itself.

    Attributes:
        html: The whole page.
        path: Where it was last saved, if anywhere.
    """

    def __init__(self, results: Iterable[Result], skipped: Iterable[dict[str, str]] = ()) -> None:
        self._results, self._skipped = list(results), list(skipped)
        with as_flags():  # A file may be passed on, so its advice is for the command line.
            self._models = models(self._results)
        self.html = _assemble(self._models)
        self.path: Path | None = None

    def save(self, path: PathLike) -> Path:
        """Write the page. An earlier page is replaced, and any other file is refused."""
        self.path = write_sealed(path, self.html.encode())
        return self.path

    def to_dict(self) -> dict[str, Any]:
        """The summary that ``--json`` prints."""
        shown = [
            {"name": m["name"], "weights": m["weights"], "results": [r["label"] for r in m["runs"]]}
            for m in self._models
        ]
        return {
            "out": self.path and str(self.path),
            "bytes": len(self.html.encode()),
            "models": shown,
            "skipped": self._skipped,
        }

    def __str__(self) -> str:
        summary = self.to_dict()
        lines = [f"{model['name']}: {'; '.join(model['results'])}" for model in summary["models"]]
        lines += [f"Skipped {each['source']}: {each['reason']}" for each in self._skipped]
        if self.path is not None:
            lines.append(f"Wrote {self.path} ({summary['bytes'] / 1000:,.0f} kB).")
        return "\n".join(lines)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        # A frame of its own keeps the page's ids and styles from the notebook and from other pages.
        kinds = {run["kind"] for model in self._models for run in model["runs"]}
        height = 620 if kinds == {"trace"} else 2100 if "knockouts" in kinds else 1100
        return (
            '<iframe title="Phase explorer" sandbox="allow-scripts allow-downloads" '
            f'style="width: 100%; height: {height}px; border: 0" '
            f'srcdoc="{html.escape(_assemble(models(self._results)))}"></iframe>'
        )


def _assemble(data: list[dict[str, Any]]) -> str:
    def read(name: str) -> str:
        return files("interp.explorer").joinpath(name).read_text(encoding="utf-8")

    pieces = {
        "style": read("page.css"),
        "terms": "".join(
            f"<dt>{x}</dt><dd>{html.escape(words)}</dd>" for x, words in TERMS.items()
        ),
        "script": "\n".join(read(f"{name}.js") for name in _SCRIPTS),
        # With no "<" left, no token or name can end the element that holds the data.
        "data": json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", r"\u003c"),
    }
    # One pass, so that a placeholder inside the data stays as it is.
    return re.sub(r"\{\{(\w+)\}\}", lambda match: pieces[match[1]], read("page.html"))
