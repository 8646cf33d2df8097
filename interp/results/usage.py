"""What a server counted, and whether its prefix cache changed the outcomes."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from scipy.special import bdtr, bdtrc

from interp.common.advice import spelled
from interp.stats.resampling import ALPHA

# Rounding alone may tip this share of answers, and move a log-probability by this much.
_NOISY_SHARE, _NOISY_LOGPROB = 0.1, 0.5


def usage(rows: pd.DataFrame) -> dict[str, Any]:
    """For a profile's JSON. A local model's rows give nothing."""
    if "prompt_tokens" not in rows:
        return {}
    counts = {
        name: int(rows[name].sum()) if rows[name].notna().any() else None
        for name in ("prompt_tokens", "cached_tokens")
    }
    return counts | {"cache_check": _cache_check(rows)}


def _cache_check(rows: pd.DataFrame) -> dict[str, Any] | None:
    """Of the prompts that were computed whole, and then asked again through the cache."""
    if "correct_again" not in rows:
        return None
    pairs = rows.dropna(subset=["correct", "correct_again"])
    if pairs.empty:
        return None
    gain = pairs.correct_again - pairs.correct
    changed = gain != 0
    lost, won = int((gain < 0).sum()), int((gain > 0).sum())
    if "logprob_again" in pairs:
        changed |= (pairs.logprob_again - pairs.logprob).abs() > _NOISY_LOGPROB
    # Noise has no direction, and is rare. Either test may tell, so they split the level.
    one_way = 2 * bdtr(min(lost, won), lost + won, 0.5)
    too_many = bdtrc(int(changed.sum()) - 1, len(pairs), _NOISY_SHARE)
    p_value = float(min(1, 2 * min(one_way, too_many)))
    return {
        "prompts": len(pairs),
        "accuracy_uncached": float(pairs.correct.mean()),
        "accuracy_cached": float(pairs.correct_again.mean()),
        "changed": int(changed.sum()),
        "p_value": p_value,
        "differs": p_value <= ALPHA,
    }


def usage_lines(used: Mapping[str, Any]) -> list[str]:
    """``usage`` in words, but for what ``cache_warnings`` says."""
    lines, total, cached = [], used.get("prompt_tokens"), used.get("cached_tokens")
    if total is not None:
        hits = "it does not say how many" if cached is None else f"{cached:,} of them"
        lines.append(f"The server counted {total:,} prompt tokens; {hits} came from its cache.")
    if (check := used.get("cache_check")) and not check["differs"]:
        count = check["prompts"]
        telling = (n + 1 for n in range(count) if 2 * bdtrc(n, count, _NOISY_SHARE) <= ALPHA)
        fewest = next(telling, None)
        limit = f"{fewest} would not be" if fewest else "so few can show no more"
        lines.append(f"{_both(check)} That is within noise; {limit}.")
    return lines


def cache_warnings(used: Mapping[str, Any]) -> list[str]:
    if not (check := used.get("cache_check")) or not check["differs"]:
        return []
    return [
        f"The server's prefix cache changes its answers. {_both(check)} That is more than noise "
        f"(p = {check['p_value']:.2g}), so this result describes the server with its cache. "
        f"To measure it without, use {spelled('prefix_cache', 'off')}."
    ]


def _both(check: Mapping[str, Any]) -> str:
    return (
        f"Of {check['prompts']} prompt(s) asked both ways, {check['accuracy_uncached']:.0%} were "
        f"right without the cache and {check['accuracy_cached']:.0%} with it; "
        f"{check['changed']} changed."
    )
