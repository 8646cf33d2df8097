"""Figures that a paper can take as they are."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

import interp
from interp.plots import folded

SAVED = sorted(Path(__file__).parents[1].glob("fixtures/v2/results/*"))


def drawn(result):
    figure = result.plot()
    FigureCanvasAgg(figure).draw()
    return figure


@pytest.mark.parametrize("folder", SAVED, ids=lambda path: path.name)
def test_no_legend_or_label_is_clipped(folder):
    figure = drawn(interp.load_result(folder))
    parts = [*figure.legends, *figure.texts]
    for axes in figure.axes:
        parts += filter(None, [axes.get_legend()])
        parts += [axis.label for axis in (axes.xaxis, axes.yaxis) if axis.label.get_text()]
    for part in parts:
        corners = part.get_window_extent().corners()
        assert all(figure.bbox.padded(2).contains(*corner) for corner in corners), part


def test_a_map_labels_every_row_and_folds_those_that_do_not_matter(default):
    result = interp.attribute_phases(default, "direct", examples=4, progress=False)
    (axes,) = (axes for axes in drawn(result).axes if axes.images)
    names, table = [x.get_text() for x in axes.get_yticklabels()], axes.images[0].get_array()
    assert len(names) == len(table) < 12
    assert "L12H3" in names
    assert names[-1] == f"sum of {len(result.components) - len(names) + 1} others"
    assert np.allclose(table.sum(axis=0), result.to_dict()["total"]["value"], atol=1e-3)


def test_folding_hides_no_change_and_no_finding():
    rng = np.random.default_rng(0)
    table, significant = rng.normal(size=(200, 4)), np.zeros((200, 4), bool)
    table[7], significant[7, 2] = 0.01, True
    rows, marks = folded({f"L{i}": row for i, row in enumerate(table)}, "largest", significant)
    assert (len(rows), len(marks), marks[list(rows).index("L7"), 2]) == (25, 25, True)
    assert (np.abs([*rows.values()]).max(axis=0) == np.abs(table).max(axis=0)).all()


def test_a_figure_is_written_as_svg_or_pdf(command, tmp_path):
    for name in ("a.svg", "b.PDF"):
        assert command("measure", "--examples", 2, "--figure", tmp_path / name).code == 0
    assert "accuracy (%)" in ElementTree.parse(tmp_path / "a.svg").getroot().itertext()
    assert (tmp_path / "b.PDF").read_bytes().startswith(b"%PDF")
    for flags in (["a.doc"], ["a.svg", "--dry-run"]):
        refused = command("measure", "--figure", *flags)
        assert (refused.code, refused.out) == (2, "")
        assert ".pdf" in refused.err or "dry run" in refused.err
