"""The phases that are marked as a window's boundary."""

from collections import Counter

from interp.kernels.geometry import Geometry
from interp.tasks.own import OwnTask
from interp.tasks.prompts import Task


def boundary_phases(grid: Geometry | None, task: Task) -> tuple[int, ...]:
    """Those at which the fact starts on the last token of a window that overlaps no other."""
    if grid is None or grid.window > grid.stride or (lead := _lead(task)) is None:
        return ()
    return tuple(range((-1 - grid.offset - lead) % grid.stride, task.modulus, grid.stride))


def _lead(task: Task) -> int | None:
    """How many tokens after the one whose phase counts the fact starts, if most items agree.

    Where answers have several tokens, the answer is the fact that a boundary splits.
    """
    if not isinstance(task, OwnTask):
        return 0
    if task.shift == "question" or any(item.fact_at is None for item in task.items):
        return None
    prompts = (task.shifter(number).unmoved() for number in range(task.size))
    leads = Counter(x.value.start - x.position for x in prompts if len(x.value) > 1)
    if not leads:
        return 0
    ((lead, count),) = leads.most_common(1)
    return lead if 2 * count > leads.total() else None
