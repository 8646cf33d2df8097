"""Where an item's question and its fact stand, and rows that hold lists."""

import ast
import json
import re

import pandas as pd
import pytest

import interp
from interp.readers.items import Item
from interp.readers.layouts import read_items
from tests.readers.test_rows import through

KINDS = ["memory", "csv", "jsonl", "parquet"]
HAY = "Rain falls on the hills. Wind blows. " * 5
NOTES = f"Who knows why? {HAY}\nThe locker is violet.\n{HAY}".rstrip()


def rest(item, place):
    return item.turns[place.message]["content"][place.offset :].strip()


@pytest.mark.parametrize("before", ["\n", "\n\n", " "], ids=repr)
@pytest.mark.parametrize(
    "asked",
    [
        "Which colour has the locker?",
        "The locker's colour is",
        "Question: Think of the locker. Which colour has it?",
        "Name the locker's colour.",
        "Is it violet or brown?",
        "柜子是什么颜色？",
    ],
)
@pytest.mark.parametrize(
    "closing",
    [
        "",
        "\nAnswer:",
        " Answer:",
        "\n\nKeep it short.\nFinal answer: ",
        "\n\n### Response:\n",
        "\nA: The colour is",
        "\nA) brown\nB) violet\n\nAnswer with a letter.\n**Answer:**",
    ],
)
def test_what_closes_a_prompt_is_not_its_question(before, asked, closing):
    if asked.endswith("is") and closing.startswith(" "):
        closing = "\n" + closing
    item = Item(id="x", document=NOTES + before + asked + closing, answer="violet")
    whole_line = before == " " and not asked.startswith("Question")
    assert rest(item, item.question_at) == (HAY * whole_line + asked + closing).strip()
    assert rest(item, item.fact_at).startswith("violet.\nRain")


@pytest.mark.parametrize(
    ("text", "asked"),
    [
        ("It is violet. Which colour? One word only. Merci.", "Which colour?"),
        ("Read this.\nIt is violet. Rain falls. Which colour? Answer:", "Which colour?"),
        ("It is violet.\nQuestion:\nWhich colour?\nAnswer:", "Question:"),
        ("It is violet.\nWhich colour?\nWhat is your answer?", "Which colour?"),
        ("Q: Two and two?\nA: 4\nIt is violet.\nQ: Its colour?\nA:", "Q: Its"),
        ("Q: Two and two?\nA: 4\nIt is violet.\nIts colour is", "Its colour is"),
        ("Why?\nIt is violet.\nIts colour is", "Its colour is"),
        ("It is violet.\nAnswer:", "Answer:"),
        ("locker: violet\nshed: brown\nlocker:", "locker:"),
        ("locker violet shed brown locker", "locker"),
    ],
)
def test_the_question_follows_the_fact(text, asked):
    item = Item(id="x", document=text, answer="violet")
    assert rest(item, item.question_at) == text[text.rindex(asked) :]
    assert item.fact_at == (0, text.index("violet"))


def test_a_cue_in_the_questions_column_and_a_mention_in_the_question_are_neither():
    item = Item(id="x", document=f"{HAY}\nViolet or brown?", question="Answer:", answer="brown")
    assert (rest(item, item.question_at)[:6], item.fact_at) == ("Violet", None)


@pytest.mark.parametrize(
    ("text", "question", "follows"),
    [
        ("The pass key is 7741. Remember it. 7741 is the pass key.", "The pass key is", ". Rem"),
        ("The pass key is 7741 (I repeat: 7741, 7741).", "What is the pass key?", " (I"),
        ("密码是7741。记住。7741是密码。", "密码是什么？", "。记住"),
        ("cat 7741 . fox 12 dog 7741 owl 3", "dog", " owl"),
        ("cat 7741 dog 7741 owl 3", "dog", " owl"),
        ("cat 7741 dog 7741 owl 3", "cat", " dog"),
        ("7741 opens the shed. 7741 opens the safe.", "What opens the safe?", " opens the safe"),
    ],
)
def test_mentions_that_stand_together_are_one_fact(text, question, follows):
    item = Item(id="x", document=f"{HAY}\n{text}\n{HAY}", question=question, answer="7741")
    assert rest(item, item.fact_at).startswith(f"7741{follows}")


@pytest.mark.parametrize(
    ("answer", "text", "found"),
    [
        ("12", "Not 12,500 or 3.12 or 12.5, but <12.", "12"),
        ("500", "Not 12,500 but <500", "500"),
        ("12", "Of 11,<12,13", "12"),
        ("5270", "It is <5,270.", "5,270"),
        ("1,005,270", "It is <1005270.", "1005270"),
        ("May", "It may be <May.", "May"),
    ],
)
def test_a_mention_is_the_whole_number_or_the_name(answer, text, found):
    item = Item(id="x", document=text.replace("<", ""), question="Which?", answer=answer)
    assert item.value == ((0, text.index("<")), found)


TWICE = f"The shed is violet. {HAY}The locker is violet. {HAY}"
SECOND = TWICE.rindex("violet")
PARTS = ["The shed is violet.", HAY, "The locker is violet."]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "cells",
    [
        {"answer": "violet", "answer_start": SECOND},
        {"answers": {"text": ["violet", "is violet"], "answer_start": [SECOND, SECOND - 3]}},
        {"answers": [{"text": "violet", "answer_start": SECOND}]},
        {"answer": "violet", "evidence": ["The locker is violet."]},
        {"answer": "violet", "needle": "The locker is violet."},
        {"answer": "The locker is violet.*violet"},
        {
            "answer": "violet",
            "context": [{"text": x, "isgold": "locker" in x} for x in PARTS],
        },
    ],
    ids=lambda cells: str(cells)[:50],
)
def test_a_file_that_says_where_its_answer_stands_is_believed(cells, kind, tmp_path):
    (item,) = through(kind, [{"context": TWICE, "question": "Colour?"} | cells], tmp_path).items
    assert item.answer[0] == "violet"
    assert item.document[: item.fact_at.offset].endswith("The locker is ")
    assert item.value == (item.fact_at, "violet")


def test_a_wrong_start_is_refused_until_it_is_corrected_or_left_out():
    row = {"context": "It is violet.", "question": "Colour?", "answer": "violet"}
    with pytest.raises(interp.InterpError, match=r"row 1.*answer_start"):
        read_items([row | {"answer_start": 2}])
    for start in (6, None):
        assert read_items([row | {"answer_start": start}]).items[0].fact_at == (0, 6)


def test_mentions_that_stand_apart_are_refused_and_each_way_out_works(default):
    gap = " ." * 70
    text = f"cat Bob{gap} fox Carl dog Bob{gap}"
    row = {"document": text, "question": "dog", "answer": "Bob"}

    def before_phase(row, **options):
        prompts = interp.make_prompts(default, task=[row], **options)
        return {
            default.to_string(x[at : at + 1]).strip()
            for x, at in zip(
                prompts.tokens, prompts.position + (prompts.tokens < 0).sum(dim=1), strict=True
            )
        }

    for unclear in (row, row | {"fact": "Bob"}):
        with pytest.raises(interp.InterpError, match=r"2 times.*fact.*answer_start.*'question'"):
            interp.measure_phases(default, task=[unclear])
    assert before_phase(row | {"fact": "dog Bob"}) == {"dog"}
    assert before_phase(row | {"answer_start": text.rindex("Bob")}) == {"dog"}
    assert before_phase(row, shift="question") == {"dog"}


def test_items_with_and_without_a_fact_share_no_profile(default):
    found = {"document": "cat Alice dog Bob", "question": "dog", "answer": "Bob"}
    lost = found | {"answer": "Sam"}
    with pytest.raises(interp.InterpError, match=r"item 2.*1 of 2.*a fact.*their own.*'question'"):
        interp.make_prompts(default, task=[found, lost])
    assert len(interp.make_prompts(default, task=[found, lost | {"fact": "dog"}])) == 16
    assert len(interp.make_prompts(default, task=[lost])) == 8
    assert len(interp.make_prompts(default, task=[found, lost], shift="question")) == 16


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("parts", "text"),
    [
        (["It's blue.", "Rain\nfalls."], "It's blue.\n\nRain\nfalls."),
        (["It is blue.", "Rain."], "It is blue.\n\nRain."),
        (
            [{"title": "Key", "text": "Blue."}, {"title": "", "text": "Rain."}],
            "Key\nBlue.\n\nRain.",
        ),
        ([{"type": "text", "text": "Blue."}], "Blue."),
        ({"title": ["Key", "Sky"], "sentences": [["A.", " B."], ["C."]]}, "Key\nA. B.\n\nSky\nC."),
    ],
    ids=range(5),
)
def test_a_document_may_be_a_list_of_parts(parts, text, kind, tmp_path):
    for heading in ("context", "passages"):
        assert (
            through(kind, [{heading: parts, "question": "?"}], tmp_path).items[0].document == text
        )


def test_json_in_a_cell_stays_the_document(tmp_path):
    text = json.dumps(["It is blue.", "Rain."])
    assert through("csv", [{"context": text, "question": "?"}], tmp_path).items[0].document == text


DOCUMENT, PAIRS = "The key is blue. The door is red.", [("Key?", "blue"), ("Door?", "red")]
SPANS = [
    {"question": q, "answers": [{"text": a, "answer_start": DOCUMENT.index(a)}]} for q, a in PAIRS
]
SEVERAL = {
    "SCBench": {"context": DOCUMENT, "multi_turns": [{"input": q, "answer": a} for q, a in PAIRS]},
    "LooGLE": {"input": DOCUMENT, "qa_pairs": str([{"Q": q, "A": a} for q, a in PAIRS])},
    "SQuAD": {"context": DOCUMENT, "qas": SPANS},
    "SQuAD whole": {"data": [{"title": "T", "paragraphs": [{"context": DOCUMENT, "qas": SPANS}]}]},
    "lists": {"context": DOCUMENT, "questions": ["Key?", "Door?"], "answers": ["blue", "red"]},
    "Arrow": {
        "context": DOCUMENT,
        "qas": {"question": ["Key?", "Door?"], "answer": ["blue", "red"]},
    },
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("layout", SEVERAL)
def test_each_question_on_a_document_is_an_item(layout, kind, tmp_path):
    items = through(kind, [SEVERAL[layout] | {"id": name} for name in "ab"], tmp_path).items
    assert [(x.document, x.question, *x.answer) for x in items] == [
        (DOCUMENT, *x) for x in PAIRS * 2
    ]
    assert [x.id for x in items] == ["a", "a.2", "b", "b.2"]


@pytest.mark.parametrize("ours", ["question", "messages"])
def test_a_column_of_questions_may_be_named(ours):
    row = SEVERAL["SCBench"]
    assert read_items([row], {ours: "multi_turns"}) == read_items([row])


@pytest.mark.parametrize(
    "row",
    [
        {"context": DOCUMENT, "turns": [{"ask": q, "answer": a} for q, a in PAIRS]},
        {"context": DOCUMENT, "turns": [{"input": q} for q, _ in PAIRS]},
        {"input": DOCUMENT, "instructions": ["Key?", "Door?"], "outputs": ["blue", "red"]},
        {"story": DOCUMENT.split(". "), "questions": ["Key?", "Door?"]},
        {
            "article": DOCUMENT,
            "questions": ["Key?", "Door?"],
            "options": [["blue", "red"], ["tan", "red"]],
            "answers": ["A", "B"],
        },
    ],
    ids=range(5),
)
def test_following_the_advice_on_columns_reads_every_question(row):
    columns = {}
    for _ in range(3):
        try:
            items = read_items([row], columns).items
        except interp.InterpError as error:
            columns |= ast.literal_eval(re.search(r"columns=(\{.*?\})", str(error))[1])
    assert [(x.document[:15], x.question.split()[0]) for x in items] == [
        (DOCUMENT[:15], question) for question, _ in PAIRS
    ]


def test_records_beside_a_rows_own_question_stay_as_they_are():
    listed = [{"question": "Key?", "answer": "blue"}]
    row = {"context": json.dumps(listed), "input": "Door?", "answers": ["red"], "shots": listed}
    (item,) = read_items([row]).items
    assert (item.document, item.question) == (row["context"], "Door?")


def test_questions_and_answers_must_pair_up():
    with pytest.raises(interp.InterpError, match="row 2: there are 2 questions and 1 under answer"):
        read_items([SEVERAL["lists"], SEVERAL["lists"] | {"answers": ["blue"]}])


@pytest.mark.parametrize(
    ("cell", "answers"),
    [
        ("\nThe chest holds a lamp.\n*lamp", ("lamp", "The chest holds a lamp.")),
        ("lamp*lamp", ("lamp",)),
        ("2*2", ("2*2",)),
        ("width*height", ("width*height",)),
        ("chest holds*lamp", ("chest holds*lamp",)),
    ],
)
def test_only_needlebenchs_star_parts_a_needle_from_its_keyword(cell, answers, tmp_path):
    row = {"prompt": f"{HAY}\nThe chest holds a lamp.\n{HAY}\n\nWhat is in it?", "answer": cell}
    pd.DataFrame([row]).to_csv(tmp_path / "items.csv", index=False)
    (item,) = read_items(tmp_path / "items.csv").items
    assert (item.answer, item.anywhere) == (answers, answers[0] == "lamp")
