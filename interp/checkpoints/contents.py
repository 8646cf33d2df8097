"""Whether all of a checkpoint is used: its tensors, its adapters and its quantisation."""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from interp.checkpoints.hub import fetched_file
from interp.errors import InterpError

ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
# By a part of their names: other senses, draft layers, and buffers that a model makes itself.
_NOT_FOR_TEXT = re.compile(
    r"(^|\.)(vision\w*|visual|audio\w*|multi_modal_projector|mm_projector|aligner|mtp|"
    r"image_(start|end|newline)|bias_vl|inv_freq|masked_bias|(attn|attention)\.bias)(\.|$)"
)
# A quantisation whose scales we multiply in as the weights load.
WIDENED = ("fp8", "mxfp4")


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


def ignored_cache(network: Any) -> list[str]:
    """A note if the model is set up to round its KV cache, which ours does not."""
    config, generation = (
        getattr(network, "config", None),
        getattr(network, "generation_config", None),
    )
    quantisation = getattr(config, "quantization_config", None) or {}
    quantisation = quantisation if isinstance(quantisation, Mapping) else quantisation.to_dict()
    named = {key: x for key, x in quantisation.items() if key.startswith("kv_cache") and x}
    for key in ("cache_implementation", "cache_config"):
        if value := getattr(generation, key, None):
            named[key] = value
    if named.get("cache_implementation") != "quantized":
        named = {key: x for key, x in named.items() if key != "cache_implementation"}
    if not named:
        return []
    listed = json.dumps(named, default=str)[:160]
    return [f"The model's setting for a quantised KV cache is ignored, and ours is exact: {listed}"]
