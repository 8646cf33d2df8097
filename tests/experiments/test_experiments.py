import numpy as np
import pytest
import torch
from scipy.special import log_softmax

import interp
from tests.helpers.models import hooked, lab_network
from tests.helpers.prompts import needles

SMALL = {"examples": 3, "records": 4, "progress": False}


@pytest.fixture(scope="module")
def model():
    return hooked("lab")


def test_rows_are_what_the_model_gives_each_prompt_alone(model):
    rows = interp.measure_phases(model, **SMALL).rows
    prompts = needles(model, records=4).prompts(range(3))
    assert len(rows) == 12
    for i, row in rows.iterrows():
        logits = model(prompts.tokens[i])[0, -1].numpy()
        gold = prompts.gold[i]
        assert (row.example, row.phase) == divmod(i, 4)
        assert (row.predicted, row.correct) == (logits.argmax(), logits.argmax() == gold)
        assert row.logprob == pytest.approx(log_softmax(logits)[gold], abs=1e-4)
        lead = logits[gold] - logits[prompts.rivals[i]].max()
        assert row.logit_diff == pytest.approx(lead, abs=1e-4)


@pytest.mark.parametrize("mode", ["mean", "zero", "resample"])
@pytest.mark.parametrize(("positions", "where"), [("final", -1), (3, -3), ("all", 0)])
def test_ablation_equals_plain_hooks_prompt_by_prompt(model, mode, positions, where):
    # KV head 1 is read by query heads 2 and 3.
    groups = {"L0H1": {0: [2, 3]}, "L1": {1: [0, 1, 2, 3]}, "L0H0+L1H1": {0: [0, 1], 1: [2, 3]}}
    result = interp.ablate_heads(
        model,
        groups,
        mode=mode,
        positions=positions,
        calibration=5 if mode == "mean" else None,
        **SMALL,
    )
    task = needles(model, records=4)
    prompts = task.prompts(range(3))
    _, separate = model.run_with_cache(task.prompts(range(5), "calibration").tokens)

    for name, group in groups.items():

        def knock_out(z, hook, group=group):
            other, heads = separate[hook.name], group.get(hook.layer(), [])
            new = {"mean": other.mean(0, keepdim=True), "zero": 0 * z, "resample": other[:12]}[mode]
            z[:, where:, heads] = new[:, where:, heads]

        hooks = [(lambda site: site.endswith("hook_z"), knock_out)]
        logits = model.run_with_hooks(prompts.tokens, fwd_hooks=hooks)[:, -1]
        expected = logits.log_softmax(1)[torch.arange(12), prompts.gold]
        assert result.rows[result.rows.condition == name].logprob.to_numpy() == pytest.approx(
            expected.numpy(), abs=1e-4
        )


def test_all_heads_counts_in_the_chosen_unit(model):
    options = {"mode": "zero", **SMALL}
    assert interp.ablate_heads(model, **options).heads == ("L0H0", "L0H1", "L1H0", "L1H1")
    assert len(interp.ablate_heads(model, unit="query", **options).heads) == 8
    assert interp.ablate_heads(model, "layers", **options).heads == ("L0", "L1")
    assert interp.ablate_heads(model, ["l1h0", "L1H0"], **options).heads == ("L1H0",)


def test_an_experiment_runs_under_the_interventions_in_force(model):
    with model.intervene(interp.ZeroHead(0, 1)):
        inside = interp.measure_phases(model, **SMALL)
    knocked = interp.ablate_heads(model, "L0H1", mode="zero", positions="all", **SMALL)
    expected = knocked.to_xarray().logprob.sel(condition="L0H1")
    assert np.allclose(inside.to_xarray().logprob.sel(condition="clean"), expected)
    assert "Under ZeroHead(layer=0, head=1" in str(inside)


@pytest.mark.parametrize(
    ("attention", "modulus", "boundaries"),
    [
        ({"window": 6, "stride": 6}, 6, [5]),
        ({"window": 6, "stride": 6, "offset": 2}, 6, [3]),
        ({"window": 8, "stride": 4}, 4, []),
        ({"memory": "full"}, 8, []),
        ([{"window": 1, "stride": 1}, {"window": 3, "stride": 3}], 3, [2]),
    ],
)
def test_the_modulus_and_boundary_follow_the_geometry(attention, modulus, boundaries):
    summary = interp.measure_phases(interp.wrap(lab_network(attention)), **SMALL).to_dict()
    assert (summary["modulus"], summary["boundaries"]) == (modulus, boundaries)


def test_broken_weights_are_an_error_and_not_a_wrong_answer():
    network = lab_network()
    network.norm.weight.data[0] = torch.nan
    with pytest.raises(interp.InterpError, match="not finite"):
        interp.measure_phases(interp.wrap(network), **SMALL)


@pytest.mark.parametrize("returned", [None, "high", {"a": 1}])
def test_a_metric_that_gives_no_numbers_is_refused(returned):
    with pytest.raises(interp.InterpError, match="one finite number"):
        interp.measure_phases("reference", metric=lambda logits: returned, examples=1)


def test_a_model_is_asked_what_a_first_result_on_text_or_items_was():
    first = interp.measure_phases("code-mini", examples=2, seed=3, distance=30)
    assert interp.compare_models([first, "code-mini-control"]).manifest.identity.task["seed"] == 3
    items = [{"document": "x = os.path\ny = os.", "answer": "path"}]
    first = interp.measure_phases("code-mini", task=items)
    with pytest.raises(interp.InterpError, match="give them with task="):
        interp.compare_models([first, "code-mini-v4"])
    assert len(interp.compare_models([first, "code-mini-v4"], task=items).profiles) == 2
