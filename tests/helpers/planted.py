"""Recall circuits set by hand, so that the right finding is known. Test fixtures only.

The residual stream is a one-hot token followed by a one-hot answer. With too faint an answer,
the model says the filler.
"""

import torch
import transformers

import interp
from interp.models.deepseek.build import build_network
from interp.models.deepseek.config import DeepSeekConfig
from interp.models.lab.config import LabConfig
from interp.models.lab.network import LabNetwork
from tests.helpers.models import VOCAB, qwen_config

V = 40
EYE = torch.eye(V)
# The final token closes no window of 4.
SUITE = {"length": 42, "records": 8, "examples": 24, "modulus": 4, "progress": False}


def blank(network):
    for name, parameter in network.requires_grad_(False).named_parameters():
        parameter.fill_("norm" in name)
    return network


def lab_circuit(slots=((0, 1), (2, 3), None), window=4, stride=4, sign=1):
    """In layer 1, each head pools a key and a value from its two slots. ``None`` is idle."""
    config = LabConfig(
        vocab_size=V,
        n_layers=2,
        d_model=2 * V,
        n_heads=len(slots),
        n_kv_heads=len(slots),
        d_head=V,
        d_mlp=2,
        qk_norm=False,
        tie_embeddings=False,
        attention={"window": window, "stride": stride, "local": 1, "rope_dims": 0},
    )
    network = blank(LabNetwork(config))
    network.embed_tokens.weight[:, :V], network.lm_head.weight[1:, V:] = EYE, EYE[1:]
    network.lm_head.weight[0, :V] = 0.2
    attention = network.layers[1].self_attn
    for head, pair in enumerate(slots):
        if pair is not None:
            attention.q_proj.weight[head * V : (head + 1) * V, :V] = sign * 2 * EYE
            attention.o_proj.weight[V:, head * V : (head + 1) * V] = 0.05 * EYE
            for branch, slot in zip(
                (attention.compress_k, attention.compress_v), pair, strict=True
            ):
                branch.payload_map[0, :V, head] = EYE
                branch.gate_bias[slot, head] = 20
    return interp.wrap(network)


def flat_circuit():
    """Every pair of neighbours is an entry, so one head serves all phases."""
    return lab_circuit([(0, 1), None], window=2, stride=1)


def v4_circuit(value_phase=2, selecting=1, reading=1):
    """Head 0 recalls keys at phase 1. An entry's channels are half key and half value."""
    width, index_width = 2 * V + 2, V + 2
    spec = DeepSeekConfig(
        model_type="deepseek_v4",
        vocab_size=V,
        compress_ratios=(4,),
        hidden_size=2 * V,
        num_attention_heads=2,
        head_dim=width,
        qk_rope_head_dim=2,
        q_lora_rank=V,
        o_groups=1,
        o_lora_rank=V,
        sliding_window=2,
        index_n_heads=1,
        index_head_dim=index_width,
        index_topk=2,
        tie_word_embeddings=False,
    )
    network = blank(build_network(spec))
    network.model.embed_tokens.weight[:, :V], network.lm_head.weight[1:, V:] = EYE, EYE[1:]
    network.lm_head.weight[0, :V] = 0.3
    attention = network.model.layers[0].self_attn
    compressor, indexer = attention.compressor, attention.compressor.indexer
    attention.q_a_proj.weight[:, :V] = indexer.q_b_proj.weight[:V] = EYE
    attention.q_b_proj.weight[:V] = reading * EYE
    attention.o_a_proj.weight[:, V : 2 * V] = EYE
    attention.o_b_proj.weight[V:] = 0.05 * EYE
    compressor.kv_norm.weight.fill_(3)
    indexer.scorer.weights_proj.weight.fill_(selecting)
    for module, start, phase in [
        (compressor, width, 1),
        (compressor, width + V, value_phase),
        (indexer, index_width, 1),
    ]:
        module.kv_proj.weight[start : start + V, :V] = EYE
        module.position_bias[phase, start : start + V] = 20
    return interp.wrap(network)


@torch.no_grad()
def qwen_that_selects_only_the_key(budget=12):
    """A recurrent layer copies the previous token, and a head answers with the token that followed
    the query's. Its indexer finds the key's block, so it misses a value that starts the next one.
    """
    words, dim = VOCAB, VOCAB + 3
    rope = {"rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 2 / dim}
    config = qwen_config(
        layer_types=["linear_attention", "indexed_attention"],
        ple_layer_ids=[],
        hidden_size=3 * words + 1,
        rope_parameters=rope | {"mrope_section": [1, 0, 0]},
        linear_value_head_dim=words,
        indexer_budget=budget,
        **dict.fromkeys(["head_dim", "indexer_head_dim"], dim),
        **dict.fromkeys(["num_attention_heads", "num_key_value_heads", "indexer_n_heads"], 1),
        **dict.fromkeys(["linear_num_key_heads", "linear_num_value_heads"], 1),
    )
    network = transformers.Qwen4ExpForCausalLM(config).eval().requires_grad_(False)
    for weight in network.parameters():
        weight.zero_()
    own, previous, answer = (slice(i * words, (i + 1) * words) for i in range(3))
    eye, unrotated = torch.eye(words), slice(2, 2 + words)
    network.model.embed_tokens.weight[:, own], network.model.embed_tokens.weight[:, -1] = eye, 1
    network.lm_head.weight[:, answer] = eye

    copy, head = network.model.layers[0].linear_attn, network.model.layers[1].self_attn
    keys = 2 * copy.key_dim
    copy.in_proj_qkv.weight[:keys, -1], copy.in_proj_qkv.weight[keys:, own] = 1, eye
    copy.conv1d.weight[:keys, 0, -1], copy.conv1d.weight[keys:, 0, -2] = 1, 1
    copy.A_log += 4  # It forgets at once.
    copy.in_proj_z.weight[:, -1], copy.norm.weight[:] = 1, 1
    copy.out_proj.weight[previous] = eye / 40

    head.q_proj.weight[unrotated, own], head.k_proj.weight[unrotated, previous] = eye, eye
    head.v_proj.weight[unrotated, own], head.o_proj.weight[answer, unrotated] = eye, eye
    head.q_norm.weight += 2
    for part in head.indexer.index_qk_proj.weight.split(dim):
        part[unrotated, own] = eye
    return network


def channel_circuit():
    """One head, whose first half of channels pools slots 0 and 1, and its second slots 2 and 3."""
    config = LabConfig(
        vocab_size=V,
        n_layers=1,
        d_model=2 * V,
        n_heads=1,
        n_kv_heads=1,
        d_head=2 * V,
        d_mlp=0,
        qk_norm=False,
        tie_embeddings=False,
        attention={"window": 4, "stride": 4, "local": 1, "rope_dims": 0, "gate": "vector"},
    )
    network = blank(LabNetwork(config))
    network.embed_tokens.weight[:, :V], network.lm_head.weight[:, V:] = EYE, EYE
    attention, twice = network.layers[0].self_attn, EYE.repeat(1, 2)
    attention.q_proj.weight[:, :V], attention.o_proj.weight[V:] = 2 * twice.T, 0.2 * twice
    for slot, branch in enumerate((attention.compress_k, attention.compress_v)):
        branch.payload_map[0, :V, 0] = twice
        branch.gate_bias[slot, 0, :V] = branch.gate_bias[slot + 2, 0, V:] = 20
    return interp.wrap(network)
