"""What rows say about the replies behind them: which got no verdict, and what a server added."""

import pandas as pd

from interp.common.advice import spelled
from interp.tasks.queries import EMPTY, MOVED

_REASONS = {
    "length": "were cut off before they could be judged (raise {max_tokens})",
    "refused": "were refused or filtered",
    MOVED: "came from prompts that the server cut short or tokenised differently",
    EMPTY: "were empty, or held only reasoning",
    "stop": "left the winner open, since the server lists only its likeliest tokens",
}


def unjudged(rows: pd.DataFrame) -> dict[str, int]:
    """How many replies are neither right nor wrong, by how they ended."""
    if "ending" not in rows or "correct" not in rows:
        return {}
    return {str(k): int(n) for k, n in rows.ending[rows.correct.isna()].value_counts().items()}


def unjudged_notes(rows: pd.DataFrame) -> list[str]:
    reasons = {name: x.format(max_tokens=spelled("max_tokens")) for name, x in _REASONS.items()}
    return [
        f"{count} of {len(rows)} replies {reasons[ending]}. They count as neither right nor wrong."
        for ending, count in unjudged(rows).items()
    ]


def extra_tokens(rows: pd.DataFrame) -> str | None:
    """Why phases are only relative, if they are."""
    if "extra_tokens" not in rows:
        return None
    extra = rows.extra_tokens[rows.ending != MOVED]
    if (extra.dropna() == 0).all():
        unchecked = extra[rows.ending != "refused"].isna().any()
        return "the server does not report its prompts' lengths" if unchecked else None
    ends = dict.fromkeys(f"{end:+.0f}" for end in (extra.min(), extra.max()))
    return f"the server's prompts differ from ours by {' to '.join(ends)} tokens, at unknown places"


def backends(rows: pd.DataFrame) -> dict[str, int]:
    """How many replies name each provider, model and fingerprint."""
    counts = rows.backend.value_counts() if "backend" in rows else {}
    return {str(name): int(count) for name, count in counts.items() if name}


def backend_notes(rows: pd.DataFrame) -> list[str]:
    if len(found := backends(rows)) < 2:
        return []
    listed = "; ".join(f"{count} from {name}" for name, count in list(found.items())[:4])
    return [
        f"The replies come from {len(found)} providers or backends, whose weak phases may differ "
        f"({listed}): pin one with {spelled('extra_body')}."
    ]
