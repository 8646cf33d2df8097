"""TransformerLens's and nnsight's habits work on our sites."""

from functools import partial

import nnsight
import pytest
import torch
from torch.nn.functional import normalize
from torch.testing import assert_close
from transformer_lens import ActivationCache, patching, utilities
from transformer_lens.model_bridge import TransformerBridge
from transformer_lens.utilities import get_act_name

import interp
from tests.helpers.models import NETWORKS, hf_network, hooked, random_tokens

TOKENS = random_tokens(2, 17)
CLOSE = {"atol": 1e-4, "rtol": 0}


@pytest.mark.parametrize("name", ["lab", "v4", "llama"])
def test_transformer_lens_names_cache_and_hook_points(name):
    model = hooked(name)
    _, cache = model.run_with_cache(TOKENS)
    assert isinstance(cache, ActivationCache)
    for short in ("z", "pattern", "v", "resid_pre", "attn_out", "mlp_out"):
        assert cache[short, 1] is cache[get_act_name(short, 1)]
    assert cache["resid_post", -1] is cache[f"blocks.{model.cfg.n_layers - 1}.hook_resid_post"]
    assert cache.stack_activation("z").shape[0] == model.cfg.n_layers

    gradients, site = [], model.requires_grad_().hook_dict[get_act_name("z", 1)]
    site.add_hook(lambda gradient, hook: gradients.append(gradient), dir="bwd")
    model(TOKENS).sum().backward()
    assert [gradient.shape for gradient in gradients] == [cache["z", 1].shape]


@pytest.mark.parametrize("name", ["lab", "v4", "v41"])
def test_nnsight_reads_and_writes_gates(name):
    model, site = hooked(name), "blocks.1.attn.compress_k.hook_gate"
    clean, cache = model.run_with_cache(TOKENS)
    expected = model.run_with_hooks(TOKENS, fwd_hooks=[(site, lambda gate, hook: gate.roll(1, 2))])

    traced = nnsight.NNsight(model)
    with traced.trace(TOKENS):
        point = traced.blocks[1].attn.compress_k.hook_gate
        gate = point.output.save()
        point.output = gate.roll(1, 2)
        logits = traced.output.save()
    assert_close(gate, cache[site], **CLOSE)
    assert_close(logits, expected, **CLOSE)
    assert not torch.allclose(logits, clean, atol=1e-3)
    assert not model.is_hooked


EVERY = ["lab", "v4", "v41", "retrofit", "llama", "gpt2"]
PLAIN_SUMS = ["lab", "retrofit", "llama", "gpt2", "gpt_neox", "qwen3"]
TEXTS = ["cat Alice dog Bob fox Carl owl Emma . . . . . . dog", "cat Alice . . . . . cat"]


def test_a_hook_gets_its_site_by_keyword_or_else_second():
    model, seen = hooked("lab"), []

    def with_head(z, head, hook):
        seen.append((hook.name, head))

    def other_names(hook, point):
        seen.append((point.name, hook.ndim))

    site = "blocks.0.attn.hook_z"
    hooks = [partial(with_head, head=1), other_names, lambda *x: seen.append((x[1].name, len(x)))]
    model.run_with_hooks(TOKENS, fwd_hooks=[(site, hook) for hook in hooks])
    assert seen == [(site, 1), (site, 4), (site, 2)]


def test_texts_and_tokens(default):
    logits, alone = default(TEXTS), [default(text)[0] for text in TEXTS]
    assert_close([logits[0], logits[1, :8]], alone, **CLOSE)
    assert_close(default(TEXTS, last=1)[:, 0], torch.stack([x[-1] for x in alone]), **CLOSE)
    assert_close(default(default.to_tokens(TEXTS, padding_side="left"))[1, -8:], alone[1], **CLOSE)
    assert default.to_string(default.to_tokens(TEXTS), by_row=True) == [f" {x}" for x in TEXTS]
    assert (
        default.to_str_tokens(TEXTS)[1][:2]
        == default.to_str_tokens("cat Alice")
        == [" cat", " Alice"]
    )
    assert default.to_single_token("Bob") == default.to_tokens("Bob").item()
    with pytest.raises(interp.InterpError, match="2 tokens"):
        default.to_single_token("cat dog")
    with pytest.raises(interp.InterpError, match="no BOS"):
        default("cat", prepend_bos=True)


def test_return_type_gives_the_loss_of_transformers():
    model, mask = hooked("llama"), torch.ones_like(TOKENS)
    mask[1, 9:] = 0
    labels = TOKENS.where(mask.bool(), -100)
    logits, loss = model(TOKENS, mask, return_type="both")
    assert_close(loss, model.network(TOKENS, attention_mask=mask, labels=labels).loss, **CLOSE)
    assert_close(model(labels, return_type="loss"), loss)
    assert (logits.shape[:2], model(TOKENS, return_type=None)) == (TOKENS.shape, None)


@pytest.mark.parametrize("name", EVERY)
def test_stop_at_layer_gives_the_stream_and_runs_no_further(name):
    model = hooked(name)
    whole = model.run_with_cache(TOKENS)[1]
    stream, cache = model.run_with_cache(TOKENS, stop_at_layer=1)
    assert_close(stream, whole["resid_pre", 1])
    assert [site for site in cache if site.startswith("blocks.1")] == []
    assert_close(model(TOKENS, stop_at_layer=0), whole["resid_pre", 0])
    assert_close(model(TOKENS, stop_at_layer=-1), whole["resid_pre", -1], **CLOSE)


@pytest.mark.parametrize("name", EVERY)
def test_backward_hooks_need_no_unfrozen_weights(name):
    model, site, seen = hooked(name), "blocks.0.attn.hook_z", []
    leaf = model.run_with_cache(TOKENS, names_filter=site)[1][site].requires_grad_()
    model.run_with_hooks(
        TOKENS, fwd_hooks=[(site, lambda x, hook: leaf)], return_type="loss"
    ).backward()

    def keep(gradient, hook):
        seen.append(gradient)

    model.run_with_hooks(TOKENS, bwd_hooks=[(site, keep)], return_type="loss").backward()
    model.add_hook(site, keep, dir="bwd")
    model(TOKENS, return_type="loss").backward()
    assert_close(seen, [leaf.grad] * 2, **CLOSE)


def test_add_hook_lasts_until_reset_hooks():
    model = hooked("lab")
    clean = model(TOKENS)
    model.add_hook(lambda name: name.endswith("hook_z"), lambda z, point: z * 0)
    assert not torch.allclose(model(TOKENS), clean)
    model.reset_hooks()
    assert (model.is_hooked, torch.equal(model(TOKENS), clean)) == (False, True)


def test_generate_is_greedy_unless_asked_to_sample(default):
    greedy = default.generate(TEXTS[0], 3)
    assert torch.equal(default.generate(TEXTS[0], 3, do_sample=True, top_k=1), greedy)
    texts = default.generate(TEXTS, 3, return_type="str")
    assert texts == [default.to_string(default.generate(text, 3)) for text in TEXTS]
    torch.manual_seed(0)
    drawn = default.generate(["cat"] * 2000, 1, do_sample=True, temperature=2)[:, -1]
    expected = (default("cat")[0, -1] / 2).softmax(dim=0)
    assert (drawn.bincount(minlength=len(expected)) / 2000 - expected).abs().max() < 0.04
    with pytest.raises(interp.InterpError, match="do_sample"):
        default.generate("cat", temperature=0.7)


@pytest.mark.parametrize("name", [*EVERY, "gpt_neox", "qwen3"])
def test_the_weights_give_the_sites(name):
    model = hooked(name)
    cache = model.run_with_cache(TOKENS)[1]
    assert_close(model.W_E[TOKENS], cache["embed"])
    assert_close(cache["normalized"] @ model.W_U + model.b_U, model(TOKENS), **CLOSE)
    written = torch.einsum("bphd,hdm->bpm", cache["z", 1], model.W_O[1]) - cache["attn_out", 1]
    assert_close(
        written, written[:1, :1].expand_as(written), **CLOSE
    )  # A bias is all that is left.

    if (site := "blocks.1.ln1.hook_normalized") in cache:
        h = cache[site]
    else:
        norms = (".1.input_layernorm", ".1.ln_1")
        (norm,) = (x for path, x in model.network.named_modules() if path.endswith(norms))
        h = norm(cache["resid_pre", 1])
    for letter in "qkv":
        if f"blocks.1.attn.hook_{letter}" not in cache or (name[0], letter) == ("v", "v"):
            continue
        ours = torch.einsum(
            "bpm,hmd->bphd", h, getattr(model.blocks[1].attn, f"W_{letter.upper()}")
        )
        theirs = cache[letter, 1]
        if (name[0], letter) == ("v", "q"):
            ours, theirs = normalize(ours, dim=-1), normalize(theirs, dim=-1)
        assert_close(ours - theirs, (ours - theirs)[:1, :1].expand_as(ours), **CLOSE)


@pytest.mark.parametrize("name", ["lab", "v4", "v41"])
def test_a_compressors_maps_give_its_payload_and_gate(name):
    model = hooked(name)
    cache, scope = model.run_with_cache(TOKENS)[1], "blocks.1.attn.compress_k"
    maps, layer = model.blocks[1].attn.compress_k, model.geometry[1]
    window = cache["blocks.1.ln1.hook_normalized"][
        :, 3 * layer.stride - layer.window : 3 * layer.stride
    ]
    for site, weight in (("payload", maps.W_payload), ("gate_content", maps.W_gate)):
        ours = torch.einsum("bsm,smhd->bshd", window, weight)
        assert_close(ours, cache[f"{scope}.hook_{site}"][:, 2], **CLOSE)


@pytest.mark.parametrize("name", [name for name in EVERY if name != "gemma2"])
def test_hook_result_is_made_on_demand_and_can_be_written(name):
    model, site = hooked(name), "blocks.1.attn.hook_result"
    usual = model.run_with_cache(TOKENS)[1]
    logits, cache = model.run_with_cache(TOKENS, names_filter=site)
    assert site not in usual.cache_dict
    assert_close((cache[site], logits), (usual["result", 1], model(TOKENS)), **CLOSE)
    zeroed = model.run_with_hooks(
        TOKENS, fwd_hooks=[(site, lambda x, hook: x.index_fill(2, torch.tensor([1]), 0))]
    )
    with model.intervene(interp.ZeroHead(1, 1, unit="query")):
        assert_close(zeroed, model(TOKENS), **CLOSE)
    model.set_use_attn_result(True)
    assert site in model.run_with_cache(TOKENS)[1].cache_dict


@pytest.mark.parametrize("name", ["lab", "v4", "retrofit", "llama"])
def test_transformer_lens_patching(name):
    model, clean, corrupt = hooked(name), TOKENS[:1, :3], TOKENS[1:, :3]
    cache = model.run_with_cache(clean)[1]

    def metric(logits):
        return logits[0, -1, 5]

    arguments = model, corrupt, cache, metric
    blocks = patching.get_act_patch_block_every(*arguments)
    assert blocks[0, -1, -1] != metric(model(corrupt))
    assert patching.get_act_patch_resid_mid(*arguments).shape == blocks.shape[1:]
    heads = patching.get_act_patch_attn_head_all_pos_every(*arguments)
    with model.intervene(interp.PatchHead(1, 2, z=cache["z", 1], unit="query")):
        assert_close(heads[0, 1, 2], metric(model(corrupt)), **CLOSE)


def test_test_prompt(default, capsys):
    utilities.test_prompt(TEXTS[0], "Bob", default, top_k=1)
    assert "Token: | Bob|" in capsys.readouterr().out


@pytest.mark.parametrize("name", PLAIN_SUMS)
def test_the_stream_in_parts_adds_up_to_the_logits(name):
    model = hooked(name)
    logits, cache = model.run_with_cache(TOKENS)
    assert_close(cache.decompose_resid().sum(dim=0), cache["resid_post", -1], **CLOSE)
    lens = cache.accumulated_resid(apply_ln=True, pos_slice=-1) @ model.W_U + model.b_U
    assert_close(lens[-1], logits[:, -1], **CLOSE)

    bias = model.ln_final(torch.zeros(model.cfg.d_model)) @ model.W_U + model.b_U
    heads = cache.stack_head_results(incl_remainder=True, pos_slice=-1)
    assert_close(
        cache.logit_attrs(heads, 5, pos_slice=-1).sum(0) + bias[5], logits[:, -1, 5], **CLOSE
    )
    scaled = cache.stack_head_results(incl_remainder=True, pos_slice=-1, apply_ln=True)
    assert_close(scaled.sum(dim=0) @ model.W_U + bias, logits[:, -1], **CLOSE)


@pytest.mark.parametrize("name", ["v4", "v41", "gemma2", "granite"])
def test_what_cannot_be_right_raises_and_names_the_alternative(name):
    network = hf_network(name, residual_multiplier=0.3) if name == "granite" else NETWORKS[name]()
    cache = interp.wrap(network).run_with_cache(TOKENS)[1]
    calls = [cache.decompose_resid, partial(cache.logit_attrs, cache["embed"][None], 5)]
    calls += [partial(cache.stack_head_results, apply_ln=x) for x in (False, True)]
    if name[0] == "v":
        calls.append(partial(cache.accumulated_resid, apply_ln=True))
    for call in calls:
        with pytest.raises(interp.InterpError, match="attribute_phases"):
            call()


def test_slicing_a_caches_batch_leaves_the_slots_alone():
    model, site = hooked("lab"), "blocks.0.attn.compress_k.hook_gate_bias"
    cache = model.run_with_cache(random_tokens(4, 9))[1]
    for rows, shape in (((0, 2), (2, 9, 16)), (1, (9, 16))):
        sliced = cache.apply_slice_to_batch_dim(rows)
        assert (sliced[site].shape, sliced["embed"].shape) == ((4, 2, 1), shape)
    single = model.run_with_cache(TOKENS[:1], remove_batch_dim=True)[1]
    assert (single[site].shape, single["z", 0].shape) == ((4, 2, 1), (17, 4, 4))


@pytest.mark.hub
@pytest.mark.slow
def test_distilgpt2_equals_transformer_lens_own_model():
    model = interp.load("distilbert/distilgpt2", device="cpu")
    theirs = TransformerBridge.boot_transformers("distilbert/distilgpt2", device="cpu")
    theirs.enable_compatibility_mode(fold_value_biases=False, disable_warnings=True)
    prompt = "When John and Mary went out, {} gave a drink to"
    clean, corrupt = (model.to_tokens(prompt.format(x), prepend_bos=True) for x in ("John", "Mary"))
    assert torch.equal(clean, theirs.to_tokens(prompt.format("John")))
    mary, john = map(model.to_single_token, (" Mary", " John"))

    def findings(each):
        cache = each.run_with_cache(clean)[1]
        heads = cache.logit_attrs(cache.stack_head_results(pos_slice=-1), mary, john, pos_slice=-1)
        return heads, patching.get_act_patch_attn_head_out_all_pos(
            each, corrupt, cache, lambda logits: logits[0, -1, mary] - logits[0, -1, john]
        )

    with torch.no_grad():
        assert_close(findings(model), findings(theirs.eval()), atol=1e-3, rtol=0)


@pytest.mark.parametrize("name", ["lab", "v4", "llama"])
def test_nnsight_has_block_outputs_several_invokes_and_generate(name):
    model, short = hooked(name), TOKENS[:, 6:]
    caches = [model.run_with_cache(x)[1] for x in (TOKENS, short)]
    patched = interp.PatchSite("blocks.0.hook_resid_post", caches[0]["resid_post", 0], last=1)
    with model.intervene(patched):
        expected = model(short)[:, -1]

    traced = model.to_nnsight()
    with traced.trace() as tracer:
        barrier = tracer.barrier(2)
        with tracer.invoke(TOKENS):
            donor = traced.blocks[0].output[:, -1].save()
            barrier()
        with tracer.invoke(short):
            barrier()
            traced.blocks[0].output[:, -1] = donor
            logits = traced.output[:, -1].save()
    assert_close((donor, logits), (caches[0]["resid_post", 0][:, -1], expected), **CLOSE)

    with traced.generate(TOKENS, max_new_tokens=3) as tracer:
        for _ in tracer.iter[:3]:
            traced.blocks[1].attn.hook_z.output[:] = 0
        generated = tracer.result.save()
    with model.intervene(interp.ZeroHead(1)):
        assert torch.equal(generated, model.generate(TOKENS, 3))


def test_nnsights_invokes_do_not_cut_a_parameters_slots():
    traced = hooked("lab").to_nnsight()
    with traced.trace() as tracer:
        with tracer.invoke(TOKENS):
            bias = traced.blocks[0].attn.compress_k.hook_gate_bias.output.save()
        with tracer.invoke(TOKENS):
            pass
    assert len(bias) == 4
