"""Progress bars and notices, on stderr."""

import sys

from tqdm import tqdm


def progress_bar(
    label: str, total: int, unit: str, shown: bool, done: int = 0, inner: bool = False
) -> tqdm:
    """A bar that appears only once the work has taken a second. An ``inner`` one gets the second
    line of a terminal."""
    return tqdm(
        desc=label,
        total=total,
        initial=done,
        unit=f" {unit}",
        disable=not shown,
        delay=1,
        mininterval=0.5,
        leave=False,
        position=1 if inner and sys.stderr.isatty() else 0,
    )


def announce(text: str) -> None:
    tqdm.write(text, file=sys.stderr)
