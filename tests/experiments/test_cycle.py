"""Shifts of gates and windows, interventions as options, and the query's phase."""

import json
from pathlib import Path

import numpy as np
import pytest

import interp
from tests.helpers.planted import SUITE, lab_circuit, v4_circuit
from tests.helpers.prompts import needles

QUIET = {"progress": False}
EIGHT = SUITE | {"modulus": 8, "length": 60, "examples": 40}


@pytest.fixture(scope="module")
def planted():
    return lab_circuit([(0, 1), (4, 5), (6, 7)], window=8, stride=8)


def test_the_grid_takes_the_boundary_along_and_the_gates_do_not(planted):
    gates, grid = (interp.cycle_gates(planted, 1, windows=x, **EIGHT) for x in (False, True))
    moved = [result.to_dict()["shifts"]["1"] for result in (gates, grid)]
    assert [(x["boundaries"], round(x["accuracy"][7])) for x in moved] == [([7], 0), ([0], 1)]
    assert (gates.follows, grid.follows) == ({1: True}, {1: True})
    assert [x["slope"] for x in moved] == pytest.approx([1, 1], abs=0.1)


@pytest.mark.slow
def test_a_destroyed_model_has_a_high_r2_and_does_not_follow(default):
    result = interp.cycle_gates(default, 1, branch="values", examples=24, **QUIET)
    shift = result.to_dict()["shifts"]["1"]
    assert (shift["follows"], shift["error"] > 0.9) == (False, True)
    clean, used = np.array(result.clean.accuracy), slice(1, 7)
    dead = np.corrcoef((np.roll(clean, 1) - clean)[used], -clean[used])[0, 1] ** 2
    assert shift["r2_if_dead"] == pytest.approx(dead)
    assert "does not follow" in str(result)


def test_an_untrained_model_gets_no_verdict():
    result = interp.cycle_gates("reference/step-0", 1, examples=40, **QUIET)
    assert (result.follows, "too flat" in str(result)) == ({1: None}, True)


def test_some_heads_get_no_verdict_but_the_phases_that_they_left_and_reached(planted):
    shift = interp.cycle_gates(planted, 1, where="L1H1", **EIGHT).to_dict()["shifts"]["1"]
    assert (shift["follows"], shift["left"], shift["reached"]) == (None, [4], [5])
    assert interp.cycle_gates(planted, 1, where=["L0", "L1"], **EIGHT).follows == {1: True}


def test_each_head_owns_its_planted_phase(planted, tmp_path):
    result = interp.cycle_gates(planted, each_head=True, out=tmp_path, **EIGHT)
    assert {p: x for p, x in result.owners.items() if x} == {0: ["L1H0"], 4: ["L1H1"], 6: ["L1H2"]}
    moves = interp.load_result(tmp_path).to_dict()["moves"]
    assert [moves[f"L1H{head} shift +1"]["reached"] for head in range(3)] == [[1], [5], []]


def test_the_plain_cycle_points_to_the_payload_only_where_that_differs(planted):
    few = SUITE | {"examples": 2}
    assert "payload=True" in str(interp.cycle_gates(v4_circuit(), 1, **few))
    assert "payload=True" not in str(interp.cycle_gates(v4_circuit(), 1, payload=True, **few))
    assert "payload=True" not in str(interp.cycle_gates(planted, 1, **few))


@pytest.mark.parametrize(
    ("model", "shifts", "how", "examples"),
    [("v4-mini", [-1, 1, 2], "payload", 48), ("default", [1], "windows", 100)],
)
@pytest.mark.slow
def test_a_trained_profile_follows_to_within_ten_points(model, shifts, how, examples):
    result = interp.cycle_gates(model, shifts, examples=examples, **{how: True}, **QUIET)
    for shift in result.to_dict()["shifts"].values():
        largest = np.abs(np.subtract(shift["value"], shift["predicted"])).max()
        assert (shift["error"], largest <= 0.1) == (pytest.approx(largest), True)


@pytest.mark.slow
def test_with_is_an_intervention_in_force_for_that_run_alone(default, command):
    options = {"examples": 4, "metric": "logprob", **QUIET}
    edits = interp.CycleGates(1, where="L12"), interp.ShiftWindows(-1)
    with default.intervene(*edits):
        expected = interp.ablate_heads(default, "L12H3", **options)
    given = interp.ablate_heads(default, "L12H3", interventions=edits, **options)
    assert (given.manifest, default.interventions) == (expected.manifest, ())
    assert given.manifest.boundaries == (6,)
    line = "ablate --head L12H3 --examples 4 --metric logprob --json".split()
    done = command(
        *line, "--with", "CycleGates(1, where='L12')", "--with", "interp.ShiftWindows(-1)"
    )
    assert json.loads(done.out)["knockouts"]["L12H3"]["value"] == pytest.approx(
        expected.to_dict()["knockouts"]["L12H3"]["value"], abs=1e-4
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("__import__('pathlib').Path('ran').touch()", "write one name"),
        ("CycleGates(open('ran', 'w').write('x'))", "write one name"),
        ("CycleGates(1, where=L12)", "quoted text"),
        ("CycleGates(**{'shift': 1})", "write one name"),
        ("CycleGates(1), UniformGate()", "give a list"),
        ("CycleGates(shift=1, shift=2)", "twice|write one name"),
        ("(" * 5000, "write one name"),
        ("load('default')", "no intervention 'load'"),
        ("CycleGate(1)", "nearest: CycleGates"),
        ("PatchHead(1, z=[0])", "takes a tensor"),
        ("CycleGates()", "missing.*shift"),
        ("CycleGates(1, layer=3)", "it takes shift"),
        ("CycleGates(1, payload='no')", "payload"),
        ("SharpenGate('2')", "factor"),
        ("ZeroHead(99)", "layers 0-12"),
    ],
    ids=lambda x: x[:30],
)
def test_with_is_read_and_never_run(default, text, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(interp.InterpError, match=message):
        interp.measure_phases(default, interventions=["UniformGate", text], out="out", **QUIET)
    assert ([*tmp_path.iterdir()], default.interventions) == ([], ())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("measure --model http://127.0.0.1:9/v1 --with UniformGate", "--with is for a local model"),
        ("gates --weights-only --with UniformGate", "--with does not apply"),
        ("cycle --windows --payload", "--payload is for gates"),
        ("cycle --windows --branch keys", "--branch is for gates"),
        ("cycle --windows --head L12H3", "share its windows"),
        ("cycle --roll-weights --payload", "goes with cycling"),
    ],
)
def test_options_that_do_not_go_together(command, line, message):
    done = command(*line.split())
    assert (done.code, message in done.err) == (2, True)


@pytest.mark.parametrize("suite", [{}, {"task": "128k", "length": 200}, {"padding": "in-sequence"}])
def test_the_query_takes_every_phase_beside_every_phase_of_the_key(default, suite):
    task = needles(default, 8, vary_query=True, **suite)
    pairs = []
    for prompts in task.groups(range(8)):
        query = (prompts.tokens.shape[1] - 1) % 8
        assert (prompts.example % 8 == query).all()
        assert (
            prompts.tokens[range(len(prompts)), prompts.position] == prompts.tokens[:, -1]
        ).all()
        pairs += [(query, key % 8) for key in prompts.position]
    assert sorted(pairs) == [(query, key) for query in range(8) for key in range(8)]
    assert task.length == suite.get("length", task.length)


def test_a_model_that_ignores_the_querys_phase_has_equal_rows():
    options = SUITE | {"length": 48, "examples": 96, "vary_query": True}
    result = interp.measure_phases(lab_circuit([(0, 1)]), **options)
    query = result.to_dict()["query"]
    assert (query["n"], query["p_value"] > 0.05) == ([[24] * 4] * 4, True)
    assert np.mean(query["accuracy"], axis=0) == pytest.approx(result.accuracy)
    assert np.round(query["accuracy"]).tolist() == [[1, 0, 0, 0]] * 4


def test_an_effect_of_the_querys_phase_is_found():
    class DeafAtPhase2(interp.Intervention):
        def edits(self, model):
            def edit(z, remaining):
                return z * (int(remaining[0, 0]) % 4 != 2)

            return {"blocks.1.attn.hook_z": edit}

    options = SUITE | {"length": 48, "examples": 48, "vary_query": True}
    result = interp.measure_phases(lab_circuit(), interventions=DeafAtPhase2(), **options)
    query = result.to_dict()["query"]
    assert (np.argmin(query["mean"]), query["p_value"] < 0.01) == (2, True)
    assert np.round(query["accuracy"]).tolist()[1:3] == [[1, 0, 1, 0], [0, 0, 0, 0]]


def test_stages_saved_without_repairs_have_none():
    saved = Path(__file__).parents[1] / "fixtures" / "v1" / "results" / "attribute-stages"
    assert interp.load_result(saved).to_dict()["repairs"] is None


@pytest.mark.parametrize("windows", [False, True])
def test_r2_lies_in_its_interval_when_the_fit_is_nearly_perfect(windows):
    result = interp.cycle_gates("reference", [1, 2], windows=windows, examples=32, progress=False)
    for shift, r2 in result.r2.items():
        low, high = result.r2_interval(shift)
        assert 0.8 < low < r2 <= high <= 1
