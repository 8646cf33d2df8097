"""Further prompts that check a result, and are run once its own rows are whole.

A fixed query ties a key's phase to its distance, so a ripple in distance looks like a period. So a
period that is found must show again with the query's phase varied. Copies in text get a floor.
"""

from collections.abc import Callable
from contextlib import suppress

from interp.errors import InterpError
from interp.results.base import CLEAN, Result
from interp.results.manifest import FLOOR, VARIED, Manifest
from interp.stats.period import shared_period

# From a control's name and a number of examples to its result.
RunControl = Callable[[str, int], Result]

# A first look at this many examples settles a period that is beyond doubt.
_FIRST_LOOK, _BEYOND_DOUBT = 32, 0.001


def has_floor(manifest: Manifest) -> bool:
    return manifest.identity.experiment == "measure" and manifest.task_kind == "text"


def with_controls(result: Result, run: RunControl) -> Result:
    manifest, parts, periods = result.manifest, {}, {}
    if has_floor(manifest):
        parts[FLOOR] = run(FLOOR, manifest.examples)
    if found := _unconfirmed(result):
        for examples in _looks(manifest):
            parts[VARIED] = varied = run(VARIED, examples)
            profiles = {condition: varied._profile(condition) for condition in found}
            periods = {x: shared_period(found[x], profiles[x].period) for x in found}
            if periods == found and max(x.p_value for x in profiles.values()) <= _BEYOND_DOUBT:
                break
    if not parts:
        return result
    changes = {"parts": (*manifest.parts, *parts), "periods": periods}
    checked = type(result)(manifest.model_copy(update=changes), result.rows)
    checked.parts = parts
    return checked


def _looks(manifest: Manifest) -> list[int]:
    """Numbers of examples that put the query at every phase equally often."""
    counts = min(_FIRST_LOOK, manifest.examples), manifest.examples
    return sorted({-(-count // manifest.modulus) * manifest.modulus for count in counts})


def _unconfirmed(result: Result) -> dict[str, int]:
    periods = {}
    for condition in result._profiled if result.manifest.fixes_query else ():
        with suppress(InterpError):  # Rows that make no profile say so when they are shown.
            profile = result._clean if condition == CLEAN else result._profile(condition)
            if profile.period is not None:
                periods[condition] = profile.period
    return periods
