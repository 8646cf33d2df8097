"""Overruling an indexer, on DeepSeek and on the block selectors."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import interp
from tests.helpers.models import (
    glm_network,
    hooked,
    minimax_network,
    original_logits,
    qwen_network,
    random_tokens,
    v4_network,
    v41_network,
)
from tests.helpers.planted import qwen_that_selects_only_the_key

CLOSE = {"atol": 1e-4, "rtol": 1e-4}
TOKENS = random_tokens(2, 39)
WITH_BUDGET = {
    "v4": lambda blocks: v4_network(index_topk=blocks),
    "v41": lambda blocks: v41_network(index_topk=blocks),
    "qwen-next": lambda blocks: qwen_network(indexer_budget=4 * blocks),
    "glm": lambda blocks: glm_network(index_topk=4 * blocks),
    "minimax": lambda blocks: minimax_network(index_topk_blocks=blocks),
}


@pytest.mark.parametrize("name", WITH_BUDGET)
@pytest.mark.parametrize("blocks", [1, 5])
def test_another_budget_equals_a_model_that_was_built_with_it(name, blocks):
    model = hooked(name)
    with model.intervene(interp.SetBudget(blocks)):
        assert_close(model(TOKENS), original_logits(WITH_BUDGET[name](blocks), TOKENS), **CLOSE)


@pytest.mark.parametrize("name", WITH_BUDGET)
def test_keeping_all_equals_a_budget_that_drops_nothing(name):
    wide = WITH_BUDGET[name](40)
    if name == "v41":
        wide = v41_network(index_topk=40, candidate_topk_blocks=20)
    with hooked(name).intervene(interp.KeepAll()) as model:
        assert_close(model(TOKENS), original_logits(wide, TOKENS), **CLOSE)
        assert_close(model.run_with_cache(TOKENS)[0], model(TOKENS), **CLOSE)


@pytest.mark.parametrize("name", WITH_BUDGET)
@pytest.mark.parametrize("keep", [True, False])
def test_a_forced_block_is_kept_or_dropped_by_every_indexer(name, keep):
    model = hooked(name)
    sites = [site for site in model.site_axes if site.endswith("hook_selection")]
    clean = model.run_with_cache(TOKENS, names_filter=sites)[1]
    for positions in ([[3], [17]], [[22], [8]], [[13], [30]]):
        with model.intervene(interp.ForceBlocks(positions, keep=keep, last=2)):
            cache = model.run_with_cache(TOKENS, names_filter=sites)[1]
        for site in sites:
            chosen, geometry = cache[site][:, -2:], model.geometry[int(site.split(".")[1])]
            position = torch.tensor(positions).view(-1, *[1] * (chosen.ndim - 1))
            holds = geometry.holds(chosen, position) & (chosen >= 0)
            assert (holds.any(dim=-1) == keep).all()
            assert torch.equal(cache[site][:, :-2], clean[site][:, :-2])


@pytest.mark.slow
def test_forcing_the_needle_in_mends_a_planted_fault_and_another_block_does_not():
    model = interp.wrap(qwen_that_selects_only_the_key())
    suite = {"examples": 40, "records": 12, "length": 122, "demos": 0, "progress": False}
    result = interp.attribute_phases(model, "selection", budgets=[1, 30], **suite)
    accuracy = result.rows.groupby(["condition", "phase"]).correct.mean().unstack()
    assert (accuracy.loc["clean", :2] == 1).all()
    assert accuracy.loc[["clean", "other in", "budget 1"], 3].max() < 0.3
    assert (accuracy.loc[["needle in", "keep all", "budget 30"]] == 1).all(axis=None)
    assert accuracy.loc["needle out"].max() < 0.1
    key, value = (result.ranks.loc[token].loc[1] for token in ("key", "value"))
    assert key["rank"].tolist() == key.kept.tolist() == [1] * 4
    # The value's block ties with the 28 others that do not hold the key.
    assert value["rank"].tolist() == [1, 1, 1, 16]
    assert np.allclose(value.kept, accuracy.loc["clean"], atol=0.05)
    assert result.to_dict()["changes"]["needle in"]["detected"]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("lab", "KeepAll()", "has no indexer"),
        ("v4", "KeepAll(where='L2')", "layers that do: L1, L3"),
        ("v4", "SetBudget(0)", "at least 1"),
        ("v4", "ForceBlocks([[1], [2, 3]])", "the same length"),
        ("v4", "ForceBlocks(-1)", "from 0"),
        ("v4", "ForceBlocks([[1], [2], [3]])", "for 3 prompts"),
    ],
)
def test_a_wrong_intervention_names_its_cause(name, text, cause):
    with pytest.raises(interp.InterpError, match=cause):
        interp.measure_phases(hooked(name), interventions=text, examples=1, progress=False)
