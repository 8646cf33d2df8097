"""Groups of channels as a unit of knockout."""

import json

import numpy as np
import pytest
import torch

import interp
from interp.experiments.ablate.slots import job
from tests.helpers import models, planted

FEW = {"length": 42, "records": 4, "examples": 2, "modulus": 4, "progress": False}
UNTESTED = FEW | {"random_groups": 0}


@pytest.fixture(scope="module")
def circuit():
    return planted.channel_circuit()


def logprobs(result, condition):
    return result.rows[result.rows.condition == condition].logprob.to_numpy()


@pytest.mark.slow
def test_planted_groups_serve_their_own_phases(circuit, tmp_path):
    interp.find_specialists(circuit, "slots", **planted.SUITE, out=tmp_path)
    result = interp.load_result(tmp_path)
    served = {name: group.phases for name, group in result.slot_groups.items()}
    assert served == {"L0S0": (0,), "L0S1": (0,), "L0S2": (2,), "L0S3": (2,)}
    assert result.heads == tuple(served)
    group = result.to_dict()["slot_groups"]["L0S2"]
    assert (group["layers"], group["channels"], group["of"]) == ([0], planted.V, 4 * planted.V)
    assert result.change["L0S2"][2] < group["random_change"][2] < 0
    assert result.rows.condition.nunique() == 1 + 4 * 20


@pytest.mark.parametrize("mode", ["mean", "zero"])
@pytest.mark.parametrize("name", ["v4", "v41", "lab-mixed", "retrofit"])
def test_a_knockout_is_what_plain_hooks_give(name, mode):
    network = models.retrofit_network(gate="vector") if name == "retrofit" else None
    model = interp.wrap(network) if network else models.hooked(name)
    asked = UNTESTED | {"calibration": 1, "mode": mode, "task": "ids"}
    result = interp.ablate_heads(model, "slots", **asked)
    knockout = result.heads[-1]
    layer, slot = map(int, knockout[1:].split("S"))
    sites = [x for x in result.to_dict()["slots"] if x.startswith(f"blocks.{layer}.")]
    assert not any("indexer" in site for site in sites)

    seen = {}

    def keep(x, hook):
        if len(x) > 1:  # Not the one window that shows the gates' shapes.
            seen.setdefault(hook.name, []).append(x.clone())

    gates = [site.replace("pooled", "gate") for site in sites]
    with model.hooks([(site, keep) for site in ["hook_embed", *sites, *gates]]):
        interp.ablate_heads(model, knockout, **asked)
    calibration, evaluation = seen["hook_embed"][:2]
    assert not any(x.equal(y) for x in calibration for y in evaluation)

    def knock_out(x, hook):
        geometry = model.geometry[layer]
        full = slice(geometry.entries_after(geometry.window - 1), None)
        gate = seen[hook.name.replace("pooled", "gate")][0][:, full].mean(dim=(0, 1))
        mean = seen[hook.name][0][:, full].mean(dim=(0, 1))
        return torch.where(gate.argmax(dim=0) == slot, mean * (mode == "mean"), x)

    with model.hooks([(site, knock_out) for site in sites]):
        expected = logprobs(interp.measure_phases(model, task="ids", **FEW), "clean")
    assert logprobs(result, knockout) == pytest.approx(expected, abs=1e-4)
    assert logprobs(result, "clean") != pytest.approx(expected, abs=1e-4)


def test_random_groups_differ_and_keep_their_size_in_each_head():
    division = {"blocks.0.a": np.array([[0] * 4 + [1] * 12, [1] * 9 + [2] * 7])}
    draws = [job._shuffled(division, draw)["blocks.0.a"] for draw in range(19)]
    assert all((np.sort(draw) == division["blocks.0.a"]).all() for draw in draws)
    assert len({draw.tobytes() for draw in draws}) == 19


@pytest.mark.slow
def test_a_rerun_keeps_the_recorded_groups(circuit, tmp_path, monkeypatch):
    whole = interp.ablate_heads(circuit, "L0S0+L0S3", **FEW | {"examples": 3})
    interp.ablate_heads(circuit, "L0S0+L0S3", **FEW, out=tmp_path)
    monkeypatch.delattr(job, "_preferred")
    resumed = interp.ablate_heads(circuit, "L0S0+L0S3", **FEW | {"examples": 3}, out=tmp_path)
    assert resumed.rows.logprob.tolist() == pytest.approx(whole.rows.logprob.tolist(), abs=1e-5)
    assert resumed.slot_groups["L0S0+L0S3"].channels == 2 * planted.V


def test_the_map_has_each_group_over_its_random_ones(circuit):
    result = interp.ablate_heads(circuit, ["L0S0", "L0S3"], **FEW)
    (image,) = (image for axes in result.plot().axes for image in axes.images)
    rows = [(result.change[name], x.random_change) for name, x in result.slot_groups.items()]
    assert np.allclose(image.get_array(), 100 * np.concatenate(rows))


def test_a_dry_run_counts_the_random_groups(circuit):
    assert interp.dry_run(interp.ablate_heads, circuit, "slots", **FEW).passes == 1 + 4 * 20


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ablate", "specialize"])
def test_the_commands_sweep_the_finest_layers(command, name):
    flags = "--all-slots --model v4-code --examples 2 --random-groups 0 --json"
    groups = json.loads(command(name, *flags.split()).out)["slot_groups"]
    assert {(*group["layers"], group["phases"]) for group in groups.values()} == {(0, None)}
    assert 48 < sum(group["channels"] for group in groups.values()) <= 64


@pytest.mark.parametrize(
    ("name", "heads", "more", "cause"),
    [
        ("lab", "slots", {}, "one gate for all"),
        ("lab", "slots", {"dry_run": True}, "one gate for all"),
        ("llama", "slots", {}, "no gates"),
        ("lab-mixed", "L1S0", {}, "each channel are 0"),
        ("lab-mixed", "L2S", {}, "each channel are 0"),
        ("lab-mixed", "L0S6", {}, "only slots"),
        ("lab-mixed", ["L0S0", "L0H0"], {}, "a run each"),
        ("lab-mixed", "L0S0+L0H0", {}, "only with others"),
        ("lab-mixed", "L0S0", {"positions": "final"}, "positions"),
        ("lab-mixed", "L0S0", {"mode": "resample"}, "resample"),
        ("lab-mixed", "L0S0", {"random_groups": 5}, "19"),
    ],
)
def test_what_cannot_be_done_is_refused(name, heads, more, cause):
    with pytest.raises(interp.InterpError, match=cause):
        interp.ablate_heads(models.hooked(name), heads, task="ids", **FEW | more)
