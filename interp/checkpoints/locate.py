"""What a model's name refers to. This imports no torch, so a wrong name fails at once."""

import os
import re
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from interp.common.addresses import is_server
from interp.common.advice import either, spelled
from interp.common.files import PathLike
from interp.errors import InterpError, nearest

DEFAULT = "default"
REPLICATION = "wsedoc/phase-sensitive-kv"
_USUAL_FILE = "c0-3p5b/seed-42.pt"

ARTIFACTS = Path(import_module("interp.artifacts").__path__[0])
_PRESETS = Path(__file__).parents[1] / "training" / "presets"
_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


class HubId(str):
    """With the branch, tag or commit that was asked for."""

    revision: str | None = None


def revision_of(source: Path | str) -> str | None:
    return source.revision if isinstance(source, HubId) else None


def at_revision(name: str, revision: str | None) -> HubId:
    source = HubId(name)
    source.revision = revision
    return source


def bundled_models() -> dict[str, Path]:
    return {path.parent.name: path.parent for path in sorted(ARTIFACTS.glob("*/card.json"))}


def bundled_snapshots() -> dict[str, Path]:
    """By names such as ``reference/step-400``, in order of step."""
    folders = sorted(ARTIFACTS.glob("*/step-*"), key=lambda path: int(path.name[5:]))
    return {f"{path.parent.name}/{path.name}": path for path in folders}


def presets() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_PRESETS.glob("*.toml"))}


def has_tokenizer(folder: Path) -> bool:
    files = ("tokenizer.json", "tokenizer_config.json", "tokenizer.model", "vocab.json")
    return any((folder / file).exists() for file in files)


def is_replication(source: Path | str) -> bool:
    """Of what ``locate`` gave."""
    if isinstance(source, str):
        return source.startswith(f"{REPLICATION}/")
    return source.suffix == ".pt" and source.is_file()


def locate(model: PathLike | None, revision: str | None = None) -> Path | str:
    """The path of a bundled or local model, or else a Hugging Face hub id."""
    if isinstance(source := _locate(model), str):
        return at_revision(source, revision)
    if revision is not None:
        raise InterpError(f"a revision is for a Hugging Face id, and {source} is on this machine")
    return source


def _locate(model: PathLike | None) -> Path | str:
    if is_server(model):
        raise InterpError(
            "a server gives replies but no weights or activations, and this needs them: load the "
            "model itself, or use measure, audit, filler or compare"
        )
    if not isinstance(model, str | os.PathLike | None):
        raise InterpError(f"this needs a model's name or folder, not a {type(model).__name__}")
    name = DEFAULT if model is None else os.fspath(model)
    bundled = bundled_models() | bundled_snapshots()
    if not isinstance(model, os.PathLike) and name in bundled:
        return bundled[name]
    path = Path(name).expanduser()
    if _is_gguf(path):
        raise gguf_refusal(name)
    if path.is_file() and path.suffix not in (".json", ".pt"):
        raise InterpError(f"{name} is a file: give the checkpoint's folder, {path.parent}")
    if name and path.exists():
        return path
    if name in presets() and name not in bundled:
        train = either(
            f"python -m interp.train --preset {name} --out runs/{name}",
            f"interp.train_model({name!r}, out='runs/{name}')",
        )
        raise InterpError(
            f"{name} is a recipe that comes without weights. Train it, and give its folder: {train}"
        )
    if name.startswith(f"{REPLICATION}/") and name.endswith(".pt"):
        return name
    if name == REPLICATION:
        return f"{name}/{_USUAL_FILE}"
    in_a_folder = len(path.parts) > 1 and path.parent.is_dir()
    if isinstance(model, os.PathLike) or in_a_folder or not _HUB_ID.fullmatch(name):
        raise InterpError(
            f"no {'file' if name.endswith('.pt') else 'folder'} {name!r}: {choices(name)}"
        )
    return name


def _is_gguf(path: Path) -> bool:
    """A file by its first bytes, since Ollama's have no ending; else as llama.cpp names one."""
    if not path.exists():
        return bool(re.search(r"\.gguf$|gguf:\w+$", path.name, re.IGNORECASE))
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(4) == b"GGUF"
    return False


def gguf_refusal(source: object) -> InterpError:
    return InterpError(
        f"{source} is in the GGUF format, which we do not read: give the original model, in "
        "safetensors. Or serve it with `llama-server -m FILE --port 8080`, and run measure or "
        f"audit with {spelled('model', 'http://127.0.0.1:8080/v1')} and the original's id as "
        f"{spelled('tokenizer')}"
    )


def choices(name: object) -> str:
    closest = nearest(str(name), bundled_models() | bundled_snapshots())
    return f"give a checkpoint folder, a Hugging Face id, or a bundled model (nearest: {closest})"
