"""A user's items, in the layouts and formats that people have."""

import gzip
import json

import pandas as pd
import pytest

import interp
from interp.readers.items import Item
from interp.readers.layouts import read_items


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("a.csv", 'document,question,answer\n"Zoë, 7\nx",Who?,007\n', "utf-8"),
        (
            "a.csv",
            "My items\r\n\r\n Document ;QUESTION;Expected Answer;note\r\n"
            '"Zoë, 7\r\nx";Who?;007;\r\n;;;\r\n',
            "cp1252",
        ),
        ("a.txt", 'answer\tquestion\tcontext\n007\tWho?\t"Zoë, 7\nx"', "utf-16"),
        (
            "a.jsonl",
            '\n{"Document": "Zoë, 7\\nx", "question": "Who?", "answer": ["007"]}\n\n',
            "utf-8-sig",
        ),
        ("a.json", '[\n {"text": "Zoë, 7\\nx",\n "question": "Who?", "answer": "007"}\n]', "utf-8"),
    ],
)
def test_ordinary_files_read_like_clean_ones(tmp_path, name, text, encoding):
    (tmp_path / name).write_bytes(text.encode(encoding))
    expected = Item(id="item 1", document="Zoë, 7\nx", question="Who?", answer=("007",))
    assert read_items(tmp_path / name).items == (expected,)


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        ('{"question": "cat", "answer": "Bob"}\n{"question": "dog"}', [], "line 2: no answer"),
        ('{"question": "cat"}\n\n{"question": ', [], "line 3: not valid JSON"),
        ('{"question": "cat", "anwser": "Bob"}', [], "meant to be 'answer'"),
        ('{"messages": "hello"}', [], "line 1: messages: expected a JSON list"),
        ('{"document": "cat", "question": "dog", "fact": "fox"}', [], "does not stand before"),
        ('{"question": "cat", "answer": "("}', ["--match", "regex"], "no regular expression"),
        ('{"question": "cat"}', ["--match", "exact"], "has none"),
        ('{"id": "q7", "question": "hello"}', [], "q7: 'hello' is not one of"),
        ("document,answer\ncat, dog,Bob\n", [], "line 2: 3 cells under 2 headings"),
        ('document,answer\n"cat,Bob\ndog,Sam\n', [], "line 2: a quote is never closed"),
        ("", [], "is empty"),
    ],
)
def test_bad_files_are_named_by_line(command, tmp_path, text, flags, cause):
    (path := tmp_path / ("items.jsonl" if text.startswith("{") else "items.csv")).write_text(text)
    run = command("audit", path, *flags)
    assert run.code == 2
    assert cause in run.err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("document,question\ncat Bob,cat\n,dog\n", "line 3: the document is missing"),
        ('{"messages": [{"role": "usr", "content": "cat"}]}', "line 1: .*role 'usr'"),
    ],
)
def test_an_item_that_would_lose_its_text_is_named(text, message, tmp_path):
    (tmp_path / "items").write_text(text)
    with pytest.raises(interp.InterpError, match=message):
        interp.audit_documents("reference", tmp_path / "items")


TEXT = "cat Alice dog Bob fox Carl"
BOB = {"document": TEXT, "question": "dog", "answer": ("Bob",)}


def read(tmp_path, text, name="items.csv", encoding="utf-8", **how):
    (tmp_path / name).write_bytes(text.encode(encoding))
    return read_items(tmp_path / name, **how)


def fields(items):
    return [item.model_dump(exclude_defaults=True, exclude={"id"}) for item in items.items]


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "csv.gz", "parquet", "xlsx"])
@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"input": "dog", "context": TEXT, "answers": ["Bob"], "length": 6, "_id": "a1"}, BOB),
        (
            {"index": 0, "input": TEXT, "outputs": ["Bob", "Rob"], "answer_prefix": " dog"},
            {"document": f"{TEXT} dog", "answer": ("Bob", "Rob")},
        ),
        (
            {"context": TEXT, "question": "dog", "answer_prefix": "is", "answer": ["Bob"]},
            BOB | {"question": "dog is"},
        ),
        ({"input": TEXT, "target": "Bob"}, {"document": TEXT, "answer": ("Bob",)}),
    ],
    ids=["LongBench", "RULER", "kvpress", "Inspect"],
)
def test_known_layouts_are_read_in_every_format(tmp_path, record, expected, suffix):
    path, frame = tmp_path / f"items.{suffix}", pd.DataFrame([record])
    if suffix == "jsonl":
        path.write_text(json.dumps(record))
    else:
        write = {"parquet": frame.to_parquet, "xlsx": frame.to_excel}.get(suffix, frame.to_csv)
        write(path, index=False)
    assert fields(read_items(path)) == [expected]


@pytest.mark.parametrize(
    ("header", "ours", "theirs"),
    [("content,question,answer", "document", "content"), ("document,q,answer", "question", "q")],
)
def test_a_column_that_would_be_lost_is_refused_until_it_is_named(tmp_path, header, ours, theirs):
    text = f"{header}\n{TEXT},dog,Bob\n"
    with pytest.raises(interp.InterpError, match=f"columns={{'{ours}': '{theirs}'}}"):
        read(tmp_path, text)
    assert fields(read(tmp_path, text, columns={ours: theirs})) == [BOB]


def test_columns_that_were_not_read_are_named_in_the_result(command, tmp_path):
    read(tmp_path, f"document,question,gold,source\n{TEXT},dog,Bob,web\n")
    run = command("audit", tmp_path / "items.csv", "--column", "answer=gold", "--max-tokens", 1)
    assert "Columns not read: 'source'" in run.out


@pytest.mark.parametrize(
    ("cell", "answers"),
    [
        ('"[""Bob""]"', ("Bob",)),
        ('"[\'Bob\', ""O\'Neil""]"', ("Bob", "O'Neil")),
        ("['Bob' 'Rob']", ("Bob", "Rob")),
        ('"[3.10, 7]"', ("3.10", "7")),
        ("[citation needed]", ("[citation needed]",)),
    ],
)
def test_a_list_in_a_cell_is_a_list(tmp_path, cell, answers):
    assert read(tmp_path, f"question,answers\ndog,{cell}\n").items[0].answer == answers


@pytest.mark.parametrize(
    ("value", "answers"), [("3.10", ("3.10",)), ("NaN", ()), ("1e3", ("1e3",))]
)
def test_a_json_number_stays_as_it_is_written(tmp_path, value, answers):
    assert read(tmp_path, f'{{"question": "x", "answer": {value}}}').items[0].answer == answers


def test_a_document_keeps_its_quotes_and_indentation(tmp_path):
    documents = ['"Stop," said Ann.', '"Go on, said Bob.', 'A 5" nail, said Cy.']
    text = "document\tquestion\n" + "".join(f"{document}\tWho?\n" for document in documents)
    assert [item.document for item in read(tmp_path, text, "a.tsv").items] == documents
    assert read(tmp_path, "document,question\n    x = 1,x?\n").items[0].document == "    x = 1"


def test_an_unclosed_quote_in_the_last_cell_is_named(tmp_path):
    with pytest.raises(interp.InterpError, match="line 2: a quote is never closed"):
        read(tmp_path, 'question,answer\ndog,"Bob\nfox,Carl\nowl,Emma\n')


def test_another_encoding_is_named_and_can_be_given(tmp_path):
    text = (
        "document,question,answer\n这份合同由王伟在北京签署，并于当天生效。,谁签署了合同？,王伟\n"
    )
    with pytest.warns(UserWarning, match="read as gb.*encoding="):
        guessed = read(tmp_path, text, encoding="gb18030")
    assert guessed.items[0].answer == ("王伟",)
    (tmp_path / "a.csv").write_bytes("question,answer\nQui ?,Zoé\n".encode("mac-roman"))
    assert read_items(tmp_path / "a.csv", encoding="mac-roman").items[0].answer == ("Zoé",)
    with pytest.raises(interp.InterpError, match="encoding utf-8"):
        read_items(tmp_path / "a.csv", encoding="utf-8")


def test_a_packed_file_is_limited_by_what_it_holds(tmp_path, monkeypatch):
    monkeypatch.setattr("interp.readers.text.MAX_TABLE_BYTES", 1000)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"question\n" + b"dog\n" * 1000))
    with pytest.raises(interp.InterpError, match="limit of 1,000 bytes"):
        read_items(tmp_path / "a.csv.gz")
