"""What the bundled models must show, on examples that neither training nor their cards used."""

import json

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

import interp
from interp.checkpoints.locate import bundled_models, presets
from interp.training.recipe import read_recipe

FRESH = {"seed": 2027, "progress": False}


@pytest.fixture(scope="module")
def knockouts(default):
    return interp.find_specialists(default, examples=300, **FRESH)


def card(name):
    return json.loads((bundled_models()[name] / "card.json").read_text())


@pytest.mark.parametrize("name", bundled_models())
def test_a_bundled_model_is_its_preset(name):
    folder = bundled_models()[name]
    assert read_recipe(folder / "card.json") == read_recipe(name)
    assert sum(path.stat().st_size for path in folder.iterdir()) < 5e6


@pytest.mark.parametrize("name", sorted(presets().keys() - bundled_models().keys()))
def test_a_preset_without_weights_says_how_to_train_it(name):
    with pytest.raises(interp.InterpError, match=rf"interp.train_model\(.{name}., out="):
        interp.load(name)


# Measuring a retrofit takes minutes; test_retrofit.py does so on fewer examples.
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name not in ("reference", "remedy-best")))
        for name in bundled_models()
        if "retrofit" not in card(name)["recipe"]["model"]
    ],
)
def test_a_bundled_model_matches_its_card(name):
    measured = interp.measure_phases(name, device="cpu", progress=False)
    saved = card(name)["profile"]
    # Held-out code is read from this Python, whose files may differ from the card's.
    # Then the two are separate samples, and may differ by their sampling error.
    same = measured.to_dict()["task"].get("text") == saved["task"].get("text")
    spread = np.sqrt(2 * measured.accuracy * (1 - measured.accuracy) / saved["n"])
    assert (abs(measured.accuracy - saved["accuracy"]) <= (0.011 if same else 3.5 * spread)).all()


@pytest.mark.slow
def test_the_default_has_a_weak_boundary_and_uneven_phases(knockouts):
    accuracy = knockouts.clean.accuracy
    assert accuracy.max() >= 0.9
    assert accuracy[7] <= 0.15
    assert np.ptp(accuracy[:7]) >= 0.3


@pytest.mark.parametrize("padding", ["prefix", "in-sequence"])
@pytest.mark.slow
def test_the_period_is_the_stride(default, padding):
    options = {"modulus": 24, "examples": 60, "padding": padding}
    assert interp.measure_phases(default, **options, **FRESH).period == 8


@pytest.mark.slow
def test_heads_specialize(knockouts):
    def specialized(change):
        hurt = change <= -0.3
        return 1 <= hurt.sum() <= 3 and (np.abs(change[~hurt]) < 0.1).all()

    assert sum(map(specialized, knockouts.change.values())) >= 3
    assert knockouts.change["L12H3"].min() <= -0.2
    assert "L12H3" in knockouts.ranking()[:8]


@pytest.mark.parametrize("shifts", [[1], [-2, -1, 1, 2]])
@pytest.mark.slow
def test_cycling_moves_the_profile_and_the_boundary_stays_weak(default, shifts):
    summary = interp.cycle_gates(default, shifts, examples=60, **FRESH).to_dict()
    for shift in summary["shifts"].values():
        assert shift["r2"] >= 0.9
        assert shift["boundary_accuracy"] <= 0.15
    forward = summary["shifts"]["1"]
    assert forward["accuracy"][1:7] == pytest.approx(forward["predicted"][1:7], abs=0.15)


@pytest.mark.slow
def test_in_the_heads_that_specialize_the_value_gate_follows_the_key_gate(default, knockouts):
    gates = interp.analyse_gates(default, knockouts=False, examples=8, **FRESH).to_dict()
    sharp = [head for head, phases in knockouts.specialists.items() if len(phases) == 1]
    assert len(sharp) >= 4
    for head in sharp:
        assert gates["key_to_value_offset"][head] == 1
        assert (np.argmax(gates["gates"][f"{head} keys"]["mean"]),) == knockouts.specialists[head]


@pytest.mark.slow
def test_the_full_attention_twin_is_accurate_and_flat():
    result = interp.measure_phases("default-control", modulus=24, examples=40, **FRESH)
    assert result.accuracy.min() >= 0.9
    assert result.period is None


@pytest.mark.slow
@pytest.mark.parametrize(("name", "period"), [("v4-mini", 4), ("v41-mini", 2)])
def test_the_miniatures_have_their_strides_as_periods(name, period):
    result = interp.measure_phases(name, modulus=24, examples=60, **FRESH)
    assert result.period == period
    assert 0.2 < result.mean < 0.9


def test_plain_transformers_loads_v4_mini_and_its_indexer_drops_entries_but_keeps_needles():
    model = interp.load("v4-mini", device="cpu")
    theirs = AutoModelForCausalLM.from_pretrained(bundled_models()["v4-mini"])
    tokens = interp.make_prompts(model, examples=1, seed=FRESH["seed"]).tokens
    assert type(theirs).__name__ == "DeepseekV4ForCausalLM"
    torch.testing.assert_close(
        model(tokens)[:, -1], theirs(tokens).logits[:, -1], atol=1e-4, rtol=0
    )
    share = theirs.config.index_topk / (tokens.shape[1] // 4)
    stages = interp.attribute_phases(model, "stages", examples=25, **FRESH).to_dict()
    assert share < 0.3
    assert (
        max(np.mean(head["kept"]) for name, head in stages["heads"].items() if name != "L1H0") > 0.8
    )


def test_prompts_and_answers_are_words(default):
    prompt = ". . . cat Alice dog Bob fox Carl owl Emma . . . . . . . . dog"
    assert default.to_string(default.to_tokens(prompt)).strip() == prompt
    assert default.to_string(default(prompt)[0, -1].argmax()) == " Bob"


@pytest.mark.slow
def test_code_mini_has_a_weak_boundary_and_specialists_on_held_out_code():
    result = interp.find_specialists("code-mini", examples=500, **FRESH)
    accuracy = result.clean.accuracy
    # Another Python has other files, so the bound leaves room for sampling error.
    assert result.clean.to_dict()["ci"][accuracy.argmax()][1] >= 0.5
    assert accuracy.max() - accuracy[3] >= 0.25
    assert len(result.specialists) >= 2


@pytest.mark.slow
def test_code_minis_profile_has_its_stride_as_period_and_follows_the_grid():
    assert interp.measure_phases("code-mini", modulus=12, examples=100, **FRESH).period == 4
    moved = interp.cycle_gates("code-mini", [1], windows=True, examples=200, **FRESH)
    assert moved.to_dict()["shifts"]["1"]["follows"] is True


@pytest.mark.slow
def test_code_minis_control_copies_and_has_no_period():
    result = interp.measure_phases("code-mini-control", modulus=12, examples=150, **FRESH)
    assert result.mean >= 0.5
    assert result.period is None


@pytest.mark.slow
def test_a_window_of_8_has_phases_at_the_floor_inside_it():
    result = interp.measure_phases("code-mini-w8", examples=60, **FRESH)
    above = result.accuracy - result.floor.accuracy
    assert above[[1, 2, 3, 5]].min() >= 0.3
    assert above[[0, 4, 6, 7]].max() <= 0.15


@pytest.mark.slow
def test_v4_code_is_a_true_v4_that_copies_with_its_indexer_selecting():
    result = interp.measure_phases("v4-code", examples=200, **FRESH)
    # The bound leaves room for sampling error.
    assert np.max(result.to_dict()["ci"]) - result.floor.mean >= 0.3
    assert result.accuracy.min() > result.floor.mean
    folder = bundled_models()["v4-code"]
    theirs = AutoModelForCausalLM.from_pretrained(folder)
    assert type(theirs).__name__ == "DeepseekV4ForCausalLM"
    assert theirs.config.index_topk <= 128 // 4 // 2
    assert sum(path.stat().st_size for path in folder.iterdir()) < 4e6
