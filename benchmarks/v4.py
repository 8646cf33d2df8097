"""A random 6-layer, 24-head V4."""

import tempfile

import torch
from transformer_lens.model_bridge import TransformerBridge
from transformers import AutoTokenizer, DeepseekV4ForCausalLM

from interp.models.deepseek.build import build_network
from interp.models.deepseek.config import DeepSeekConfig

SPEC = DeepSeekConfig(
    model_type="deepseek_v4",
    vocab_size=1024,
    compress_ratios=(0, 4, 128, 4, 128, 4),
    hidden_size=128,
    qk_rope_head_dim=8,
    sliding_window=128,
    index_n_heads=16,
    index_topk=64,
    n_routed_experts=4,
    num_experts_per_tok=2,
    moe_intermediate_size=64,
    tie_word_embeddings=False,
)


def network() -> DeepseekV4ForCausalLM:
    torch.manual_seed(0)
    model = build_network(SPEC).eval().requires_grad_(False)
    for name, parameter in model.named_parameters():
        if "position_bias" in name:
            parameter.normal_()
    return model


def bridge(model: DeepseekV4ForCausalLM) -> TransformerBridge:
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        tokenizer = AutoTokenizer.from_pretrained("distilgpt2")
        return TransformerBridge.boot_transformers(folder, hf_model=model, tokenizer=tokenizer)
