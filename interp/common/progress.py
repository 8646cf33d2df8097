"""Progress bars and notices: on stderr, or in a notebook on a line that goes when it is done."""

import sys
import time
from threading import Event, Thread
from typing import Any

from tqdm import tqdm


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
    """Its clock runs while one step takes long."""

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
) -> tqdm:
    """For a ``with`` block. It appears after a second, or in a notebook perhaps ``at_once``. An
    ``inner`` one gets the second line of a terminal."""
    shell = sys.modules["IPython"].get_ipython() if "IPython.display" in sys.modules else None
    in_notebook = hasattr(shell, "kernel")
    return _Bar(
        desc=label,
        total=total,
        initial=done,
        unit=f" {unit}",
        disable=not shown,
        delay=0 if at_once and in_notebook else 1,
        mininterval=0.5,
        smoothing=0,  # A recent rate would count only the time since the clock last moved.
        leave=False,
        position=1 if inner and not in_notebook and sys.stderr.isatty() else 0,
        file=_NotebookLine() if in_notebook else None,
    )


def announce(text: str) -> None:
    tqdm.write(text, file=sys.stderr)
