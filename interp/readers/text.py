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
    """The text with plain line breaks, and a note if its encoding is a guess. A byte order mark
    settles it."""
    if not data:
        return "", []
    found = UnicodeDammit(data, [encoding] if encoding else [], user_encodings=["utf-8"])
    used, notes = found.original_encoding or "utf-8", []
    if encoding and used != encoding.lower():
        raise InterpError(f"{source} is not in the encoding {encoding}; it may be {used}")
    if not encoding and used != "utf-8" and not found.detector.sniffed_encoding:
        notes.append(f"{source} is not UTF-8, and was read as {used}{advice}")
        warnings.warn(notes[0], stacklevel=2)
    text = (found.unicode_markup or "").removeprefix("\ufeff")
    return text.replace("\r\n", "\n").replace("\r", "\n"), notes


def require_size(path: Path, size: int) -> None:
    if size > MAX_TABLE_BYTES:
        raise InterpError(f"{path} is over the limit of {MAX_TABLE_BYTES:,} bytes: split it")


def read_text(source: PathLike, encoding: str | None = None) -> tuple[str, list[str]]:
    """As ``decode_text``. A ``.gz`` file is unpacked, and the limit is on what it holds."""
    path = Path(source).expanduser()
    try:
        require_size(path, path.stat().st_size)
        if path.suffix.lower() == ".gz":
            with gzip.open(path) as file:
                require_size(path, file.seek(MAX_TABLE_BYTES + 1))
            data = gzip.decompress(path.read_bytes())
        else:
            with path.open("rb") as stream:
                data = stream.read(None if path.is_file() else MAX_TABLE_BYTES + 1)
            require_size(path, len(data))
    except (OSError, EOFError, zlib.error) as error:
        raise InterpError(
            f"cannot read {path}: {getattr(error, 'strerror', None) or error}"
        ) from None
    if data.startswith((b"PK\x03\x04", b"PAR1", b"\x1f\x8b")):
        raise InterpError(f"{path} is not text: give it its own ending, .xlsx, .parquet or .gz")
    text, notes = decode_text(data, path.name, encoding, f"; {spelled('encoding')} names another")
    if "\0" in text:
        raise InterpError(f"{path} is not text: save it as CSV, JSONL or plain text, in UTF-8")
    if not text or text.isspace():
        raise InterpError(f"{path} is empty")
    return text, notes
