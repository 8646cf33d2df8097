"""Source tokens, the two lenses, and the trace of one prompt."""

import json
import re

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import interp
from interp.hooks.analyses.linear import linearised
from interp.hooks.analyses.sources import token_sources
from tests.helpers.models import hooked, random_tokens
from tests.helpers.planted import SUITE, lab_circuit, v4_circuit

TOKENS = random_tokens(2, 27)
CLOSE = {"atol": 1e-4, "rtol": 0}
PROMPT = "cat Alice dog Bob fox Carl owl Emma . . . . . . . . dog"
QUIET = {"progress": False}
MODELS = ["lab", "lab-mixed", "lab-staggered", "retrofit", "v4", "v41", "gpt2", "mistral"]


def sources_of(model):
    return token_sources(model, TOKENS, linearised(model, TOKENS, lambda logits: logits[:, 5]))


@pytest.mark.parametrize("name", MODELS)
def test_tokens_shares_sum_to_the_heads_and_its_attention_to_one(name, monkeypatch):
    monkeypatch.setattr("interp.hooks.model.core.SEGMENT", 7)
    model = hooked(name)
    with model.intervene(*([interp.ShiftWindows(1)] if name == "v4" else [])):
        for layer in sources_of(model).values():
            assert_close((layer.raw_share + layer.entry_share).sum(dim=-1), layer.share, **CLOSE)
            attention = (layer.raw_attention + layer.entry_attention).sum(dim=-1) + layer.sink
            assert_close(attention, torch.ones_like(attention), **CLOSE)
            assert layer.share.abs().max() > 1e-3


@pytest.mark.parametrize("name", ["lab", "retrofit", "v4", "v41"])
def test_tokens_shares_sum_to_the_heads_under_extra_grids(name):
    model = hooked(name)
    with model.intervene(interp.ExtraGrids(2)):
        for layer in sources_of(model).values():
            assert_close((layer.raw_share + layer.entry_share).sum(dim=-1), layer.share, **CLOSE)


def test_a_tokens_share_is_what_its_payload_adds_to_the_logit():
    """In the last layer, with the MLP's output and the final scale held."""
    model, scope = hooked("lab"), "blocks.1.attn.compress_v.hook_payload"
    logits, clean = model.run_with_cache(TOKENS)
    held = (["blocks.1.hook_mlp_out", "ln_final.hook_scale"], lambda x, hook: clean[hook.name])

    def without_token_9(payload, hook):
        payload[:, 2, 1] = 0

    edited = model.run_with_hooks(TOKENS, fwd_hooks=[held, (scope, without_token_9)])
    ours = sources_of(model)[1].entry_share[:, :, 9].sum(dim=1)
    assert_close(ours, (logits - edited)[:, -1, 5], **CLOSE)


@pytest.mark.parametrize(
    ("model", "phase", "head"), [(lab_circuit, 2, "L1H1"), (v4_circuit, 1, "L0H0")]
)
def test_a_planted_answer_comes_from_the_values_token(model, phase, head):
    result = interp.attribute_phases(model(), "tokens", **SUITE).to_dict()
    largest = result["largest"][phase]
    assert (largest["head"], largest["source"]) == (head, "entry_value")
    assert largest["share"] == pytest.approx(result["total"][phase], rel=0.02)


def test_at_phase_0_the_defaults_answer_comes_through_l12h3s_entry(default):
    result = interp.attribute_phases(default, "tokens", examples=4, **QUIET)
    largest = result.to_dict()["largest"][0]
    assert (largest["head"], largest["source"]) == ("L12H3", "entry_value")
    assert re.search(r"^ +0 .*L12H3", str(result), re.MULTILINE)


def test_what_an_edit_adds_to_an_entry_belongs_to_no_token():
    model = lab_circuit()
    with model.hooks([("blocks.1.attn.hook_entry_v", lambda x, hook: x + 1)]):
        assert "belong to no token" in str(interp.attribute_phases(model, "tokens", **SUITE))


@pytest.mark.parametrize("name", ["lab", "retrofit", "gpt2"])
def test_the_lens_equals_the_final_norm_and_unembedding_on_each_layer(name):
    model, suite = hooked(name), {"examples": 2, "records": 4, "modulus": 4}
    prompts = interp.make_prompts(model, **suite)
    cache = model.run_with_cache(prompts.tokens)[1]
    logits = cache.accumulated_resid(apply_ln=True, pos_slice=-1) @ model.W_U + model.b_U
    expected = (
        logits.log_softmax(dim=-1)[:, range(8), prompts.gold].unflatten(1, (2, 4)).mean(dim=1)
    )
    layers = interp.attribute_phases(model, "lens", metric="logprob", **suite, **QUIET).layers
    assert np.array([*layers.values()]) == pytest.approx(expected.numpy(), abs=1e-4)


def test_the_lens_finds_the_planted_layer():
    assert interp.attribute_phases(lab_circuit(), "lens", **SUITE).to_dict()["appears"] == [
        "L1",
        None,
        "L1",
        None,
    ]
    assert interp.attribute_phases(v4_circuit(), "lens", **SUITE).to_dict()["appears"][1] == "L0"


@pytest.mark.parametrize(
    ("model", "head", "slot"), [(lab_circuit, "L1H1", 3), (v4_circuit, "L0H0", 2)]
)
def test_an_entry_makes_a_planted_head_say_the_token_in_its_value_slot(model, head, slot):
    tokens = torch.arange(1, 23)
    table = interp.entry_lens(model(), tokens, head, top=1)
    assert [x for (x,) in table.tokens] == tokens[slot:20:4].tolist()
    assert table.stop.tolist() == [4, 8, 12, 16, 20]


@pytest.mark.slow
def test_a_trace_agrees_with_the_models_own_sites_and_saves(default, tmp_path):
    interp.trace_prompt(default, PROMPT, answer="Bob", out=tmp_path, **QUIET)
    trace = interp.load_result(tmp_path)
    summary = trace.to_dict()
    for phase in (0, 3):
        text, key = (
            "".join(summary["phases"][phase]["tokens"]),
            summary["phases"][phase]["position"],
        )
        logits, cache = default.run_with_cache(text)
        bob, rows = default.to_single_token("Bob"), trace.sources("l12h3", phase)
        assert (key % 8, rows.text[key], rows.text[key + 1]) == (phase, " dog", " Bob")
        assert trace.probability[phase] == pytest.approx(
            logits[0, -1].softmax(0)[bob].item(), abs=1e-4
        )
        pattern = cache["blocks.12.attn.hook_entry_pattern"][0, 3, -1]
        assert rows.read.dropna().tolist() == pytest.approx(pattern.tolist(), abs=1e-4)
        gate = cache["blocks.12.attn.compress_v.hook_gate"][0, :, :, 3].flatten()
        assert rows.value_gate_0.dropna().tolist() == pytest.approx(gate.tolist(), abs=1e-4)
    first = summary["phases"][0]["sources"][0]
    assert (first["head"], first["text"], first["route"]) == ("L12H3", " Bob", "entry")
    assert "".join(trace.sources("L12H3", 0).says) == " Bob"


@pytest.mark.parametrize("name", ["v4-mini", "v41-mini", "default-control"])
@pytest.mark.slow
def test_a_trace_takes_the_models_own_answer_on_any_architecture(name, command):
    done = command("trace", PROMPT, "--model", name, "--json")
    summary = json.loads(done.out)
    best = max(summary["phases"], key=lambda phase: phase["probability"])
    assert (best["predicted"], best["correct"]) == (summary["answer"], True)


def test_a_trace_shows_the_selection_and_keeps_the_largest_heads(monkeypatch):
    monkeypatch.setattr("interp.experiments.trace.job.MAX_TRACE_ROWS", 1000)
    trace = interp.trace_prompt("v4-mini", PROMPT.replace(".", ". " * 8), answer="Bob", **QUIET)
    heads = trace.to_dict()["heads"]
    assert (len(heads), heads[0][:2], "of the 9 heads" in str(trace)) == (3, "L0", True)
    rows = trace.sources(heads[0], 1)
    assert (rows.kept.sum(), rows.read[rows.kept == 0].max()) == (8, 0)
