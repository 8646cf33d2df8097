"""A row gives the prompt that was meant, in each form that benchmarks use, or is refused."""

import datetime
import json

import numpy as np
import openpyxl
import pandas as pd
import pytest

import interp
from interp.readers.layouts import read_items

BASE = {"context": "The key is blue.", "question": "Colour?"}
ASKED = "Colour?\nA) red\nB) blue\nC) green"
TEXTS = ["red", "blue", "green"]
FORMS = {
    "letter": {"choices": TEXTS, "answer": "B"},
    "letter in brackets": {"options": TEXTS, "answer": "(b)"},
    "index": {"choices": TEXTS, "answer": 1},
    "text": {"choices": TEXTS, "answer": "Blue"},
    "lettered text": {"options": ["A. red", "B. blue", "C. green"], "answer": "B. blue"},
    "array": {"choices": np.array(TEXTS), "answer_index": 1},
    "mapping": {"options": dict(zip("ABC", TEXTS, strict=True)), "answer": "B"},
    "ARC": {"choices": {"text": TEXTS, "label": ["1", "2", "3"]}, "answerKey": "2"},
    "ARC arrays": {
        "choices": {"text": np.array(TEXTS, object), "label": np.array([*"ABC"], object)},
        "answerKey": "B",
    },
    "records": {
        "choices": [{"label": a, "text": x} for a, x in zip("ABC", TEXTS, strict=True)],
        "answer": "B",
    },
    "TruthfulQA": {"mc1_targets": {"choices": TEXTS, "labels": [0, 1, 0]}},
    "JSON in a cell": {"choices": json.dumps({"text": TEXTS}), "answer": "B"},
    "columns": {**dict(zip("ABC", TEXTS, strict=True)), "answer": "B"},
    "LongBench v2": {
        **{f"choice_{a}": x for a, x in zip("ABC", TEXTS, strict=True)},
        "answer": "B",
    },
}
CHAT = [{"role": "user", "content": "The key is blue. Colour?"}]


def through(kind, rows, folder):
    frame, path = pd.DataFrame(rows), folder / f"items.{kind}"
    if kind == "memory":
        return read_items(rows)
    writers = {"csv": frame.to_csv, "parquet": frame.to_parquet}
    if kind == "jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        writers[kind](path, index=False)
    return read_items(path)


@pytest.mark.parametrize("kind", ["memory", "csv", "jsonl", "parquet"])
@pytest.mark.parametrize("form", FORMS)
def test_choices_read_alike_in_every_form(form, kind, tmp_path):
    (item,) = through(kind, [BASE | FORMS[form]], tmp_path).items
    assert (item.question, item.answer[-1], item.choices) == (ASKED, "B", tuple(TEXTS))
    assert item.fact_at == (0, BASE["context"].index("blue"))


def test_a_file_says_whether_its_indices_start_at_one():
    items = read_items([BASE | {"choices": TEXTS, "answer": answer} for answer in (1, 3)])
    assert [item.answer for item in items.items] == [("A",), ("C",)]
    assert "index from 1" in items.notes[0]


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({"choices": "red, blue", "answer": "B"}, "1 choice"),
        ({"choices": [f"c{i}" for i in range(30)], "answer": "B"}, "30 choice"),
        ({"choices": [["red"], ["blue"]], "answer": "B"}, "a choice is .* should be text"),
        ({"choices": TEXTS, "answer": "D"}, "names none of the choices"),
        ({"choices": ["1", "2", "0"], "answer": "1"}, "texts or their indices"),
        ({"choices": TEXTS, "answer": "B", "question": {"text": "Colour?"}}, "the question is"),
        ({"answer": "blue", "answer_prefix": {"text": "It is"}}, "the answer prefix is"),
        ({"answer": [["blue"]]}, "an answer is"),
        ({"answer": "blue", "context": [{"key": "blue"}]}, "a part of the document is"),
        ({"answer": "blue", "context": [{"role": "user", "content": [{"type": "image"}]}]}, "text"),
    ],
)
def test_what_is_not_understood_is_refused(more, words):
    with pytest.raises(interp.InterpError, match=f"row 1.*{words}"):
        read_items([BASE | more])


@pytest.mark.parametrize("kind", ["memory", "csv", "jsonl", "parquet"])
@pytest.mark.parametrize(
    "cells",
    [
        {"input": CHAT},
        {"input": json.dumps(CHAT)},
        {"messages": CHAT},
        {"conversations": [{"from": "human", "value": CHAT[0]["content"]}]},
    ],
    ids=str,
)
def test_choices_join_a_conversations_question_and_a_prefix_starts_its_reply(cells, kind, tmp_path):
    row = cells | {"choices": TEXTS, "target": "B", "answer_prefix": "It is"}
    (item,) = through(kind, [row], tmp_path).items
    assert item.turns == [
        {"role": "user", "content": f"The key is blue. {ASKED}"},
        {"role": "assistant", "content": "It is"},
    ]


def test_json_that_is_a_document_stays_text():
    document = '[{"name": "key", "colour": "blue"}]'
    item = read_items(
        [BASE | {"context": document, "answers": {"text": ["blue"], "at": [3]}}]
    ).items[0]
    assert (item.document, item.answer) == (document, ("blue",))


@pytest.mark.parametrize("twin", [{"corrupt": "The key is red."}, {"corrupt_question": "Shade?"}])
@pytest.mark.parametrize("asks", [False, True])
def test_the_twin_ends_as_the_prompt_does(twin, asks):
    row = BASE if asks or "corrupt_question" in twin else {"context": BASE["context"]}
    more = {"choices": TEXTS, "answer": "B", "answer_prefix": "Answer:"}
    (item,) = read_items([row | more | twin]).items
    for each in (item, item.corrupted):
        assert each.turns[-1]["content"].endswith("C) green\nAnswer:")
        assert each.turns[-1]["content"].count("A) red") == 1


SHOWN = [
    (datetime.date(2024, 3, 1), "yyyy-mm-dd", "2024-03-01"),
    (datetime.date(2024, 3, 1), "mm-dd-yy", "2024-03-01"),
    (datetime.date(2024, 3, 1), "dd/mm/yyyy", "01/03/2024"),
    (datetime.date(2024, 3, 1), r"[$-409]mmmm\ d\,\ yyyy;@", "March 1, 2024"),
    (datetime.datetime(2024, 3, 1, 14, 5), "yyyy-mm-dd hh:mm", "2024-03-01 14:05"),
    (datetime.time(14, 5), "h:mm AM/PM", "2:05 PM"),
    (0.15, "0%", "15%"),
    (0.0725, "0.0%", "7.3%"),
    (1234.0, "General", "1234"),
    (12345678901234, "General", "12345678901234"),
    (0.1 + 0.2, "General", "0.3"),
    (1234567, "#,##0", "1,234,567"),
    (501, "00000", "00501"),
    (3.5, '"$"#,##0.00_);("$"#,##0.00)', "$3.50"),
    (-3.5, "0.00", "-3.50"),
    (2.6, "0", "3"),
]


def test_a_spreadsheets_cells_read_as_they_are_shown(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["document", "answer", "share"])
    for row, (value, form, _) in enumerate(SHOWN, start=2):
        book.active.append(["Some text.", value, 0.5])
        book.active.cell(row, 2).number_format = form
        book.active.cell(row, 3).number_format = "# ?/?"
    book.save(path := tmp_path / "items.xlsx")
    assert [item.answer[0] for item in read_items(path).items] == [shown for *_, shown in SHOWN]
    with pytest.raises(interp.InterpError, match=r"'share'.*as text"):
        read_items(path, {"answer": "share"})
    for row in range(len(SHOWN)):
        book.active.cell(row + 2, 3, "1/2")
    book.save(path)
    assert read_items(path, {"answer": "share"}).items[0].answer == ("1/2",)


def test_inspects_verdicts_and_two_prompts_at_one_position_are_scored(tmp_path):
    rows = [
        {"example": e, "position": at, "epoch": run, "correct": "CI"[at % 2]}
        for run in (1, 2)
        for e in range(8)
        for at in ([0, 1, 2, 3] if e else [0, 1, 1, 2])
    ]
    pd.DataFrame(rows).to_csv(tmp_path / "log.csv", index=False)
    assert interp.score_file(tmp_path / "log.csv", modulus=2).profiles["all"].gap == 1
    pd.DataFrame([*rows, rows[5]]).to_csv(tmp_path / "log.csv", index=False)
    with pytest.raises(interp.InterpError, match="repeats line"):
        interp.score_file(tmp_path / "log.csv", modulus=2)
