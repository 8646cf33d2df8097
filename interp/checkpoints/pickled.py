"""The one kind of pickle that we read: tensors, plain values, and a configuration's fields."""

import pickletools
import re
import zipfile
from pathlib import Path
from pickle import UnpicklingError  # noqa: TID251
from typing import Any

import torch

from interp.errors import InterpError

_CONFIG = "rescsa.model.config.ResCSAConfig"
# What `torch.save` itself writes for a dictionary of tensors and plain values.
_PLAIN = re.compile(
    r"collections\.OrderedDict|__builtin__\.set|torch\._utils\._rebuild_(tensor_v2|parameter)"
    r"|torch\.([A-Z]\w+Storage|b?float\d\d)"
)
# A trainer saves NumPy's random state too. It is skipped.
_ARRAYS = [f"numpy.{core}.multiarray._reconstruct" for core in ("core", "_core")]
_ARRAYS += ["numpy.ndarray", "numpy.dtype", "_codecs.encode"]
_LARGEST_PICKLE = 50_000_000


class Fields:
    """Stands in for the configuration's class. It has no code, so reading one runs none."""


class _Skipped:
    """Stands in for a part of a NumPy array, and keeps nothing of it."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def read_pickled(path: Path) -> Any:
    try:
        _refuse_other_classes(path)
        with torch.serialization.safe_globals(
            [(Fields, _CONFIG), *((_Skipped, name) for name in _ARRAYS)]
        ):
            return torch.load(path, "cpu", weights_only=True, mmap=True)
    except InterpError:
        raise
    except (zipfile.BadZipFile, UnpicklingError, EOFError, RuntimeError, ValueError):
        raise InterpError(
            f"{path} is truncated or damaged, or was not written by torch.save: fetch it again"
        ) from None


def _refuse_other_classes(path: Path) -> None:
    """torch also admits whatever any imported library has registered as safe."""
    with zipfile.ZipFile(path) as archive:
        for member in (x for x in archive.infolist() if x.filename.endswith(".pkl")):
            if member.file_size > _LARGEST_PICKLE:
                raise InterpError(f"{path} has a pickle of over {_LARGEST_PICKLE:,} bytes")
            for opcode, argument, _ in pickletools.genops(archive.read(member)):
                name = str(argument).replace(" ", ".")
                if opcode.name == "STACK_GLOBAL":
                    raise InterpError(f"{path} is not opened: it is not in torch's pickle protocol")
                if (
                    opcode.name == "GLOBAL"
                    and name not in (_CONFIG, *_ARRAYS)
                    and not _PLAIN.fullmatch(name)
                ):
                    raise InterpError(
                        f"{path} names {name[:80]!r}, so it is not opened: of pickles, we read "
                        f"only tensors and a {_CONFIG}"
                    )
