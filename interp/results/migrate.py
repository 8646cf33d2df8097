"""Folders of earlier formats. They open whole, and their rows are never added to."""

from pathlib import Path
from typing import Any

# From this version on, each shard has a checksum.
CHECKSUMS_FROM = 2


def migrated(manifest: dict[str, Any], version: int) -> dict[str, Any]:
    """The fields of a manifest of that version, as today's."""
    if version < 4:
        _separate_private_text(manifest)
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


def set_aside(folder: Path, version: int, names: list[str]) -> Path:
    """Move these files of an old result into a folder of their own, where it still opens."""
    kept = folder / f"format-{version}"
    kept.mkdir(exist_ok=True)
    for name in names:
        if (folder / name).exists():
            (folder / name).rename(kept / name)
    return kept
