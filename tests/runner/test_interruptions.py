"""Real processes, stopped in real ways, lose no row and double none."""

import json
import os
import random
import signal
import time

import pandas as pd
import pytest

import interp
from tests.helpers.victims import SWEEP, start

pytestmark = pytest.mark.slow


def finish(process):
    process.join(120)
    return process.exitcode


def wait_until(condition, process):
    while not condition() and process.is_alive():
        time.sleep(0.002)


def shards(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.glob("rows/[!.]*.csv")}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("rows/*")}


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    assert finish(start("ablate", *SWEEP, "--out", folder)) == 0
    assert len(interp.load_result(folder).rows) == 230 * 8 * 5
    return contents(folder)


@pytest.mark.parametrize(("how", "code"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_run_stopped_at_random_moments_ends_the_same(how, code, uninterrupted, tmp_path):
    rng, kept, stopped = random.Random(0), {}, 0
    for round in range(4):
        victim = start("ablate", *SWEEP, "--out", tmp_path)
        # The first is stopped as it sets up, and each later one after at least one more shard.
        wanted = len(kept) + bool(round)
        wait_until(lambda n=wanted: any(tmp_path.iterdir()) and len(shards(tmp_path)) >= n, victim)
        time.sleep(rng.uniform(0, 0.05))
        if victim.is_alive():
            os.kill(victim.pid, how)
        stopped += finish(victim) == code
        assert shards(tmp_path).items() >= kept.items()
        kept = shards(tmp_path)
    assert (stopped >= 2, len(kept) > 0) == (True, True)
    assert finish(start("ablate", *SWEEP, "--out", tmp_path)) == 0
    assert shards(tmp_path).items() >= kept.items()
    assert contents(tmp_path) == uninterrupted


def test_a_write_that_fails_half_way_leaves_no_half_shard(uninterrupted, tmp_path):
    limit = max(map(len, uninterrupted.values())) // 2
    assert finish(start("ablate", *SWEEP, "--out", tmp_path, largest_file=limit)) == 2
    assert ((tmp_path / "manifest.json").exists(), contents(tmp_path)) == (True, {})
    assert finish(start("ablate", *SWEEP, "--out", tmp_path)) == 0
    assert contents(tmp_path) == uninterrupted


def test_a_second_process_is_refused_and_the_first_is_not_disturbed(
    uninterrupted, tmp_path, command
):
    first = start("ablate", *SWEEP, "--out", tmp_path)
    wait_until(lambda: shards(tmp_path), first)
    os.kill(first.pid, signal.SIGSTOP)
    second = command("ablate", *SWEEP, "--out", tmp_path)
    os.kill(first.pid, signal.SIGCONT)
    assert (second.code, "another run is writing" in second.err) == (2, True)
    assert (finish(first), contents(tmp_path)) == (0, uninterrupted)


def test_killed_training_reaches_the_same_weights(tmp_path):
    recipe = {"base": "quick", "save_every": 3, "stages": [{"steps": 60, "context": 12}]}
    (tmp_path / "recipe.json").write_text(json.dumps(recipe))
    flags = ["--config", tmp_path / "recipe.json", "--device", "cpu", "--out"]
    victim = start("train", *flags, tmp_path / "killed")
    wait_until((tmp_path / "killed" / "training-state.safetensors").exists, victim)
    victim.kill()
    assert (finish(victim), (tmp_path / "killed" / "model.safetensors").exists()) == (-9, False)
    runs = [start("train", *flags, tmp_path / name) for name in ("killed", "whole")]
    assert list(map(finish, runs)) == [0, 0]
    assert len({path.read_bytes() for path in tmp_path.glob("*/model.safetensors")}) == 1


FEW = {"model": "reference", "examples": 34, "records": 4}
EXPERIMENTS = {
    "measure": lambda **o: interp.measure_phases(**FEW, **o),
    "specialize": lambda **o: interp.find_specialists(**FEW, **o),
    "resample": lambda **o: interp.ablate_heads(mode="resample", **FEW, **o),
    "gates": lambda **o: interp.analyse_gates(**FEW, **o),
    "cycle": lambda **o: interp.cycle_gates(shifts=[1], **FEW, **o),
    **{
        method: lambda method=method, **o: interp.attribute_phases(method=method, **FEW, **o)
        for method in ("direct", "patch", "gradient", "stages")
    },
    "rebalance": lambda **o: interp.rebalance_heads(trial_examples=4, **FEW, **o),
    "filler": lambda **o: interp.sweep_filler("reference", **o),
    "compare": lambda **o: interp.compare_models(["w4s4", "w8s4"], examples=34, **o),
    "theory": lambda **o: interp.train_idealised(runs=52, steps=5, **o),
}


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_every_experiment_redoes_only_a_missing_shard(name, tmp_path):
    whole = EXPERIMENTS[name](out=tmp_path, progress=False)
    *others, last = sorted(shards(tmp_path).items())
    (tmp_path / "rows" / last[0]).unlink()
    again = EXPERIMENTS[name](out=tmp_path, progress=False)
    assert sorted(shards(tmp_path).items())[:-1] == others
    pd.testing.assert_frame_equal(again.rows, whole.rows, check_dtype=False)
    assert str(interp.load_result(tmp_path)) == str(whole)
