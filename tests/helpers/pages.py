"""Reading the explorer's page back."""

import math
import re

import numpy as np
import pytest

FEW = {"examples": 2, "progress": False}


def row_of(result, condition, example, phase):
    return result.rows.set_index(["condition", "example", "phase"]).loc[condition, example, phase]


def attributes(page, selector, name):
    read = "(all, name) => all.map((each) => each.getAttribute(name))"
    return page.eval_on_selector_all(selector, read, name)


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def numbers(words):
    return [float(x) for x in re.findall(r"[-+]?\d+\.\d+", words.replace("−", "-"))]


def plotted(page, chart, kind):
    """A curve's values and intervals, read back from the pixels through the axis's ticks."""
    grid = [float(y) for y in attributes(page, f"{chart} .grid", "y1")]
    ticks = [float(tick.replace("−", "-")) for tick in texts(page, f"{chart} .grid + text")]
    value = np.poly1d(np.polyfit(grid, ticks, 1))
    curve = f"{chart} > svg .curve.{kind}"
    points = attributes(page, f"{curve} polyline", "points")[0].split()
    ends = [attributes(page, f"{curve} .interval", end) for end in ("y1", "y2")]
    return value([float(p.split(",")[1]) for p in points]), value(np.array(ends, float).T)


def assert_answer(page, model, row, kind="clean"):
    line = f"#answers .{kind}"
    words = [model.to_string([int(token)]) for token in (row.predicted, row.gold)]
    assert texts(page, f"{line} .token") == words
    assert ("✓ right" if row.correct else "✗ wrong") in (said := page.inner_text(line))
    assert numbers(said) == pytest.approx([100 * math.exp(row.logprob)], abs=0.051)


def assert_gates(page, result, *names):
    assert [title.split(":")[0] for title in texts(page, ".gate h3")] == list(names)
    means = np.concatenate([result.gates[name].mean for name in names])
    assert numbers(" ".join(texts(page, ".gate .bar title"))) == pytest.approx(means, abs=6e-4)


def windows(page, selector=".window"):
    ends = (attributes(page, f"#strip {selector}", f"data-{end}") for end in ("start", "end"))
    return [(int(start), int(end)) for start, end in zip(*ends, strict=True)]


def knockout(page, name):
    return page.locator(f'#map [aria-label="{name}"]')
