"""Doing a module's work ourselves, or editing it, without losing a user's hooks on it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn
from torch.nn.modules import module as torch_module
from torch.utils.hooks import RemovableHandle

_OUTPUT_NAMES = ("o_proj", "out_proj", "c_proj", "dense")


def output_projection(module: Any) -> Any:
    """That of an attention or a recurrent module, or ``None``."""
    return next((getattr(module, name) for name in _OUTPUT_NAMES if hasattr(module, name)), None)


@contextmanager
def replaced(table: dict[str, Any], key: str, value: Any) -> Iterator[None]:
    """For a block, a module's attribute or parameter is another."""
    before = {key: table[key]} if key in table else {}
    table[key] = value
    try:
        yield
    finally:
        table.update(before) if before else table.pop(key)


def on_output(
    module: nn.Module, edit: Callable[[Tensor], Tensor], item: int = 0
) -> RemovableHandle:
    """Edit its output, or this item of it. As a context manager, the result removes the hook."""

    def hook(_: nn.Module, inputs: tuple, y: Any) -> Any:
        return (*y[:item], edit(y[item]), *y[item + 1 :]) if isinstance(y, tuple) else edit(y)

    return module.register_forward_hook(hook)


def call_as(module: nn.Module, forward: Callable[..., Any], *inputs: Any, **named: Any) -> Any:
    """Call ``module`` with another ``forward``, so that a user's hooks on it still fire."""
    with replaced(vars(module), "forward", forward):
        return module(*inputs, **named)


def is_hooked(module: nn.Module) -> bool:
    """Whether someone would miss a call of it: a hook, or nnsight, which takes its ``forward``."""
    everywhere = torch_module._global_forward_hooks or torch_module._global_forward_pre_hooks
    own = module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module)
    return bool(own or everywhere)
