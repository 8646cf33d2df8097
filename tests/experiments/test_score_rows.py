"""Which rows of a table of outcomes count, and for which profile."""

import pandas as pd
import pytest

import interp

RIGHT = [45, 20, 44, 43]
COUNTS = [(f"run-{phase}", phase, right, 50) for phase, right in enumerate(RIGHT)]
HEADINGS = ["label", "position", "correct", "total"]


def scored(rows, headings=HEADINGS, **how):
    return interp.score_file(pd.DataFrame(rows, columns=headings), modulus=4, **how).profiles


@pytest.mark.parametrize("at", [0, 2, 4])
@pytest.mark.parametrize("heading", ["label", "example"])
@pytest.mark.parametrize(
    ("label", "position"),
    [("Total", 6), ("GRAND TOTAL:", ""), ("All needles", 0), ("Gesamt", 6), ("", "")],
)
def test_a_total_is_left_out_wherever_it_stands(at, heading, label, position):
    rows = [*COUNTS[:at], (label, position, sum(RIGHT), 200), *COUNTS[at:]]
    (profile,) = scored(rows, [heading, *HEADINGS[1:]]).values()
    assert (50 * profile.value).tolist() == pytest.approx(RIGHT)


@pytest.mark.parametrize("subtotal", [lambda x: (x, "Subtotal"), lambda x: (f"{x} Total", "")])
def test_each_models_subtotal_is_left_out(subtotal):
    rows = []
    for model in "ab":
        rows += [*((model, *row) for row in COUNTS), (*subtotal(model), 6, sum(RIGHT), 200)]
    rows.append(("Grand Total", "", 12, 2 * sum(RIGHT), 400))
    found = scored(rows, ["model", *HEADINGS])
    assert {name: x.n.tolist() for name, x in found.items()} == {"a": [50] * 4, "b": [50] * 4}


@pytest.mark.parametrize("summary", [("Total", 28, 18), ("Average", 3.5, 2.25)])
def test_a_summary_of_scores_is_left_out(summary):
    rows = [(f"row {at}", at, 0.5 * (at + 1)) for at in range(8)]
    (profile,) = scored([*rows, summary], ["label", "position", "score"]).values()
    assert profile.value.tolist() == [1.5, 2, 2.5, 3]


def test_a_total_that_does_not_add_up_is_refused_until_it_is_renamed():
    with pytest.raises(interp.InterpError, match=r"row 5: .*another label"):
        scored([*COUNTS, ("Total", 6, 100, 150)])
    assert scored([*COUNTS, ("extra", 6, 100, 150)])["all"].n.tolist() == [50, 50, 200, 50]


def test_a_task_that_is_called_total_is_data():
    rows = [(task, *row[1:]) for task in ("total", "copy") for row in COUNTS]
    assert scored(rows, ["example", *HEADINGS[1:]])["all"].n.tolist() == [100] * 4


def judged(heading, models=("a",)):
    return pd.DataFrame(
        {"model": model, heading: way, "doc_id": n, "position": 100 + n, "correct": n < right}
        for model in models
        for way, right in (("strict", 4), ("loose", 12))
        for n in range(16)
    )


@pytest.mark.parametrize("heading", ["filter", "Scorer", "metric"])
@pytest.mark.parametrize("columns", [{}, {"example": "doc_id"}])
def test_each_way_of_judging_has_its_own_profile(heading, columns):
    found = interp.score_file(judged(heading, "ab"), modulus=4, columns=columns).profiles
    means = {name: profile.mean for name, profile in found.items()}
    assert means == {"a, strict": 0.25, "a, loose": 0.75, "b, strict": 0.25, "b, loose": 0.75}


def test_a_single_filter_does_not_rename_the_model():
    rows = judged("filter").query("filter == 'loose'")
    assert list(interp.score_file(rows, modulus=4).profiles) == ["a"]
