"""The page follows one phase, and each panel can be read without knowing the code."""

import numpy as np
import pytest

import interp
from interp.experiments.circuit.layout import lay_out
from interp.tasks.codes import CodeSuite
from interp.tasks.options import SuiteOptions
from tests.helpers.pages import FEW, attributes, knockout, numbers, row_of, texts
from tests.helpers.servers import Engine, serving

pytestmark = pytest.mark.slow

PROMPT = "cat Alice dog Bob fox Carl owl Emma" + " ." * 24 + " dog"
BEHIND = """() => {
  const boxes = [...document.querySelectorAll("#circuit .node")].map((x) => x.getBBox());
  const inside = ({ x, y }) =>
    boxes.some((b) => b.x < x && x < b.x + b.width && b.y + 1 < y && y < b.y + b.height - 1);
  return [...document.querySelectorAll("#circuit .edge")].filter((edge) =>
    Array.from({ length: edge.getTotalLength() }, (_, at) => edge.getPointAtLength(at)).some(inside)
  ).length;
}"""


@pytest.fixture(scope="module")
def trace(default):
    return interp.trace_prompt(default, PROMPT, answer="Bob", progress=False)


@pytest.fixture(scope="module")
def circuit(default):
    return interp.find_circuit(default, 3, examples=60, progress=False)


@pytest.fixture(scope="module")
def direct(default):
    return interp.attribute_phases(default, **FEW)


def test_the_largest_at_a_phase_are_parts_and_never_the_sum_of_the_rest(visit, lab, direct):
    page = visit(interp.build_report([lab.measure, direct]))
    assert page.locator("#attribution [data-name^='sum of']").count() == 1
    shares = direct.components
    for phase in range(8):
        page.fill("#phase", str(phase))
        parts = sorted(shares, key=lambda name: -abs(shares[name][phase]))
        listed = page.inner_text("#attribution-readout").split(": ")[1].split(", ")
        assert [each.split(" (")[0] for each in listed] == parts[:3]


def test_a_phase_moves_every_panel_or_the_panel_says_that_it_has_none(
    visit, lab, trace, circuit, direct
):
    page = visit(interp.build_report([lab.measure, lab.wide, direct, circuit, trace]))
    shares = direct.components
    for phase in (4, 3):
        page.fill("#phase", str(phase))
        largest = max(shares, key=lambda name: shares[name][phase])
        said = page.inner_text("#attribution-readout")
        assert f"Largest at phase {phase}: {largest} " in said
        assert page.inner_text("#dots-value").endswith(f"phase {phase}")
        assert ("no circuit for phase 4" in page.inner_text("#circuit-readout")) == (phase == 4)
    page.select_option("#run", index=1)
    page.fill("#phase", "12")
    for readout in ("#attribution-readout", "#trace-phase"):
        assert "no phase 12 mod 16" in page.inner_text(readout)


def test_paths_go_around_boxes_and_end_in_arrowheads(visit, circuit):
    page = visit(interp.build_report(circuit))
    assert max(map(len, circuit._layout.paths)) > 2
    assert page.locator("#circuit .arrow").count() == len(circuit.edges)
    assert page.evaluate(BEHIND) == 0


@pytest.mark.parametrize("seed", range(10))
def test_no_path_of_a_random_circuit_crosses_a_row_at_a_box(seed):
    rng = np.random.default_rng(seed)
    levels = [[f"L{row}H{i}" for i in range(rng.integers(1, 4))] for row in range(4)]
    pairs = [
        (a, b) for i, low in enumerate(levels) for a in low for up in levels[i + 1 :] for b in up
    ]
    edges = [{"from": a, "to": b} for a, b in pairs if rng.random() < 0.5]
    layout = lay_out(levels, edges)
    for edge, path in zip(edges, layout.paths, strict=True):
        for (x, row), (left, other) in (
            (at, box) for at in path[1:-1] for box in layout.parts.values()
        ):
            assert row != other or abs(x - left) > 0.5
        assert abs(path[-1][0] - layout.parts[edge["to"]][0]) < 0.5


def test_a_circuit_without_paths_says_why(visit, default):
    few = interp.find_circuit(default, 3, examples=20, progress=False)
    page = visit(interp.build_report(few))
    assert page.locator("#circuit .edge").count() == 0 < page.locator("#circuit .node").count()
    assert "No path between these parts was detected" in page.inner_text("#circuit-note")


def test_a_trace_marks_the_largest_source_and_keeps_the_fact_and_the_labels_in_view(visit, trace):
    page, heads = visit(interp.build_report(trace), width=375), set()
    strip, names = page.locator("#trace-strip").bounding_box(), trace.to_dict()["heads"]
    for dots in range(8):
        page.fill("#dots", str(dots))
        phase, head = (
            int(page.inner_text("#dots-value").split()[-1]),
            page.input_value("#trace-head"),
        )
        shares = {
            name: trace.sources(name, phase)[["raw_share", "entry_share"]].max(axis=1)
            for name in names
        }
        assert head == max(shares, key=lambda name: shares[name].max())
        assert attributes(page, "#trace-strip .largest", "data-position") == [
            str(shares[head].argmax())
        ]
        labels, mark = (
            page.locator(f"#trace-strip .{x}").bounding_box() for x in ("plate", "cell.key rect")
        )
        assert labels["x"] == pytest.approx(strip["x"], abs=3)
        assert labels["x"] + labels["width"] <= mark["x"] + 2
        assert mark["x"] + mark["width"] <= strip["x"] + strip["width"] + 2
        heads.add(head)
    assert len(heads) > 2
    for head in [*names][:4]:  # Some take most from the final token, far from the fact.
        page.select_option("#trace-head", head)
        key = page.locator("#trace-strip .cell.key rect").bounding_box()
        assert labels["x"] + labels["width"] - 2 <= key["x"] < strip["x"] + strip["width"] - 20
    assert "␣Bob" in texts(page, "#trace-strip .cell text")


def test_a_trace_with_no_key_marks_none(visit, default):
    page = visit(
        interp.build_report(interp.trace_prompt(default, PROMPT, answer="Ian", progress=False))
    )
    assert page.locator(".cell.key").count() == 0 < page.locator(".cell").count()


def test_a_shift_shows_its_error_against_the_limit_and_the_phases_left_out(visit, whole, lab):
    page, fit = visit(whole), lab.cycle.to_dict()["shifts"]["2"]
    page.fill("#shift", "2")
    ticks = dict(
        zip(texts(page, "#shift-fit text"), attributes(page, "#shift-fit text", "x"), strict=True)
    )
    ends = [float(attributes(page, "#shift-fit .curve line", end)[0]) for end in ("x1", "x2")]
    drawn = np.interp(ends, [float(ticks["0"]), float(ticks["100"])], [0, 1])
    assert drawn == pytest.approx(np.clip(fit["error_ci"], 0, 1), abs=1e-3)
    assert "15" in ticks
    columns = [float(x) for x in attributes(page, "#shifted .target", "x")]
    crosses = [float(x) for x in attributes(page, "#shifted .left-out", "x")]
    assert (np.searchsorted(columns, crosses) - 1).tolist() == [1, 7]
    assert "R2" not in page.inner_text("#shift-panel")


def test_on_a_phone_no_attribution_cell_is_blank(visit, direct):
    page = visit(interp.build_report(direct), width=375)
    assert max(values.max() for values in direct.components.values()) > 10
    cells = page.locator("#attribution .heat").count()
    assert page.locator("#attribution .heat + text").count() == cells


def test_a_miss_is_one_of_the_knockout_in_force_and_the_summary_names_its_curve(visit, whole, lab):
    page = visit(whole)
    knockout(page, "L12H3").click()
    page.fill("#phase", "0")
    assert page.get_attribute("#miss", "aria-disabled") == "false"
    page.click("#miss")
    example = int(page.input_value("#example"))
    assert [row_of(lab.ablate, x, example, 0).correct for x in ("clean", "L12H3")] == [1, 0]
    assert page.inner_text("#profile-note").startswith("The clean curve:")


def test_code_is_shown_as_text_and_a_users_own_only_if_asked(visit, tmp_path):
    page = visit(interp.build_report(interp.measure_phases("code-mini", **FEW)))
    shown = texts(page, "#strip .cell text, #answers .token")
    assert len(shown) > 10
    assert not [word for word in shown if word[0] == "#" and word[1:].isdigit()]
    item = {"document": "cat Alice dog Bob" + " ." * 20, "question": "dog", "answer": "Bob"}
    for kept in (False, True):
        report = interp.build_report(
            interp.measure_phases("reference", task=[item], keep_prompts=kept, progress=False)
        )
        assert ("Alice" in texts(visit(report), "#strip .cell text")) == kept
        assert ('" cat"' in report.html) == kept


def test_a_servers_result_has_its_prompts_and_profile(visit, default):
    with serving(Engine(default)) as url:
        served = interp.measure_phases(url, tokenizer="default", **FEW)
    page, row = visit(interp.build_report(served)), row_of(served, "clean", 0, 0)
    assert page.input_value("#model").endswith("(served)")
    assert attributes(page, ".cell.key", "data-position") == [f"{row.position:.0f}"]
    assert texts(page, "#answers .gold") == [default.to_string([int(row.gold)])]


@pytest.mark.hub
def test_eviction_shows_the_chunks_that_are_kept_around_the_fact(visit):
    model = interp.load("HuggingFaceTB/SmolLM2-135M-Instruct")
    scheme = interp.ChunkKV(chunk=10, window=8, keep=6)
    result = interp.measure_phases(
        model, task="codes", interventions=scheme, examples=1, progress=False
    )
    page = visit(interp.build_report(result))
    suite = CodeSuite(model.tokenizer, SuiteOptions(modulus=10), vary_end=False)
    (prompt,) = suite.fixed_texts([0], "evaluation")
    before_cut = prompt.tokens[:, : prompt.tokens.shape[1] - prompt.blank[0]]
    with model.intervene(scheme):
        _, cache = model.run_with_cache(before_cut, names_filter=lambda x: "hook_selection" in x)
    at = int(prompt.position[0])
    page.fill("#phase", str(at % 10))
    chunks = [int(x) // 10 for x in attributes(page, "#strip .kept", "data-start")]
    shown = dict(zip(chunks, attributes(page, "#strip .kept", "data-share"), strict=True))
    for chunk in (at // 10, at // 10 + 1):
        kept = np.mean([chunk in selection[0, -1] for selection in cache.values()])
        assert float(shown[chunk]) == pytest.approx(kept, abs=1e-3)
    assert page.locator("#strip .cell.value").count() == 6


def test_probes_stand_beside_recall(visit):
    probe = interp.attribute_phases("w4s4", "probe", examples=8, progress=False)
    page = visit(interp.build_report(probe))
    recall = numbers(" ".join(texts(page, '#attribution [data-name="recall"] .heat + text')))
    assert recall == pytest.approx(100 * np.array(probe.to_dict()["accuracy"]), abs=0.051)
    assert page.locator("#attribution [data-name]").count() > 2
