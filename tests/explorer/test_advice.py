"""What an empty panel names is run, on each kind of model."""

import json
import re
import shlex
from pathlib import Path

import pytest

import interp
from interp.common.advice import as_flags
from tests.experiments.test_eviction import tiny
from tests.helpers.servers import Engine, serving

pytestmark = pytest.mark.slow

SMALL = {"records": 3, "length": 24, "modulus": 2}
CODES = {"task": "codes", "length": 110, "value_tokens": 2}
ANY = {"prompt", "profile", "remedies"}
EVERY = ANY | {"shift", "map", "gates", "attribution", "circuit", "trace"}
# A model, what it is asked, and the panels that can have a result.
KINDS = {
    "lab": ("w4s4", SMALL, EVERY),
    "v4": ("v4-mini", SMALL, EVERY),
    "v41": ("v41-mini", SMALL, EVERY),
    "full": ("full-attention", SMALL, EVERY - {"shift", "gates"}),
    "scheme": (
        "tiny",
        CODES | {"interventions": "ChunkKV(2, 6, keep=5)"},
        ANY | {"shift", "map", "attribution"},
    ),
    "press": ("tiny", CODES | {"modulus": 2, "interventions": "Press(KnormPress(0.5))"}, ANY),
}


def advice_of(results):
    data = re.search(r'application/json">(.*?)</script>', interp.build_report(results).html)
    return json.loads(data[1])[0]["advice"]


def follow(command, result, possible):
    with as_flags():
        advice = advice_of(result)
    assert {panel for panel in advice if "command" in advice[panel]} == possible
    assert all(len(each["words"]) > 30 for each in advice.values())
    for panel in possible - {"prompt", "profile"}:
        _, _, module, *words = shlex.split(advice[panel]["command"])
        few = {"trace": [], "circuit": ["--examples", 16]}.get(panel, ["--examples", 1])
        done = command(module.removeprefix("interp."), *words, *few)
        assert done.code == 0, done.err
    (model,) = interp.build_report([result, "runs"]).to_dict()["models"]
    assert len(model["results"]) >= len(possible) - 1


@pytest.mark.parametrize("kind", KINDS)
def test_a_command_works_or_the_panel_says_why_there_is_none(command, tmp_path, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)
    name, task, possible = KINDS[kind]
    if kind == "press":
        pytest.importorskip("kvpress")
    if name == "tiny":
        model = tiny(num_hidden_layers=2)
        for part in (model.network, model.tokenizer.original):
            part.save_pretrained(name)
    follow(command, interp.measure_phases(name, **task, examples=1, progress=False), possible)


def test_a_server_is_advised_only_what_replies_can_show(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with serving(Engine(interp.load("w4s4"))) as url:
        result = interp.measure_phases(url, tokenizer="w4s4", **SMALL, examples=1, progress=False)
        follow(command, result, ANY)


def test_a_page_made_in_python_names_calls(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = interp.measure_phases("v41-mini", **SMALL, examples=1, progress=False)
    call = advice_of(result)["shift"]["command"]
    cycled = eval(call.removesuffix(")") + ", examples=1, progress=False)")
    assert cycled.to_dict()["windows"]
    assert cycled.manifest.identity.task == result.manifest.identity.task


def test_an_old_result_promises_only_what_any_model_can_do():
    advice = advice_of(Path(__file__).parents[1] / "fixtures/v3/results/measure")
    assert advice["shift"]["command"].startswith("interp.measure_phases('reference'")
