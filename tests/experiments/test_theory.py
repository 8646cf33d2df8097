import itertools

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import interp
from interp.experiments.theory.result import independent_coverage
from interp.models.lab import idealised
from interp.options.idealised import Setting


def test_the_loss_equals_the_model_written_out_with_its_embeddings():
    setting = Setting(slots=3, heads=2, vocabulary=20, kappa=0.7, gamma=0.8, beta=2.5)
    generator = torch.Generator().manual_seed(0)
    c, tokens = (
        torch.randn(2, 2, 3, 21, generator=generator),
        torch.randperm(20, generator=generator)[:12],
    )
    embeddings = torch.cat([torch.eye(20), torch.full((20, 1), 0.7**0.5)], dim=1)
    x, losses = embeddings[tokens.view(4, 3)], []
    pooled = torch.einsum("hblr,lre->hble", torch.einsum("hbre,lre->hblr", c, x).softmax(-1), x)
    for chunk, slot in itertools.product(range(4), range(2)):
        attention = (0.8 * pooled[:, 0] @ x[chunk, slot]).softmax(-1)
        logits = 2.5 * embeddings @ torch.einsum("hl,hle->e", attention, pooled[:, 1])
        losses.append(-logits.log_softmax(0)[tokens[3 * chunk + slot + 1]])
    gates = idealised.gates(c[None], tokens.view(1, 1, 4, 3), setting)
    assert_close(idealised.loss(gates, setting)[0], torch.stack(losses).mean())


@pytest.mark.parametrize(("heads", "phases"), [(1, 2), (3, 3), (4, 7)])
def test_independent_coverage_equals_a_count_of_all_choices(heads, phases):
    covered = [len(set(choice)) for choice in itertools.product(range(phases), repeat=heads)]
    assert independent_coverage(heads, phases) == pytest.approx(np.bincount(covered) / len(covered))


def test_gates_go_from_uniform_to_one_hot_and_some_runs_leave_a_phase_uncovered(tmp_path):
    result = interp.train_idealised(runs=30, out=tmp_path)
    summary = result.to_dict()
    assert abs(result.trajectories[:, :, :, 0] - 0.25).max() < 0.03
    assert summary["one_hot"] > 0.95
    assert 0 < summary["uncovered"] < 1
    assert summary["uncovered_independent"] == pytest.approx(7 / 9)
    assert interp.load_result(tmp_path).to_dict() == summary
    assert "have not settled" in str(interp.train_idealised(runs=2, steps=2))
