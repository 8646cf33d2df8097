"""A real local Ray with two workers."""

import ipaddress
import os
import shutil
import threading
import time
from contextlib import ExitStack, suppress

import pandas as pd
import psutil
import pytest

import interp
from interp.checkpoints.locate import bundled_models
from interp.options.shared import ClusterOptions
from interp.runner import cluster
from interp.runner.cluster import Pool
from interp.runner.ray_session import connected
from interp.training.many import train_many

pytestmark = pytest.mark.slow

pytest.importorskip("ray")

TWO = {"ray": True, "ray_workers": 2, "ray_gpus": 0}
SMALL = {"device": "cpu", "progress": False}
# Rows are saved to six decimals, and another thread count adds in another order.
TOLERANCE = {"atol": 1e-4, "rtol": 0}


@pytest.fixture(scope="module", autouse=True)
def ray():
    """Started as ``--ray`` starts it, and kept for all of these tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_worker_niceness", "0")  # Or the other tests starve them.
        with connected(True) as started:
            yield started


def family():
    return psutil.Process().children(recursive=True)


def running(name):
    found = []
    for process in family():
        with suppress(psutil.Error):
            found += [process] * (name in " ".join(process.cmdline()))
    return found


def test_it_listens_on_loopback_only_and_reports_no_usage(ray):
    from ray._common.usage.usage_lib import usage_stats_enabled

    hosts = set()
    with ExitStack() as stack:
        pool = Pool(stack, os.getpid, ClusterOptions(**TWO))
        assert len(dict(pool.map(max, [0, 1]))) == 2
        for process in [psutil.Process(), *family()]:
            with suppress(psutil.Error):
                hosts |= {c.laddr.ip for c in process.net_connections() if c.status == "LISTEN"}
    assert hosts
    assert all(ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback for host in hosts)
    assert not usage_stats_enabled()
    assert (len(running("gcs_server --")), running("dashboard.py")) == (1, [])


def test_workers_need_no_shared_files_and_one_may_be_killed(tmp_path):
    folder = shutil.copytree(bundled_models()["reference"], tmp_path / "model")
    options = {"examples": 320, "records": 4, "length": 40, **SMALL}
    alone, killed = interp.ablate_heads(folder, **options), []

    def sabotage():
        while not (tmp_path / "out" / "manifest.json").exists():
            time.sleep(0.01)
        # The worker that replaces the dead one cannot read the model from disk.
        shutil.rmtree(folder)
        while not (list(tmp_path.glob("out/rows/*.csv")) and (found := running("_Actor.run"))):
            time.sleep(0.001)
        found[0].kill()
        killed.append(found[0])

    threading.Thread(target=sabotage, daemon=True).start()
    shared = interp.ablate_heads(folder, out=tmp_path / "out", **options, **TWO)
    assert killed
    pd.testing.assert_frame_equal(shared.rows, alone.rows, **TOLERANCE)
    assert str(interp.load_result(tmp_path / "out")) == str(alone)


def test_workers_share_the_haystacks_of_a_v4_whose_files_were_sent():
    suite = {"heads": "L1", "questions": 8, "examples": 64, "calibration": 8, **SMALL}
    here, there = (interp.ablate_heads("v4-mini", **suite, **how) for how in ({}, TWO))
    pd.testing.assert_frame_equal(here.rows, there.rows, **TOLERANCE)
    assert here.manifest.identity == there.manifest.identity


def test_each_worker_sets_up_once_and_its_errors_come_back_plain():
    def task(state, number):
        if number < 0:
            raise interp.InterpError("the cause")
        time.sleep(0.02)
        return state

    with ExitStack() as stack:
        pool = Pool(stack, lambda: (os.getpid(), time.time()), ClusterOptions(**TWO))
        done = dict(pool.map(task, range(20)))
        with pytest.raises(interp.InterpError, match=r"^the cause$"):
            list(pool.map(task, [-1]))
    assert sorted(done) == list(range(20))
    assert len(set(done.values())) == len({pid for pid, _ in done.values()}) == 2


def test_models_trained_by_workers_come_back_whole(tmp_path):
    recipe = {"base": "quick", "snapshots": [2], "stages": [{"steps": 5, "context": 12}]}
    recipes = {tmp_path / str(seed): recipe | {"seed": seed} for seed in (0, 1)}
    train_many(recipes, ClusterOptions(**TWO), "cpu", progress=False)
    here = interp.train_model(recipes[tmp_path / "1"], tmp_path / "here", **SMALL)
    logits = [interp.load(tmp_path / name, device="cpu")("cat Bob cat") for name in "01"]
    assert logits[1].allclose(here("cat Bob cat"), **TOLERANCE)
    assert not logits[0].allclose(logits[1], **TOLERANCE)
    assert interp.load(tmp_path / "1" / "step-2").cfg.n_layers == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ray_workers": 1000}, "do not fit"),
        ({"ray_gpus": 99}, "do not fit"),
        ({"ray_gpus": 1.5}, "whole number"),
    ],
)
def test_workers_that_cannot_start_are_refused(options, message):
    with pytest.raises(interp.InterpError, match=message):
        interp.measure_phases(ray=True, **options)


def test_a_model_in_memory_is_not_sent(default):
    with pytest.raises(interp.InterpError, match="its name or its folder"):
        interp.measure_phases(default, ray=True)


@pytest.fixture
def occupy(ray):
    """Gives so many CPUs to other work, until the test ends."""

    class Other:
        def ready(self):
            pass

    def take(cpus):
        actor = ray.remote(Other).options(num_cpus=cpus).remote()
        stack.callback(ray.kill, actor)
        ray.get(actor.ready.remote())
        return actor

    with ExitStack() as stack:
        yield take


def test_a_worker_that_finds_no_room_holds_nothing_up(ray, occupy, monkeypatch):
    monkeypatch.setattr(cluster, "_FOR_ALL", 0.1)
    cpus = int(ray.cluster_resources()["CPU"])
    occupy(cpus - 1)
    with ExitStack() as stack:
        pool = Pool(stack, os.getpid, ClusterOptions(**TWO | {"ray_workers": cpus}))
        done = dict(pool.map(lambda pid, _: pid, range(5)))
    assert (sorted(done), len(set(done.values()))) == ([*range(5)], 1)


def test_a_full_cluster_is_refused_and_works_once_it_is_free(ray, occupy, monkeypatch):
    other = occupy(ray.cluster_resources()["CPU"])
    with monkeypatch.context() as patch:
        for wait in ("_FOR_ALL", "_FOR_ROOM", "_FOR_START"):
            patch.setattr(cluster, wait, 0.5)
        with pytest.raises(interp.InterpError, match="started no worker"):
            interp.measure_phases(**TWO)
    ray.kill(other)
    with ExitStack() as stack:
        assert dict(Pool(stack, int, ClusterOptions(**TWO)).map(max, [3])) == {3: 3}


def test_a_worker_that_always_dies_ends_the_run():
    with ExitStack() as stack:
        pool = Pool(stack, int, ClusterOptions(**TWO | {"ray_workers": 1}))
        with pytest.raises(interp.InterpError, match="keeps dying"):
            list(pool.map(lambda *_: os._exit(1), [0]))


@pytest.mark.parametrize(
    ("machines", "gpus", "most", "threads"),
    [
        ([(3, 2)], 0.6, 2, 1),
        ([(16, 1)], 0.1, 10, 1),
        ([(8, 3), (8, 3)], 2, 2, 8),
        ([(64, 0), (4, 2)], None, 2, 2),
        ([(64, 0), (1, 2)], None, 1, 1),
        ([(8, 1), (8, 1)], 2, 0, 0),
        ([(8, 0), (0, 1)], 1, 0, 0),
    ],
)
def test_workers_are_fitted_to_each_machine_and_each_gpu(machines, gpus, most, threads):
    def layout(workers):
        nodes = [{"CPU": float(cpu), "GPU": float(gpu)} for cpu, gpu in machines]
        return cluster._layout(nodes, ClusterOptions(ray=True, ray_workers=workers, ray_gpus=gpus))

    with pytest.raises(interp.InterpError, match=f"ray_workers={most}" if most else "lower ray_gp"):
        layout(most + 1)
    if most:
        assert layout(most)[:2] == layout(None)[:2] == (most, threads)
