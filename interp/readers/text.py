"""A user's file as text."""

import gzip
import warnings
import zlib
from pathlib import Path

from bs4.dammit import UnicodeDammit

from interp.common.advice import spelled
from interp.common.files import PathLike
from interp.common.limits import MAX_TABLE_BYTES
from interp.errors import InterpError


def decode_text(
    data: bytes, source: object, encoding: str | None = None, advice: str = ""
) -> tuple[str, list[str]]:
    """The text with plain line breaks, and a note if its encoding is a guess."""
    if not data:  # The decoder would log a warning.
        return "", []
    found = UnicodeDammit(data, [encoding] if encoding else [], user_encodings=["utf-8"])
    text, notes = found.unicode_markup or "", []
    if "\0" in text:
        raise InterpError(
            f"{source} is not text: save it as text, or with its own ending, such as .xlsx"
        )
    used = found.original_encoding
    if encoding and used != encoding.lower():
        raise InterpError(f"{source} is not in the encoding {encoding}; it may be {used}")
    if not encoding and used != (found.detector.sniffed_encoding or "utf-8"):
        notes.append(f"{source} is not UTF-8, and was read as {used}{advice}")
        warnings.warn(notes[0], stacklevel=2)
    return text.replace("\r\n", "\n").replace("\r", "\n"), notes


def require_size(path: Path, size: int) -> None:
    if size > MAX_TABLE_BYTES:
        raise InterpError(f"{path} is over the limit of {MAX_TABLE_BYTES:,} bytes: split it")


def read_text(source: PathLike, encoding: str | None = None) -> tuple[str, list[str]]:
    """As ``decode_text``. A ``.gz`` file is unpacked, and the limit is on what it holds."""
    path = Path(source).expanduser()
    try:
        require_size(path, path.stat().st_size)
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            data = file.read(MAX_TABLE_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InterpError(
            f"cannot read {path}: {getattr(error, 'strerror', None) or error}"
        ) from None
    require_size(path, len(data))
    text, notes = decode_text(data, path.name, encoding, f"; {spelled('encoding')} names another")
    if not text or text.isspace():
        raise InterpError(f"{path} is empty")
    return text, notes
