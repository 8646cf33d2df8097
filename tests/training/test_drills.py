"""What makes a small model start to copy: drilled text, and entries that start like queries."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import interp
from interp.training.drills import drill, rare_tokens
from interp.training.recipe import read_recipe
from interp.training.trainee import new_trainee

# Token t occurs 200 - t times.
TEXT = np.repeat(np.arange(200), 200 - np.arange(200))


@given(st.integers(0, 1000))
def test_a_drilled_window_opens_with_a_list_and_ends_in_stretches_of_it(seed):
    rng, rare = np.random.default_rng(seed), rare_tokens(TEXT)
    drill(window := rng.choice(TEXT, 129), rare, rng)
    opening = window[:24].tolist()
    assert len(set(opening)) == 24
    assert set(opening) <= set(rare) == set(range(64, 200))
    listed = set(pairwise(window[:39]))
    repeated = [pair in listed for pair in pairwise(window[56:124])]
    assert np.mean(repeated) > 0.7


def test_a_text_with_few_tokens_cannot_be_drilled():
    with pytest.raises(interp.InterpError, match="the text has 50"):
        rare_tokens(np.arange(50))


@pytest.mark.parametrize("similarity", [0, 0.7])
def test_a_v4_starts_with_uniform_gates_and_entries_like_its_queries(similarity):
    torch.manual_seed(0)
    start = {"query_entry_similarity": similarity}
    network = new_trainee(read_recipe({"base": "v4-code", "initialisation": start})).network
    tokens = torch.arange(64)[None]
    _, cache = interp.wrap(network).run_with_cache(tokens)
    gate = cache["blocks.0.attn.compress_k.hook_gate"][0, 1:]
    assert gate.allclose(torch.tensor(1 / 8))

    attention, x = network.model.layers[0].self_attn, torch.randn(500, 128)
    query = attention.q_b_proj(attention.q_a_proj(x))[:, :64]
    entry = attention.compressor.kv_proj(x)[:, :64]
    alike = torch.cosine_similarity(query, entry).mean().item()
    assert alike == pytest.approx(similarity, abs=0.05)
