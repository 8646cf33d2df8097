import copy

import pytest
import torch
import transformers
from torch.testing import assert_close

import interp
from interp.hooks.engine import sweep as engine
from interp.hooks.info import ModelInfo
from interp.kernels.geometry import Geometry
from tests.helpers.models import VOCAB, hf_network, hooked, random_tokens

TOKENS = random_tokens(2, 14)


@pytest.fixture(scope="module")
def model():
    return hooked("lab")


def count_tokens(model, monkeypatch):
    """A list that gains the number of positions of every pass."""
    passes, compute = [], model.compute
    monkeypatch.setattr(
        model, "compute", lambda x, *rest: passes.append(x.shape[1]) or compute(x, *rest)
    )
    return passes


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda m: m.run_with_cache(TOKENS, names_filter="blocks.0.attn.z"),
            "nearest: .*0.attn.hook_z",
        ),
        (lambda m: m.run_with_cache(TOKENS, names_filter=lambda name: False), "matches no site"),
        (
            lambda m: m.run_with_hooks(TOKENS, fwd_hooks=[("hook_embed", lambda x, h: x[0])]),
            "expected",
        ),
        (lambda m: m(TOKENS + VOCAB), "must lie in 0-60"),
        (lambda m: m(TOKENS.float()), "integer ids"),
        (lambda m: m([[1, 2], [3]]), "equal length"),
        (lambda m: m([]), "integer ids"),
        (lambda m: m("cat"), "no tokenizer"),
        (lambda m: m(TOKENS, torch.ones(2, 3)), "attention_mask is"),
        (lambda m: m(TOKENS, torch.zeros(2, 14)), "a 1 in every row"),
        (lambda m: m.intervene(interp.ZeroHead(2, 0)).__enter__(), "layers 0-1 and KV heads 0-1"),
        (lambda m: m.intervene(interp.ZeroHead(0, -1)).__enter__(), "L0H-1"),
        (lambda m: m.intervene(print).__enter__(), "not an intervention"),
        (lambda m: interp.ZeroHead(0, 0, last=0), "at least 1"),
        (lambda m: interp.ZeroHead(0, [0, 1]), r"head is \[0, 1\], not a whole number"),
        (lambda m: interp.ZeroHead("L0H1"), "for L12H3, give 12 and 3"),
        (lambda m: interp.PatchHead(0, 1.5, z=TOKENS), "not a whole number"),
        (lambda m: interp.CycleGates("1"), "shift is '1'"),
        (lambda m: interp.CycleGates(1, where=12), "names such as"),
        (lambda m: m.to_string([-100]), "-100 is no token id"),
        (lambda m: m.to_string([VOCAB]), "lie in 0-60"),
        (
            lambda m: m.run_with_hooks(TOKENS, fwd_hooks=[("hook_embed", lambda x, h: x.double())]),
            "returned torch.float64 on cpu, and the site is torch.float32",
        ),
        (
            torch.inference_mode()(lambda m: interp.attribute_phases(m, examples=1)),
            "needs gradients",
        ),
        (
            torch.inference_mode()(lambda m: interp.attribute_phases(m, "gradient", examples=1)),
            "inference_mode",
        ),
        (lambda m: interp.wrap(m), "hooked already"),
        (lambda m: interp.wrap("gpt2"), "use interp.load"),
        (lambda m: interp.measure_phases(m, exmples=3), "exmples: no such setting"),
        (lambda m: interp.measure_phases(m, device="cpu"), "only for a model given by name"),
    ],
)
def test_mistakes_name_their_cause(model, call, message):
    with pytest.raises(interp.InterpError, match=message):
        call(model)
    assert not model.is_hooked


def test_an_unknown_keyword_is_not_ignored(model):
    with pytest.raises(TypeError, match="fwd_hook"):
        model.run_with_hooks(TOKENS, fwd_hook=[])


def test_interventions_are_values_and_end_with_their_block(model):
    edit, clean = interp.ZeroHead(layer=1, head=0, last=3), model(TOKENS)
    assert copy.deepcopy(edit) == edit
    assert repr(edit) == "ZeroHead(layer=1, head=0, last=3, unit=None, reads='all')"
    with model.intervene(edit):
        edited = model(TOKENS)
    assert_close(edited[:, :-3], clean[:, :-3])
    assert (edited[:, -3:] != clean[:, -3:]).any(dim=-1).all()
    assert_close(model(TOKENS), clean)


def test_patching_a_layer_from_another_prompt(model):
    _, cache = model.run_with_cache(random_tokens(2, 14, seed=1))
    with model.intervene(interp.PatchHead(1, z=cache["z", 1])):
        assert_close(model.run_with_cache(TOKENS)[1]["attn_out", 1], cache["attn_out", 1])
    short = interp.PatchHead(1, z=cache["z", 1][:, :3])
    with model.intervene(short), pytest.raises(interp.InterpError, match="holds 3 positions"):
        model(TOKENS)


def test_a_sweep_runs_the_prompt_once_however_it_groups_variants(model, monkeypatch):
    variants = [[interp.ZeroHead(*head, last=2)] for head in model.heads.all()]
    passes = count_tokens(model, monkeypatch)
    together = engine.sweep(model, TOKENS, variants)
    assert passes == [12, 2]
    assert_close(engine.sweep(model, TOKENS, variants, elements=1), together)
    assert passes[2:] == [12, 2, 2, 2, 2]


def test_a_sweep_mixes_forked_and_whole_variants(model):
    variants = [[interp.ZeroHead(0, 0)], [], [interp.ZeroHead(0, 1, last=1)]]
    for variant, logits in zip(variants, engine.sweep(model, TOKENS, variants), strict=True):
        with model.intervene(*variant):
            assert_close(logits, model(TOKENS)[:, -1])


@pytest.mark.parametrize("where", ["hook_embed", "network.embed_tokens"])
def test_a_sweep_never_skips_or_splits_a_hook(model, where):
    seen, variants = [], [[interp.ZeroHead(1, head, last=1)] for head in range(2)]
    with model.get_submodule(where).register_forward_hook(
        lambda _, __, x: seen.append(x.shape[:2])
    ):
        engine.sweep(model, TOKENS, variants)
    assert seen == [(2, 14), (2, 14)]


def test_a_model_in_training_mode_runs_without_dropout_and_stays_in_it():
    network = hf_network("gpt2").train()
    model = interp.wrap(network)
    assert_close(model(TOKENS), model(TOKENS))
    assert all(module.training for module in network.modules())
    assert network.config._attn_implementation == "eager"


def test_half_precision_is_read_out_in_fp32():
    network = hf_network("llama").bfloat16()
    logits = interp.wrap(network)(TOKENS)
    assert logits.dtype == torch.float32
    assert (logits != logits.bfloat16()).any()
    assert_close(logits, network(TOKENS).logits.float(), atol=0.3, rtol=0.05)


def test_architectures_that_we_would_get_wrong_are_refused():
    tiny = {"vocab_size": VOCAB, "hidden_size": 16, "num_hidden_layers": 1}
    mamba = transformers.MambaForCausalLM(transformers.MambaConfig(**tiny))
    with pytest.raises(interp.InterpError, match="MambaForCausalLM cannot be hooked"):
        interp.wrap(mamba)
    with pytest.raises(interp.InterpError, match="with an output head"):
        interp.wrap(hf_network("llama").model)


class Spare(interp.HookedModel):
    """An adapter with a site of its own."""

    def __init__(self, sites):
        cfg = ModelInfo("spare", 1, 1, 1, 8, 8, d_vocab=8, n_ctx=64, unit="query")
        super().__init__(torch.nn.Embedding(8, 8), cfg, [Geometry()], sites, tokenizer=None)

    def compute(self, tokens, past, tap, keep):
        return tap("blocks.0.hook_spare", self.network(tokens))[:, -keep:]


def test_an_adapter_declares_the_axes_of_its_own_sites():
    site = "blocks.0.hook_spare"
    model = Spare({site: ("batch", "pos", "model")})
    with model.intervene(interp.PatchSite(site, torch.ones(1, 1, 8), last=1)):
        assert model.run_with_cache([1, 2])[1][site][0, -1].tolist() == [1] * 8
    with pytest.raises(interp.InterpError, match=f"does not declare the axes of {site}"):
        Spare([site]).run_with_cache([1, 2])
