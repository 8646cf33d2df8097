"""Running a transformers model that belongs to the user, and leaving it as it was."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from threading import RLock
from typing import Any
from weakref import WeakKeyDictionary

import torch
from accelerate.utils import align_module_device
from torch import Tensor, nn
from torch.nn.functional import linear

from interp.errors import InterpError
from interp.hooks.model.watching import every_module, is_patched
from interp.hooks.model.weights import matrix
from interp.models.calling import call_as

# Rows of the output head that are widened to FP32 at a time.
_VOCABULARY_BLOCK = 16_384
# Tokens of several pieces whose logits are held at once.
_SHARED_ROWS = 256
# A thread that ended first would give the network its own attention back in another's pass.
_LOCKS: WeakKeyDictionary[nn.Module, Any] = WeakKeyDictionary()


@contextmanager
def evaluating(network: nn.Module) -> Iterator[None]:
    """Switch dropout off for a block, and compiled code, which would miss new hooks."""
    training = [module for module in every_module(network) if module.training]
    for module in training:
        module.training = False
    may_be_compiled = "torch._dynamo" in sys.modules
    try:
        with torch.compiler.set_stance("force_eager") if may_be_compiled else nullcontext():
            yield
    finally:
        for module in training:
            module.training = True


@contextmanager
def alone_with(network: nn.Module) -> Iterator[None]:
    """As ``evaluating``, for a pass that swaps some of the network's parts for ours."""
    lock = _LOCKS.setdefault(network, RLock())
    if not lock.acquire(blocking=False):
        raise InterpError("another thread is running this model: load one for each thread")
    try:
        with evaluating(network):
            yield
    finally:
        lock.release()


def input_like(module: nn.Module, dtype: torch.dtype) -> Tensor:
    """An empty tensor where the module takes its inputs. An offloaded one fetches its own."""
    device = next(module.parameters()).device
    return torch.empty(0, dtype=dtype, device="cpu" if device.type == "meta" else device)


def _is_adapted(head: nn.Module) -> bool:
    """Whether there is more to it than its own weight and bias."""
    return bool(head._modules)


def read_out(head: nn.Linear, final: Tensor) -> Tensor:
    """Logits in at least FP32, since BF16 ties close candidates."""
    precise = torch.promote_types(final.dtype, torch.float32)
    if _is_adapted(head) or is_patched(head):
        with evaluating(head):
            return head(final).to(precise)
    if head.weight.dtype in (torch.float32, torch.float64):
        return head(final)

    def widened(x: Tensor) -> Tensor:
        with align_module_device(head):
            x = x.to(head.weight.device, torch.float32)
            blocks = [linear(x, rows.float()) for rows in head.weight.split(_VOCABULARY_BLOCK)]
            logits = torch.cat(blocks, dim=-1)
            return logits if head.bias is None else logits + head.bias

    return call_as(head, widened, final).to(precise)


def read_out_together(head: nn.Linear, finals: Sequence[Tensor]) -> Iterator[Tensor]:
    """The logits of each. Small ones share a product, which costs little more than for one."""
    groups: list[list[Tensor]] = []
    rows = _SHARED_ROWS
    for final in finals:
        if (rows := rows + final.shape[:2].numel()) > _SHARED_ROWS:
            groups.append([])
            rows = final.shape[:2].numel()
        groups[-1].append(final)
    for group in groups:
        if len(group) == 1:
            yield read_out(head, group[0])
            continue
        logits = read_out(head, torch.cat([final.flatten(0, 1) for final in group])[None])[0]
        parts = logits.split([final.shape[:2].numel() for final in group])
        yield from (x.unflatten(0, final.shape[:2]) for x, final in zip(parts, group, strict=True))


def vocabulary_weight(embedding: Any, head: Any, name: str) -> Tensor | None:
    """``W_E`` as the embedding gives it, which some scale; ``W_U`` or ``b_U``."""
    module = embedding if name == "W_E" else head
    with align_module_device(module), evaluating(module):
        if name == "W_E":
            return module.forward(torch.arange(len(module.weight), device=module.weight.device))
        if _is_adapted(head) and name in ("W_U", "b_U"):
            none = head.weight.new_zeros(head.weight.shape[1])
            return matrix(head.forward, len(none), none) if name == "W_U" else head.forward(none)
        return {"W_U": module.weight.T, "b_U": module.bias}.get(name)


def identity_of(network: Any) -> dict[str, Any]:
    """The configuration, less what differs between two loads of one model."""
    settings = network.config.to_diff_dict()
    volatile = ["transformers_version", "_name_or_path"]
    identity = {key: value for key, value in settings.items() if key not in volatile}
    if hasattr(network, "hf_device_map") and any(p.is_meta for p in network.parameters()):
        # Offloaded weights are not hashed, so their source has to tell such models apart.
        identity["source"] = [network.name_or_path, getattr(network.config, "_commit_hash", None)]
    return identity
