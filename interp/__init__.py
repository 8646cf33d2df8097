"""Interpretability for language models whose KV cache pools windows of tokens.

The public interface is what ``__init__.pyi`` lists, and the commands of ``python -m interp``. Names
are imported on first use, so that ``import interp`` does not wait for torch.
"""

from pathlib import Path

import lazy_loader

# In a clone without symbolic links, `kernels`, `hooks` and `artifacts` are found where they lie.
if not Path(__file__).with_name("kernels").is_dir():
    __path__.append(str(Path(__file__).parents[1]))

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
