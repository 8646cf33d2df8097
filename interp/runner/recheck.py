"""Nothing says what a user's code does. So saved examples are computed again before reuse."""

import pandas as pd

from interp.results.agreement import disagreement
from interp.results.store import Shards
from interp.runner.job import Job


def changed_column(job: Job, saved: Shards) -> str:
    """One that no longer comes out as it was saved, if any."""
    if (rounding := job.rounding) is None:
        return ""

    def changed(examples: range, rows: pd.DataFrame) -> str:
        ((_, fresh),) = job.compute([examples])
        return disagreement(rows[rows.example.isin(examples)], fresh, rounding)

    for shard, example in _telling_examples(saved):
        rows = saved.done[shard]
        # A single example goes through in another batch, so its whole shard has the last word.
        if changed(example, rows) and (column := changed(shard, rows)):
            return column
    return ""


def _telling_examples(saved: Shards) -> list[tuple[range, range]]:
    """The two whose facts stand earliest and latest, since an edit may touch only some places."""
    if saved.manifest.identity.layout == "channels":  # These rows are sums over a shard.
        shard = min(saved.done, key=len)
        return [(shard, shard)]
    rows = pd.concat(saved.done.values(), ignore_index=True)
    order = rows.sort_values("position", kind="stable") if "position" in rows else rows
    numbers = sorted({int(order.example.iloc[0]), int(order.example.iloc[-1])})
    return [(x, range(n, n + 1)) for n in numbers for x in saved.done if n in x]
