"""Reading a Hugging Face checkpoint, from a folder or the hub."""

from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedModel

from interp.errors import InterpError
from interp.locate import choices

_WIDENED_UP_TO = 1_000_000_000
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "tokenizer.model", "vocab.json")


def load_pretrained(
    source: Path | str, device: torch.device, dtype: torch.dtype | None
) -> tuple[PreTrainedModel, Any]:
    """The model, and its tokenizer if it has one."""
    safe: dict[str, Any] = {"trust_remote_code": False}
    try:
        config = AutoConfig.from_pretrained(source, **safe)
    except OSError as error:
        if isinstance(source, Path):
            raise _unreadable(source, error) from error
        raise InterpError(
            f"no folder {source!r}, and the Hugging Face hub did not supply it: {choices()}"
        ) from error
    except (ValueError, KeyError) as error:
        raise _unreadable(source, error) from error
    try:
        with torch.device("meta"):
            size = AutoModelForCausalLM.from_config(config, **safe).num_parameters()
        # BF16 rounding on a CPU changes with the batch, which blurs small paired effects.
        widen = device.type == "cpu" and size <= _WIDENED_UP_TO
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            source,
            dtype=dtype or (torch.float32 if widen else "auto"),
            device_map=device,
            use_safetensors=True,
            output_loading_info=True,
            **safe,
        )
        bare = isinstance(source, Path) and not any((source / f).exists() for f in _TOKENIZER_FILES)
        tokenizer = None if bare else AutoTokenizer.from_pretrained(source, **safe)
    except SafetensorError as error:
        raise InterpError(
            f"the weights of {source} are truncated or damaged ({error}): fetch them again"
        ) from error
    except (OSError, ValueError, RuntimeError) as error:
        raise _unreadable(source, error) from error
    model, report = loaded
    if missing := sorted(report["missing_keys"]):
        raise InterpError(f"{source} lacks {len(missing)} of its weights, such as {missing[0]}")
    return model, tokenizer


def _unreadable(source: Path | str, error: Exception) -> InterpError:
    cause = " ".join(str(error).split())[:200]
    return InterpError(f"cannot load {source} as a causal language model: {cause}")
