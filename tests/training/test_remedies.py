"""Remedies while training and after, and comparing their results."""

import json

import numpy as np
import pytest
import torch
from scipy import stats

import interp
from interp.kernels.past import Past
from interp.kernels.tap import Tap
from interp.models.lab.config import LabConfig
from interp.models.lab.network import LabNetwork
from interp.stats.contrast import contrasts
from interp.training.data import successor_batch
from interp.training.recipe import read_recipe
from interp.training.remedies import Coverage, cover_phases, toward_worst_phase
from interp.training.trainee import new_trainee
from tests.helpers.models import NETWORKS, hooked, lab_network, random_tokens

QUIET = {"progress": False}
FRESH = {"seed": 2027, **QUIET}


def test_layers_are_staggered_evenly():
    def offsets(n_layers):
        config = LabConfig(vocab_size=9, n_layers=n_layers, attention={"stagger": "layers"})
        return [layer.offset for layer in config.layers]

    assert offsets(2) == [0, 4]
    assert offsets(10) == [*range(8), 0, 1]


@pytest.mark.parametrize("gate", ["scalar", "vector", "mean"])
def test_a_staggered_head_pools_as_a_layer_with_its_offset_does(gate):
    shape = {"window": 4, "stride": 4, "gate": gate, "payload_maps": "slot", "payload_bias": True}
    site, tokens = "blocks.0.attn.compress_v.hook_pooled", random_tokens(2, 24)

    def pooled(**more):
        return interp.wrap(lab_network(shape | more)).run_with_cache(tokens, names_filter=site)[1][
            site
        ]

    staggered = pooled(stagger="heads")
    torch.testing.assert_close(staggered[:, :, 0], pooled(offset=2)[:, :6, 0])
    torch.testing.assert_close(staggered[:, :, 1], pooled()[:, :, 1])


def held_and_penalty(attention, strength):
    network = LabNetwork(LabConfig(vocab_size=61, attention=attention))
    cover_phases(list(network.layers), strength)
    coverage = Coverage(list(network.layers), weight=1)
    network(random_tokens(1, 200), tap=Tap(coverage.handlers()))
    gates = interp.analyse_gates(interp.wrap(network), knockouts=False, examples=1, **QUIET)
    return sorted(int(held.argmax()) for held in gates.coverage.values()), coverage.penalty().item()


@pytest.mark.parametrize("attention", [{"stagger": "layers"}, {"stagger": "heads"}, {"window": 9}])
def test_cover_gives_each_head_a_phase_and_leaves_no_penalty(attention):
    held, penalty = held_and_penalty(attention, 20)
    assert held == list(range(8))
    assert penalty == pytest.approx(0, abs=0.05)


def test_without_stagger_or_overlap_the_boundary_cannot_be_held():
    held, penalty = held_and_penalty({}, 20)
    assert set(held) == set(range(7))
    assert penalty == pytest.approx(-np.log(1e-3) / 8, abs=0.01)
    # Uniform gates hold 1/64 of each other phase, in each of 8 heads.
    assert held_and_penalty({}, 0)[1] == pytest.approx(-(7 * np.log(0.126) + np.log(1e-3)) / 8)


def test_the_worst_phase_gets_its_share_of_the_loss():
    losses, phases = torch.tensor([1.0, 3, 5, 7]), torch.tensor([0, 2, 0, 2])
    assert toward_worst_phase(losses, phases, 4, 0.25) == 0.75 * 4 + 0.25 * 5
    recipe = read_recipe({"base": "remedy-baseline", "loss": {"worst_phase": 1}})
    trainee, stage = new_trainee(recipe), recipe.stages[0]
    tokens, answers = map(torch.from_numpy, successor_batch(129, stage, np.random.default_rng(0)))
    logprobs, by_phase = interp.wrap(trainee.network)(tokens).log_softmax(2), {}
    for row, ids in enumerate(tokens.tolist()):
        for at in range(-stage.queries, 0):
            by_phase.setdefault(ids.index(ids[at]) % 8, []).append(
                -logprobs[row, at, answers[row, at]].item()
            )
    assert trainee.loss(tokens, answers, stage).item() == pytest.approx(
        max(map(np.mean, by_phase.values()))
    )


def test_the_bundled_remedy_closes_the_gap_at_equal_cost(command):
    summary = json.loads(
        command("compare", "remedy-baseline", "remedy-best", "--seed", 2027, "--json").out
    )
    baseline, best = summary["models"].values()
    assert baseline["gap"] > 0.9
    assert best["gap"] <= 0.05
    assert best["change_ci"]["mean"][0] > 0 > best["change_ci"]["gap"][1]
    assert baseline["cache_per_token"] == best["cache_per_token"]
    sizes = [sum(p.numel() for p in interp.load(name).parameters()) for name in summary["models"]]
    assert sizes[0] == sizes[1]


def test_averaging_is_the_mean_of_the_shifted_copies_probabilities(default):
    rows = interp.measure_phases(default, examples=1, average=3, **QUIET).rows
    prompts = interp.make_prompts(default, examples=1)
    for row, tokens in zip(rows.itertuples(), prompts.tokens.tolist(), strict=True):
        mean = sum(default([0] * k + tokens)[0, -1].softmax(0) for k in range(3)) / 3
        assert row.predicted == mean.argmax()
        assert row.logprob == pytest.approx(mean[row.gold].log().item(), abs=1e-4)


def test_a_plot_says_when_the_model_was_averaged_or_edited(default):
    def title(**options):
        figure = interp.measure_phases(default, examples=1, **options, **QUIET).plot()
        return (figure.get_suptitle() or figure.axes[0].get_title()).partition(":")[0]

    assert (title(), title(average=2)) == ("default", "default, 2 shifts")
    with default.intervene(interp.CycleGates(1)):
        assert title().startswith("default, CycleGates(")


def test_a_redundant_head_is_moved_to_the_phase_that_lacks_one():
    model = interp.load("remedy-best", device="cpu")
    # L0H1 holds phase 1. Here it doubles L0H2 instead.
    with model.intervene(interp.CycleGates(1, where="L0H1")):
        result = interp.rebalance_heads(model, examples=20, trial_examples=8, **FRESH)
    assert result.clean.accuracy[1] < 0.3
    assert [(move["from"], move["to"]) for move in result.moves] == [(2, 1)]
    assert result.to_dict()["moved"]["worst"] >= 0.95
    assert interp.rebalance_heads(model, examples=2, trial_examples=8, **FRESH).moves == []


def test_results_and_models_are_paired_on_the_same_examples(tmp_path):
    interp.measure_phases("reference", examples=9, seed=3, out=tmp_path / "saved", **QUIET)
    both = interp.compare_models([tmp_path / "saved", "w4s4"], out=tmp_path / "both", **QUIET)
    alone = interp.measure_phases("w4s4", examples=9, seed=3, modulus=8, **QUIET)
    first, second = both.to_dict()["models"].values()
    assert second["accuracy"] == alone.accuracy.tolist()
    assert second["change"] == pytest.approx({k: second[k] - first[k] for k in second["change"]})
    assert second["cache_per_token"] == 2 * first["cache_per_token"]
    assert interp.load_result(tmp_path / "both").to_dict() == both.to_dict()
    other = interp.measure_phases("reference", examples=2, seed=4, **QUIET)
    with pytest.raises(interp.InterpError, match=r"not asked the same prompts \(seed is 3"):
        interp.compare_models([tmp_path / "saved", other])


def test_where_the_extremes_are_clear_intervals_of_differences_agree_with_scipy():
    """Elsewhere they are wider, and the simulations check that they cover."""
    rng = np.random.default_rng(0)
    tables = (
        3 * rng.normal(size=(200, 1, 4))
        + rng.normal(size=(200, 2, 4))
        + [[-2, 2, 0, 0], [-2, 3, 0, 0]]
    )

    def widening(rows):
        means = tables[rows].mean(axis=0)
        return np.ptp(means[1]) - np.ptp(means[0])

    theirs = stats.bootstrap(
        [np.arange(200)], widening, n_resamples=2000, method="percentile", rng=1
    )
    assert contrasts(tables, False)[1][1, 2] == pytest.approx(
        [*theirs.confidence_interval], abs=0.06
    )


@pytest.mark.parametrize("name", NETWORKS)
def test_cache_per_token_is_what_the_past_really_grows_by(name):
    model = hooked(name)

    def held(length):
        model.advance(random_tokens(1, length), past := Past(), [], keep=1)
        return sum(
            piece.numel()
            for track in {id(t): t for t in past.tracks.values()}.values()
            for piece in track.pieces
        )

    assert model.cfg.cache_per_token == pytest.approx((held(96) - held(48)) / 48)
