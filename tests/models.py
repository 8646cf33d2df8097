"""Tiny random models of every architecture that can be hooked."""

import torch
import transformers

import interp
from interp.lab.config import LabConfig
from interp.lab.network import LabNetwork

VOCAB = 61


def randomised(network, seed=0):
    """Random values everywhere: a zero bias or a unit gain would hide an indexing error."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, p in network.named_parameters():
            noise = torch.randn(p.shape, generator=generator)
            is_gain = "gain" in name or (name.endswith("weight") and p.ndim == 1)
            p.copy_(1 + 0.2 * noise if is_gain else 0.25 * noise)
    return network.eval()


def lab_network(attention=None, **changes):
    sizes = {"n_layers": 2, "d_model": 16, "n_heads": 4, "n_kv_heads": 2, "d_head": 4, "d_mlp": 8}
    attention = attention or {"window": 4, "stride": 4, "local": 3}
    return randomised(
        LabNetwork(LabConfig(vocab_size=VOCAB, attention=attention, **sizes | changes))
    )


def hf_network(model_type, **changes):
    sizes = {"num_hidden_layers": 3, "hidden_size": 32, "num_attention_heads": 4}
    if model_type != "gpt2":
        sizes["intermediate_size"] = 24
    if model_type not in ("gpt2", "gpt_neox"):
        sizes |= {"num_key_value_heads": 2, "head_dim": 8}
    no_specials = {"bos_token_id": None, "eos_token_id": None, "pad_token_id": None}
    config = transformers.AutoConfig.for_model(
        model_type, vocab_size=VOCAB, **no_specials, **sizes | changes
    )
    build = transformers.AutoModelForCausalLM.from_config
    return randomised(build(config, attn_implementation="eager"))


NETWORKS = {
    "lab": lab_network,
    "lab-mixed": lambda: lab_network(
        [
            {"window": 6, "stride": 4, "local": 5, "gate": "vector", "tied": True, "offset": 1},
            {"memory": "full", "rope_dims": 2},
            {"memory": "tail", "window": 3, "stride": 3, "gate": "mean"},
        ],
        n_layers=3,
        n_kv_heads=1,
    ),
    "llama": lambda: hf_network("llama"),
    "gpt2": lambda: hf_network("gpt2"),
    "qwen3": lambda: hf_network("qwen3"),
    "mistral": lambda: hf_network("mistral", sliding_window=5),
    "gemma2": lambda: hf_network("gemma2", sliding_window=5, attn_logit_softcapping=2.0),
    "gpt_neox": lambda: hf_network("gpt_neox"),
}


def hooked(name):
    return interp.wrap(NETWORKS[name]().requires_grad_(False))


def original_logits(network, tokens):
    """What the network gives without any of our hooks."""
    if isinstance(network, LabNetwork):
        return network(tokens) @ network.unembedding.T
    return network(tokens, use_cache=False).logits


def random_tokens(batch, length, seed=0):
    return torch.randint(VOCAB, (batch, length), generator=torch.Generator().manual_seed(seed))
