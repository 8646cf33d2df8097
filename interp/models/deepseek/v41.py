"""A released V4.1 before its weights: its configuration, and what Engram takes from a tokenizer."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from interp.checkpoints.pretrained import typed
from interp.errors import InterpError
from interp.models.deepseek.build import V41Network
from interp.models.deepseek.config import DeepSeekConfig, EngramConfig, ReleasedV41Config
from interp.models.deepseek.ngrams import token_classes

MODEL_TYPES = ("deepseek_v41", "deepseek_v41_text")
# DeepSeek's tokenizer: its number of classes, and the digests of its classes and of its words.
_RELEASED_CLASSES = 99_092
_RELEASED = (
    "c60a86322ec17b4142bfef3c57a8d81fb428550cdf487f88a4320cb59fe46481",
    "9396a08380c6c99b28a0221034efbbf26554e778aac3f26419229323b19828cc",
)
# The other defaults are a small model's, and would be wrong for a release.
_MAY_BE_ABSENT = ("model_type", "num_hash_layers", "tie_word_embeddings", "hc_sinkhorn_iters")


def meta_v41(
    source: Path | str, settings: Mapping[str, Any], device: torch.device, dtype: torch.dtype | None
) -> V41Network:
    """The network without weights. Its vision tower and draft layers are left out."""
    quantisation = settings.get("quantization_config")
    with torch.device("meta"):
        network = V41Network(_spec(source, settings))
    for layer, engram in network.engrams.items():
        if (needed := sum(engram.hash.primes)) > engram.table_shape[0]:
            raise InterpError(f"{source}: Engram's table in layer {layer} needs {needed:,} rows")
    if quantisation:
        network.config.quantization_config = dict(quantisation)
    own = getattr(torch, str(settings.get("dtype") or settings.get("torch_dtype")), None)
    return typed(network, own, device, dtype)


def give_classes(source: Path | str, network: V41Network, tokenizer: Any) -> None:
    """Raises unless the tokenizer is the one that the tables were trained with."""
    if not network.engrams:
        return
    why = "Engram finds its rows by the tokens' text, so the logits would be wrong"
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise InterpError(f"{source} has no tokenizer.json. {why}: add the model's own")
    classes, config = token_classes(tokenizer), next(iter(network.engrams.values())).config
    count, expected = int(classes.max()) + 1, config.compressed_vocab_size
    if count != expected or not config.pad_token_id < len(classes) <= network.spec.vocab_size:
        raise InterpError(
            f"the tokenizer of {source} has {len(classes):,} tokens in {count:,} classes, and the "
            f"model {network.spec.vocab_size:,} in {expected:,}. {why}: use the model's own"
        )
    if count == _RELEASED_CLASSES and (digest_of(classes), _words_of(tokenizer)) != _RELEASED:
        raise InterpError(
            f"the tokenizer of {source} has the {count:,} classes of DeepSeek's, but other ids. "
            f"{why}: put back the tokenizer.json that DeepSeek released"
        )
    for engram in network.engrams.values():
        engram.classes = classes


def digest_of(classes: Tensor) -> str:
    return hashlib.sha256(classes.numpy().astype("<i4").tobytes()).hexdigest()


def _words_of(tokenizer: Any) -> str:
    """Two words that each have a class of their own can change places and leave the classes."""
    ids = tokenizer.backend_tokenizer.get_vocab(with_added_tokens=False)
    return hashlib.sha256("\n".join(sorted(ids, key=ids.get)).encode()).hexdigest()


def _spec(source: Path | str, settings: Mapping[str, Any]) -> ReleasedV41Config:
    text = {"tie_word_embeddings": False, **(settings.get("text_config") or settings)}
    known = ReleasedV41Config.model_fields
    sizes = [x for x in DeepSeekConfig.model_fields if x not in _MAY_BE_ABSENT]
    if absent := [x for x in ("num_hidden_layers", "engram_layer_ids", *sizes) if x not in text]:
        raise InterpError(f"{source}: its V4.1 configuration lacks {', '.join(absent[:4])}")
    fields = {name: value for name, value in text.items() if name in known}
    layers = text["num_hidden_layers"]
    if len(text["compress_ratios"]) < layers:
        raise InterpError(f"{source}: compress_ratios has fewer than its {layers} layers")
    fields["compress_ratios"] = text["compress_ratios"][:layers]
    for name in ("kv_source_layer_ids", "index_source_layer_ids"):
        fields[name] = [layer for layer in text[name] if layer < layers]
    if text["candidate_source_layer_id"] >= layers:
        fields["candidate_source_layer_id"] = -1
    scaling = text.get("rope_scaling") or text.get("rope_parameters") or {}
    if scaling.get("rope_type", scaling.get("type", "default")) != "default":
        fields["rope_scaling"] = {k: v for k, v in scaling.items() if k != "rope_theta"}
    if text["engram_layer_ids"]:
        names = EngramConfig.model_fields
        fields["engram"] = {x: text[f"engram_{x}"] for x in names if f"engram_{x}" in text}
    return ReleasedV41Config.parse(fields | {"model_type": MODEL_TYPES[0]}, source)
