import json

import numpy as np
import pytest

import interp
from interp.readers.items import Item
from interp.stats.period import repeating_period
from interp.tasks import examples
from interp.tasks.shifting import Shifter
from interp.tasks.tokenizer import HubTokenizer
from tests.helpers.servers import Engine, serving


@pytest.fixture(scope="module")
def sweep(default):
    return interp.sweep_filler(default, progress=False)


def test_the_differences_are_those_of_the_full_softmax(default, sweep):
    text, *candidates = examples.WORDS
    a, b = default.tokenizer.encode(" ".join(candidates))
    each = [default(". " * n + text)[0, -1].softmax(0) for n in range(24, 40)]
    assert sweep.difference["plain"] == pytest.approx([float(p[a] - p[b]) for p in each], abs=1e-4)
    assert sweep.period == 8


def test_a_candidate_that_a_server_does_not_list_is_unknown(default, sweep):
    with serving(Engine(default, top=10)) as url:
        served = interp.sweep_filler(url, tokenizer="default", progress=False)
    difference, known = served.difference["plain"], np.isfinite(served.difference["plain"])
    assert served.to_dict()["unknown"] == (~known).sum() > 0
    assert difference[known] == pytest.approx(sweep.difference["plain"][known], abs=1e-4)
    assert "unknown" in str(served)
    served.plot()


@pytest.mark.slow
def test_its_prompts_are_a_task_for_other_commands(command, tmp_path):
    sweep = json.loads(command("filler", "--out", tmp_path, "--json").out)
    assert interp.load_result(tmp_path).to_dict() == sweep
    task = ["--task", tmp_path / "task.jsonl"]
    knockout = command("ablate", "--head", "L12H3", "--calibration", 1, *task)
    assert "at phase 0 it costs 100.0 points" in knockout.out
    assert command("attribute", *task).code == command("cycle", "--shift", 1, *task).code == 0


@pytest.mark.hub
@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "distilgpt2"])
@pytest.mark.parametrize("family", [*"ABCD", "plain"])
@pytest.mark.parametrize("shortest", [24, 120])
@pytest.mark.slow
def test_fillers_have_exactly_their_length_and_leave_the_code_alone(
    hub_tokenizer, name, family, shortest
):
    theirs, code = hub_tokenizer(name), examples.CODE[0]
    item = Item(id="x", document=code, filler=family, filler_tokens=shortest)
    shifted = Shifter(item, 0, HubTokenizer(theirs), chat=False).at_every_phase(16, "fact")
    assert sorted(each.shift for each in shifted) == list(range(shortest, shortest + 16))
    for each in shifted:
        assert theirs.encode(each.query.text)[each.shift :] == theirs.encode(code)
        if family != "plain":
            compile(each.query.text + '")', family, "exec")


def test_a_period_must_repeat_and_stand_out_from_noise_and_drift():
    rng, steps = np.random.default_rng(0), np.arange(16)
    for pattern in ([1, -1], [1, 1, -1, -1], [1, 0, 0, 0], [1, 1, 1, 0, 1, 0.6, 1, 0.1]):
        assert repeating_period(np.resize(pattern, 16).astype(float)) == len(pattern)
    noisy = [
        repeating_period(np.resize([1, 1, -1, -1], 16) + rng.normal(0, 0.2, 16)) for _ in range(200)
    ]
    assert noisy.count(4) > 180
    assert sum(repeating_period(rng.normal(size=16)) is not None for _ in range(400)) < 32
    for series in (steps / 16, np.ones(16), 1.0 * (steps == 5), 1.0 * (steps > 7)):
        assert repeating_period(series) is None
