"""Progress bars and notices: on stderr, or in a notebook on a line that goes when it is done."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event, Thread
from typing import Any

from tqdm import tqdm

_FORMAT = "{l_bar}{bar}| {whole}/{total} [{elapsed}<{remaining}, {rate_fmt}{postfix}]"
_of_job: ContextVar["_Bar | None"] = ContextVar("bar", default=None)


class _NotebookLine:
    """Anything on stderr, even if it is erased, leaves a pink strip under the cell."""

    encoding = "utf-8"

    def __init__(self) -> None:
        self._handle: Any = None

    def write(self, text: str) -> None:
        shown = {"text/plain": text.strip()} if text.strip() else {}
        if self._handle is not None:
            self._handle.update(shown, raw=True)
        elif shown:
            self._handle = sys.modules["IPython.display"].display(shown, raw=True, display_id=True)

    def flush(self) -> None:
        pass


class _Bar(tqdm):
    """While one step takes long, its clock runs, and shows how far ``into_step`` the work is."""

    into_step = 0.0

    @property
    def format_dict(self) -> dict[str, Any]:
        done = min(self.n + self.into_step, self.total)
        return {**super().format_dict, "n": done, "whole": int(done)}

    def update(self, n: float | None = 1) -> bool | None:
        self.into_step = 0
        return super().update(n)

    def __enter__(self) -> "_Bar":
        self._ended = Event()
        self._clock = Thread(target=self._tick, daemon=True)
        if not self.disable:
            self._clock.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._ended.set()
        if self._clock.is_alive():
            self._clock.join()
        self.close()

    def _tick(self) -> None:
        while not self._ended.wait(1):
            self.show_time()

    def show_time(self) -> None:
        self.last_print_t = time.time()  # Without this, tqdm would not erase the bar.
        self.refresh()


def progress_bar(
    label: str,
    total: int,
    unit: str,
    shown: bool,
    done: int = 0,
    inner: bool = False,
    at_once: bool = False,
) -> _Bar:
    """For a ``with`` block. It appears after a second, or in a notebook perhaps ``at_once``. An
    ``inner`` one gets the second line of a terminal."""
    shell = sys.modules["IPython"].get_ipython() if "IPython.display" in sys.modules else None
    in_notebook = hasattr(shell, "kernel")
    return _Bar(
        desc=label,
        total=total,
        initial=done,
        unit=f" {unit}",
        bar_format=_FORMAT,
        disable=not shown,
        delay=0 if at_once and in_notebook else 1,
        mininterval=0.5,
        smoothing=0,  # A recent rate would count only the time since the clock last moved.
        leave=False,
        position=1 if inner and not in_notebook and sys.stderr.isatty() else 0,
        file=_NotebookLine() if in_notebook else None,
    )


@contextmanager
def job_bar(label: str, examples: int, shown: bool, done: int) -> Iterator[tqdm]:
    """The bar that ``partway`` moves."""
    with progress_bar(label, examples, "examples", shown, done, at_once=True) as bar:
        token = _of_job.set(bar)
        try:
            yield bar
        finally:
            _of_job.reset(token)


def partway(examples: float) -> None:
    """So many examples' worth of the shards in hand is done. A small run has only one shard."""
    if (bar := _of_job.get()) is not None:
        bar.into_step = max(bar.into_step, examples)


def announce(text: str) -> None:
    tqdm.write(text, file=sys.stderr)
