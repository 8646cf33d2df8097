"""Per-phase attribution: one entry point for its four methods."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Unpack

from interp.common.heads import Unit
from interp.errors import InterpError
from interp.experiments.attribute.direct import direct_contributions
from interp.experiments.attribute.gradient import gradient_estimates
from interp.experiments.attribute.patch import patch_sites
from interp.experiments.attribute.stages import trace_stages
from interp.options.attribute import AttributionOptions, Donor, Method, Role
from interp.options.shared import Options
from interp.results.base import Result
from interp.runner.job import Job, Model
from interp.runner.launch import launch
from interp.runner.local import Run


def attribute_phases(
    model: Model = None,
    method: Method = "direct",
    *,
    sites: str | Iterable[str] | None = None,
    donor: Donor | None = None,
    from_phase: int | None = None,
    at: Role | None = None,
    unit: Unit | None = None,
    **options: Unpack[Options],
) -> Result:
    """Say, for each phase, what produced the answer or where it was lost.

    Args:
        model: A hooked model, or anything that ``interp.load`` takes.
        method: ``"direct"``: each head's and MLP's share of the answer's logit. ``"patch"``:
            activation patching. ``"gradient"``: its linear estimate for all heads, beside the true
            values. ``"stages"``: whether a miss happened in writing, selecting or reading.
        sites: What to patch: a site, or the end of a name for every layer. Default ``attn.hook_z``.
        donor: Patch from the same prompt with another ``"value"`` (the default), or from the same
            example at a strong ``"phase"``.
        from_phase: That phase. By default the best one, on separate examples.
        at: Patch the ``"final"`` token, the ``"key"``, the ``"value"``, both (``"needle"``) or
            ``"all"``; for a site of entries, those that hold them. Default final, or needle.
        unit: Whether head numbers count ``"kv"`` or ``"query"`` heads; by default the model's way.
        **options: As for ``measure_phases``.
    """
    given = {"donor": donor, "from_phase": from_phase, "at": at, "unit": unit, "method": method}
    asked = AttributionOptions.parse(
        {**given, "sites": (sites,) if isinstance(sites, str) else sites}, ""
    )
    allowed = {
        "direct": ["logit-diff"],
        "gradient": ["logit-diff", "logprob"],
        "stages": ["accuracy"],
    }
    if (metric := options.get("metric")) and metric not in allowed.get(method, [metric]):
        raise InterpError(f"method {method} takes metric {' or '.join(allowed[method])}, or none")
    if method == "gradient":
        options["metric"] = metric or "logit-diff"
    return launch(Result, model, options, partial(_plan, asked))  # type: ignore[type-abstract]


def _plan(asked: AttributionOptions, run: Run) -> Job:
    layout = replace(run.model.heads, unit=asked.unit or run.model.cfg.unit)
    if asked.method == "direct":
        return direct_contributions(run, layout)
    if asked.method == "stages":
        return trace_stages(run)
    return (patch_sites if asked.method == "patch" else gradient_estimates)(run, layout, asked)
