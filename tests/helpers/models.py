"""Tiny random models of every architecture that can be hooked."""

import torch
import transformers

import interp
from interp.kernels.past import Past
from interp.models.deepseek.build import V41Network, build_network
from interp.models.deepseek.config import DeepSeekConfig, ReleasedV41Config
from interp.models.deepseek.forward import run
from interp.models.deepseek.layers import layer_specs
from interp.models.lab.config import LabConfig
from interp.models.lab.network import LabNetwork
from interp.models.retrofit.config import RetrofitConfig
from interp.models.retrofit.network import Retrofit
from tests.helpers.reference_retrofit import retrofit_logits

VOCAB = 61
DEVICE = torch.device("cuda", 0) if torch.cuda.is_available() else torch.device("cpu")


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
        model_type, vocab_size=VOCAB, **no_specials | sizes | changes
    )
    build = transformers.AutoModelForCausalLM.from_config
    return randomised(build(config, attn_implementation="eager"))


def deepseek_spec(model_type, **changes):
    """With few indexer heads, many scores are exactly zero and top-k ties."""
    sizes = {"hidden_size": 32, "head_dim": 16, "q_lora_rank": 16, "o_lora_rank": 8}
    sizes |= {"index_n_heads": 16, "index_head_dim": 8, "index_topk": 3, "sliding_window": 5}
    sizes |= {"n_routed_experts": 4, "num_experts_per_tok": 2, "tie_word_embeddings": False}
    return DeepSeekConfig(model_type=model_type, vocab_size=VOCAB, **sizes | changes)


def v4_network(**changes):
    layout = {"compress_ratios": (0, 4, 8, 4), "num_hash_layers": 1}
    network = randomised(build_network(deepseek_spec("deepseek_v4", **layout | changes)))
    for name, table in network.named_buffers():
        if name.endswith("tid2eid"):
            table.copy_((torch.arange(VOCAB)[:, None] + torch.arange(2)) % 4)
    return network


def v41_network(**changes):
    layout = {
        "compress_ratios": (0, 2, 2, 2, 1, 1, 1),
        "kv_source_layer_ids": (1, 4),
        "index_source_layer_ids": (1, 3, 4, 5),
        "candidate_source_layer_id": 4,
        "candidate_block_size": 3,
        "candidate_topk_blocks": 2,
    }
    return randomised(build_network(deepseek_spec("deepseek_v41", **layout | changes)))


def v41_engram_network():
    sizes = {"max_ngram_size": 3, "n_heads": 2, "head_dim": 4, "vocab_size": 10, "pad_token_id": 2}
    engram = sizes | {
        "layer_ids": (0, 2),
        "num_embeddings": (120, 120),
        "compressed_vocab_size": 40,
    }
    layout = {"kv_source_layer_ids": (1,), "index_source_layer_ids": (1,)}
    spec = deepseek_spec("deepseek_v41", compress_ratios=(0, 2, 2), **layout)
    network = build_network(ReleasedV41Config(**dict(spec), engram=engram))
    for each in network.engrams.values():
        each.table, each.classes = torch.nn.Embedding(*each.table_shape), torch.arange(VOCAB) % 40
    return randomised(network)


def qwen_config(**changes):
    """With few indexer heads, many scores are exactly zero and top-k ties."""
    indexed, linear = "indexed_attention", "linear_attention"
    sizes = {"vocab_size": VOCAB, "hidden_size": 32, "hc_count": 2, "hc_lowrank": 8}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}
    sizes |= {"linear_key_head_dim": 8, "linear_value_head_dim": 8}
    sizes |= {"linear_num_key_heads": 2, "linear_num_value_heads": 2}
    sizes |= {"num_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 16}
    sizes |= {"shared_expert_intermediate_size": 16, "indexer_kv_heads": 1, "indexer_n_heads": 16}
    sizes |= {"indexer_head_dim": 16, "indexer_budget": 8, "indexer_compress_ratio": 4}
    sizes |= {"ple_layer_ids": [3], "heads_per_ngram": 2, "ngram_vocab_size_base": 50}
    rope = {"rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 0.5}
    sizes |= {"rope_parameters": rope | {"mrope_section": [2, 1, 1]}, "eos_token_id": 2}
    sizes |= {"layer_types": [indexed, indexed, linear, indexed]} | changes
    return transformers.Qwen4ExpTextConfig(num_hidden_layers=len(sizes["layer_types"]), **sizes)


def _with_gains_from_one(network):
    """Its norms' gains are 1 + weight."""
    for module in network.modules():
        if type(module).__name__.endswith("RMSNorm"):
            module.weight.data -= 1
    return network


def qwen_network(**changes):
    network = transformers.Qwen4ExpForCausalLM(qwen_config(**changes))
    return _with_gains_from_one(randomised(network))


def glm_config(**changes):
    """Layer 1 shares the choice of layer 0."""
    indexed, linear = "indexed_attention", "linear_attention"
    sizes = {"vocab_size": VOCAB, "hidden_size": 16, "intermediate_size": 8, "pad_token_id": None}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 4, "hc_mult": 2}
    sizes |= {"kv_lora_rank": 12, "q_lora_rank": 8, "qk_nope_head_dim": 6, "v_head_dim": 4}
    sizes |= {"linear_head_dim": 4, "linear_num_heads": 2, "hc_sinkhorn_iters": 2}
    sizes |= {"n_routed_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 8}
    sizes |= {"index_n_heads": 32, "index_head_dim": 8, "index_topk": 8, "index_kpool": 4}
    sizes |= {"layer_types": [indexed, indexed, linear, indexed], "num_hidden_layers": 4}
    sizes |= {"indexer_types": ["full", "shared", "full", "full"]}
    vision = {"depth": 1, "hidden_size": 8, "num_heads": 2, "intermediate_size": 8, "patch_size": 2}
    vision |= {"out_hidden_size": 16, "projection_intermediate_size": 8}
    return transformers.Glm5NextConfig(text_config=sizes | changes, vision_config=vision)


def glm_network(**changes):
    """Its gates start at zero, which is mean pooling, so they too are randomised."""
    return randomised(transformers.Glm5NextForConditionalGeneration(glm_config(**changes)))


def minimax_network(**changes):
    sizes = {"layer_types": ["full_attention", *["minimax_m3_sparse"] * 2], "hidden_size": 16}
    sizes |= {"mlp_layer_types": ["dense", "dense", "sparse"], "dense_intermediate_size": 8}
    sizes |= {"num_local_experts": 2, "num_experts_per_tok": 1, "shared_intermediate_size": 8}
    sizes |= {"index_n_heads": 2, "index_head_dim": 8, "index_block_size": 4}
    rope = {"rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 0.5}
    sizes |= {"index_topk_blocks": 2, "rope_parameters": rope}
    return _with_gains_from_one(hf_network("minimax_m3_vl_text", **sizes | changes))


def qwen35_network(model_type="qwen3_5_text", **changes):
    full, linear = "full_attention", "linear_attention"
    sizes = {"layer_types": [full, full, linear, full], "num_hidden_layers": 4, "hidden_size": 16}
    sizes |= {"linear_key_head_dim": 4, "linear_value_head_dim": 4}
    sizes |= {"linear_num_key_heads": 1, "linear_num_value_heads": 2}
    rope = {"rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 1.0}
    sizes |= {"rope_parameters": rope | {"mrope_section": [2, 1, 1]}}
    return _with_gains_from_one(hf_network(model_type, **sizes | changes))


def lfm2_network(**changes):
    kinds = ["full_attention", "full_attention", "conv", "full_attention"]
    sizes = {"layer_types": kinds, "num_hidden_layers": 4, "hidden_size": 16}
    return hf_network("lfm2", block_auto_adjust_ff_dim=False, **sizes | changes)


def gemma4_network(**changes):
    """Layers 2 and 3 read the keys and values of 0 and 1. Full attention has the wider heads."""
    sizes = {"layer_types": ["sliding_attention", "full_attention"] * 2, "num_hidden_layers": 4}
    sizes |= {"hidden_size": 16, "head_dim": 4, "global_head_dim": 8, "sliding_window": 5}
    sizes |= {"vocab_size_per_layer_input": VOCAB, "hidden_size_per_layer_input": 4}
    return hf_network("gemma4_text", **sizes | {"num_kv_shared_layers": 2} | changes)


def retrofit_network(base="llama", **attention):
    pooling = {"window": 4, "stride": 4, "local": 3} | attention
    return randomised(Retrofit(RetrofitConfig(retrofit=base, attention=pooling), hf_network(base)))


NETWORKS = {
    "v4": v4_network,
    "v41": v41_network,
    "v41-engram": v41_engram_network,
    "qwen-next": qwen_network,
    "glm": glm_network,
    "minimax": minimax_network,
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
    "lab-staggered": lambda: lab_network(
        {"window": 5, "stride": 4, "local": 3, "stagger": "heads"}
    ),
    "retrofit": lambda: retrofit_network(stagger="layers"),
    "llama": lambda: hf_network("llama"),
    "gpt2": lambda: hf_network("gpt2"),
    "qwen3": lambda: hf_network("qwen3"),
    "mistral": lambda: hf_network("mistral", sliding_window=5),
    "gemma2": lambda: hf_network("gemma2", sliding_window=5, attn_logit_softcapping=2.0),
    "gpt_neox": lambda: hf_network("gpt_neox"),
    "qwen3.5": qwen35_network,
    "lfm2": lfm2_network,
    "gemma4": gemma4_network,
}


def on_device(network):
    """Frozen, and on the GPU if there is one. Engram's tables stay on the host."""
    network.requires_grad_(False).to(DEVICE)
    for engram in getattr(network, "engrams", {}).values():
        engram.table = engram._modules.pop("table").cpu().forward
    return network


def hooked(name):
    return interp.wrap(NETWORKS[name]().requires_grad_(False))


def original_logits(network, tokens):
    """What the network gives without any of our hooks."""
    if isinstance(network, LabNetwork):
        return network(tokens) @ network.unembedding.T
    if isinstance(network, Retrofit):
        return retrofit_logits(network, tokens)
    if isinstance(network, V41Network):
        return network.lm_head(run(network, layer_specs(network), tokens, Past()))
    return network(tokens, use_cache=False).logits


def random_tokens(batch, length, seed=0):
    return torch.randint(VOCAB, (batch, length), generator=torch.Generator().manual_seed(seed))
