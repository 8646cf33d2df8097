"""Qwen3-KVC, the paper's own format, translated into the lab model's."""

from collections.abc import Mapping
from typing import Any

from interp.errors import InterpError
from interp.models.lab.config import LabConfig

_MEMORY = {"tail_concat": "tail", "fixed_swa": "window", "full": "full"}
_PARTS = {
    "c_{}.weight_bank": "payload_map",
    "c_{}.bias": "payload_bias",
    "z_{}.weight_bank": "gate_map",
    "z_{}.bias": "gate_bias",
}
# The authors' names under `self_attn.`, and ours.
TENSOR_NAMES = {
    f"compressor.{theirs}": f"compress_{branch[0]}.{ours}"
    for branch in ("key", "value")
    for theirs, ours in [
        *((pattern.format(branch), ours) for pattern, ours in _PARTS.items()),
        (f"tau_{branch[0]}", "payload_gain"),
    ]
}


def is_kvc(config: Mapping[str, Any]) -> bool:
    return config.get("model_type") == "qwen3_kvc" or config.keys() == {"backbone", "kvc"}


def kvc_config(config: Mapping[str, Any], source: object) -> LabConfig:
    """From a checkpoint's flat configuration, or from one in two parts, backbone and kvc."""
    try:
        if "kvc" in config:
            kv_heads = config["kvc"]["num_key_value_heads"]
            config = {**config["backbone"], **config["kvc"], "num_key_value_heads": kv_heads}
        if config.get("attention_bias") or config.get("hidden_act", "silu") != "silu":
            raise InterpError(f"{source}: the lab model has no attention bias, and only SiLU")
        rope = {**config, **(config.get("rope_parameters") or config.get("rope_scaling") or {})}
        if rope.get("rope_type", "default") != "default":
            raise InterpError(f"{source}: the lab model has no {rope['rope_type']} RoPE scaling")
        settings = {
            "vocab_size": config["vocab_size"],
            "n_layers": config["num_hidden_layers"],
            "d_model": config["hidden_size"],
            "n_heads": config["num_attention_heads"],
            "n_kv_heads": config.get("num_key_value_heads", 32),
            "d_head": config.get("head_dim", 128),
            "d_mlp": config["intermediate_size"],
            "qk_norm": config.get("qk_norm", True),
            "tie_embeddings": config.get("tie_word_embeddings", False),
            "rope_theta": rope.get("rope_theta", 10_000.0),
            "norm_eps": config.get("rms_norm_eps", 1e-6),
            "attention": _attention(config, source),
        }
    except KeyError as error:
        raise InterpError(f"{source}: a Qwen3-KVC configuration needs {error}") from None
    except TypeError as error:
        raise InterpError(f"{source} is not a Qwen3-KVC configuration: {error}") from None
    return LabConfig.parse(settings, source)


def _attention(config: Mapping[str, Any], source: object) -> dict[str, Any]:
    def choice(field: str, *allowed: str) -> str:
        if (value := config.get(field, allowed[0])) not in allowed:
            raise InterpError(f"{source}: {field} is {value!r}, not one of {', '.join(allowed)}")
        return str(value)

    memory = _MEMORY[choice("local_attention_mode", *_MEMORY)]
    if (memory == "window") != (config.get("swa_window_size") is not None):
        raise InterpError(f"{source}: swa_window_size goes with fixed_swa, and only with it")
    attention = {"memory": memory, "rope_dims": config.get("rope_dims", 16)}
    attention["tied"] = config.get("kv_sharing", False)
    if memory == "full":
        return attention
    gated = choice("compression_pooling", "mean", "adaptive_softmax") != "mean"
    return attention | {
        "window": config.get("compression_window", 1),
        "stride": config.get("compression_stride", 1),
        "local": config.get("swa_window_size") or 1,
        "gate": choice("gate_mode", "scalar", "vector") if gated else "mean",
        "payload_maps": config.get("c_group_ids", [0]),
        "gate_maps": config.get("z_group_ids", [0]) if gated else "shared",
        "gate_bias": config.get("z_bias", False),
        "payload_bias": config.get("c_bias", False),
        "payload_norm": config.get("post_projection_entry_normalization", False),
    }
