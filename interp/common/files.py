"""Writing files so that a reader never sees half of one."""

import json
import os
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from interp.errors import InterpError

PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes ``path`` if the block succeeds."""
    scratch = path.with_name(f".partial-{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    except OSError as error:
        raise InterpError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        if scratch.exists():
            scratch.unlink()


@contextmanager
def sole_writer(
    folder: Path, marker: str, what: str, beside: Container[str] = ()
) -> Iterator[None]:
    """Hold a folder against other processes, if it has ``marker`` or only what is ``beside`` it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        names = [p.name for p in folder.iterdir() if p.name[0] != "." and p.name not in beside]
        if names and marker not in names:
            raise InterpError(f"{folder} is not empty and holds no {what}: choose another folder")
        held = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise InterpError(f"another run is writing to {folder}: wait, or choose another") from None
    except OSError as error:
        raise InterpError(f"cannot write to {folder}: {error.strerror or error}") from error
    with held:
        yield


def write_json(path: Path, data: Any) -> None:
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(data, indent=1, allow_nan=False) + "\n", encoding="utf-8")


def read_json(path: Path) -> dict[str, Any]:
    try:
        data = json.loads(path.read_bytes())
    except OSError as error:
        raise InterpError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise InterpError(f"{path} is not valid JSON ({error}): restore or remake it") from None
    if not isinstance(data, dict):
        raise InterpError(f"{path} does not hold a JSON object: restore or remake it")
    return data


def write_versioned(path: Path, name: str, version: int, data: dict[str, Any]) -> None:
    write_json(path, {"format": name, "format_version": version} | data)


def read_versioned(path: Path, name: str, newest: int) -> dict[str, Any]:
    """The contents of a JSON file of one of our formats, less its ``format`` and version."""
    data = read_json(path)
    version = data.pop("format_version", None)
    if data.pop("format", None) != name or not isinstance(version, int) or version < 1:
        raise InterpError(f"{path} is not a {name} file")
    require_known_version(path, version, newest)
    return data


def require_known_version(place: object, version: int, newest: int) -> None:
    if version > newest:
        raise InterpError(
            f"{place} has format version {version}, and this release reads up to {newest}: "
            "upgrade phase-interp"
        )


def differences(saved: Any, wanted: Any, path: str = "") -> list[str]:
    """Where two JSON values differ, in words."""
    if isinstance(saved, dict) and isinstance(wanted, dict):
        return [
            found
            for key in {**saved, **wanted}
            for found in differences(saved.get(key), wanted.get(key), f"{path}.{key}".lstrip("."))
        ]
    same = takewhile(lambda pair: pair[0] == pair[1], zip(repr(saved), repr(wanted), strict=False))
    start = max(0, len(list(same)) - 30)
    there, here = (("..." if start else "") + repr(x)[start : start + 50] for x in (saved, wanted))
    return [] if saved == wanted else [f"{path} is {there} there and {here} here"]


def pack(folder: Path, wanted: Callable[[Path], bool] = lambda _: True) -> dict[str, bytes]:
    """A folder's files by their paths inside it, for a machine that cannot see it."""
    return {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for path in visible(folder)
        if wanted(path)
    }


def visible(folder: Path) -> list[Path]:
    found = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return [p for p in found if not any(part[0] == "." for part in p.relative_to(folder).parts)]


def unpack(files: Mapping[str, bytes], folder: Path) -> None:
    for name, data in files.items():
        with replacing(folder / name) as scratch:
            scratch.write_bytes(data)
