"""The paper's own checkpoint format."""

import json

import pytest
import torch
from torch.testing import assert_close

import interp
from interp.training.recipe import read_recipe
from tests.helpers.models import VOCAB, hf_network, lab_network, original_logits, random_tokens
from tests.helpers.official import write_checkpoint

BACKBONE = {
    "vocab_size": VOCAB,
    "num_hidden_layers": 2,
    "hidden_size": 16,
    "intermediate_size": 8,
    "num_attention_heads": 4,
    "head_dim": 4,
    "tie_word_embeddings": True,
    "rope_parameters": {"rope_type": "default", "rope_theta": 500.0},
}
GATED = {"num_key_value_heads": 2, "compression_pooling": "adaptive_softmax", "z_bias": True}
SWA = {"local_attention_mode": "fixed_swa", "swa_window_size": 3}
CASES = {
    "reference": (
        GATED | SWA | {"compression_stride": 8, "c_group_ids": [0] * 8, "z_group_ids": [*range(8)]},
        {"local": 3},
    ),
    "deepseek": (
        GATED
        | SWA
        | {"compression_stride": 4, "gate_mode": "vector", "kv_sharing": True}
        | dict.fromkeys(["c_group_ids", "z_group_ids"], (0, 0, 0, 0, 1, 1, 1, 1)),
        {
            "local": 3,
            "stride": 4,
            "gate": "vector",
            "tied": True,
            "payload_maps": "half",
            "gate_maps": "half",
        },
    ),
    "mean": (
        {
            "num_key_value_heads": 2,
            "compression_stride": 6,
            "c_group_ids": [*range(8)],
            "c_bias": True,
        }
        | {"post_projection_entry_normalization": True},
        {"memory": "tail", "stride": 6, "gate": "mean", "payload_maps": "slot"}
        | {"payload_bias": True, "payload_norm": True},
    ),
}


def authors_tensors(network):
    tensors = {}
    for name, x in network.state_dict().items():
        for short, branch in (("k", "key"), ("v", "value")):
            scope, found, part = name.partition(f"compress_{short}.")
            if found and part == "payload_gain":
                name = f"{scope}compressor.tau_{short}"
            elif found:
                scope += f"compressor.{'z' if part.startswith('gate') else 'c'}_{branch}."
                name, x = scope + ("bias" if "bias" in part else "weight_bank"), x.flatten(-2)
                tensors[f"model.{scope}group_ids"] = torch.zeros(8, dtype=torch.long)
        tensors[f"model.{name}"] = x
    return tensors


@pytest.mark.parametrize("case", CASES)
def test_a_folder_loads_into_the_lab_model(case, tmp_path):
    kvc, attention = CASES[case]
    network = lab_network(attention | {"rope_dims": 2}, rope_theta=500)
    config = BACKBONE | kvc | {"model_type": "qwen3_kvc", "compression_window": 8, "rope_dims": 2}
    write_checkpoint(tmp_path, config, authors_tensors(network), draft=False)
    tokens = random_tokens(2, 27)
    assert_close(interp.load(tmp_path, device="cpu")(tokens), original_logits(network, tokens))


def test_their_full_attention_mode_is_a_qwen3_checkpoint(tmp_path):
    network = hf_network("qwen3")
    network.save_pretrained(tmp_path)
    changes = {"model_type": "qwen3_kvc", "local_attention_mode": "full", "rope_dims": 8}
    (tmp_path / "config.json").write_text(json.dumps(network.config.to_dict() | changes))
    tokens = random_tokens(2, 11)
    assert_close(
        interp.load(tmp_path, device="cpu")(tokens), network(tokens).logits, atol=1e-4, rtol=0
    )


def test_a_two_part_configuration_gives_random_weights_or_a_recipe(tmp_path):
    kvc = CASES["reference"][0] | {"compression_window": 8, "rope_dims": 4}
    path = tmp_path / "kvc.json"
    path.write_text(json.dumps({"backbone": BACKBONE | {"num_key_value_heads": 4}, "kvc": kvc}))
    model = interp.load(path)
    assert (model.cfg.n_kv_heads, model.geometry[1].stride) == (2, 8)
    assert model.cfg.name.endswith("(random weights)")
    (tmp_path / "recipe.toml").write_text('base = "quick"\nmodel = "kvc.json"')
    assert read_recipe(tmp_path / "recipe.toml").model == model.network.config


@pytest.mark.parametrize(
    ("kvc", "message"),
    [
        ({}, "needs 'num_key_value_heads'"),
        (GATED | {"gate_mode": "matrix"}, "gate_mode is 'matrix'"),
        (GATED | {"swa_window_size": 4}, "goes with fixed_swa"),
        (GATED | {"compression_window": 4}, "each of the 4 slots"),
    ],
)
def test_a_configuration_that_breaks_their_rules_is_refused(kvc, message, tmp_path):
    (tmp_path / "kvc.json").write_text(json.dumps({"backbone": BACKBONE, "kvc": kvc}))
    with pytest.raises(interp.InterpError, match=message):
        interp.load(tmp_path / "kvc.json")
