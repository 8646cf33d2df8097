"""The sizes of a Hugging Face model's attention, which may differ between its layers."""

from typing import Any


def kv_sizes(config: Any, layers: int) -> list[tuple[int, int]]:
    """Each layer's number of KV heads, and their width."""
    heads = config.num_attention_heads
    return [
        (
            getattr(layer, "num_key_value_heads", None) or heads,
            getattr(layer, "head_dim", None) or config.hidden_size // heads,
        )
        for layer in (config.per_layer_config if config.per_layer_attributes else [config] * layers)
    ]
