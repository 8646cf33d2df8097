"""Several models' profiles in one figure."""

from collections.abc import Iterable, Mapping
from itertools import zip_longest

from interp import plots
from interp.errors import InterpError
from interp.results.measure import Measurement
from interp.results.profiles import period_words


def plot_profiles(
    results: Iterable[Measurement] | Mapping[str, Measurement], title: str = "Recall by phase"
) -> "plots.Figure":
    """A panel for each result of ``measure_phases``, on shared axes. A mapping names the panels."""
    names = list(results) if isinstance(results, Mapping) else []
    results = list(results.values() if isinstance(results, Mapping) else results)
    if not results or not all(isinstance(result, Measurement) for result in results):
        raise InterpError("give one or more results of measure_phases, or another result's .clean")
    if len({result.manifest.metric for result in results}) > 1:
        raise InterpError("these results have different metrics, so they cannot share an axis")
    panels, boundaries = {}, {}
    for given, result in zip_longest(names, results):
        name = given or f"{result.manifest.title}: {period_words(result._clean).lower()}"
        while name in panels:
            name += " "
        panels[name] = [plots.Curve("measured", result._clean.value, result._clean.ci)]
        boundaries[name] = result.manifest.boundaries
    figure = plots.panels_figure(panels, results[0]._units, boundaries, title)
    for panel, result in enumerate(results):
        result._shaded(figure, panel)
    return figure
