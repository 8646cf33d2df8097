"""What the bundled models must show, on examples that neither training nor their cards used."""

import json

import numpy as np
import pytest

import interp
from interp.locate import bundled_models
from interp.training.recipe import read_recipe

FRESH = {"seed": 2027, "progress": False}


@pytest.fixture(scope="module")
def knockouts(default):
    return interp.ablate_heads(default, "all", **FRESH)


@pytest.mark.parametrize("name", bundled_models())
def test_a_bundled_model_is_its_preset_and_matches_its_card(name):
    folder = bundled_models()[name]
    card = json.loads((folder / "card.json").read_text())
    assert read_recipe(folder / "card.json") == read_recipe(name)
    assert sum(path.stat().st_size for path in folder.iterdir()) < 5e6
    measured = interp.measure_phases(name, device="cpu", progress=False)
    assert measured.accuracy == pytest.approx(card["profile"]["accuracy"], abs=0.011)


def test_the_default_has_a_weak_boundary_and_uneven_phases(knockouts):
    accuracy = knockouts.clean.accuracy
    assert accuracy.max() >= 0.9
    assert accuracy[7] <= 0.15
    assert np.ptp(accuracy[:7]) >= 0.3


@pytest.mark.parametrize("padding", ["prefix", "in-sequence"])
def test_the_period_is_the_stride(default, padding):
    options = {"modulus": 24, "examples": 60, "padding": padding}
    assert interp.measure_phases(default, **options, **FRESH).period == 8


def test_heads_specialize(knockouts):
    def specialized(change):
        hurt = change <= -0.3
        return 1 <= hurt.sum() <= 3 and (np.abs(change[~hurt]) < 0.1).all()

    assert sum(map(specialized, knockouts.change.values())) >= 3
    assert knockouts.change["L12H3"].min() <= -0.2
    assert "L12H3" in knockouts.ranking()[:8]


def test_rolling_the_gates_by_one_slot_moves_the_profile_by_one_phase(knockouts):
    model = interp.load(device="cpu")
    for name, parameter in model.network.named_parameters():
        if name.endswith(("gate_map", "gate_bias")):
            parameter.copy_(parameter.roll(1, dims=0))
    before, after = knockouts.clean.accuracy, interp.measure_phases(model, **FRESH).accuracy
    assert np.abs(after[1:7] - before[:6]).max() < 0.15
    assert np.abs(after[1:7] - before[1:7]).max() > 0.3
    assert after[7] <= 0.15


def test_the_full_attention_twin_is_accurate_and_flat():
    for metric in ("accuracy", "logprob"):
        result = interp.measure_phases(
            "default-control", modulus=24, examples=60, metric=metric, **FRESH
        )
        assert result.accuracy.min() >= 0.9
        assert result.period is None


def test_prompts_and_answers_are_words(default):
    prompt = ". . . cat Alice dog Bob fox Carl owl Emma . . . . . . . . dog"
    assert default.to_string(default.to_tokens(prompt)).strip() == prompt
    assert default.to_string(default(prompt)[0, -1].argmax()) == " Bob"
