"""Compression added to a pretrained model. The shared adapter suite covers its sites."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import interp
from interp.models.retrofit.config import RetrofitConfig
from interp.models.retrofit.network import Retrofit
from interp.tasks.words import ANIMALS, NAMES
from interp.training.distillation import DistillationData, sample
from interp.training.recipe import read_recipe
from tests.helpers.models import NETWORKS, hf_network, hooked, random_tokens, retrofit_network

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
UNCOMPRESSED = {"window": 1, "stride": 1, "memory": "tail"}


@pytest.mark.parametrize("base", ["llama", "qwen2", "qwen3"])
def test_at_a_stride_of_one_it_is_the_base_model(base):
    network, tokens = hf_network(base), random_tokens(2, 19)
    model = interp.wrap(Retrofit(RetrofitConfig(retrofit=base, attention=UNCOMPRESSED), network))
    torch.testing.assert_close(model(tokens), network(tokens).logits, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("name", ["mistral", "gemma4"])
def test_a_base_with_sliding_windows_is_refused(name):
    with pytest.raises(interp.InterpError, match="sliding-window"):
        interp.wrap(Retrofit(RetrofitConfig(retrofit=name), NETWORKS[name]()))


@pytest.mark.parametrize("name", ["gemma4", "lfm2", "qwen3.5", "glm", "minimax", "qwen-next", "v4"])
def test_training_refuses_a_base_without_plain_attention(name, tmp_path):
    NETWORKS[name]().save_pretrained(tmp_path / "base")
    recipe = {"base": "smollm2-retrofit", "model": {"retrofit": str(tmp_path / "base")}}
    with pytest.raises(interp.InterpError, match="full attention"):
        interp.train_model(recipe, tmp_path / "out", progress=False)


def test_overlapping_vector_gates_match_the_reference():
    from tests.helpers.reference_retrofit import retrofit_logits

    network, tokens = retrofit_network(window=6, gate="vector", offset=1), random_tokens(2, 15)
    torch.testing.assert_close(interp.wrap(network)(tokens), retrofit_logits(network, tokens))


def test_samples_follow_the_models_distribution():
    model = hooked("llama")
    drawn = sample(model, torch.full((4000, 1), 7), 2, seed=0, progress=False)[:, 1]
    assert (drawn.bincount(minlength=61) / 4000 - model([7])[0, 0].softmax(0)).abs().max() < 0.02


@pytest.mark.hub
def test_training_changes_only_what_is_new_and_brings_it_nearer_the_base(hub_tokenizer, tmp_path):
    base, words = hf_network("llama"), hub_tokenizer("distilgpt2")
    base.resize_token_embeddings(len(words), mean_resizing=False)
    torch.nn.init.normal_(
        base.model.embed_tokens.weight, generator=torch.Generator().manual_seed(0)
    )
    base.save_pretrained(tmp_path / "base")
    words.save_pretrained(tmp_path / "base")
    stage = {"context": 24, "batch": 2}
    recipe = {
        "model": {
            "retrofit": str(tmp_path / "base"),
            "attention": {"window": 4, "stride": 4, "local": 2},
        },
        "stages": [stage | {"steps": 20, "match": "attention"}, stage | {"steps": 10}],
        "optimiser": {"warmup_steps": 2},
        "suite": {"records": 3},
        "snapshots": [0],
    }
    trained = interp.train_model(recipe, tmp_path / "new", device="cpu", progress=False)
    tokens = torch.randint(len(words), (4, 24), generator=torch.Generator().manual_seed(0))
    target = base(tokens).logits

    def distance(model):
        return (model(tokens) - target).square().mean()

    assert distance(trained) < distance(interp.load(tmp_path / "new/step-0", device="cpu"))
    torch.testing.assert_close(trained.base(tokens), target, atol=1e-4, rtol=1e-4)
    assert all(
        "compress" in name or name == "base_mark"
        for name in load_file(tmp_path / "new/model.safetensors")
    )
    assert len(interp.read_gate_biases(tmp_path / "new", progress=False).gates) == 3 * 2 * 2

    torch.nn.init.normal_(base.model.layers[-1].mlp.down_proj.weight)
    base.save_pretrained(tmp_path / "base")
    with pytest.raises(interp.InterpError, match="trained on other weights"):
        interp.load(tmp_path / "new")


@pytest.mark.hub
@pytest.mark.slow
def test_the_bundled_retrofit_recalls_by_phase_and_was_taught_on_other_words():
    model = interp.load("smollm2-retrofit", device="cpu")
    assert model.cfg.cache_per_token == model.base.cfg.cache_per_token / 4
    result = interp.measure_phases(model, examples=8, seed=2027, progress=False)
    assert result.accuracy[1] >= 0.6 >= result.accuracy[2:].mean()

    recipe = read_recipe("smollm2-retrofit")
    lessons = DistillationData(model.base, recipe, progress=False)
    taught = {model.to_string([word]).strip() for word in np.concatenate(lessons.words)}
    assert len(taught) > 5000
    assert not taught & {*ANIMALS, *NAMES}

    config = RetrofitConfig(retrofit=SMOL, attention=UNCOMPRESSED)
    tokens, base = (
        model.to_tokens("The quick brown fox jumps over the lazy dog."),
        model.network.base,
    )
    torch.testing.assert_close(
        interp.wrap(Retrofit(config, base))(tokens), base(tokens).logits, atol=1e-3, rtol=0
    )
