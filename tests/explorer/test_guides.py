"""Whole replies, moved gates, remedies and diagnoses, against what was measured."""

from pathlib import Path

import numpy as np
import pytest

import interp
from interp.hooks.engine.arguments import Pass
from tests.experiments.test_eviction import CODES, SCHEME, fixed_prompts, tiny
from tests.helpers import planted
from tests.helpers.pages import attributes, numbers, plotted, texts
from tests.helpers.servers import Engine, serving

pytestmark = pytest.mark.slow

FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_each_prompt_has_its_own_kept_chunks_and_its_whole_reply(visit):
    model = tiny()
    result = interp.measure_phases(model, interventions=SCHEME, **CODES)
    page = visit(interp.build_report(result))
    for example, (tokens, answer, cut) in fixed_prompts(model, SCHEME, CODES).items():
        rows = result.rows[result.rows.example == example]
        page.select_option("#example", str(example))
        page.fill("#phase", str(rows.phase[rows.offset == 0].item()))
        with model.intervene(SCHEME):
            _, cache = model.run_with_cache(tokens[:cut], names_filter=lambda x: "selection" in x)
            how = Pass(blank=len(tokens) - cut)
            said = model.generate(tokens, len(answer), how=how)[0, len(tokens) :]
        assert texts(page, "#answers .gold") == [model.to_string(answer)]
        assert texts(page, "#answers .predicted") == [model.to_string(said).replace("\n", "↵")]
        chunks = [int(x) // 4 for x in attributes(page, "#strip .kept", "data-start")]
        kept = [np.mean([chunk in x[0, -1] for x in cache.values()]) for chunk in chunks]
        shown = [*map(float, attributes(page, "#strip .kept", "data-share"))]
        assert shown == pytest.approx(kept, abs=1e-3) != []


def test_a_reply_keeps_its_spaces_and_a_users_own_is_shown_only_if_asked(visit):
    model = interp.load("code-mini")
    item = {"document": "x = 1\nname is New York City\n", "question": "name is"}
    asked = {"task": [item | {"answer": "New York City"}], "modulus": 4, "progress": False}
    with serving(Engine(model)) as url:
        served = interp.measure_phases(url, tokenizer="code-mini", keep_prompts=True, **asked)
    local = interp.measure_phases(model, keep_prompts=True, **asked)
    for ours, theirs in zip(*(x.manifest.sample.prompts for x in (local, served)), strict=True):
        assert theirs.reply.startswith(ours.reply) or ours.reply.startswith(theirs.reply)
    assert texts(visit(interp.build_report(local)), "#answers .gold") == [" New York City"]
    assert "York" not in interp.build_report(interp.measure_phases(model, **asked)).html


def test_a_shift_draws_a_gate_before_and_after(visit, lab):
    page = visit(interp.build_report(lab.cycle))
    page.fill("#shift", "2")
    before, after = np.reshape(numbers(" ".join(texts(page, "#moved .bar title"))), (2, 8))
    assert before == pytest.approx(lab.gates.gates[page.inner_text("#moved h3")].mean, abs=0.05)
    assert after == pytest.approx(np.roll(before, 2), abs=0.05)
    assert f"slot {after.argmax()}" in page.inner_text("#shift-meaning")


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_every_saved_result_shows_and_explains_itself(visit, version):
    page = visit(interp.build_report(FIXTURES / f"v{version}/results"))
    for model in range(page.locator("#model option").count()):
        page.select_option("#model", index=model)
        for panel in ("attribution", "circuit", "remedies"):
            if page.locator(f"#{panel}-panel .body").is_hidden():
                continue
            for run in range(page.locator(f"#{panel}-run option").count()):
                page.select_option(f"#{panel}-run", index=run, force=True)
                parts = texts(page, f"#{panel}-guide > span, #{panel}-readout")
                assert [len(words) > 30 for words in parts] == [True] * 3
                if "probe" in page.input_value(f"#{panel}-run"):
                    assert "Largest" not in parts[-1]


def test_a_circuit_is_called_one_only_if_it_was_confirmed():
    found = interp.find_circuit(planted.lab_circuit(), phase=2, **planted.SUITE)
    doubted = type(found)(found.manifest, found.rows.copy())
    doubted.rows.loc[doubted.rows.condition == "only", "correct"] = 0
    for result, confirmed in [(found, True), (doubted, False)]:
        assert result.to_dict()["confirmed"] == confirmed
        assert ("The circuit of phase 2" in interp.build_report(result).html) == confirmed


def test_remedies_stand_at_their_cache_and_their_worst_phase(visit):
    each = ["ExtraGrids(2)", "ExtraGrids(4)"]
    result = interp.compare_models("w4s4", each=each, examples=4, progress=False)
    page, rows = visit(interp.build_report(result)), [*result.to_dict()["models"].values()]
    along = np.array(attributes(page, "#costs .interval", "x1"), float)
    sizes = [row["cache_per_token"] for row in rows]
    assert np.corrcoef(along, sizes)[0, 1] == pytest.approx(1)
    for number, row in enumerate(rows):
        cells = texts(page, f"#remedies-rows tr:nth-child({number + 2}) td")
        assert numbers(cells[1]) == pytest.approx([100 * row["worst"]], abs=0.051)
    changes = 100 * np.ravel([row["change_by_phase"] for row in rows[1:]])
    assert numbers(" ".join(texts(page, "#changes .heat + text"))) == pytest.approx(changes)


def test_a_servers_verdict_is_on_the_page(visit):
    result = interp.load_result(FIXTURES / "v4/results/compare-served")
    (agreement,) = result.agreement.values()
    assert agreement.headline in visit(interp.build_report(result)).inner_text("#remedies-readout")


def test_a_diagnosis_opens_on_its_answers_and_leads_to_its_steps(visit):
    found = interp.diagnose_model(planted.lab_circuit(), **planted.SUITE)
    page = visit(interp.build_report(found))
    assert page.locator("section:visible").first.get_attribute("id") == "diagnosis-panel"
    answers = texts(page, "#diagnosis-answers .headline")
    assert len(answers) == 3
    assert all(answer in str(found) for answer in answers)
    assert int(page.input_value("#phase")) in found.weak_phases
    assert len(plotted(page, "#diagnosis", "clean")[0]) == found.manifest.modulus
    page.press("[data-step=layers]", "Enter")
    assert page.evaluate("document.activeElement.id") == "map"
    assert {*attributes(page, "#map [role=option]", "aria-label")} == {*found.parts["layers"].heads}
