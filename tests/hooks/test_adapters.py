"""The one suite that every architecture passes."""

import copy

import pytest
import torch
from torch.testing import assert_close

import interp
from interp.hooks.engine.sweep import sweep
from interp.kernels.past import Past
from tests.helpers.models import NETWORKS, VOCAB, hooked, original_logits, random_tokens

CLOSE = {"atol": 1e-4, "rtol": 1e-4}
TOKENS = random_tokens(2, 22)


@pytest.fixture(params=NETWORKS, scope="module")
def model(request):
    return hooked(request.param)


def traces(model):
    return [
        (name, len(m._forward_hooks), len(m._forward_pre_hooks), m.training, sorted(vars(m)))
        for name, m in model.named_modules()
    ]


def output_projection(network, layer):
    names = ("o_proj", "self_attn.out_proj", "o_a_proj", "attn.c_proj", "attention.dense")
    return [m for name, m in network.named_modules() if name.endswith(names)][layer]


@pytest.mark.parametrize("length", [1, 3, 4, 5, 22])
def test_wrapping_preserves_the_logits(model, length):
    tokens = TOKENS[:, :length]
    expected = original_logits(model.network, tokens)
    assert_close(model(tokens), expected, **CLOSE)
    assert_close(model.run_with_cache(tokens)[0], expected, **CLOSE)
    assert_close(model(tokens, last=2), expected[:, -2:], **CLOSE)


def test_gradients_are_the_original_ones(model):
    network = copy.deepcopy(model.network).requires_grad_()
    both = interp.wrap(network)(TOKENS), original_logits(network, TOKENS)
    weights = list(network.parameters())
    grads = [torch.autograd.grad(x.sin().mean(), weights, materialize_grads=True) for x in both]
    assert_close(*grads, **CLOSE)


def test_each_site_is_seen_once_in_order_with_its_axes(model):
    seen = []
    hook = (model.hook_dict, lambda x, hook: seen.append((hook.name, x.shape)))
    model.run_with_hooks(TOKENS, fwd_hooks=[hook])
    assert [name for name, _ in seen] == list(model.hook_dict)
    known = {
        "batch": 2,
        "pos": 22,
        "key": 22,
        "head": model.cfg.n_heads,
        "model": model.cfg.d_model,
    }
    for name, shape in seen:
        for axis, size in zip(model.axes(name), shape, strict=True):
            assert size == known.get(axis, size), name


@pytest.mark.slow
def test_writing_any_site_changes_the_logits(model):
    clean, generator = model(TOKENS), torch.Generator().manual_seed(0)

    def disturb(x, hook):
        if not x.is_floating_point():
            return x.where(x % 2 == 0, -1)
        return x + torch.randn(x.shape, generator=generator)

    for name in model.hook_dict:
        edited = model.run_with_hooks(TOKENS, fwd_hooks=[(name, disturb)])
        assert (edited - clean).abs().max() > 1e-3, name


@pytest.mark.slow
def test_writing_in_place_works_and_never_reaches_the_weights(model):
    before = model.weights_digest()
    for name in (name for name in model.hook_dict if name.startswith("blocks.0.")):
        in_place = model.run_with_hooks(TOKENS, fwd_hooks=[(name, lambda x, hook: x.mul_(2))])
        returned = model.run_with_hooks(TOKENS, fwd_hooks=[(name, lambda x, hook: x * 2)])
        assert_close(in_place, returned)
    assert model.weights_digest() == before


def test_an_exception_leaves_only_the_users_own_hooks(model):
    def fail(x, hook):
        raise ZeroDivisionError

    calls, clean = [], original_logits(model.network, TOKENS)
    with model.hook_dict["hook_embed"].register_forward_hook(lambda *_: calls.append(1)):
        before = traces(model)
        with pytest.raises(ZeroDivisionError), model.intervene(interp.ZeroHead(0, 0)):
            model.run_with_hooks(TOKENS, fwd_hooks=[("blocks.1.hook_attn_out", fail)])
        assert traces(model) == before
        assert_close(model(TOKENS), clean, **CLOSE)
    assert len(calls) == 2
    assert_close(original_logits(model.network, TOKENS), clean)


def test_cached_decoding_matches_a_full_pass(model):
    past = Past()
    parts = TOKENS.split([7, 1, 1, 1, 1, 6, 5], dim=1)
    logits = [model.advance(part, past, [], part.shape[1]) for part in parts]
    assert_close(torch.cat(logits, dim=1), model(TOKENS), **CLOSE)


@pytest.mark.parametrize("tail", [1, 5])
def test_two_forks_of_one_past_each_equal_the_original(model, tail):
    model.advance(TOKENS[:, :-tail], past := Past(), [], 1)
    for end in ((TOKENS[:, -tail:] + 1) % VOCAB, TOKENS[:, -tail:]):
        expected = original_logits(model.network, torch.cat([TOKENS[:, :-tail], end], dim=1))
        assert_close(model.advance(end, past.fork(), [], tail), expected[:, -tail:], **CLOSE)


@pytest.mark.parametrize("cut", [3, 4, 13])
def test_later_tokens_never_change_earlier_logits(model, cut):
    changed = torch.cat([TOKENS[:, :cut], (TOKENS[:, cut:] + 1) % VOCAB], dim=1)
    assert_close(model(changed)[:, :cut], model(TOKENS)[:, :cut], **CLOSE)


@pytest.mark.parametrize(("left", "right"), [(1, 0), (4, 0), (7, 0), (0, 3), (2, 5)])
def test_a_prompt_scores_the_same_alone_and_padded(model, left, right):
    real = slice(left, 22 - right)
    mask = torch.ones_like(TOKENS)
    mask[1] = 0
    mask[1, real] = 1
    sites = ["blocks.1.attn.hook_z", "blocks.1.attn.hook_pattern"]
    with model.intervene(interp.ZeroHead(0, 1, last=2)):
        alone, alone_cache = model.run_with_cache(TOKENS[1:, real], names_filter=sites)
        padded = TOKENS.where(mask.bool(), -100)
        batch, cache = model.run_with_cache(padded, attention_mask=mask, names_filter=sites)
        assert_close(batch[0], model(TOKENS[:1])[0], **CLOSE)
        assert_close(model(padded, mask, last=6), batch[:, -6:], **CLOSE)
    assert_close(batch[1, real], alone[0], **CLOSE)
    assert_close(cache[sites[0]][1, real], alone_cache[sites[0]][0], **CLOSE)
    assert_close(cache[sites[1]][1, :, real, real], alone_cache[sites[1]][0], **CLOSE)


@pytest.mark.parametrize("unit", ["kv", "query"])
def test_zeroing_a_head_equals_editing_the_original_model(model, unit):
    cfg = model.cfg
    count = cfg.n_kv_heads if unit == "kv" else cfg.n_heads
    width = cfg.n_heads // count * cfg.d_head

    def zero(module, inputs):
        z = inputs[0].clone(memory_format=torch.contiguous_format)
        z.view(2, 22, -1)[..., (count - 1) * width :] = 0
        return (z,)

    with output_projection(model.network, 1).register_forward_pre_hook(zero):
        expected = original_logits(model.network, TOKENS)
    with model.intervene(interp.ZeroHead(1, count - 1, unit=unit)):
        assert_close(model(TOKENS), expected, **CLOSE)
    assert (model(TOKENS) - expected).abs().max() > 1e-3


@pytest.mark.parametrize("length", [19, 20, 21, 22])
@pytest.mark.parametrize("last", [1, 6])
def test_the_sweep_engine_equals_plain_hooks(model, length, last):
    tokens, cfg = TOKENS[:, :length], model.cfg
    sites = {layer: f"blocks.{layer}.attn.hook_z" for layer in model.heads.layers}
    cache = model.run_with_cache(TOKENS[:, :last], names_filter=[*sites.values()])[1]
    draws = torch.Generator().manual_seed(1)
    donors = {i: torch.randn(cache[site].shape, generator=draws) for i, site in sites.items()}
    groups = [[], [(1, 3)], [(0, 0)], [(0, 1), (1, 2)], [(cfg.n_layers - 1, 0)], [(0, 2)]]

    def plain(layer, head):
        def hook(z, hook):
            z[:, -last:, head] = donors[layer][:, :, head]

        return sites[layer], hook

    with model.intervene(interp.ZeroHead(0, 3, unit="query")):
        hooks = [[plain(*head) for head in group] for group in groups]
        expected = [model.run_with_hooks(tokens, fwd_hooks=each)[:, -1] for each in hooks]
        variants = [
            [interp.PatchHead(i, h, z=donors[i], last=last, unit="query") for i, h in group]
            for group in groups
        ]
        assert_close(sweep(model, tokens, variants), torch.stack(expected), **CLOSE)


def test_segments_and_named_positions_equal_one_pass(model, monkeypatch):
    sites = ["blocks.1.attn.hook_z", "blocks.1.attn.hook_pattern"]
    with model.intervene(interp.ZeroHead(0, 1, last=7)):
        whole, everything = model.run_with_cache(TOKENS, names_filter=sites)
        monkeypatch.setattr("interp.hooks.model.core.SEGMENT", 5)
        assert_close(model(TOKENS), whole, **CLOSE)
        assert_close(
            model.run_with_cache(TOKENS, names_filter=sites)[1][sites[0]], everything[sites[0]]
        )
        logits, cache = model.run_with_cache(
            TOKENS, names_filter=sites, positions=slice(8, 19), last=9
        )
    assert_close(logits, whole[:, -9:], **CLOSE)
    assert_close(cache[sites[0]], everything[sites[0]][:, 8:19], **CLOSE)
    keys = cache[sites[1]].shape[-1]
    assert_close(cache[sites[1]], everything[sites[1]][:, :, 8:19, 19 - keys : 19], **CLOSE)


def test_greedy_generation_under_an_intervention_equals_whole_passes(model):
    def zero(z, hook):
        z[:, 8:] = 0

    expected = TOKENS[:, :10]
    with model.hooks([("blocks.1.attn.hook_z", zero)]):
        for _ in range(7):
            expected = torch.cat([expected, model(expected)[:, -1:].argmax(-1)], dim=1)
        assert torch.equal(model.generate(TOKENS[:, :10], 7), expected)
    with model.intervene(interp.ZeroHead(1, last=2)):
        assert torch.equal(model.generate(TOKENS[:, :10], 7), expected)


def test_experiments_run_on_raw_ids(model):
    result = interp.ablate_heads(model, "L1H0", examples=2, calibration=1, metric="logprob")
    assert result.manifest.identity.task["name"] == "ids"
    assert abs(result.change["L1H0"]).max() > 0
