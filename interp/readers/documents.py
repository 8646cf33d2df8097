"""Ordinary text from files and folders, or from the running Python's standard library."""

import os
import sysconfig
import warnings
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from interp.common.advice import spelled
from interp.common.files import PathLike
from interp.common.limits import MAX_DOCUMENT_BYTES
from interp.common.schema import Schema
from interp.errors import InterpError

STDLIB_TRAINING, STDLIB_HELD_OUT = STDLIB = "stdlib:training", "stdlib:held-out"
_SUFFIXES = (".txt", ".md", ".py")
_NOT_OURS = ("site-packages", "dist-packages", "node_modules")
_TESTS = {"test", "tests", "idle_test"}
# Tables, the manual as a string, and what the build wrote.
_GENERATED = ("encodings", "pydoc_data", "_sysconfigdata", "config-")
_HELD_OUT_ONE_IN = 10


class Documents(Schema):
    """The texts of some files, what to call them, and what was guessed or left out."""

    name: str
    texts: tuple[str, ...]
    notes: tuple[str, ...] = ()


def read_documents(sources: Sequence[PathLike], encoding: str | None = None) -> Documents:
    """A file that is named must hold text. One that is found in a folder is skipped if not."""
    from interp.readers.text import read_text

    found = {source: _files(source) for source in sources}
    sizes = (path.stat().st_size for paths in found.values() for path in paths)
    if (size := sum(sizes)) > MAX_DOCUMENT_BYTES:
        raise InterpError(
            f"the text is {size:,} bytes, and the limit is {MAX_DOCUMENT_BYTES:,}: give less"
        )
    texts: dict[Path, str] = {}
    notes, skipped = [], []
    for source, paths in found.items():
        for path in paths:
            try:
                with warnings.catch_warnings(action="ignore"):
                    texts[path.resolve()], guessed = read_text(path, encoding)
                notes += guessed
            except InterpError as error:
                if path == Path(source).expanduser():
                    raise
                if not str(error).endswith("is empty"):
                    skipped.append(str(error))
    name = ", ".join(
        str(x) if x in STDLIB else Path(x).expanduser().resolve().name for x in sources
    )
    if not texts:
        raise InterpError(skipped[0] if skipped else f"every file of {name} is empty")
    if len(notes) > 1:
        notes = [f"{notes[0]}. So are {len(notes) - 1} more file(s), each read by a guess"]
    if skipped:
        notes.append(f"{len(skipped)} file(s) were skipped, such as: {skipped[0]}")
    return Documents(name=name, texts=tuple(texts.values()), notes=tuple(notes))


def text_files(sources: Sequence[PathLike]) -> list[Path]:
    return [path for source in sources for path in _files(source)]


def stdlib_files(part: str) -> list[Path]:
    """A module or package is held out whole, by its name, and so in every version of Python.
    Tests are only ever trained on, since not every installation has them."""
    root, chosen = Path(sysconfig.get_path("stdlib")), []
    for path in _below(root, (".py",)):
        names = path.relative_to(root).with_suffix("").parts
        held_out = zlib.crc32(names[0].encode()) % _HELD_OUT_ONE_IN == 0
        if names[0].startswith(_GENERATED) or (held_out and _TESTS & {*names}):
            continue
        # A few tests are in other encodings on purpose.
        if held_out == (part == STDLIB_HELD_OUT) and "\ufffd" not in path.read_text(
            "utf-8", "replace"
        ):
            chosen.append(path)
    if not chosen:
        raise InterpError(
            f"this Python has no source files in {root}: give your own with {spelled('text')}"
        )
    return chosen


def _files(source: PathLike) -> list[Path]:
    if source in STDLIB:
        return stdlib_files(str(source))
    path = Path(source).expanduser()
    if not str(source) or not path.exists():
        raise InterpError(f"no file or folder {str(source)!r}")
    if not path.is_dir():
        return [path]
    if not (paths := list(_below(path, _SUFFIXES))):
        raise InterpError(f"{path} has no {', '.join(_SUFFIXES)} files")
    return paths


def _below(root: Path, suffixes: Sequence[str]) -> Iterator[Path]:
    """In a fixed order, and without hidden folders or installed packages."""
    for folder, inner, names in os.walk(root):
        inner[:] = sorted(name for name in inner if name[0] != "." and name not in _NOT_OURS)
        paths = (Path(folder, name) for name in sorted(names) if name[0] != ".")
        yield from (path for path in paths if path.suffix.lower() in suffixes and path.is_file())
