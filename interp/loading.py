"""``interp.load`` and ``interp.wrap``."""

import os
from pathlib import Path
from typing import Any

import torch
from torch import nn

from interp.card import Card
from interp.devices import resolve_device
from interp.errors import InterpError
from interp.files import PathLike, read_json
from interp.hooks.adapters.lab import HookedLab
from interp.hooks.model import HookedModel
from interp.lab import checkpoint
from interp.lab.config import FORMAT
from interp.lab.network import LabNetwork
from interp.locate import DEFAULT, locate
from interp.tasks.tokenizer import HubTokenizer, Tokenizer, WordTokenizer


def load(
    model: PathLike | None = None,
    *,
    device: str | torch.device | None = None,
    dtype: torch.dtype | None = None,
) -> HookedModel:
    """Load a model with its sites. Only safetensors weights are read, and no remote code runs.

    Args:
        model: A bundled model's name, a checkpoint folder or a Hugging Face id. By default, the
            bundled ``"default"``.
        device: By default CUDA if there is one, else the CPU.
        dtype: By default FP32, except for a Hugging Face model on an accelerator or of more than
            a billion parameters, which keeps its own.
    """
    source, where = locate(model), resolve_device(device)
    name = DEFAULT if model is None else os.fspath(model)
    card = Card.read(source) if isinstance(source, Path) else None
    if card is not None and card.training is None:
        raise InterpError(f"{name} is still in training: run the same interp.train command again")
    network: nn.Module
    tokenizer: Any = None
    if isinstance(source, Path) and _is_lab(source):
        network = checkpoint.load_network(source).to(where, dtype)
    else:
        from interp.pretrained import load_pretrained

        network, tokenizer = load_pretrained(source, where, dtype)
    network.eval().requires_grad_(False)
    if card is None:
        return _hook(network, tokenizer, name, {})
    return _hook(network, card.tokenizer or tokenizer, name, card.suite)


def wrap(model: nn.Module, tokenizer: Any = None) -> HookedModel:
    """Give sites to a Hugging Face causal language model that is already in memory.

    The result runs the model's own weights where they are, and leaves the model as it found it.
    Without ``tokenizer``, experiments use raw token ids.
    """
    if isinstance(model, HookedModel):
        raise InterpError("this model is hooked already: use it as it is")
    name = getattr(model, "name_or_path", "") or type(model).__name__
    return _hook(model, tokenizer, name, {})


def _hook(network: nn.Module, tokenizer: Any, name: str, suite: dict[str, Any]) -> HookedModel:
    words: Tokenizer | None = tokenizer
    if not isinstance(tokenizer, WordTokenizer | None):
        words = HubTokenizer(tokenizer)
    if isinstance(network, LabNetwork):
        return HookedLab(network, words, name, suite)

    from transformers import PreTrainedModel

    from interp.hooks.adapters.huggingface import HookedCausalLM

    if not isinstance(network, PreTrainedModel):
        raise InterpError(
            f"cannot wrap a {type(network).__name__}: give a transformers causal language model, "
            "or use interp.load for a name or a folder"
        )
    return HookedCausalLM(network, words, name)


def _is_lab(folder: Path) -> bool:
    if not (folder / checkpoint.CONFIG).is_file():
        raise InterpError(f"{folder} is not a checkpoint folder: it has no {checkpoint.CONFIG}")
    return read_json(folder / checkpoint.CONFIG).get("format") == FORMAT
