"""Where a circuit's parts and paths are drawn, for the figure and for the page.

Parts stand in rows, the logits in the last. A path gets a place of its own in each row that it
crosses, so it never runs behind a part.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

# In widths of a part's box.
_PART, _CROSSING, _PORTS = 1.4, 0.5, 0.8


class Layout(NamedTuple):
    """Places are (x, row), with x in widths of a box from the middle."""

    parts: dict[str, tuple[float, int]]
    paths: list[list[tuple[float, int]]]
    width: float


def lay_out(levels: Sequence[Sequence[str]], edges: Sequence[Mapping[str, Any]]) -> Layout:
    rows: list[list[Any]] = [[*names] for names in (*levels, ["logits"])]
    row_of = {name: row for row, names in enumerate(rows) for name in names}
    routes = []
    for number, edge in enumerate(edges):
        crossed = [(number, row) for row in range(row_of[edge["from"]] + 1, row_of[edge["to"]])]
        for crossing in crossed:
            rows[crossing[1]].append(crossing)
        routes.append([edge["from"], *crossed, edge["to"]])
    x: dict[Any, float] = {}
    width = 0.0
    for row in rows:
        below = {item: [x[r[r.index(item) - 1]] for r in routes if item in r[1:]] for item in row}
        row.sort(key=lambda item: np.mean(below[item] or [0]))
        sizes = np.array([_PART if item in row_of else _CROSSING for item in row])
        x |= dict(zip(row, (sizes.cumsum() - sizes / 2 - sizes.sum() / 2).tolist(), strict=True))
        width = max(width, float(sizes.sum()))
    paths = [[(x[item], row_of[r[0]] + i) for i, item in enumerate(r)] for r in routes]
    for end, neighbour in ((0, 1), (-1, -2)):  # Paths that share a box each get a port on it.
        for name in row_of:
            own = [path for path, route in zip(paths, routes, strict=True) if route[end] == name]
            for i, path in enumerate(sorted(own, key=lambda path: path[neighbour][0])):
                path[end] = x[name] + _PORTS * ((i + 0.5) / len(own) - 0.5), row_of[name]
    return Layout({name: (x[name], row) for name, row in row_of.items()}, paths, width)
