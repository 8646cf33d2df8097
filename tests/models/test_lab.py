import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import interp
from interp.kernels import attention as attention_kernel
from interp.kernels.past import Past
from interp.models.lab.config import LabConfig
from tests.helpers.models import VOCAB, hf_network, lab_network, original_logits, random_tokens
from tests.helpers.reference import reference_logits

CHOICES = {
    "reference": {},
    "4/4": {"window": 4, "stride": 4},
    "8/4": {"stride": 4},
    "8/6": {"stride": 6},
    "12/12": {"window": 12, "stride": 12},
    "vector": {"gate": "vector"},
    "mean": {"gate": "mean", "stride": 4},
    "tied": {"tied": True},
    "deepseek": {
        "stride": 4,
        "gate": "vector",
        "tied": True,
        "payload_maps": "half",
        "gate_maps": "half",
        "rope_dims": 2,
    },
    "per-slot": {"payload_maps": "slot", "payload_bias": True, "payload_norm": True},
    "no-rope": {"rope_dims": 0, "gate_bias": False, "gate_maps": "shared"},
    "open-tail": {"memory": "tail"},
    "staggered": {"offset": 3, "memory": "tail"},
    "full": {"memory": "full"},
}


@st.composite
def attentions(draw):
    stride = draw(st.integers(1, 5))
    window = stride + draw(st.integers(0, 4))
    sharing = st.sampled_from(["shared", "half", "slot"])
    return {
        "memory": draw(st.sampled_from(["window", "tail", "full"])),
        "window": window,
        "stride": stride,
        "offset": draw(st.integers(0, stride - 1)),
        "local": draw(st.integers(1, 6)),
        "gate": draw(st.sampled_from(["scalar", "vector", "mean"])),
        "tied": draw(st.booleans()),
        "payload_maps": draw(sharing),
        "gate_maps": draw(sharing),
        "rope_dims": draw(st.sampled_from([0, 2, 4])),
    }


def assert_matches_reference(network, length):
    network, tokens = network.double(), random_tokens(1, length)
    weights = dict(network.named_parameters())
    ours = original_logits(network, tokens)[0]
    theirs = reference_logits(network.config, weights, tokens[0])
    assert_close(ours, theirs)
    grads = [
        torch.autograd.grad(logits.sin().sum(), weights.values(), materialize_grads=True)
        for logits in (ours, theirs)
    ]
    assert_close(*grads)


@pytest.mark.parametrize("choice", CHOICES)
def test_every_choice_of_the_paper_matches_the_reference(choice):
    assert_matches_reference(lab_network({"local": 3} | CHOICES[choice], n_layers=1), 17)


@given(attentions(), attentions(), st.integers(1, 9), st.sampled_from([1, 2]), st.booleans())
def test_random_layers_match_the_reference(first, second, length, kv_heads, flag):
    options = {"n_heads": 2, "n_kv_heads": kv_heads, "qk_norm": flag, "tie_embeddings": not flag}
    assert_matches_reference(lab_network([first, second], **options), length)


@given(attentions(), st.lists(st.integers(1, 7), min_size=2, max_size=5))
def test_continuing_in_pieces_equals_one_pass(attention, pieces):
    model = interp.wrap(lab_network(attention).double())
    tokens, past = random_tokens(2, sum(pieces)), Past()
    parts = [model.advance(part, past, [], part.shape[1]) for part in tokens.split(pieces, dim=1)]
    assert_close(torch.cat(parts, dim=1), model(tokens))


@given(attentions(), st.integers(1, 19))
def test_later_tokens_never_change_earlier_logits(attention, cut):
    model = interp.wrap(lab_network(attention).double())
    tokens = random_tokens(2, 20)
    changed = torch.cat([tokens[:, :cut], (tokens[:, cut:] + 1) % VOCAB], dim=1)
    assert_close(model(changed)[:, :cut], model(tokens)[:, :cut])


@pytest.mark.parametrize("choice", ["8/6", "open-tail", "full"])
@pytest.mark.parametrize("block", [1, 5, 8])
def test_blockwise_attention_equals_the_explicit_one(choice, block, monkeypatch):
    model = interp.wrap(lab_network({"local": 3} | CHOICES[choice]).double())
    monkeypatch.setattr(attention_kernel, "QUERY_BLOCK", block)
    tokens = random_tokens(2, 27)
    assert_close(model(tokens), model.run_with_cache(tokens)[0])


def test_full_attention_is_qwen3():
    theirs = hf_network("qwen3", tie_word_embeddings=False)
    sizes = {"n_layers": 3, "d_model": 32, "d_head": 8, "d_mlp": 24, "tie_embeddings": False}
    ours = lab_network({"memory": "full"}, **sizes)
    ours.load_state_dict({k.removeprefix("model."): v for k, v in theirs.state_dict().items()})
    tokens = random_tokens(2, 19)
    assert_close(original_logits(ours, tokens), theirs(tokens).logits, atol=1e-4, rtol=1e-4)


def test_gates_and_patterns_are_distributions_over_what_exists():
    model = interp.wrap(lab_network({"window": 6, "stride": 4, "local": 3}))
    _, cache = model.run_with_cache(random_tokens(1, 13))
    gate = cache["blocks.0.attn.compress_k.hook_gate"]
    assert gate.shape == (1, 3, 6, 2, 1)
    assert (gate[:, 0, :2] == 0).all()
    assert_close(gate.sum(dim=2), torch.ones(1, 3, 2, 1))
    raw, entries = cache["pattern", 0], cache["blocks.0.attn.hook_entry_pattern"]
    assert_close(raw.sum(-1) + entries.sum(-1), torch.ones(1, 4, 13))
    assert (entries[0, 0] > 0).sum(-1).tolist() == [0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"attention": {"window": 4}}, "window 4 must be at least the stride, 8"),
        ({"attention": {"rope_dims": 3}}, "rope_dims 3 must be even"),
        ({"attention": {"offset": 8}}, "offset 8 must be less"),
        ({"attention": {"gate_maps": [0, 2] * 4}}, "none left out"),
        ({"attention": {"strides": 2}}, "strides: no such setting"),
        ({"attention": [{}, {}, {}]}, "lists 3 layers"),
        ({"n_kv_heads": 3}, "must divide"),
    ],
)
def test_an_impossible_architecture_is_refused(changes, message):
    with pytest.raises(interp.InterpError, match=message):
        LabConfig.parse({"vocab_size": 9} | changes, "config")
