import numpy as np
import pytest
import torch

import interp
from interp.experiments.attribute.donors.job import counterparts
from tests.helpers.models import hooked
from tests.helpers.planted import SUITE, flat_circuit, lab_circuit, v4_circuit
from tests.helpers.prompts import needles

SMALL = {"examples": 2, "records": 5, "progress": False}
CIRCUITS = {"lab": (lab_circuit, {"L1H0": 0, "L1H1": 2}), "v4": (v4_circuit, {"L0H0": 1})}


@pytest.fixture(params=CIRCUITS, scope="module")
def planted(request):
    """A model, and the phase of each head that recalls."""
    build, phases = CIRCUITS[request.param]
    return build(), phases


def column(result, condition, name):
    return result.rows[result.rows.condition == condition][name].to_numpy()


def peaks(by_name):
    """The names that reach half the largest size, each with the phase where it does."""
    largest = max(np.abs(x).max() for x in by_name.values())
    strong = {name: np.flatnonzero(np.abs(x) > largest / 2).tolist() for name, x in by_name.items()}
    return {
        name: phases[0] if len(phases) == 1 else phases for name, phases in strong.items() if phases
    }


@pytest.mark.parametrize("metric", [None, "logit-diff"])
@pytest.mark.parametrize("name", ["lab", "lab-mixed", "v4", "v41", "llama", "qwen3"])
@pytest.mark.slow
def test_direct_contributions_sum_to_the_logit(name, metric):
    model = hooked(name).requires_grad_()
    result = interp.attribute_phases(model, metric=metric, **SMALL)
    prompts = needles(model, result.manifest.modulus, records=5).prompts(range(2))
    logits = model(prompts.tokens)[:, -1].detach().numpy()
    expected = logits[range(len(logits)), prompts.gold]
    if metric:
        expected = expected - np.take_along_axis(logits, prompts.rivals, 1).max(axis=1)
    parts = sum(column(result, name, "value") for name in result.components if name != "remainder")
    assert parts == pytest.approx(expected, abs=1e-4)
    assert all(parameter.requires_grad for parameter in model.parameters())


def test_a_direct_contribution_is_the_heads_output_through_the_unembedding():
    model = hooked("lab")
    result, prompts = (
        interp.attribute_phases(model, **SMALL),
        needles(model, records=5).prompts(range(2)),
    )
    _, cache = model.run_with_cache(prompts.tokens)
    network, final = model.network, cache["resid_post", 1][:, -1]
    direction = (
        network.unembedding[prompts.gold]
        * network.norm.weight
        / final.square().mean(1, True).sqrt()
    )

    def through(z):
        # KV head 1 is query heads 2 and 3.
        return (
            z[:, 2:].flatten(1) @ network.layers[0].self_attn.o_proj.weight[:, 8:].T * direction
        ).sum(1)

    entries = cache["blocks.0.attn.hook_entry_pattern"][:, :, -1]
    index = torch.arange(entries.shape[-1])
    held = [torch.from_numpy((prompts.position + d) // 4)[:, None] == index for d in (0, 1)]
    values = cache["blocks.0.attn.hook_entry_v"].repeat_interleave(2, dim=2)
    needle = torch.einsum("bhe,behd->bhd", entries * (held[0] | held[1])[:, None], values)
    assert column(result, "L0H1", "value") == pytest.approx(
        through(cache["z", 0][:, -1]).numpy(), abs=1e-4
    )
    assert column(result, "L0H1", "needle") == pytest.approx(through(needle).numpy(), abs=1e-4)
    mlp = (cache["mlp_out", 1][:, -1] * direction).sum(1).numpy()
    assert column(result, "L1 mlp", "value") == pytest.approx(mlp, abs=1e-4)


def test_biases_are_a_remainder_and_a_model_that_does_not_add_up_is_refused():
    model = hooked("gpt2")
    assert abs(interp.attribute_phases(model, **SMALL).components["remainder"]).max() > 0.01
    for name, parameter in model.network.named_parameters():
        parameter *= not name.endswith(("c_proj.bias", "ln_f.bias"))
    assert abs(interp.attribute_phases(model, **SMALL).components["remainder"]).max() < 1e-4
    with pytest.raises(interp.InterpError, match="do not add up"):
        interp.attribute_phases(hooked("gemma2"), **SMALL)


@pytest.mark.slow
def test_each_method_finds_the_planted_heads_and_phases(planted):
    model, phases = planted
    direct = interp.attribute_phases(model, **SUITE)
    assert peaks(direct.components) == phases
    for head, phase in phases.items():
        shares = direct.to_dict()["components"][head]
        assert shares["needle"]["value"][phase] == pytest.approx(shares["value"][phase], rel=0.01)
    assert peaks(interp.attribute_phases(model, "patch", **SUITE).change) == phases
    gradient = interp.attribute_phases(model, "gradient", **SUITE)
    assert peaks(gradient.estimate) == phases
    assert gradient.agreement["map"] > 0.95
    confirmed = interp.find_specialists(model, **SUITE | {"examples": 40}).specialists
    # With one phase solved there is no other to compare it with.
    assert confirmed == (
        {head: (phase,) for head, phase in phases.items()} if len(phases) > 1 else {}
    )


def test_no_method_finds_a_phase_in_a_flat_model():
    model, everywhere = flat_circuit(), {"L1H0": [0, 1, 2, 3]}
    assert peaks(interp.attribute_phases(model, **SUITE).components) == everywhere
    assert peaks(interp.attribute_phases(model, "gradient", **SUITE).estimate) == everywhere
    assert "no detectable difference between phases" in str(
        interp.attribute_phases(model, "patch", **SUITE)
    )
    assert "There are no misses" in str(interp.attribute_phases(model, "stages", **SUITE))
    result = interp.find_specialists(model, **SUITE)
    assert (result.specialists, result.change["L1H0"].max() < -0.5) == ({}, True)


def test_knockouts_of_compressed_reads_find_the_circuit_and_local_ones_do_not(planted):
    model, phases = planted
    assert peaks(interp.ablate_heads(model, reads="compressed", **SUITE).change) == phases
    assert not np.any([*interp.ablate_heads(model, reads="local", **SUITE).change.values()])


@pytest.mark.parametrize("name", ["lab", "v4"])
def test_both_reads_together_are_the_whole_head(name):
    model, tokens = hooked(name), torch.arange(30)[None]
    with model.intervene(
        *(interp.ZeroHead(1, 0, reads=reads) for reads in ("local", "compressed"))
    ):
        both = model(tokens)
    with model.intervene(interp.ZeroHead(1, 0)):
        torch.testing.assert_close(both, model(tokens), atol=1e-4, rtol=0)
    with pytest.raises(interp.InterpError, match="no compressed reads"):
        interp.ablate_heads(hooked("llama"), reads="compressed")


@pytest.mark.parametrize("padding", ["prefix", "in-sequence"])
@pytest.mark.slow
def test_entries_from_a_strong_phase_mend_the_weak_ones(planted, padding):
    model, phases = planted
    sites = ["attn.hook_entry_k"] if len(phases) == 1 else ["attn.hook_entry_z"]
    options = {"sites": sites, "donor": "phase", "padding": padding, **SUITE}
    result = interp.attribute_phases(model, "patch", **options)
    summary = result.to_dict()
    assert summary["from_phase"] in phases.values()
    if len(phases) == 1:
        # The indexer has still not been told, so a patched entry is often dropped.
        model.network.config.index_topk = 99
        summary = interp.attribute_phases(interp.wrap(model.network), "patch", **options).to_dict()
        model.network.config.index_topk = 2
    assert min(summary["clean"]["accuracy"]) == 0
    assert min(summary["patches"][summary["ranking"][0]]["accuracy"]) > 0.9


@pytest.mark.parametrize("padding", ["prefix", "in-sequence"])
def test_positions_are_aligned_by_role(padding):
    prompts = needles(hooked("lab"), padding=padding).prompts([0])
    donors = prompts[np.full(4, 2)]
    moved = np.take_along_axis(donors.tokens, counterparts(prompts, donors), axis=1)
    assert (moved == prompts.tokens)[~prompts.filler].all()
    assert (donors.tokens != prompts.tokens)[~prompts.filler].any()


@pytest.mark.parametrize("name", ["lab", "v4", "v41"])
@pytest.mark.slow
def test_patching_any_site_from_a_prompts_own_phase_changes_nothing(name):
    model = hooked(name)
    sites = [s for s in model.hook_dict if "batch" in model.axes(s) and s[7:9] in ("1.", "be")]
    options = {"donor": "phase", "from_phase": 1, "at": "all", "unit": "kv", "examples": 1}
    change = np.array(
        [
            *interp.attribute_phases(
                model, "patch", sites=sites, metric="logprob", **options
            ).change.values()
        ]
    )
    assert len(change) >= len(sites)
    assert abs(change[:, 1]).max() < 1e-4
    assert (abs(change[:, 0]) > 1e-4).mean() > 0.8


@pytest.mark.parametrize(
    ("site", "at", "name", "where"),
    [
        ("attn.hook_z", "final", "L1H3", lambda row, p: (row, -1, 3)),
        ("attn.hook_pattern", "final", "L1H2", lambda row, p: (row, 2, -1)),
        ("hook_resid_pre", "value", "L1", lambda row, p: (row, p + 1)),
        ("attn.hook_entry_v", "key", "L1", lambda row, p: (row, slice(p // 4, p // 4 + 2))),
    ],
)
@pytest.mark.slow
def test_patching_from_another_value_equals_plain_hooks(site, at, name, where, monkeypatch):
    monkeypatch.setattr("interp.hooks.model.core.SEGMENT", 9)
    model = hooked("v4")
    result = interp.attribute_phases(model, "patch", sites=site, at=at, **SMALL)
    prompts = needles(model, records=5).prompts(range(2))
    donors = prompts.tokens.copy()
    for row, tokens, gold, rival in zip(
        donors, prompts.tokens, prompts.gold, prompts.rivals[:, -1], strict=True
    ):
        row[tokens == gold], row[tokens == rival] = rival, gold
    _, cache = model.run_with_cache(donors)

    def patch(x, hook):
        for row, position in enumerate(prompts.position):
            x[where(row, position)] = cache[hook.name][where(row, position)]

    logits = model.run_with_hooks(prompts.tokens, fwd_hooks=[(f"blocks.1.{site}", patch)])[:, -1]
    expected = logits.log_softmax(1)[range(8), prompts.gold].numpy()
    assert column(result, name, "logprob") == pytest.approx(expected, abs=1e-4)
    assert column(result, "clean", "logprob") != pytest.approx(expected, abs=1e-4)


def test_a_gradient_estimate_is_the_slope_of_a_small_patch():
    model = hooked("lab").double()
    result = interp.attribute_phases(model, "gradient", metric="logprob", unit="query", **SMALL)
    prompts = needles(model, records=5).prompts(range(2))
    swapped = prompts.tokens.copy()
    for row, tokens, gold, rival in zip(
        swapped, prompts.tokens, prompts.gold, prompts.rivals[:, -1], strict=True
    ):
        row[tokens == gold], row[tokens == rival] = rival, gold
    own, donor = (model.run_with_cache(tokens)[1]["z", 0] for tokens in (prompts.tokens, swapped))

    scale = model.run_with_cache(prompts.tokens)[1]["ln_final.hook_scale"]

    def logprob(step, *held):
        patch = interp.PatchHead(0, 2, z=own.lerp(donor, step), last=1, unit="query")
        with model.intervene(patch, *held):
            return model(prompts.tokens)[:, -1].log_softmax(1)[range(8), prompts.gold].numpy()

    slope = (logprob(1e-6, interp.PatchSite("ln_final.hook_scale", scale)) - logprob(0)) / 1e-6
    assert column(result, "L0H2", "estimate") == pytest.approx(slope, abs=1e-5)
    assert column(result, "L0H2", "logprob") == pytest.approx(logprob(1), abs=1e-5)


@pytest.mark.parametrize("method", ["direct", "patch", "gradient", "stages"])
@pytest.mark.slow
def test_a_users_hook_sees_whole_prompts_and_the_result_is_the_same(method):
    model, lengths = hooked("v4"), set()
    alone = interp.attribute_phases(model, method, **SMALL)
    with model.hooks([("hook_embed", lambda x, hook: lengths.add(x.shape[1]))]):
        beside = interp.attribute_phases(model, method, **SMALL)
    assert lengths == {alone.manifest.identity.task["length"]}
    numbers = [result.rows.drop(columns="condition").to_numpy() for result in (alone, beside)]
    assert np.allclose(*numbers, atol=1e-4, equal_nan=True)


@pytest.mark.parametrize(
    ("model", "phase", "stage"),
    [
        (lambda: lab_circuit([(0, 2), (2, 3)]), 0, "writing"),
        (lab_circuit, 3, "writing"),
        (lambda: lab_circuit(sign=-1), 0, "reading"),
        (lambda: v4_circuit(value_phase=3), 1, "writing"),
        (lambda: v4_circuit(selecting=-1), 1, "selecting"),
        (lambda: v4_circuit(reading=-1), 1, "reading"),
    ],
)
@pytest.mark.slow
def test_a_planted_fault_is_blamed_on_its_stage(model, phase, stage):
    result = interp.attribute_phases(model(), "stages", **SUITE)
    repairs = result.repairs
    assert repairs["blamed"][phase] == stage
    assert repairs[stage]["mended"][phase] > 0.9 > 0.1 > repairs[stage]["control"][phase]


class FlatScores(interp.Intervention):
    """L1H0 attends to all entries alike."""

    def edits(self, model):
        def flatten(scores, remaining):
            flat = scores.clone()
            flat[:, 0] = flat[:, 0].where(flat[:, 0].isinf(), 0)
            return flat

        return {"blocks.1.attn.hook_entry_scores": flatten}


@pytest.mark.parametrize(
    ("fault", "stage"),
    [
        (interp.UniformGate(where="L1H0"), "writing"),
        (FlatScores(), "reading"),
        (interp.ZeroHead(1, 0), None),
    ],
    ids=["writing", "reading", "downstream"],
)
@pytest.mark.slow
def test_a_fault_in_one_trained_head_is_blamed_on_its_own_stage(fault, stage):
    how = {"examples": 32, "interventions": [fault], "progress": False}
    result = interp.attribute_phases("reference", "stages", **how)
    assert result.repairs["blamed"][1:3] == [stage, stage]
    assert stage or "may be lost downstream" in str(result)


@pytest.mark.slow
def test_misses_at_the_phases_that_share_a_gate_are_blamed_on_writing(default):
    result = interp.attribute_phases(default, "stages", examples=64, progress=False)
    assert [result.repairs["blamed"][phase] for phase in (0, 1, 3, 7)] == [None, *["writing"] * 3]
    assert "1, 3, 7 are blamed on writing" in str(result)


def test_a_needle_that_is_read_and_then_lost_is_blamed_on_no_stage(planted):
    model, phases = planted
    with model.intervene(interp.ZeroHead(model.cfg.n_layers - 1)):
        summary = interp.attribute_phases(model, "stages", **SUITE).to_dict()
    assert set(summary["repairs"]["blamed"]) == {None}
    for phase in phases.values():
        assert (summary["accuracy"][phase], summary["best_head"]["kept"]["value"][phase]) == (0, 1)


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("direct", {"sites": "hook_z"}, "sites goes with method patch"),
        ("gradient", {"metric": "accuracy"}, "takes metric logit-diff or logprob"),
        ("patch", {"from_phase": 1}, "goes with donor phase"),
        ("patch", {"donor": "phase", "from_phase": 4}, "phases are 0-3"),
        ("patch", {"sites": "hook_zed"}, "nearest"),
        ("patch", {"sites": "hook_gate_bias"}, "is a parameter"),
        ("patch", {"sites": "hook_gate", "at": "final"}, "no final position"),
        ("magic", {}, "method"),
    ],
)
def test_options_that_would_be_ignored_are_refused(method, options, message):
    with pytest.raises(interp.InterpError, match=message):
        interp.attribute_phases(hooked("lab"), method, **options)
