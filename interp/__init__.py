"""Interpretability for language models whose KV cache pools windows of tokens.

The public interface is what ``exports.py`` lists, and the commands of ``python -m interp``. Names
are imported on first use, so that ``import interp`` does not wait for torch.
"""

import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

import lazy_loader

from interp.exports import EXPORTS, function_of

# In a clone without symbolic links, `kernels`, `hooks` and `artifacts` are found where they lie.
if not Path(__file__).with_name("kernels").is_dir():
    __path__.append(str(Path(__file__).parents[1]))

_exported, __dir__, __all__ = lazy_loader.attach(__name__, submod_attrs=EXPORTS)


def __getattr__(name: str) -> Any:
    if function_of(name):
        raise AttributeError(_no_function(name))
    return _exported(name)


def _no_function(command: str) -> str:
    return f"interp.{command} is no function: in Python, call interp.{function_of(command)}(...)"


class _Module(ModuleType):
    def __reduce__(self) -> tuple[Any, ...]:  # As cloudpickle does for an ordinary module.
        return import_module, (self.__name__,)


class _Command(_Module):
    def __call__(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise TypeError(_no_function(self.__name__.removeprefix("interp.")))


class _Package(_Module):
    """Importing a command makes its module an attribute, which then has to give the same advice."""

    def __setattr__(self, name: str, value: Any) -> None:
        if function_of(name) and isinstance(value, ModuleType):
            value.__class__ = _Command
        super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
