"""The explorer page, driven in headless Chromium and checked against the results' rows."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import interp
from tests.helpers import models, planted
from tests.helpers.pages import (
    FEW,
    assert_answer,
    assert_gates,
    attributes,
    knockout,
    numbers,
    plotted,
    row_of,
    texts,
    windows,
)

pytestmark = pytest.mark.slow

SMALL = {**FEW, "length": 42, "records": 8}


def test_the_slider_moves_the_real_prompt_across_windows_that_hold_still(
    visit, whole, lab, default
):
    page, places = visit(whole), []
    page.select_option("#example", "1")
    prompts, summary = interp.make_prompts(default, examples=2)[8:], lab.measure.to_dict()
    for phase in range(8):
        page.fill("#phase", str(phase))
        row = row_of(lab.measure, "clean", 1, phase)
        at = int(row.position)
        shown = [int(p) for p in attributes(page, ".cell", "data-position")]
        real = [default.to_string([token]).strip() for token in prompts.tokens[phase, shown]]
        assert texts(page, ".cell text") == real
        assert attributes(page, ".cell.key", "data-position") == [str(at)]
        assert f"position {at} of" in page.inner_text("#where")
        assert windows(page, ".both") == [(at - phase, at - phase + 8)] * (phase != 7)
        assert ("No window" in page.inner_text("#where")) == (phase == 7)
        assert_answer(page, default, row)
        expected = 100 * np.array([summary["value"][phase], *summary["ci"][phase]])
        assert numbers(page.inner_text("#profile-readout")) == pytest.approx(expected, abs=0.051)
        marks = (".cell.key rect", "#profile .cursor")
        places.append([float(attributes(page, mark, "x")[0]) for mark in marks])
    steps = np.diff(places, axis=0)
    assert (steps > 0).all()
    assert np.allclose(steps, steps[0])
    assert attributes(page, "#profile > svg .boundary", "x") == [
        *attributes(page, "#profile .cursor", "x")
    ]
    value, ci = plotted(page, "#profile", "clean")
    assert np.allclose(value, 100 * lab.measure.accuracy, atol=1e-3)
    assert np.allclose(ci, 100 * np.array(summary["ci"]), atol=1e-3)


def test_a_click_on_the_map_shows_that_knockout_and_its_gates(visit, whole, lab, default):
    page = visit(whole)
    assert attributes(page, "#map [role=option]", "aria-label") == lab.ablate.ranking()
    page.select_option("#order", "layer")
    assert attributes(page, "#map [role=option]", "aria-label") == list(lab.ablate.heads)
    change = lab.ablate.change["L12H3"]
    phase = int(change.argmin())
    assert change[phase] < 0
    knockout(page, "L12H3").locator(".change").nth(phase).click(force=True)
    assert page.input_value("#phase") == str(phase)
    assert_answer(page, default, row_of(lab.ablate, "L12H3", 0, phase), "edited")
    assert_answer(page, default, row_of(lab.ablate, "clean", 0, phase))
    effect = lab.ablate.to_dict()["knockouts"]["L12H3"]
    expected = 100 * np.array([change[phase], *effect["change_ci"][phase]])
    assert numbers(page.inner_text("#map-readout"))[:3] == pytest.approx(expected, abs=0.051)
    assert np.allclose(plotted(page, "#profile", "edited")[0], 100 * np.array(effect["value"]))
    assert_gates(page, lab.gates, "L12H3 keys", "L12H3 values")
    page.select_option("#kv-head", "L3H1")
    assert_gates(page, lab.gates, "L3H1 keys", "L3H1 values")
    page.click("#restore")
    assert texts(page, "#answers .edited") == []


def test_another_model_has_its_own_map_on_a_scale_centred_on_zero(visit, whole, lab):
    page, part = visit(whole), lab.circuit.parts["knockouts"]
    page.select_option("#model", index=1)
    assert page.get_attribute("#phase", "max") == "3"
    assert "interp.cycle_gates(model" in page.inner_text("#shift-panel")
    assert texts(page, "#answers .predicted") == [f"#{row_of(part, 'clean', 0, 0).predicted:.0f}"]
    limit = 100 * max(np.abs(change).max() for change in part.change.values())
    assert numbers(" ".join(texts(page, "#scale .tick"))) == pytest.approx([-limit, limit], abs=0.1)
    for name, effect in part.to_dict()["knockouts"].items():
        fills = attributes(page, f'#map [aria-label="{name}"] .change', "fill")
        blue_minus_red = [int(b) - int(r) for r, _, b in (re.findall(r"\d+", f) for f in fills)]
        assert np.sign(blue_minus_red).tolist() == np.sign(effect["change"]).tolist()
        dots = sum(p <= 0.05 for p in effect["p_adjusted"])
        assert knockout(page, name).locator(".dot").count() == dots
    assert page.locator("#map .dot").count() > 0


def test_shifts_are_stepped_through_in_order_and_results_keep_their_moduli(
    visit, whole, lab, default
):
    page, summary = visit(whole), lab.cycle.to_dict()["shifts"]
    page.select_option("#run", index=1)
    page.fill("#phase", "13")
    assert_answer(page, default, row_of(lab.wide, "clean", 0, 13))
    for step, shift in [(0, -1), (2, 2)]:
        page.fill("#shift", str(step))
        assert page.inner_text("#shift-value") == f"{shift:+d}"
        assert_answer(page, default, row_of(lab.cycle, f"shift {shift:+d}", 0, 5), "edited")
        for kind, field in [("edited", "value"), ("moved", "predicted")]:
            expected = 100 * np.array(summary[str(shift)][field])
            assert np.allclose(plotted(page, "#shifted", kind)[0], expected, atol=1e-3)
    page.fill("#shift", "1")
    assert texts(page, ".curve.edited") == []


def test_each_panel_chooses_among_several_results_of_its_kind(visit):
    circuit, suite = planted.lab_circuit(), planted.SUITE | {"examples": 12}
    gates = [interp.analyse_gates(circuit, **suite, seed=s, knockouts=False) for s in (0, 1)]
    cycles = [interp.cycle_gates(circuit, shift, **suite) for shift in (1, 2)]
    maps = [interp.ablate_heads(circuit, "L1H0", **suite)]
    maps.append(interp.find_specialists(circuit, ["L1H0", "L1H1"], **planted.SUITE))
    page = visit(interp.build_report([*gates, *cycles, *maps]))
    page.select_option("#gates-run", "gates, seed 1, mod 4, 12 examples")
    assert "seed 1" in page.inner_text("#gates-note")
    page.select_option("#cycle-run", index=1)
    page.fill("#shift", "1")
    expected = 100 * np.array(cycles[1].to_dict()["shifts"]["2"]["value"])
    assert np.allclose(plotted(page, "#shifted", "edited")[0], expected, atol=1e-3)
    page.select_option("#knockouts-run", index=1)
    knockout(page, "L1H1").click()
    (phase,) = maps[1].specialists["L1H1"]
    assert f"specialist for phases {phase}." in page.inner_text("#map-readout")
    for chart, phase in [("#profile", 3), ("#shifted", 1)]:
        page.locator(f"{chart} .target").nth(phase).click()
        assert page.input_value("#phase") == str(phase)


def test_the_keyboard_reaches_and_works_every_control(visit, whole, lab, default):
    page, reached = visit(whole), []
    keys = {"phase": ["End", "ArrowLeft"], "example": ["ArrowDown"], "shift": ["ArrowRight"]}
    keys["map"] = ["End", "ArrowUp", "ArrowLeft"]
    while "kv-head" not in reached and len(reached) < 40:
        page.keyboard.press("Tab")
        reached.append(page.evaluate("document.activeElement.id"))
        for key in keys.get(reached[-1], []):
            page.keyboard.press(key)
        if reached[-1] == "shift":
            assert_answer(page, default, row_of(lab.cycle, "shift +2", 1, 6), "edited")
    controls = [
        "model",
        "phase",
        "example",
        "miss",
        "run",
        "shift",
        "order",
        "restore",
        "map",
        "kv-head",
    ]
    assert [each for each in reached if each in controls] == controls
    assert {"profile-save", "profile-open", "knockouts-save", "knockouts-open"} < {*reached}
    name = lab.ablate.ranking()[-2]
    assert attributes(page, "#map [aria-selected=true]", "aria-label") == [name]
    assert_answer(page, default, row_of(lab.ablate, name, 1, 5), "edited")
    assert_gates(page, lab.gates, f"{name} keys", f"{name} values")


def test_the_page_fits_a_phone_and_follows_a_change_of_width(visit, whole, lab, default):
    page = visit(whole, width=375)
    knockout(page, "L12H3").click()
    page.fill("#phase", "7")
    assert_answer(page, default, row_of(lab.ablate, "L12H3", 0, 7), "edited")
    edges = "(all) => all.map((each) => each.getBoundingClientRect().right)"
    assert max(page.eval_on_selector_all("svg, select, input, p", edges)) <= 375
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    page.set_viewport_size({"width": 700, "height": 900})
    page.wait_for_selector('#profile > svg[width^="6"]')


def test_overlapping_windows_and_a_query_heads_per_channel_gates(visit):
    model = models.hooked("v4")
    gates = interp.analyse_gates(model, **SMALL, knockouts=False)
    ablation = interp.ablate_heads(
        model, ["L0H1", "L1H3"], **SMALL, unit="query", mode="zero", metric="logprob"
    )
    page = visit(interp.build_report([gates, ablation]))
    knockout(page, "L1H3").click()
    page.fill("#phase", "1")
    start = int(row_of(ablation, "clean", 0, 1).position) - 1
    assert windows(page, ".both")[:2] == [(start - 4, start + 4), (start, start + 8)]
    assert "Query head L1H3 reads KV head L1H0" in page.inner_text("#gates-readout")
    names = [name for name in gates.gates if name.startswith("L1H0")]
    assert_gates(page, gates, *names)
    cells = sum(gates.gates[name].weights.size for name in names)
    assert page.locator(".channels rect").count() == cells
    expected = ablation.to_dict()["knockouts"]["L1H3"]["value"]
    assert np.allclose(plotted(page, "#profile", "edited")[0], expected, atol=1e-3)
    knockout(page, "L0H1").click()
    assert page.inner_text("#gates-readout").endswith("Layer 0 pools nothing, so it has no gates.")
    assert texts(page, ".gate") == []


def test_a_layer_that_reads_anothers_entries_shows_that_layers_gates(visit):
    model = models.hooked("v41")
    gates = interp.analyse_gates(model, **SMALL, knockouts=False)
    page = visit(interp.build_report([gates, interp.ablate_heads(model, "L3", **SMALL)]))
    knockout(page, "L3").click()
    assert "Layer 3 reads the entries of layer 1" in page.inner_text("#gates-readout")
    assert_gates(page, gates, "L1H0 tied")


def test_full_attention_gates_alone_and_a_manifest_without_a_prompt(visit, lab, tmp_path):
    full = interp.measure_phases(interp.wrap(models.lab_network({"memory": "full"})), **FEW)
    bare = shutil.copytree(lab.runs / "a/measure", tmp_path / "bare")
    manifest = json.loads((bare / "manifest.json").read_text())
    for field in ("sample", "geometry", "queries_per_kv"):
        del manifest[field]
    (bare / "manifest.json").write_text(json.dumps(manifest))
    biases = interp.read_gate_biases(progress=False)
    page = visit(interp.build_report([full, bare, biases]))
    assert windows(page) == []
    assert attributes(page, ".cell.key", "data-position") == [str(full.rows.position[0])]
    assert "has no gates" in page.inner_text("#gates-panel")
    assert "interp.ablate_heads(model, heads='all'" in page.inner_text("#map-panel")

    page.select_option("#model", "default")
    row = row_of(lab.measure, "clean", 0, 0)
    assert "holds no prompt" in page.inner_text("#where")
    assert texts(page, "#answers .token") == [f"#{row.predicted:.0f}", f"#{row.gold:.0f}"]
    assert "python -m interp.gates" in page.inner_text("#gates-panel")

    page.select_option("#model", "default (gate biases)")
    page.select_option("#kv-head", "L4H0")
    assert "python -m interp.measure" in page.inner_text("#prompt-panel")
    assert_gates(page, biases, "L4H0 keys", "L4H0 values")


def test_markup_stays_text_and_two_pages_share_a_notebook(visit, lab, default):
    result = interp.load_result(lab.runs / "a/measure")
    token, name = "</script>", '<!--<script>"&amp;{{script}}<img src=x>'
    sample = result.manifest.sample
    sample = sample.model_copy(update={"texts": dict.fromkeys(sample.texts, token)})
    result.manifest = result.manifest.model_copy(update={"model_name": name, "sample": sample})
    reports = interp.build_report(result), interp.build_report(lab.wide)
    page = visit('<link rel="icon" href="data:,">' + "".join(r._repr_html_() for r in reports))
    assert attributes(page, "iframe", "sandbox") == ["allow-scripts allow-downloads"] * 2
    first, second = (frame.content_frame() for frame in page.query_selector_all("iframe"))
    second.fill("#phase", "9")
    assert_answer(second, default, row_of(lab.wide, "clean", 0, 9))
    assert first.inner_text("#phase-value") == "0"
    assert set(texts(first, ".cell text, .token")) == {token}
    assert texts(first, "#model option") == [name]
    assert first.locator("img").count() == 0


def test_the_sample_is_small_for_a_long_prompt_and_names_every_answer(lab, default):
    long = {"length": 2000, "examples": 2}
    sample = interp.measure_phases(default, **long, progress=False).manifest.sample
    prompts = interp.make_prompts(default, **long)
    assert len(sample.model_dump_json()) < 6000
    assert len(sample.prompts) >= 8
    for excerpt, tokens in zip(sample.prompts, prompts.tokens, strict=False):
        assert list(excerpt.tokens) == tokens[excerpt.start :][:16].tolist()
        assert list(excerpt.ending) == tokens[-6:].tolist()
    saved = interp.load_result(lab.runs / "a/ablate")
    assert saved.manifest == lab.ablate.manifest
    for token in {*saved.rows.predicted, *saved.rows.gold}:
        assert saved.manifest.sample.texts[token] == default.to_string([token])


def test_a_model_may_have_more_logits_than_words():
    model = interp.wrap(models.lab_network(), [".", *(f"w{i}" for i in range(1, 31))])
    item = {"document": "w1 w2 w3 w4 . . . .", "question": "w3", "answer": "w4"}
    with model.network.norm.register_forward_hook(lambda *_: 9 * model.W_U[:, 60].expand_as(_[2])):
        result = interp.measure_phases(model, task=[item], keep_prompts=True, progress=False)
    assert result.rows.predicted.min() > 30
    texts = result.manifest.sample.texts
    assert (texts[4], max(texts) <= 30) == (" w4", True)


def test_the_command_names_what_it_skips_and_needs_no_torch(lab, tmp_path):
    runs = shutil.copytree(lab.runs / "b", tmp_path / "runs/b").parent
    next((shutil.copytree(lab.runs / "a/wide", runs / "unfinished") / "rows").iterdir()).unlink()
    other = shutil.copytree(lab.runs / "a/wide", runs / "other") / "manifest.json"
    other.write_text(other.read_text().replace('"measure"', '"theory"'))
    script = """import sys, interp.report
assert interp.report.main(sys.argv[1:]) == 0 and "torch" not in sys.modules"""
    out = tmp_path / "new/page.html"
    arguments = [runs, runs / "b/knockouts", "--out", out, "--json"]
    printed = subprocess.check_output(
        [sys.executable, "-c", script, *arguments], cwd=Path(__file__).parents[2]
    )
    summary = json.loads(printed)
    (model,) = summary["models"]
    assert model["weights"] == lab.circuit.manifest.identity.model["weights"]
    assert [label.split(",")[0] for label in model["results"]] == ["ablate", "gates"]
    skipped = {Path(each["source"]).name: each["reason"] for each in summary["skipped"]}
    assert list(skipped) == ["other", "unfinished"]
    assert "theory" in skipped["other"]
    assert "lacks 2" in skipped["unfinished"]
    assert out.read_text(encoding="utf-8").startswith(interp.build_report(lab.circuit).html)


def test_only_an_earlier_page_is_replaced_and_mistakes_are_one_line(command, lab, tmp_path):
    page, notes, result = tmp_path / "page.html", tmp_path / "notes.html", lab.runs / "a/wide"
    interp.build_report(lab.measure, page)
    assert f"Wrote {page}" in command("report", result, "--out", page).out
    assert page.read_text(encoding="utf-8").startswith(interp.build_report(lab.wide).html)
    notes.write_text("mine")
    for arguments, words in [
        ([result, "--out", notes], "notes.html exists"),
        ([result, "--out", notes / "page.html"], "cannot write"),
        ([result, "--out", tmp_path], "is a folder"),
        ([tmp_path, "--out", page], "found no result"),
        ([tmp_path / "absent", "--out", page], "is not a folder"),
        ([result], "--out"),
    ]:
        failed = command("report", *arguments)
        assert (failed.code, failed.err.count("\n")) == (2, 1)
        assert words in failed.err
    assert notes.read_text() == "mine"
    with pytest.raises(interp.InterpError, match="not int"):
        interp.build_report(3)
