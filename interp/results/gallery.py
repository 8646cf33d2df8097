"""Several models' profiles in one figure."""

from collections.abc import Iterable, Mapping
from itertools import zip_longest

from interp import plots
from interp.errors import InterpError
from interp.plots.data import Curve
from interp.results.measure import Measurement, period_words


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
    panels = []
    for name, result in zip_longest(names, results):
        frame = result._frame(period_words(result._clean).lower())
        curve = Curve.of("measured", result._clean)
        panels.append(([curve], frame._replace(title=name or frame.title)))
    figure = plots.panels_figure(panels, title)
    for panel, result in enumerate(results):
        result._shaded(figure, panel)
    return figure
