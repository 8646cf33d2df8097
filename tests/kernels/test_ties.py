"""Of equal scores, the earliest is kept, on every path."""

import pytest
import torch
from torch.nn.functional import pad
from torch.testing import assert_close

import interp
from interp.kernels.chunks import best_chunks
from interp.kernels.indexer import best
from tests.helpers import models


def by_hand(row, count):
    places = [i for i, score in enumerate(row) if score > -torch.inf]
    return sorted(places, key=lambda i: (-row[i], i))[:count]


@pytest.mark.parametrize("count", [1, 3, 17, 40, 70])
@pytest.mark.parametrize("later", [0, 1, 300])
def test_the_choice_is_that_of_a_stable_sort_however_long_the_row(count, later):
    scores = torch.randint(-1, 3, (40, 30), generator=torch.Generator().manual_seed(0)).T.float()
    scores = scores.where(scores >= 0, -torch.inf)
    expected = [by_hand(row, count) for row in scores.tolist()]
    scores = pad(scores, (0, later), value=-torch.inf) if later else scores
    kept = best(scores, count)
    assert kept.shape == (30, count)
    assert [sorted(row[row >= 0].tolist()) for row in kept] == [*map(sorted, expected)]
    ranked = best_chunks(scores, torch.tensor([count])).tolist()
    assert ranked == [row + [-1] * (len(ranked[0]) - len(row)) for row in expected]


# With one head, the indexer's ReLU makes half of all scores zero.
TYING = {
    "v4": lambda: models.v4_network(index_n_heads=1),
    "v41": lambda: models.v41_network(index_n_heads=1),
    "qwen": lambda: models.qwen_network(indexer_n_heads=1),
}


@pytest.mark.parametrize("name", TYING)
def test_logits_do_not_depend_on_how_many_tokens_follow(name):
    model, tokens = interp.wrap(TYING[name]().requires_grad_(False)), models.random_tokens(2, 90)
    whole = model(tokens)
    for length in (33, 61):
        assert_close(model(tokens[:, :length]), whole[:, :length], atol=1e-3, rtol=0)
    assert_close(model(tokens, positions=slice(50, 57)), whole, atol=1e-3, rtol=0)


@pytest.mark.slow
@pytest.mark.triton
@pytest.mark.parametrize("name", ["v4", "qwen"])
def test_fused_kernels_break_ties_alike(name):
    network, tokens = models.on_device(TYING[name]()), models.random_tokens(1, 30)
    plain, fused = (interp.wrap(network, kernels=x)(tokens) for x in ("plain", "fused"))
    assert_close(fused, plain, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    "scheme", [interp.ChunkKV(4, 4, keep=3, cut=32), interp.Quest(4, 3, cut=32)]
)
def test_a_scheme_keeps_the_first_of_equal_chunks(scheme):
    model, scope = models.hooked("llama"), "blocks.2.attn.indexer"
    level = [(f"{scope}.hook_index_scores", lambda x, hook: x.where(x.isinf(), 0))]
    with model.intervene(scheme):
        _, cache = model.run_with_cache(models.random_tokens(1, 40), fwd_hooks=level)
    assert (cache[f"{scope}.hook_selection"][:, -1] == torch.arange(3)).all()
