"""Files that people open and may edit: figures, pages and tables. We replace only our own.

Each ends in a *seal*, a comment with the digest of all before it. So a file is known as ours
wherever it has been copied, and no longer once somebody has edited it.
"""

import hashlib
from pathlib import Path

from interp.common.files import PathLike, replacing
from interp.errors import InterpError

FIGURES = (".png", ".svg", ".pdf")
# Nothing that we write is larger, so a larger file is not read.
_LARGEST = 1 << 30


def write_sealed(path: PathLike, data: bytes) -> Path:
    file = replaceable(path)
    with replacing(file) as scratch:
        scratch.write_bytes(data + _seal(file, data))
    return file


def replaceable(path: PathLike) -> Path:
    """``path``, if nothing is there that is not ours. Long work asks before it starts."""
    file = Path(path).expanduser()
    if file.is_dir():
        raise InterpError(f"{file} is a folder: name a file")
    if not is_free(file):
        raise InterpError(
            f"{file} exists, and is not as phase-interp wrote it: delete it, or choose another name"
        )
    return file


def is_free(file: Path) -> bool:
    """Whether nothing is there, or a file of ours that nobody has changed."""
    try:
        if not file.exists():
            return not file.is_symlink()
        if not file.is_file() or file.stat().st_size > _LARGEST:
            return False
        data, size = file.read_bytes(), len(_seal(file, b""))
    except OSError as error:
        raise InterpError(f"cannot write {file}: {error.strerror or error}") from error
    return data[-size:] == _seal(file, data[:-size])


def free_name(file: Path) -> Path:
    """For a name of our own choosing: ``figure-2.png``, if ``figure.png`` is somebody else's."""
    found, number = file, 1
    while not is_free(found):
        number += 1
        found = file.with_stem(f"{file.stem}-{number}")
    return found


def figure_file(path: PathLike, suffixes: tuple[str, ...] = FIGURES) -> Path:
    if Path(path).suffix.lower() not in suffixes:
        raise InterpError(f"{path} is no figure's name: end it in one of {', '.join(suffixes)}")
    return replaceable(path)


def _seal(file: Path, data: bytes) -> bytes:
    """A PNG's readers stop at its last chunk, so any form will do there."""
    comment = "\n% {}\n" if file.suffix.lower() == ".pdf" else "\n<!-- {} -->\n"
    return comment.format(f"phase-interp {hashlib.sha256(data).hexdigest()}").encode()
