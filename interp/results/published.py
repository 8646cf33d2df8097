"""The paper's results on the real DeepSeek-V4 models. We did not measure these."""

import html

import numpy as np
import pandas as pd

from interp import plots
from interp.checkpoints.locate import ARTIFACTS
from interp.common.units import ACCURACY
from interp.plots.data import Curve, Frame
from interp.stats.profile import wilson

CREDIT = "Published by Zhu et al., arXiv:2609.36322v1, Table 7 (CC BY 4.0); not measured here"


class Published:
    """Right answers by the key's position mod 8, on the 128K needle suite.

    Attributes:
        counts: A row for each model and position, with ``correct`` and ``total``.
    """

    def __init__(self, counts: pd.DataFrame) -> None:
        self.counts = counts

    def table(self) -> pd.DataFrame:
        """Accuracy in %, with a row for each model and a column for each position, then the gap."""
        shares = self.counts.assign(accuracy=100 * self.counts.correct / self.counts.total)
        table = shares.pivot_table("accuracy", "model", "position", sort=False)
        return table.assign(gap=np.ptp(table.to_numpy(), axis=1)).round(2)

    def plot(self) -> "plots.Figure":
        panels = []
        for model, x in self.counts.groupby("model", sort=False):
            shares = (x.correct / x.total).to_numpy()
            curve = Curve("published", shares, wilson(x.correct, x.total))
            panels.append(([curve], Frame(ACCURACY, title=str(model))))
        return plots.panels_figure(panels, CREDIT)

    def __repr__(self) -> str:
        return f"{CREDIT}\n{self.table()}"

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(CREDIT)}</p>{self.table().to_html(border=0)}"


def published_results() -> Published:
    """The paper's 128K results on DeepSeek-V4 and V4.1, with ``.table()`` and ``.plot()``."""
    return Published(pd.read_csv(ARTIFACTS / "published" / "deepseek_128k.csv"))
