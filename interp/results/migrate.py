"""Folders of earlier formats. They open whole, and their rows are never added to."""

from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from interp.common.files import differences
from interp.common.progress import announce
from interp.stats.profile import wilson

# Where a rerun puts the result of each earlier version.
ASIDE = {version: f"format-{version}" for version in (1, 2, 3)}
# The manifest is last, so that a move that is cut short can be finished.
_FILES = "rows checksums figure.png trace.html varied-query floor knockouts manifest.json".split()
_STAGES = ("writing", "selecting", "reading", "downstream")
_AGAIN = "run it again into a new folder"


def migrated(manifest: dict[str, Any], version: int) -> dict[str, Any]:
    """The fields of a manifest of that version, as today's."""
    if version not in ASIDE:
        return manifest
    identity, about = manifest["identity"], manifest.setdefault("about", {})
    _separate_private_text(manifest)
    manifest["caveats"] = _caveats(identity)
    if (sample := manifest.get("sample")) and sample.get("first") is None:
        held = {prompt["example"] for prompt in sample["prompts"]}
        sample["first"] = next(example for example in count() if example not in held)
    if identity["experiment"] == "cycle":
        about.setdefault("moves_all", identity["settings"]["where"] == ["all"])
    if identity["experiment"] == "attribute stages":
        about["blames_by_thresholds"] = True
    return manifest


def _separate_private_text(manifest: dict[str, Any]) -> None:
    identity = manifest["identity"]
    if "--extra-body" in (manifest.get("command") or ""):  # It may hold a key.
        manifest["command"] = None
    labels = manifest["labels"] = {}
    if identity["experiment"] == "filler":
        labels["candidates"] = identity["settings"].pop("candidates")
    if identity["experiment"] == "trace":
        labels["answer"] = manifest["about"].pop("answer")
    excerpts = (manifest.get("sample") or {}).get("prompts")
    manifest["shows_prompts"] = bool(
        excerpts or "records" in identity["task"] or identity["experiment"] == "trace"
    )


def _caveats(identity: dict[str, Any]) -> list[str]:
    """Where its rows follow a rule that has since been corrected."""
    if identity["task"].get("name") == "copies" and "sources" not in identity["task"]:
        return [
            "These copies were chosen by an old rule, under which many have a second source "
            "at another phase. That raises the weak phases: measure again, in a new folder"
        ]
    if identity["experiment"] != "attribute stages":
        return []
    if (repairs := identity["settings"].get("repairs")) is True:
        return [
            f"These repairs follow an old rule, which blames later faults on writing too: {_AGAIN}"
        ]
    return [] if repairs else [f"This result has no repairs, so it blames no stage: {_AGAIN}"]


def blame_by_thresholds(
    about: Mapping[str, Any], hits: np.ndarray, passed: np.ndarray
) -> dict[str, Any]:
    """Of an old ``stages`` result: the share of prompts that miss and got no further than each
    stage. ``passed`` counts the stages that a head got past, [head, example, phase]."""
    if not about.get("blames_by_thresholds"):
        return {}
    lost = {stage: ~hits & (passed.max(axis=0) == i) for i, stage in enumerate(_STAGES)}
    n = np.full(hits.shape[1], len(hits))
    return {
        "blame": {stage: x.mean(axis=0) for stage, x in lost.items()},
        "blame_ci": {stage: wilson(x.sum(axis=0), n) for stage, x in lost.items()},
    }


def whole_without_checksum(rows: pd.DataFrame, version: int) -> bool:
    """Version 1 has no checksums. But a local model leaves no cell empty."""
    local = "predicted" in rows and "ending" not in rows
    return version == 1 and not (local and rows.isna().any(axis=None))


def outline_differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """Between two manifests, in what every format says alike."""

    def outline(manifest: Mapping[str, Any]) -> dict[str, object]:
        identity = manifest["identity"]
        task = {name: identity["task"].get(name) for name in ("name", "modulus", "records", "seed")}
        return {"experiment": identity["experiment"], "model": manifest["model_name"], "task": task}

    return differences(outline(old), outline(new))


def set_aside(folder: Path, version: int) -> None:
    """Move an old result into a folder of its own, where it still opens.

    Its release may have asked or judged otherwise. A server's replies stay in use.
    """
    kept = folder / ASIDE[version]
    kept.mkdir(exist_ok=True)
    for name in _FILES:
        if (folder / name).exists():
            (folder / name).rename(kept / name)
    announce(f"{folder} had a result of an earlier release. It is now in {kept}.")
