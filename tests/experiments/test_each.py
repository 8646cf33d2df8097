"""``compare --each``, against separate runs of ``measure`` that share nothing."""

import json
import shlex
from dataclasses import dataclass, replace

import numpy as np
import pytest

import interp
from interp import ChunkKV, CycleGates, InterpError, Quest, ZeroHead
from interp.stats.contrast import changes_by_phase
from interp.stats.profile import paired_profile
from tests.experiments.test_eviction import CODES, OWN, SCHEME, tiny

FEW = {"examples": 4, "progress": False, "metric": "logprob"}


@dataclass(frozen=True)
class Centre(interp.Intervention):
    """It looks at all positions, and does not say so."""

    def edits(self, model):
        return {"blocks.1.attn.hook_z": lambda z, remaining: z - z.mean(dim=1, keepdim=True)}


@pytest.fixture(scope="module")
def dense():
    return tiny()


def scores(result, condition="clean"):
    return result._table(condition, "logprob")


def test_each_row_is_the_model_under_its_interventions():
    each = [CycleGates(1), "ZeroHead(1, 0)", [ZeroHead(1, 1), CycleGates(2)]]
    how = FEW | {"interventions": "ZeroHead(0, 0)"}
    result = interp.compare_models("w4s4", each=each, average=2, **how)
    rows = result.to_dict()["models"]
    names = [repr(CycleGates(1)), repr(ZeroHead(1, 0)), repr(each[2]), "average 2"]
    assert ([*rows][1:], [x["passes"] for x in rows.values()]) == (names, [1, 1, 1, 1, 2])
    alone = [
        interp.measure_phases("w4s4", interventions=[ZeroHead(0, 0), *more], average=k, **FEW)
        for more, k in [([], 1), (each[:1], 1), (each[1:2], 1), (each[2], 1), ([], 2)]
    ]
    for number, (row, own) in enumerate(zip(rows.values(), alone, strict=True)):
        assert scores(result, str(number)) == pytest.approx(scores(own), abs=1e-3)
        change = (scores(own) - scores(alone[0])).mean(axis=0)
        assert row["change_by_phase"] == pytest.approx(change, abs=1e-3)
        assert row["cache_per_token"] == own.manifest.cache_per_token
    side_by_side = [
        *interp.compare_models(alone[:2], metric="logprob").to_dict()["models"].values()
    ]
    assert np.allclose(
        side_by_side[1]["change_by_phase_ci"], rows[names[0]]["change_by_phase_ci"], atol=1e-3
    )


@pytest.mark.parametrize(
    "task",
    [CODES, OWN, CODES | {"move": "text"}, CODES | {"questions": 2, "records": 4, "length": 220}],
    ids=["codes", "own", "text moves", "haystacks"],
)
@pytest.mark.slow
def test_schemes_of_different_chunks_have_their_own_phases(dense, task):
    each = [
        [SCHEME],
        [replace(SCHEME, keep=8), ZeroHead(1, 2)],
        [ChunkKV(4, 6, ratio=0.4)],
        [ChunkKV(3, 6, keep=5, cut="document")],
        [Quest(2, 3)],
        [Quest(2, 6)],
    ]
    result = interp.compare_models(dense, each=each, **task)
    assert (result.manifest.modulus, dense.interventions) == (12, ())
    nothing_dropped = [ChunkKV(4, 6, ratio=0)]
    rows = result.to_dict()["models"].values()
    for number, (row, under) in enumerate(zip(rows, [nothing_dropped, *each], strict=True)):
        alone = interp.measure_phases(dense, interventions=under, modulus=12, **task)
        assert scores(result, str(number)) == pytest.approx(scores(alone), abs=1e-3)
        assert row["cache_per_token"] == alone.manifest.cache_per_token
    assert len({scores(result, str(number)).sum().round(2) for number in range(7)}) == 7


@pytest.mark.parametrize("name", ["w4s4", "v4-mini", "v41-mini"])
@pytest.mark.slow
def test_extra_grids_cost_their_cache(name):
    model, each = interp.load(name, device="cpu"), [interp.ExtraGrids(1), interp.ExtraGrids(2)]
    result = interp.compare_models(model, each=each, **FEW)
    plain, same, doubled = result.to_dict()["models"].values()
    alone = interp.measure_phases(model, interventions=each[1], modulus=plain["modulus"], **FEW)
    assert scores(result, "2") == pytest.approx(scores(alone), abs=1e-3)
    assert same["change_by_phase"] == pytest.approx([0] * plain["modulus"], abs=1e-3)
    assert plain["cache_per_token"] < doubled["cache_per_token"] == alone.manifest.cache_per_token
    assert result.command.startswith(f"python -m interp.compare {name} --each")


def test_budgets_and_the_dense_model_share_one_long_pass(dense, monkeypatch):
    compute, long = dense.compute, []

    def counted(tokens, *rest):
        long.append(len(tokens) * (tokens.shape[1] > 100))
        return compute(tokens, *rest)

    monkeypatch.setattr(dense, "compute", counted)
    each = [SCHEME, replace(SCHEME, keep=8), ChunkKV(4, 6, ratio=0.4)]
    interp.compare_models(dense, each=each, **CODES)
    assert sum(long) == CODES["examples"]


def test_a_dense_row_is_run_once_beside_other_dense_rows(dense):
    result = interp.compare_models(dense, each=[ZeroHead(1, 2), SCHEME], **CODES)
    alone = interp.compare_models(dense, each=[SCHEME], **CODES)
    assert scores(result, "0") == pytest.approx(scores(alone, "0"), abs=1e-3)
    assert not np.ptp(scores(result, "1"), axis=1).any()
    assert not np.allclose(scores(result, "1"), scores(result, "0"))


def test_a_class_of_ones_own_is_checked_as_in_any_run():
    with pytest.warns(UserWarning, match="whole passes"):
        result = interp.compare_models("w4s4", each=Centre(), **FEW)
    with pytest.warns(UserWarning, match="whole passes"):
        alone = interp.measure_phases("w4s4", interventions=Centre(), **FEW)
    assert scores(result, "1") == pytest.approx(scores(alone), abs=1e-3)


@pytest.mark.slow
def test_the_command_resumes_and_its_page_has_a_panel(command, tmp_path):
    words = ["code-mini", "--each", "[CycleGates(1), ZeroHead(1, 0)]", "--out", tmp_path, "--json"]
    first = command("compare", *words, "--examples", 33)
    shard = min(tmp_path.glob("rows/*.csv"))
    written = shard.stat().st_mtime_ns
    max(tmp_path.glob("rows/*.csv")).unlink()
    assert command("compare", *words, "--examples", 33).out == first.out
    assert shard.stat().st_mtime_ns == written
    saved = interp.load_result(tmp_path)
    assert (saved.manifest.task_kind, saved.to_dict()) == ("text", json.loads(first.out))
    assert command("compare", *shlex.split(saved.command)[3:], "--json").out == first.out
    assert "another run" in command("compare", *words, "--each", "CycleGates(2)").err
    assert interp.build_report([tmp_path]).to_dict()["skipped"] == []


def test_a_dry_run_counts_what_rows_share(dense):
    def passes(*each):
        return interp.dry_run(interp.compare_models, dense, each=each, **CODES).passes

    one = passes(SCHEME)
    assert one < passes(SCHEME, replace(SCHEME, keep=8)) < passes(SCHEME, replace(SCHEME, ahead=2))
    assert one < 0.5


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"each": [ChunkKV(23, 6), ChunkKV(29, 6)]}, "667 phases"),
        ({"each": [SCHEME], "modulus": 6}, "multiple of 4"),
        ({"each": [SCHEME, ChunkKV(4, 200)]}, "window=200"),
        ({"each": [SCHEME], "interventions": SCHEME}, "on already"),
        ({"each": [[]]}, "empty"),
        ({"each": [3]}, "not an intervention"),
        ({"each": "ZeroHead(1"}, "each"),
        ({"each": SCHEME, "as_seeds": True}, "as_seeds"),
        ({"average": 2}, "needle suites"),
        ({"average": 1}, "average"),
    ],
)
def test_what_cannot_be_paired_is_refused(dense, options, cause):
    with pytest.raises(InterpError, match=cause):
        interp.compare_models(dense, **CODES | options)
    assert dense.interventions == ()


def test_each_takes_one_model(command):
    done = command("compare", "w4s4", "w8s4", "--each", "CycleGates(1)")
    assert (done.code, "one local model" in done.err) == (2, True)


def test_unknown_scores_leave_out_only_their_own_prompts():
    tables = np.zeros((40, 2, 3))
    tables[:10, 1], tables[20:, :, 1] = 1, np.nan
    found = changes_by_phase(tables, proportion=True)
    assert found.change.tolist() == [[0.25, 0.5, 0.25]]
    low, high = found.change_ci[0].T
    assert ((low > 0) & (low < found.change) & (found.change < high)).all()


@pytest.mark.parametrize("truth", [[0.5] * 8, [0.2] + [0.8] * 7], ids=["flat", "one weak"])
@pytest.mark.slow
def test_the_interval_of_the_worst_phase_covers_the_truth(truth):
    rng = np.random.default_rng(0)
    tables = 1.0 * (rng.random((150, 40, 8)) < truth)
    low, high = np.transpose([paired_profile(table, True).worst_ci for table in tables])
    assert ((low <= min(truth)) & (min(truth) <= high)).mean() >= 0.93
    assert (high - low).mean() < 0.36
