"""Path patching against plain hooks, and the search for a circuit."""

import pytest
import torch
from torch.testing import assert_close

import interp
from tests.helpers.models import hooked
from tests.helpers.planted import SUITE, flat_circuit, lab_circuit, v4_circuit

SMALL = {"examples": 2, "records": 4, "length": 32, "modulus": 4}
QUIET = {"progress": False}
STREAM_MIXES = ("hook_pre_mix", "hook_post_mix", "hook_comb")


def by_hooks(model, prompts, sender, receiver, at):
    """In three whole passes: what the receiver's layer is given with all else frozen, then that
    input alone, and the rest of the model free."""
    clean, corrupt = (model.run_with_cache(x.tokens)[1] for x in (prompts, prompts.swapped()))
    layer, head, letter = receiver

    def frozen(x, hook):
        x = clean[hook.name].clone()
        if hook.name == sender[0]:
            x[:, at, sender[1]] = corrupt[hook.name][:, at, sender[1]]
        return x

    outputs = ("hook_z", "hook_mlp_out", *STREAM_MIXES)
    hooks = [(lambda site: site.endswith(outputs), frozen)]
    if letter == "gate":
        hooks.append((lambda site: site.endswith("hook_payload"), frozen))
    if letter in ("k", "v") and any("gate_logits" in site for site in clean):
        hooks.append((lambda site: site.endswith("hook_gate_logits"), frozen))
    seen = {}
    keep = (lambda site: True, lambda x, hook: seen.update({hook.name: x.clone()}))
    logits = model.run_with_hooks(prompts.tokens, fwd_hooks=[keep, *hooks])
    if letter == "logits":
        return logits[:, -1]
    if letter == "mlp":
        site = f"blocks.{layer}.hook_mlp_out"
        return model.run_with_hooks(prompts.tokens, fwd_hooks=[(site, lambda x, hook: seen[site])])[
            :, -1
        ]

    changed = {"q": ["rot_q", "q"], "k": ["rot_k", "k", "entry_k"], "v": ["v", "entry_v"]}
    scope = f"blocks.{layer}.attn."

    def one_input(x, hook):
        leaf = hook.name.rpartition("hook_")[2]
        if leaf == "z":
            x[:, :, :head], x[:, :, head + 1 :] = (
                clean[hook.name][:, :, :head],
                clean[hook.name][:, :, head + 1 :],
            )
        elif letter == "gate":
            return seen[hook.name] if leaf == "gate_logits" and "indexer" not in hook.name else x
        elif leaf in changed[letter]:
            return seen[hook.name]
        elif leaf in ("v", "entry_v"):
            return clean[hook.name]
        return x

    return model.run_with_hooks(
        prompts.tokens, fwd_hooks=[(lambda site: site.startswith(scope), one_input)]
    )[:, -1]


@pytest.mark.parametrize("at", ["final", "all"])
@pytest.mark.parametrize("name", ["lab", "v4", "retrofit", "gpt2", "gemma2"])
@pytest.mark.slow
def test_a_path_patch_equals_plain_hooks_that_freeze_everything_else(name, at):
    model = hooked(name)
    first, last = model.cfg.n_layers - 2, model.cfg.n_layers - 1
    letters = ["q", "k", "v"] + (["gate"] if model.geometry[last].compressed else [])
    ends = {f"L{last}H2.{x}": (last, 2, x) for x in letters}
    ends |= {f"L{last}MLP": (last, None, "mlp"), "logits": (None, None, "logits")}
    starts = {
        f"L{first}H1": (f"blocks.{first}.attn.hook_z", 1),
        f"L{first}MLP": (f"blocks.{first}.hook_mlp_out", slice(None)),
    }
    options = {"senders": [*starts], "receivers": [*ends], "at": at, "unit": "query"}
    scores = interp.attribute_phases(model, "path", **options, **SMALL, **QUIET).to_xarray().logprob
    prompts, where = interp.make_prompts(model, **SMALL), slice(-1 if at == "final" else 0, None)
    for start, sender in starts.items():
        for end, receiver in ends.items():
            logits = by_hooks(model, prompts, sender, receiver, where)
            expected = logits.log_softmax(dim=1)[range(8), prompts.gold]
            ours = scores.sel(condition=f"{start} -> {end}").to_numpy().ravel()
            assert ours == pytest.approx(expected.numpy(), abs=1e-5), (start, end)
    moved = abs(scores - scores.sel(condition="clean")).max(["example", "phase"])
    assert (moved > 1e-4).mean() > 0.7  # Or the comparison would show little.


def test_a_path_into_a_key_reaches_a_layer_that_reads_anothers_entries():
    options = {"senders": "L0H0", "receivers": ["L2H1.gate", "L2H1.k"], "at": "all"}
    change = interp.attribute_phases(hooked("v41"), "path", **options, **SMALL, **QUIET).change
    assert all(abs(x).max() > 1e-4 for x in change.values())


def test_paths_are_the_same_under_a_users_hook():
    model, lengths = hooked("v4"), set()
    options = {"senders": "L0", "receivers": ["L1H0.v", "logits"], **SMALL, **QUIET}
    alone = interp.attribute_phases(model, "path", **options).rows
    with model.hooks([("hook_embed", lambda x, hook: lengths.add(x.shape[1]))]):
        beside = interp.attribute_phases(model, "path", **options).rows
    assert lengths == {32}
    assert_close(*(torch.tensor(x.logprob.to_numpy()) for x in (alone, beside)), atol=1e-4, rtol=0)


@pytest.mark.slow
def test_at_phase_2_the_default_relays_through_a_value_and_an_mlp(default):
    options = {"senders": "L4H0", "receivers": ["L12H3", "L12MLP"], "examples": 32}
    shares = {
        k: x[2]
        for k, x in interp.attribute_phases(default, "path", **options, **QUIET).shares.items()
    }
    expected = {"L12H3.v": 0.6, "L12MLP": 0.3, "L12H3.q": 0, "L12H3.k": 0}
    assert shares == pytest.approx({f"L4H0 -> {end}": x for end, x in expected.items()}, abs=0.05)


def test_four_parts_of_the_default_keep_three_phases(default):
    kept = ["L4H0", "L8H2", "L12H3", "L12MLP"]
    result = interp.ablate_heads(default, kept, keep_only=True, examples=24, **QUIET).to_dict()
    accuracy = result["knockouts"]["+".join(kept)]["accuracy"]
    assert [phase for phase, x in enumerate(accuracy) if x > 0.8] == [0, 2, 6]


@pytest.mark.parametrize(
    ("model", "phase", "head"),
    [(lab_circuit, 0, "L1H0"), (lab_circuit, 2, "L1H1"), (v4_circuit, 1, "L0H0")],
)
def test_the_planted_circuit_is_found(model, phase, head, tmp_path):
    interp.find_circuit(model(), phase, out=tmp_path, **SUITE | {"examples": 48})
    found = interp.load_result(tmp_path).to_dict()
    assert (found["nodes"], found["confirmed"], found["chosen_on"]) == ([head], True, [24, 48])
    assert [(x["from"], x["to"], x["input"]) for x in found["edges"]] == [
        (head, "logits", "logits")
    ]
    assert found["accuracy_with_only"] > 0.9 > 0.2 > found["accuracy_without"]
    with pytest.raises(interp.InterpError, match="another run"):
        interp.find_circuit(model(), phase, out=tmp_path, **SUITE | {"examples": 96})


def test_no_circuit_is_found_in_a_flat_model_or_at_a_dead_phase():
    flat = interp.find_circuit(flat_circuit(), 1, **SUITE).to_dict()
    assert (flat["nodes"], flat["edges"], flat["shared"]["nodes"]) == ([], [], ["L1H0"])
    dead = interp.find_circuit(lab_circuit(), 3, **SUITE)
    assert (dead.nodes, "too little" in str(dead), bool(dead.plot().axes)) == ([], True, True)


def test_a_circuit_is_not_confirmed_where_the_held_out_examples_are_mostly_missed():
    found = interp.find_circuit(lab_circuit(), 0, **SUITE | {"examples": 48})
    missed = found.rows.assign(correct=found.rows.correct * (found.rows.example % 8 == 0))
    faint = type(found)(found.manifest, missed).to_dict()
    assert (found.to_dict()["confirmed"], faint["confirmed"]) == (True, False)
    assert faint["accuracy_with_only"] == faint["accuracy"] > faint["accuracy_without"]


@pytest.mark.slow
def test_the_defaults_circuit_of_phase_2(default):
    circuit = interp.find_circuit(default, phase=2, **QUIET)
    assert circuit.nodes == ["L4H0", "L12H3", "L12MLP"]
    assert {(x["to"], x["input"]) for x in circuit.edges if x["from"] == "L4H0"} == {
        ("L12H3", "v"),
        ("L12MLP", "mlp"),
    }


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("attribute --method path --from L12H3 --to L4H0", "no sender comes before"),
        ("attribute --method path --to L12H3.x", "L12H3.q"),
        ("attribute --method path --to L12MLP.q", "L12H3.q"),
        ("attribute --method path --from L99H0", "layers 0-12"),
        ("attribute --method path --model default-control --to L4H0.gate", "no gates"),
        ("attribute --from L4H0", "goes with method path"),
        ("circuit --phase 8", "phases are 0-7"),
        ("circuit --phase 2 --examples 4", "takes 16 examples"),
        ("circuit", "--phase"),
        ("ablate --head L1MLP --model reference", "no MLP"),
        ("ablate --head L1MLP --reads local", "not MLPs"),
    ],
)
def test_mistakes(command, line, message):
    done = command(*line.split())
    assert (done.code, message in done.err) == (2, True)
