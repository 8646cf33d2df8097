"""Memory budgets and dry runs."""

import json
import re
import socket
from functools import partial

import pandas as pd
import pytest
import torch
from torch.profiler import profile
from torch.utils.flop_counter import FlopCounterMode

import interp
from interp.runner.ray_session import connected
from tests.helpers.models import hf_network, hooked

SMALL = {"examples": 6, "records": 4, "progress": False}


def peak_bytes(work):
    """The most that torch holds at once, by its own profiler."""
    with profile(profile_memory=True) as recorded:
        work()
    events = (e for e in recorded.profiler.kineto_results.events() if e.name() == "[memory]")
    return (
        pd.Series([e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())]).cumsum().max()
    )


SWEEP = partial(interp.ablate_heads, calibration=1)
GRADIENT = partial(interp.attribute_phases, method="gradient")


@pytest.mark.parametrize(
    ("name", "gigabytes", "experiment"),
    [("lab", 0.003, SWEEP), ("v4", 0.007, SWEEP), ("llama", 0.006, GRADIENT)],
)
@pytest.mark.slow
def test_a_small_budget_is_kept_and_changes_no_row(name, gigabytes, experiment):
    model, results = hooked(name), []
    options = SMALL | {"length": 200, "examples": 2 if name == "v4" else 12, "modulus": 4}

    def peak(**budget):
        return peak_bytes(lambda: results.append(experiment(model, **options, **budget)))

    assert peak(memory=gigabytes) <= gigabytes * 1e9 < peak()
    pd.testing.assert_frame_equal(results[0].rows, results[1].rows, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    "scheme",
    [
        interp.Quest(page=1, keep=10**6, cut="document"),
        interp.Quest(page=1, keep=10**6, cut=10),
        interp.Quest(page=16, keep=2, cut=-100),
        interp.ChunkKV(chunk=4, window=200, keep=60, cut="document"),
    ],
    ids=repr,
)
def test_a_scheme_keeps_to_the_budget_that_its_refusal_asks_for(scheme):
    model = interp.wrap(hf_network("llama", num_attention_heads=16, head_dim=2))
    options = SMALL | {"interventions": scheme, "length": 400, "modulus": 2, "examples": 2}
    run = partial(interp.measure_phases, model, **options)
    with pytest.raises(interp.InterpError, match="raise memory=") as refusal:
        run(memory=1e-6)
    needed = 1.1e6 * float(re.search(r"about ([\d.]+) MB", str(refusal.value))[1])
    assert needed / 10 < peak_bytes(lambda: run(memory=needed / 1e9)) <= needed


def test_a_prompt_that_cannot_fit_is_refused_before_it_runs():
    with pytest.raises(interp.InterpError, match=r"needs about .* raise memory="):
        interp.measure_phases(length=1_000_000, memory=0.5)


@pytest.mark.parametrize("most", [5, 0])
def test_batches_shrink_when_an_accelerator_runs_out(monkeypatch, most):
    model = hooked("lab")
    whole = interp.ablate_heads(model, **SMALL)

    def cramped(tokens, *rest, compute=model.compute):
        if tokens.shape[1] > 1 and len(tokens) > most:
            raise torch.OutOfMemoryError
        return compute(tokens, *rest)

    monkeypatch.setattr(model, "compute", cramped)
    if most:
        rows = interp.ablate_heads(model, **SMALL).rows
        pd.testing.assert_frame_equal(rows, whole.rows, atol=1e-4, rtol=0)
    else:
        with pytest.raises(interp.InterpError, match="out of memory on a single prompt"):
            interp.ablate_heads(model, **SMALL)


@pytest.mark.gpu
def test_batches_shrink_when_a_real_gpu_runs_out():
    model, options = interp.load(device="cuda"), {"examples": 16, "progress": False}
    torch.cuda.reset_peak_memory_stats()
    whole, failures = interp.ablate_heads(model, **options), torch.cuda.memory_stats()["num_ooms"]
    before, peak = torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()
    torch.cuda.empty_cache()
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction((before + (peak - before) / 2) / total)
    try:
        cramped = interp.ablate_heads(model, **options)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert torch.cuda.memory_stats()["num_ooms"] > failures
    pd.testing.assert_series_equal(cramped.rows.logprob, whole.rows.logprob, atol=1e-3, rtol=0)


@pytest.mark.parametrize("positions", ["final", 8, "all"])
def test_a_dry_run_counts_the_operations_that_the_run_does(positions):
    model = interp.wrap(hf_network("llama", hidden_size=128, intermediate_size=512))
    options = SMALL | {"examples": 1, "mode": "zero", "positions": positions}
    cost = interp.dry_run(interp.ablate_heads, model, **options)
    with FlopCounterMode(display=False) as counter:
        interp.ablate_heads(model, **options)
    assert cost.operations == pytest.approx(counter.get_total_flops(), rel=0.15)
    assert cost.weight_bytes == 4 * model.network.num_parameters()


def test_a_dry_run_writes_nothing_and_counts_only_what_is_missing(command, tmp_path):
    def prompts(examples):
        flags = ["--model", "reference", "--examples", examples, "--out", tmp_path / "run"]
        return json.loads(command("measure", *flags, "--dry-run", "--json").out)["prompts"]

    assert (prompts(40), list(tmp_path.iterdir())) == (320, [])
    interp.measure_phases("reference", examples=32, out=tmp_path / "run", progress=False)
    assert (prompts(40), prompts(32)) == (64, 0)


@pytest.mark.parametrize(
    "name", ["ablate --all", "specialize", "gates", "cycle", "attribute", "rebalance"]
)
def test_every_experiment_has_a_dry_run(command, name):
    done = command(*name.split(), "--model", "reference", "--examples", 4, "--dry-run")
    assert (done.code, "32 prompts" in done.out, "Time: " in done.out) == (0, True, True)


def test_the_idealised_model_has_a_dry_run(command, tmp_path):
    done = command("theory", "--runs", 10, "--steps", 100_000, "--dry-run", "--out", tmp_path / "a")
    assert ("4,000,000 prompts" in done.out, list(tmp_path.iterdir())) == (True, [])
    with pytest.raises(interp.InterpError, match="function that runs a job"):
        interp.dry_run(interp.score_file, "counts.csv")
    with pytest.raises(interp.InterpError, match="each"):
        interp.dry_run(interp.compare_models, ["default", "reference"])


@pytest.mark.parametrize("name", ["v4", "lab"])
@pytest.mark.slow
def test_a_dry_run_counts_attention_and_the_indexer(name):
    model = hooked(name)

    def per_token(length):
        options = {"length": length, "records": 4, "examples": 1000}
        cost = interp.dry_run(interp.measure_phases, model, **options)
        return cost.operations / cost.prompt_tokens

    # 2,048 more tokens before the middle: in V4, 512 entries for each of two indexers of 16 × 8,
    # and 256 for 4 heads of 16; in the lab model, 512 entries in two layers, for 4 heads of 4.
    expected = {"v4": 2 * 512 * 2 * 128 + 256 * 4 * 64, "lab": 2 * 512 * 4 * 16}
    assert per_token(8192) - per_token(4096) == pytest.approx(expected[name])


def test_a_cluster_that_is_not_there_is_refused_at_once():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(interp.InterpError, match=r"cannot use Ray at .* refused"):  # noqa: SIM117
            with connected(f"127.0.0.1:{unheard.getsockname()[1]}"):
                pass
