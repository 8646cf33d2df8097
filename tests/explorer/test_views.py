"""The page's address, layout, printing and exports, and its panels beyond knockouts and gates."""

import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.image import imread

import interp
from interp.common.advice import as_flags
from interp.common.units import ACCURACY
from interp.explorer.wording import labels
from tests.helpers import planted
from tests.helpers.pages import (
    FEW,
    assert_answer,
    assert_gates,
    attributes,
    knockout,
    numbers,
    row_of,
    texts,
)

pytestmark = pytest.mark.slow

PROMPT = "cat Alice dog Bob fox Carl owl Emma . . . . . . . . dog"
CONTROLS = "(all) => all.filter((x) => x.checkVisibility()).map((x) => [x.id, x.value])"
TOPS = "(all) => all.map((x) => x.getBoundingClientRect().top + scrollY)"


@pytest.fixture(scope="module")
def trace(default):
    return interp.trace_prompt(default, PROMPT, answer="Bob", progress=False)


def view(page):
    return page.eval_on_selector_all("select, input", CONTROLS), page.inner_text("body")


def saved(page, chart):
    with page.expect_download() as download:
        page.click(f"#{chart}-save")
    return ElementTree.parse(download.value.path()).getroot()


def table(page, chart):
    page.click(f"#{chart}-open")
    page.wait_for_selector(f"#{chart}-numbers table")
    rows = page.locator(f"#{chart}-numbers table").first.locator("tr").all()
    return [row.locator("th, td").all_text_contents() for row in rows]


def test_a_reload_and_a_shared_link_restore_the_view(visit, whole):
    page = visit(whole)
    first = view(page)
    page.select_option("#order", "layer")
    knockout(page, "L12H3").click()
    page.select_option("#example", "1")
    page.fill("#shift", "2")
    page.fill("#phase", "6")
    chosen = view(page)
    assert chosen != first
    page.reload()
    assert view(page) == chosen
    assert view(visit(whole, address="#" + page.url.partition("#")[2])) == chosen


def test_back_takes_the_controls_and_the_panels_along(visit, whole):
    page = visit(whole)
    first = view(page)
    page.select_option("#model", index=1)
    second = view(page)
    page.goto("about:blank")
    page.go_back()
    assert view(page) == second
    page.go_back()
    page.wait_for_function("document.getElementById('model').selectedIndex === 0")
    assert view(page) == first


def test_an_address_of_another_page_is_named_and_not_guessed_at(visit, whole):
    page = visit(whole, address="#model=%3Cb%3Egone&phase=3")
    assert "model “<b>gone”" in page.inner_text("#notice")
    assert (page.input_value("#model"), page.input_value("#phase")) == ("default", "0")
    page.fill("#phase", "1")
    assert page.inner_text("#notice") == ""


def test_a_link_opens_at_the_panel_that_was_last_used(visit, whole):
    page = visit(whole, width=375)
    knockout(page, "L12H3").click()
    linked = visit(whole, width=375, address="#" + page.url.partition("#")[2])
    assert linked.evaluate("scrollY") > 900
    assert abs(linked.locator("#map-panel").bounding_box()["y"]) < 20


def test_a_link_is_made_and_followed_by_keyboard_as_by_mouse(visit, whole, lab):
    page, ranking = visit(whole), lab.ablate.ranking()
    page.press("#to-map", "Enter")
    page.keyboard.press("ArrowDown")
    page.press("#profile", "End")
    assert "panel=profile" in page.url
    assert page.input_value("#phase") == "7"
    page.press("#map", "ArrowLeft")
    linked = visit(whole, address="#" + page.url.partition("#")[2])
    linked.keyboard.press("ArrowDown")
    assert attributes(linked, "#map [aria-selected=true]", "aria-label") == [ranking[1]]
    assert linked.input_value("#phase") == "6"
    linked.keyboard.press("Tab")
    assert linked.evaluate("document.activeElement.closest('section').id") == "map-panel"


def test_a_notebooks_frame_is_tall_enough_for_the_map(visit, whole):
    page = visit('<link rel="icon" href="data:,">' + whole._repr_html_(), width=900)
    frame = page.query_selector("iframe").content_frame()
    assert frame.evaluate("map.getBoundingClientRect().bottom < innerHeight")


def test_a_saved_chart_renders_outside_the_browser(visit, whole, tmp_path):
    if not (os.environ.get("CI") or shutil.which("rsvg-convert")):
        pytest.skip("librsvg is not installed")
    page = visit(whole)
    knockout(page, "L12H3").click()
    ElementTree.ElementTree(saved(page, "profile")).write(tmp_path / "chart.svg")
    subprocess.run(["rsvg-convert", "chart.svg", "-o", "chart.png"], cwd=tmp_path, check=True)
    pixels = (255 * imread(tmp_path / "chart.png")[..., :3]).round().reshape(-1, 3)
    white, blue, orange = (
        (pixels == colour).all(axis=1).mean()
        for colour in ([255, 255, 255], [0, 114, 178], [213, 94, 0])
    )
    assert white > 0.6  # A shape that has lost its style is filled in black.
    assert min(blue, orange) > 0.001


@pytest.mark.parametrize("width", [1200, 800, 375])
def test_nothing_moves_so_a_double_click_selects_one_row(visit, whole, width):
    page, fixed = visit(whole, width), "#map, #phase, #shift, #order, #profile > svg"
    before = page.eval_on_selector_all(fixed, TOPS)
    knockout(page, "L12H2").dblclick()
    assert attributes(page, "#map [aria-selected=true]", "aria-label") == ["L12H2"]
    assert page.eval_on_selector_all(fixed, TOPS) == before
    page.fill("#shift", "0")
    assert page.eval_on_selector_all(fixed, TOPS) == before


def test_a_printed_page_holds_every_phase(visit, lab, trace):
    page = visit(interp.build_report([lab.runs / "a", trace]), width=1400)
    # A printer lays the page out anew, and runs no script for it.
    page.evaluate("window.requestAnimationFrame = () => {}")
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 700, "height": 900})
    edges = "(all) => all.map((each) => each.getBoundingClientRect().right)"
    assert 600 < max(page.eval_on_selector_all("svg, .target, .cell, .change", edges)) <= 700
    assert page.evaluate("map.scrollHeight === map.clientHeight")


def test_the_gates_panel_changes_head_only_when_asked(visit, whole, lab):
    page = visit(whole)
    for ask in (knockout(page, "L12H3").click, lambda: page.select_option("#kv-head", "L4H0")):
        ask()
        head = page.input_value("#kv-head")
        page.press("#map", "ArrowLeft")
        page.fill("#shift", "0")
        page.select_option("#run", index=0)
        assert_gates(page, lab.gates, f"{head} keys", f"{head} values")
    assert head == "L4H0"


def test_it_opens_with_the_weakest_phase_and_holds_a_miss_for_each(visit, default):
    result = interp.measure_phases(default, examples=60, progress=False)
    page, missed = visit(interp.build_report(result)), {*np.flatnonzero(result.accuracy < 1)}
    assert f"weakest at phase 7, a window boundary, with {ACCURACY.amount(result.accuracy[7])}" in (
        page.inner_text("#opening")
    )
    held = attributes(page, "#example option", "value")
    assert len(held) > 4
    assert f"holds {len(held)} of this result's 60 examples" in page.inner_text("#held")
    for phase in range(8):
        page.fill("#phase", str(phase))
        page.click("#miss", force=True)
        row = row_of(result, "clean", int(page.input_value("#example")), phase)
        assert row.correct == (phase not in missed)
        assert_answer(page, default, row)
        assert attributes(page, ".cell.key", "data-position") == [f"{row.position:.0f}"]


def test_numbers_and_verdicts_are_the_commands_own(visit, default):
    """With 16 examples, an accuracy such as 6.25% is a tie in rounding."""
    result = interp.ablate_heads(default, ["L12H3", "L12MLP"], examples=16, progress=False)
    with as_flags():
        page, printed = visit(interp.build_report(result)), str(result)
    assert (result.clean.accuracy * 16 % 4 == 1).any()
    shown = [row[1].split("%")[0] for row in table(page, "profile")[1:]]
    assert shown == [*map(ACCURACY.number, result.clean.accuracy)]
    verdicts = texts(page, "#map-note .verdict")
    assert len(verdicts) == 3
    assert all(verdict in printed for verdict in verdicts)
    changes = {row[0]: row[1:] for row in table(page, "knockouts")[1:]}
    for name, effect in result.to_dict()["knockouts"].items():
        cells = [cell.replace("−", "-").removesuffix(" •") for cell in changes[name]]
        assert cells == [*map(ACCURACY.change, effect["change"], effect["change_ci"])]


def test_results_are_named_by_what_tells_them_apart():
    model, suite = planted.lab_circuit(), planted.SUITE | {"examples": 2, "mode": "zero"}
    changes = [{}, {"heads": "L1H1"}, {"unit": "query"}, {"metric": "logprob"}]
    names = labels([interp.ablate_heads(model, **{"heads": "L1H0"} | suite | x) for x in changes])
    assert len({*names}) == 4
    for name, words in zip(names, ["accuracy", "L1H1", "query heads", "log-prob"], strict=True):
        assert words in name


def test_attribution_and_a_circuit_have_panels(visit, default):
    methods = ("direct", "lens", "stages", "patch")
    results = [interp.attribute_phases(default, method, **FEW) for method in methods]
    circuit = interp.find_circuit(planted.lab_circuit(), phase=2, **planted.SUITE)
    page = visit(interp.build_report([*results, circuit]))
    rows = {row[0]: numbers(" ".join(row[1:])) for row in table(page, "attribution")[1:]}
    assert rows["L12H3"] == pytest.approx(results[0].components["L12H3"], abs=0.0051)
    total = results[0].to_dict()["total"]["value"]
    assert np.sum([*rows.values()], axis=0) == pytest.approx(total, abs=0.1)
    for index, name in [(1, "embedding"), (2, "L12H3"), (3, "writing")]:
        page.select_option("#attribution-run", index=index)
        assert name in attributes(page, "#attribution [data-name]", "data-name")
    page.select_option("#model", index=1)
    assert circuit.nodes
    assert attributes(page, "#circuit [data-name]", "data-name") == [*circuit.nodes, "logits"]
    assert page.locator("#circuit .edge").count() == len(circuit.edges)
    assert circuit.to_dict()["finding"] in page.inner_text("#circuit-note")


def test_a_trace_slides_under_windows_that_hold_still(visit, trace):
    page, keys = visit(interp.build_report(trace)), []
    assert page.locator("section:visible").count() == 1
    page.select_option("#trace-head", "L12H3")
    first = attributes(page, ".entry", "x")[0]
    for dots in range(8):
        page.fill("#dots", str(dots))
        phase = int(page.inner_text("#dots-value").split()[-1])
        keys += map(int, attributes(page, ".cell.key", "data-position"))
        assert (keys[-1] % 8, attributes(page, ".entry", "x")[0]) == (phase, first)
        said = numbers(page.inner_text("#trace-answer"))
        assert said == pytest.approx([100 * trace.probability[phase]], abs=0.051)
        if phase == 0:
            assert texts(page, "#trace-readout .source") == [" Bob"]
            (names, *rows), tokens = table(page, "trace"), trace.sources("L12H3", 0)
            shares = [row[names.index("share via entries")] for row in rows]
            assert numbers(" ".join(shares)) == pytest.approx([*tokens.entry_share], abs=0.0051)
            assert numbers(" ".join(texts(page, ".entry + text"))) == pytest.approx(
                [*100 * tokens.read.dropna()], abs=0.051
            )
    assert np.diff(keys).tolist() == [1] * 7
    assert page.input_value("#trace-head") == "L12H3"


def test_markup_stays_text_in_the_page_and_in_each_export(visit, lab, trace):
    token, name = "</script>\x1b", '<b x="&amp;">\x00'
    result, traced = (
        interp.load_result(lab.runs / "a/ablate"),
        type(trace)(trace.manifest, trace.rows),
    )
    sample = result.manifest.sample
    sample = sample.model_copy(update={"texts": dict.fromkeys(sample.texts, token)})
    result.manifest = result.manifest.model_copy(update={"model_name": name, "sample": sample})
    traced.rows = trace.rows.assign(text=trace.rows.text.where(trace.rows.text == "", token))
    page = visit(interp.build_report([result, traced, lab.gates, lab.cycle]))
    assert set(texts(page, ".cell text")) == {"</script>␛"}
    for chart in ("prompt", "profile", "shifted", "knockouts", "gates", "trace"):
        svg = saved(page, chart)
        tags = {re.sub("{.*}", "", node.tag) for node in svg.iter()}
        assert tags <= {"svg", "g", "rect", "text", "title", "line", "polyline", "circle"}
        words = [*svg.itertext()]
        assert words[0].startswith('<b x="&amp;">')
        assert ("</script>␛" in words) == (chart in ("prompt", "trace"))
    assert "rgb(0, 114, 178)" in {node.get("stroke") for node in saved(page, "profile").iter()}


def test_a_trace_is_saved_as_a_page(command, tmp_path):
    flags = ["--head", "L12H3", "--out", tmp_path / "run", "--figure", tmp_path / "view.html"]
    assert command("trace", PROMPT, "--keep-prompts", *flags).code == 0
    page = interp.build_report(tmp_path / "run").html
    for file in ("view.html", "run/trace.html"):
        assert (tmp_path / file).read_text(encoding="utf-8").startswith(page)
