"""Write the types that editors read, ``interp/__init__.pyi``: ``python docs/stub.py``."""

import inspect
import subprocess
import sys
from pathlib import Path
from typing import Any, get_args

import interp
from interp.exports import EXPORTS

STUB = Path(__file__).parents[1] / "interp" / "__init__.pyi"
_OPENING = """# Written by `python docs/stub.py`, from exports.py and the options.
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

import torch
from pandas import DataFrame

from interp.common.files import PathLike
from interp.options.values import ReplyFunction
"""


def stub() -> str:
    imports, functions = [], []
    for module, names in EXPORTS.items():
        for name in names:
            if hasattr(public := getattr(interp, name), "schema"):
                kinds = _returned(public)
                imports += [
                    f"from {x.__module__} import {x.__name__}" for x in kinds if x not in (int, Any)
                ]
                functions.append(_definition(public, " | ".join(x.__name__ for x in kinds)))
            else:
                imports.append(f"from interp.{module} import {name} as {name}")
    text = "\n".join([_OPENING, *imports, *functions])
    for step in (["check", "--select", "I", "--fix"], ["format"]):
        command = [sys.executable, "-m", "ruff", *step, "-q", "--stdin-filename", str(STUB)]
        text = subprocess.check_output(command, input=text, text=True, cwd=STUB.parents[1])
    return text


def _returned(function: Any) -> tuple[type, ...]:
    kind = function.__annotations__["return"]
    return get_args(kind) or (kind,)


def _definition(function: Any, returned: str) -> str:
    """It has no ``**options``, so that a misspelt keyword is an error."""
    words = []
    for each in inspect.signature(function).parameters.values():
        if each.kind == each.KEYWORD_ONLY and "*" not in words:
            words.append("*")
        if each.kind != each.VAR_KEYWORD:
            default = "" if each.default is each.empty else f" = {each.default!r}"
            words.append(f"{each.name}: {each.annotation}{default}")
    purpose = function.__doc__.partition("\n")[0]
    return f'def {function.__name__}({", ".join(words)}) -> {returned}:\n    """{purpose}"""'


if __name__ == "__main__":
    STUB.write_text(stub(), encoding="utf-8")
