"""TransformerLens's and nnsight's habits work on our sites."""

import nnsight
import pytest
import torch
from torch.testing import assert_close
from transformer_lens import ActivationCache
from transformer_lens.utilities import get_act_name

from tests.helpers.models import hooked, random_tokens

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
