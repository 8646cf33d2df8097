"""Progress bars, on stderr."""

from tqdm import tqdm


def progress_bar(label: str, total: int, unit: str, shown: bool, done: int = 0) -> tqdm:
    """A bar that appears only once the work has taken a second."""
    return tqdm(
        desc=label,
        total=total,
        initial=done,
        unit=f" {unit}",
        disable=not shown,
        delay=1,
        mininterval=0.5,
        leave=False,
        position=0,
    )
