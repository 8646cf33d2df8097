"""PEFT's adapters, and other wrappers around a language model."""

from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from torch import nn

from interp.checkpoints.contents import ADAPTER_CONFIG, ADAPTER_WEIGHTS, require_used
from interp.checkpoints.hub import fetched_file
from interp.checkpoints.locate import locate
from interp.checkpoints.shards import header
from interp.checkpoints.weights import CONFIG
from interp.common.files import read_json
from interp.errors import InterpError, brief


def base_of(source: Path | str) -> Path | str:
    """The checkpoint that the adapter in ``source`` goes on. Raises unless it can be applied."""
    if (path := fetched_file(source, ADAPTER_CONFIG)) is None:
        raise InterpError(f"{source} has no {ADAPTER_CONFIG}")
    try:
        from peft import PeftConfig
    except ImportError:
        raise InterpError(
            f"{source} has an adapter, in {ADAPTER_CONFIG}: to apply it, pip install peft"
        ) from None
    settings = read_json(path)
    try:
        _require_in_layers(PeftConfig.from_pretrained(str(path.parent)))
    except (KeyError, TypeError) as error:
        raise InterpError(f"{path} is no adapter that PEFT knows ({brief(repr(error))})") from None
    if fetched_file(source, CONFIG) is not None:
        return source
    if not isinstance(base := settings.get("base_model_name_or_path"), str) or not base:
        raise InterpError(f"{path} names no base model: fill in base_model_name_or_path")
    return locate(base, settings.get("revision"))


def with_adapter(network: Any, source: Path | str) -> Any:
    from peft import PeftModel, get_peft_model_state_dict

    path = fetched_file(source, ADAPTER_WEIGHTS)
    assert path is not None
    saved = header(path).keys()
    try:
        tuned = PeftModel.from_pretrained(network, path.parent)
    except (ValueError, RuntimeError) as error:
        raise InterpError(
            f"the adapter in {source} does not fit its base model: {brief(error)}"
        ) from error
    needed = get_peft_model_state_dict(tuned, save_embedding_layers=False).keys()
    if missing := sorted(needed - saved):
        raise InterpError(f"{path} lacks {len(missing)} of its weights, such as {missing[0]}")
    require_used(path, saved - needed - tuned.state_dict().keys())
    return tuned.get_base_model()


def _require_in_layers(config: Any) -> None:
    if config.is_prompt_learning or getattr(config, "alora_invocation_tokens", None):
        raise InterpError(
            f"this {type(config).__name__} adapter acts on the prompt, outside the model's layers, "
            "so it would not be applied: serve the model, and give its URL to measure or audit"
        )


def adapter_state(network: nn.Module) -> list[object]:
    """What decides the logits beside the adapters' weights. Empty if there are no adapters."""
    fields = ("active_adapters", "disable_adapters", "merged_adapters", "scaling")
    layers = (pair for pair in network.named_modules() if hasattr(pair[1], "disable_adapters"))
    return [
        (name, [getattr(layer, field, None) for field in fields])
        for name, layer in layers
        if not callable(layer.disable_adapters)
    ]


def language_model(network: Any) -> Any:
    """The causal language model inside a compiled, a PEFT or a multimodal one."""
    if hasattr(network, "_orig_mod"):
        return language_model(network._orig_mod)
    if callable(getattr(network, "get_base_model", None)) and hasattr(network, "peft_config"):
        for each in network.peft_config.values():
            _require_in_layers(each)
        return language_model(network.get_base_model())
    config: Any = getattr(network, "config", None)
    if not hasattr(config, "text_config"):
        return network
    from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoModelForCausalLM

    head, decoder = network.get_output_embeddings(), network.get_decoder()
    is_known = type(config.text_config) in MODEL_FOR_CAUSAL_LM_MAPPING
    if head is None or not is_known or config.model_type.startswith("qwen4_exp"):
        return network
    with torch.device("meta"):
        text = AutoModelForCausalLM.from_config(deepcopy(config.text_config))
    setattr(text, text.base_model_prefix, decoder.base_model)
    text.set_output_embeddings(head)
    text.config, text.name_or_path = decoder.config, network.name_or_path
    kept = ("hf_device_map", "generation_config", "planned_free")
    vars(text).update({name: x for name, x in vars(network).items() if name in kept})
    if not (head.weight.is_meta or network.training):
        tokens = torch.arange(2, 6, device=network.device)[None]
        with torch.no_grad():
            theirs, ours = (x(input_ids=tokens).logits.float() for x in (network, text))
        if not torch.allclose(ours, theirs, rtol=1e-3, atol=1e-3):
            raise InterpError(
                f"{type(network).__name__} treats text unlike its language model alone"
            )
    return text
