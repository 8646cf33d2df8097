"""Qwen3.8-Flash-Next, beyond the suite that every adapter passes."""

import pytest
import torch
import transformers
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

import interp
from interp.hooks.engine.sweep import sweep
from interp.kernels.attention import Source, attend
from interp.kernels.past import CachedSequence
from tests.helpers.models import (
    hooked,
    original_logits,
    qwen_config,
    qwen_network,
    random_tokens,
    randomised,
)

CLOSE = {"atol": 1e-4, "rtol": 1e-4}
FEW = {"examples": 2, "metric": "logprob", "progress": False}
RELEASED = {"layer_types": ["linear_attention"] * 3 + ["full_attention"], "ple_layer_ids": [2]}


@pytest.fixture(scope="module")
def model():
    return interp.wrap(qwen_network(**RELEASED).requires_grad_(False))


@pytest.mark.parametrize("length", [40, 41, 42, 43])
def test_it_equals_transformers_past_its_budget(model, length, monkeypatch):
    tokens = random_tokens(2, length)
    expected = original_logits(model.network, tokens)
    assert_close(model(tokens), expected, **CLOSE)
    monkeypatch.setattr("interp.hooks.model.core.SEGMENT", 7)
    assert_close(model(tokens), expected, **CLOSE)
    with model.intervene(interp.KeepAll()):
        assert (model(tokens) - expected).abs().max() > 0.01


def test_its_attention_does_as_much_work_for_a_late_query_as_for_an_early_one():
    def operations(position):
        keys, values = (CachedSequence((torch.randn(2, position, 2, 16),)) for _ in range(2))
        at, selection = torch.arange(position - 5, position), torch.randint(position, (2, 5, 13))
        source = Source(keys, values, 0 * at, at + 1, selection=selection)
        with FlopCounterMode(display=False) as counter:
            attend(torch.randn(2, 5, 4, 16), [source], 1.0)
        return counter.get_total_flops()

    assert operations(30) == operations(3000) == 4 * (2 * 5 * 4 * 16) * 13


def test_the_selection_is_transformers_mask(model):
    tokens, masks = random_tokens(2, 31), []
    indexer = model.network.model.layers[3].self_attn.indexer
    with indexer.register_forward_hook(lambda _, __, mask: masks.append(mask)):
        original_logits(model.network, tokens)
    cache = model.run_with_cache(tokens)[1]
    assert torch.equal(cache["blocks.3.attn.hook_pattern"][:, :1] > 0, masks[0])
    for block in cache["blocks.3.attn.indexer.hook_selection"][0, -1]:
        assert masks[0][0, 0, -1, 4 * block : 4 * block + 4].all()


def test_the_released_class_is_wrapped_and_loaded(tmp_path):
    vision = {"depth": 1, "hidden_size": 16, "num_heads": 2, "intermediate_size": 16}
    config = transformers.Qwen4ExpConfig(
        text_config=qwen_config(**RELEASED).to_dict(),
        vision_config=vision | {"out_hidden_size": 32},
    )
    network, tokens = (
        randomised(transformers.Qwen4ExpForConditionalGeneration(config)),
        random_tokens(1, 30),
    )
    network.save_pretrained(tmp_path)
    expected = original_logits(network, tokens)
    assert_close(interp.wrap(network)(tokens), expected, **CLOSE)
    assert_close(interp.load(tmp_path)(tokens).cpu(), expected, **CLOSE)
    offloaded = interp.load(tmp_path, device_map={"": "disk"}, offload=tmp_path / "disk")
    assert_close(offloaded(tokens).cpu(), expected, **CLOSE)


def test_its_geometry_gives_the_modulus_the_boundary_and_the_heads(model):
    assert [(x.stride, x.topk, x.compressed) for x in model.geometry[2:]] == [
        (0, 0, False),
        (4, 2, False),
    ]
    result = interp.ablate_heads(model, "all", calibration=1, **FEW)
    assert (result.manifest.modulus, result.manifest.boundaries) == (4, (3,))
    assert result.heads == ("L3H0", "L3H1", "L3H2", "L3H3")
    with pytest.raises(interp.InterpError, match=r"recurrent.*layers 3"):
        interp.ablate_heads(model, "L0H0", **FEW)


def test_the_sweep_forks_the_recurrent_state():
    model, tokens, seen = hooked("qwen-next"), random_tokens(2, 40), []
    advance = model.compute_pieces

    def counted(pieces):
        seen.extend(piece.tokens.shape[1] for piece in pieces)
        return advance(pieces)

    model.compute_pieces = counted
    sweep(model, tokens, [[interp.ZeroHead(1, head, last=1)] for head in range(4)])
    assert seen == [39, 1]


@pytest.mark.parametrize("method", ["patch", "gradient", "lens", "path", "selection"])
def test_attribution_runs(model, method):
    result = interp.attribute_phases(model, method, **FEW)
    assert result.rows.groupby("condition").logprob.mean().nunique() > 1
    assert "phase" in str(result)


def test_what_it_has_not_is_refused(model):
    for method in ("direct", "tokens", "stages"):
        with pytest.raises(interp.InterpError, match=r"do not add up|no gates.*selection"):
            interp.attribute_phases(model, method, examples=2)


def test_a_moved_grid_moves_its_blocks(model):
    with model.intervene(interp.ShiftWindows(1)):
        read = model.run_with_cache(random_tokens(1, 31))[1]["blocks.3.attn.hook_pattern"][0, 0]
    changes = (read[-1] > 0).int().diff().nonzero()[:, 0] + 1
    assert {*(changes % 4).tolist()} == {1}


def test_a_query_that_is_left_nothing_reads_itself(model):
    nothing = ("blocks.3.attn.indexer.hook_selection", lambda x, hook: torch.full_like(x, -1))
    logits, cache = model.run_with_cache(random_tokens(1, 12), fwd_hooks=[nothing])
    assert logits.isfinite().all()
    assert cache["blocks.3.attn.hook_pattern"][0, 0, -1, -1] == 1


def test_a_dry_run_costs_it(model):
    assert interp.dry_run(interp.measure_phases, model, length=2000, **FEW).seconds > 0
