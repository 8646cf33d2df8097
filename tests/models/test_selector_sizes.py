"""The block selectors at their released sizes, without weights.

What we have not read of a release's configuration is its class's default.
"""

import weakref
from collections import Counter
from unittest.mock import patch

import pytest
import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers.integrations.accelerate import infer_auto_device_map

import interp
from interp.checkpoints import pretrained
from interp.kernels.past import Past
from interp.kernels.tap import Tap
from interp.loading import open_model
from interp.models.selectors.family import Step
from interp.runner.budget import Budget
from tests.helpers import sizes

pytestmark = pytest.mark.slow

GB, LENGTH = 10**9, 128_000
QWEN = {"num_hidden_layers": 48, "hidden_size": 2560, "num_attention_heads": 24}
QWEN |= {"indexer_n_heads": 4, "indexer_kv_heads": 1, "indexer_head_dim": 128}
QWEN |= {"indexer_budget": 2048, "indexer_compress_ratio": 4, "max_position_embeddings": 262_144}
QWEN |= {"rope_parameters": {"rope_type": "default", "partial_rotary_factor": 0.25}}
MINIMAX = {"layer_types": ["minimax_m3_sparse"] * 60}
# The configuration, the numbers cached for a token, and the fused kernels' sizes.
RELEASES = {
    "glm": (
        lambda: transformers.Glm5NextConfig(text_config={"index_kpool": 4}),
        11 * (512 + 128 / 4),
        sizes.GLM,
    ),
    "minimax": (
        lambda: transformers.MiniMaxM3VLConfig(text_config=MINIMAX),
        60 * (2 * 4 * 128 + 128),
        sizes.MINIMAX,
    ),
    "qwen": (lambda: transformers.Qwen4ExpTextConfig(**QWEN), 12 * (2 * 2 * 256 + 32), sizes.QWEN),
}


@pytest.fixture(scope="module", params=RELEASES)
def release(request, tmp_path_factory):
    config, *facts = RELEASES[request.param]
    config().save_pretrained(folder := tmp_path_factory.mktemp(request.param))
    return folder, open_model(folder, "cpu", estimate=True), *facts


class Peak(TorchDispatchMode):
    """The most bytes that the tensors made in a block hold at once."""

    def __init__(self):
        self.alive, self.most = {}, 0

    def __torch_dispatch__(self, operation, types, arguments, named=None):
        output = operation(*arguments, **named or {})
        given = {id(x.untyped_storage()) for x in tree_leaves(arguments) if torch.is_tensor(x)}
        for storage in (x.untyped_storage() for x in tree_leaves(output) if torch.is_tensor(x)):
            if id(storage) not in given:
                self.alive[id(storage)] = storage.nbytes()
                weakref.finalize(storage, self.alive.pop, id(storage), None)
        self.most = max(self.most, sum(self.alive.values()))
        return output


def test_its_sizes_and_its_cache(release):
    _, model, cached, kernels = release
    assert not model.has_weights
    assert (model.cfg.cache_per_token, model.fusable()[1]) == (cached, kernels)


def test_it_is_refused_here_and_its_long_prompts_are_costed(release, monkeypatch):
    folder, model, *_ = release
    monkeypatch.setattr(pretrained, "free_memory", lambda device: 64 * GB)
    with pytest.raises(interp.InterpError, match=r"billion parameters and needs .* offload"):
        interp.load(folder, device="cpu")
    monkeypatch.setattr("interp.runner.rates.best_seconds", lambda work: 1.0)
    options = {"task": "ids", "length": LENGTH, "examples": 1, "modulus": 4, "memory": 80}
    cost = interp.dry_run(interp.measure_phases, model, **options)
    dense = len(model.heads.layers) * 4 * model.cfg.n_heads * model.cfg.d_head * LENGTH / 2
    attention = cost.operations / cost.prompt_tokens - 2 * model.active_weights()
    assert 0 < attention < dense / 10


def test_eight_gpus_hold_whole_layers_and_have_room_for_a_long_prompt(release, monkeypatch):
    _, model, *_ = release
    monkeypatch.setattr(pretrained, "gpus", lambda: [torch.device("cuda", i) for i in range(8)])
    monkeypatch.setattr(pretrained, "free_memory", lambda device: 180 * GB)
    network = model.network
    weights = pretrained._weight_bytes(network, network.config)
    limits, free = pretrained._plan(network, weights, torch.device("cuda"), "auto")
    monkeypatch.setattr("transformers.integrations.accelerate.get_max_memory", dict)
    places = infer_auto_device_map(network, limits, network._no_split_modules)
    held = Counter()
    for name, size in weights.items():
        (place,) = (x for x in places if f"{name}.".startswith(f"{x}." if x else ""))
        assert ".layers." not in place or place.rpartition(".")[2].isdigit()
        held[places[place]] += size
    assert all(size <= limits[gpu] and gpu in range(8) for gpu, size in held.items())
    Budget(model, free).require_one_prompt(LENGTH)


@torch.no_grad()
def test_the_last_segment_of_a_long_prompt_fits_its_estimate(release):
    _, model, *_ = release
    family, budget, past = model._family, Budget(model, 20 * GB), Past()
    tokens, tap = model.segment(1), Tap(block_elements=budget.block_elements)
    h = torch.empty(1, LENGTH, model.cfg.d_model, dtype=model.dtype, device="meta")
    (attention, _), (other, attends) = (family.mixer(family.text.layers[i]) for i in (3, 0))

    everything = interp.KeepAll().layer_geometries(model)[3]
    with patch("interp.models.selectors.family.attend", lambda q, *_: q):  # Only fill the cache.
        family.attention(attention, Step(3, everything, past, tap, 1, {}), h[:, :-tokens])
    past.position = LENGTH - tokens
    with Peak() as peak:
        family.attention(attention, Step(3, model.geometry[3], past, tap, 1, {}), h[:, -tokens:])
        if not attends:
            other(h[:, :tokens])
    work = budget.needs(1, LENGTH, watched=False) - 4 * LENGTH * model.cfg.cache_per_token
    # The kernels' blocks have a quarter of the budget.
    assert work / 10 < peak.most < work + budget.size / 4
