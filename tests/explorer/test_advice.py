"""What an empty panel names is run, on each kind of model."""

import html
import json
import re
import shlex
from pathlib import Path

import pytest

import interp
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
    "copies": ("code-mini", {"length": 96, "modulus": 2}, EVERY),
    "items": ("w4s4", {"task": "items.csv"}, EVERY - {"circuit"}),
    "scheme": (
        "tiny",
        CODES | {"interventions": "ChunkKV(2, 6, keep=5)"},
        ANY | {"shift", "map", "attribution"},
    ),
    "press": ("tiny", CODES | {"modulus": 2, "interventions": "Press(KnormPress(0.5))"}, ANY),
}


def advice_in(page):
    data = re.search(r'application/json">(.*?)</script>', page)
    return json.loads(data[1])[0]["advice"]


def follow(command, result, possible):
    advice = advice_in(interp.build_report(result).html)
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
    Path("items.csv").write_text("document,question,answer\ncat Alice dog Bob . . . .,dog,Bob\n")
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


def test_a_page_in_a_notebook_names_calls(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = interp.measure_phases("v41-mini", **SMALL, examples=1, progress=False)
    call = advice_in(html.unescape(interp.build_report(result)._repr_html_()))["shift"]["command"]
    cycled = eval(call.removesuffix(")") + ", examples=1, progress=False)")
    assert cycled.to_dict()["windows"]
    assert cycled.manifest.identity.task == result.manifest.identity.task


def test_an_old_result_promises_only_what_any_model_can_do():
    report = interp.build_report(Path(__file__).parents[1] / "fixtures/v3/results/measure")
    advice = advice_in(report.html)
    assert advice["shift"]["command"].startswith("python -m interp.measure --model reference")
