"""Whether all of a checkpoint is used: its tensors, its adapters and its quantisation."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from interp.checkpoints.hub import fetched_file
from interp.common.files import read_json
from interp.errors import InterpError

ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
# By a part of their names: other senses, draft layers, and buffers that a model makes itself.
_NOT_FOR_TEXT = re.compile(
    r"(^|\.)(vision\w*|visual|audio\w*|multi_modal_projector|mm_projector|aligner|mtp|"
    r"image_(start|end|newline)|bias_vl|inv_freq|masked_bias|(attn|attention)\.bias)(\.|$)"
)
# A quantisation whose scales we multiply in as the weights load.
WIDENED = ("fp8", "mxfp4")
_CACHE_TYPE = re.compile(r"kv_cache_(scheme|dtype|quant\w*)")
_UNQUANTISED = ("none", "auto", "float32", "float16", "bfloat16", "fp32", "fp16", "bf16")


def require_used(source: object, unused: Iterable[str]) -> None:
    """Raise if any of these tensors could matter to text."""
    if names := sorted(name for name in unused if not _NOT_FOR_TEXT.search(name)):
        raise InterpError(
            f"{source} holds {len(names)} tensor(s) that its configuration has no place for, such "
            f"as {names[0]}, so the model would not be the one that was saved: correct "
            "config.json, or load the model yourself and use interp.wrap"
        )


def has_adapter(source: Path | str) -> bool:
    """Whether PEFT's two files are there. Raises for an adapter in any other form."""
    fetched_file(source, "config.json")  # That brings the cache's revision up to date.
    found = fetched_file(source, ADAPTER_CONFIG) is not None
    whole = found and fetched_file(source, ADAPTER_WEIGHTS) is not None
    others = [ADAPTER_CONFIG] * found
    if isinstance(source, Path):
        names = (path.name for path in sorted(source.iterdir()))
        pattern = r"(.*[\W_])?(adapters?|lora)([\W_].*)?\.(safetensors|bin|pt|npz|gguf)"
        others = [name for name in names if re.fullmatch(pattern, name.lower())] + others
    if others := [
        name
        for name in others
        if not (whole and name.startswith(("adapter_model.", ADAPTER_CONFIG)))
    ]:
        raise InterpError(
            f"{source} has the adapter file {others[0]}, which would not be applied: we read "
            f"{ADAPTER_CONFIG} with {ADAPTER_WEIGHTS}; save it so, merge it, or move it away"
        )
    return whole


def quantisation_name(source: Path | str, settings: Mapping[str, Any]) -> str | None:
    """What the configuration calls it. Only a plain FP8 one is ``"fp8"``."""
    nested = settings.get("text_config") or {}
    given = settings.get("quantization_config") or nested.get("quantization_config")
    if settings.get("quantization"):
        return "MLX"
    if not given:
        return "ModelOpt" if fetched_file(source, "hf_quant_config.json") else None
    if not isinstance(given, Mapping):
        return repr(given)[:40]
    algorithms = [
        str(x) for key, x in given.items() if key.endswith("quant_algo") and "kv" not in key
    ]
    bits = (
        "bitsandbytes" if {"load_in_4bit", "load_in_8bit"} & given.keys() else "an unnamed method"
    )
    method = str(given.get("quant_method") or bits)
    return " with ".join([method, *(x for x in algorithms if x.lower() not in (method, "none"))])


def unreadable(source: object, name: str, cause: str = "which we cannot read") -> InterpError:
    return InterpError(
        f"{source} is quantised by {name}, {cause}: use the original weights, or serve these and "
        "give the server's URL to measure or audit"
    )


def require_exact_cache_in(source: Path | str) -> None:
    """Raise if the checkpoint's files ask for a quantised KV cache."""
    for name in ("config.json", "generation_config.json"):
        if (path := fetched_file(source, name)) and (keys := _cache_settings(read_json(path))):
            where = "" if isinstance(source, Path) else f"`hf download {source} --local-dir DIR`, "
            raise _quantised_cache(
                source, f"{where}delete {' and '.join(keys)} from {name}, and give that folder"
            )


def require_exact_cache(network: Any) -> None:
    """The same for a network's own settings."""
    for name in ("config", "generation_config"):
        if keys := _cache_settings(getattr(network, name, None)):
            raise _quantised_cache(
                type(network).__name__, f"set {' and '.join(keys)} to None in its {name}"
            )


def _cache_settings(settings: Any) -> list[str]:
    """The dotted names of those that ask for a quantised KV cache."""
    found = []
    fields = settings if isinstance(settings, Mapping) else getattr(settings, "__dict__", {})
    for key, value in fields.items():
        if key in ("text_config", "quantization_config", "compression_config", "quantization"):
            found += [f"{key}.{inner}" for inner in _cache_settings(value)]
        elif key == "cache_implementation":
            found += [key] * (value == "quantized")
        elif _CACHE_TYPE.fullmatch(key) and value and str(value).lower() not in _UNQUANTISED:
            found.append(key)
    return found


def _quantised_cache(source: object, step: str) -> InterpError:
    return InterpError(
        f"{source} is set up for a quantised KV cache, and ours is exact. To measure that cache, "
        "give interp.wrap a function that calls its generate, or serve it and give its URL. "
        f"To measure an exact one: {step}"
    )
