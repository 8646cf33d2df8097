"""Several models' profiles in one figure."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from interp.errors import InterpError
from interp.results.measure import Measurement
from interp.results.profiles import period_words

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_profiles(results: Iterable[Measurement], title: str = "Recall by phase") -> "Figure":
    """A panel for each result of ``measure_phases``, on shared axes."""
    from interp.plots.profiles import Curve, panels_figure

    results = list(results)
    if not results or not all(isinstance(result, Measurement) for result in results):
        raise InterpError("give one or more results of measure_phases, or another result's .clean")
    if len({result.manifest.metric for result in results}) > 1:
        raise InterpError("these results have different metrics, so they cannot share an axis")
    panels, boundaries = {}, {}
    for result in results:
        name = f"{result.manifest.title}: {period_words(result._clean).lower()}"
        while name in panels:
            name += " "
        panels[name] = [Curve("measured", result._clean.value, result._clean.ci)]
        boundaries[name] = result.manifest.boundaries
    return panels_figure(panels, results[0]._units, boundaries, title)
