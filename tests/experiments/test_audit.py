"""A user's own items: shifting them, judging replies, and explaining failures."""

import csv
import json
import math
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import interp
from interp.readers.items import Item
from interp.tasks.matching import verdict
from interp.tasks.queries import Reply
from interp.tasks.shifting import Shifter
from interp.tasks.tokenizer import HubTokenizer
from interp.tasks.words import ANIMALS, NAMES
from tests.helpers.servers import Engine, serving

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUIET = {"progress": False}


def lab_items(count, **more):
    """Sixteen records, as the default model was taught them."""
    rng = np.random.default_rng(0)
    for number in range(count):
        keys, values = (rng.choice(words, 16, replace=False).tolist() for words in (ANIMALS, NAMES))
        records = " ".join(f"{key} {value}" for key, value in zip(keys, values, strict=True))
        asked = 3 + number % 8
        document = f"{'. ' * (number % 3)}{records}{' .' * (24 - number % 3)}"
        yield {
            "document": document,
            "question": keys[asked],
            "answer": values[asked],
        } | dict.fromkeys(more, values[asked + 1])


def jsonl(folder, items):
    (path := folder / "items.jsonl").write_text("".join(json.dumps(x) + "\n" for x in items))
    return path


def test_an_audit_finds_the_boundary_and_lists_the_flips(default, tmp_path):
    items = list(lab_items(12))
    result = interp.audit_documents(default, jsonl(tmp_path, items), out=tmp_path / "run", **QUIET)
    summary = result.to_dict()
    assert (summary["worst_phase"] % 8, summary["n"], summary["modulus"]) == (7, [12] * 16, 16)
    assert summary["accuracy"][7] < 0.3 < 0.9 < summary["accuracy"][0]
    assert len(result.flips) >= 9
    for flip in result.flips:
        answer = items[flip["example"]]["answer"]
        said = [reply.split()[0] for reply in flip["replies"]]
        assert flip["right"] == [phase for phase in range(16) if said[phase] == answer]
    assert interp.load_result(tmp_path / "run").to_dict() == summary


def test_an_item_that_is_never_right_is_listed_beside_the_dense_model(default):
    first, second, third = lab_items(3)
    items = [first, second | {"answer": third["answer"], "fact": second["question"]}]
    asked = {"modulus": 2, "max_tokens": 1, **QUIET}
    dense = interp.audit_documents(default, items, **asked)
    assert dense.rows.groupby("example").correct.max().tolist() == [1, 0]
    assert [item["id"] for item in dense.never_right] == ["item 2"]
    assert re.search(r"item 2 +all +- ", str(dense))
    cut_off = dense.rows.assign(correct=dense.rows.correct.where(dense.rows.example == 0))
    assert re.search(r"item 2 +unjudged", str(type(dense)(dense.manifest, cut_off)))

    silenced = [interp.ZeroHead(12, head) for head in range(4)]
    audit = interp.audit_documents(default, items, interventions=silenced, dense=True, **asked)
    assert [item["dense"] for item in audit.never_right] == [dense.rows.correct[:2].mean(), 0]
    assert (audit.flips, audit.loss, audit.verdict) == ([], dense.mean, None)
    with pytest.raises(interp.InterpError, match=r"dense=True .* without them"):
        interp.audit_documents(default, items, dense=True)


def test_items_of_one_template_get_their_period_at_twice_the_stride(tmp_path):
    path = jsonl(tmp_path, [*lab_items(24 * 12)][::24])
    result = interp.audit_documents("w4s4", path, max_tokens=1, **QUIET)
    assert (result.to_dict()["modulus"], result.period) == (8, 4)
    assert "cannot rule out a ripple" in str(result)


def test_a_saved_audit_goes_on_only_at_its_own_modulus(tmp_path):
    path, how = jsonl(tmp_path, lab_items(2)), {"max_tokens": 1, "out": tmp_path / "run", **QUIET}
    first = interp.audit_documents("w4s4", path, modulus=4, **how)
    with pytest.raises(interp.InterpError, match="another run"):
        interp.audit_documents("w4s4", path, **how)
    assert interp.audit_documents("w4s4", path, modulus=4, **how).to_dict() == first.to_dict()


def test_a_server_gives_the_same_audit(default, tmp_path):
    path, how = jsonl(tmp_path, lab_items(2)), {"max_tokens": 2, "modulus": 8, **QUIET}
    with serving(Engine(default)) as url:
        served = interp.audit_documents(url, path, tokenizer="default", **how)
    assert served.flips == interp.audit_documents(default, path, **how).flips != []


@pytest.mark.parametrize(("limit", "code"), [("10", 1), ("0.1", 1), ("0.5%", 1), ("100", 0)])
def test_fail_above_sets_the_exit_code(command, tmp_path, limit, code):
    run = command("audit", jsonl(tmp_path, lab_items(2)), "--fail-above", limit, "--max-tokens", 1)
    assert run.code == code
    assert ("FAILED" in run.out) == bool(code)


def test_one_text_is_audited_and_left_as_a_task(command, tmp_path):
    (item,) = lab_items(1)
    (tmp_path / "notes.txt").write_text(item["document"], encoding="utf-16")
    asked = ["--question", item["question"], "--answer", item["answer"], "--out", tmp_path / "run"]
    audit = json.loads(command("audit", tmp_path / "notes.txt", *asked, "--json").out)
    task = ["--task", tmp_path / "run/task.jsonl", "--modulus", 16]
    measured = json.loads(command("measure", *task, "--json").out)
    assert audit["accuracy"] == measured["accuracy"]
    assert "add --question" in command("audit", tmp_path / "notes.txt").err


def test_without_answers_a_change_of_reply_is_reported_and_stays_text(default, tmp_path):
    def declines_once(ids, reply):
        formula = "=cmd|<script>\x1b[2J\n"
        declined = ids.index(default.tokenizer.encode("cat")[0]) == 5 and len(ids) > 8
        reply["choices"][0] |= {"text": formula if declined else "Sure.", "finish_reason": "stop"}

    path = jsonl(tmp_path, [{"id": "<b>", "question": "cat dog fox owl bear wolf"}])
    with serving(Engine(default, edit=declines_once)) as url:
        result = interp.audit_documents(
            url, path, tokenizer="default", out=tmp_path / "run", max_tokens=1
        )
    assert result.accuracy.sum() == 7
    assert "The reply changes with the phase for 1 of 1" in str(result)
    assert "\x1b" not in str(result)
    assert "<script>" not in result._repr_html_()
    assert "<b>" not in result._repr_html_()
    (shard,) = (tmp_path / "run/rows").glob("*.csv")
    assert not any(cell.startswith("=") for row in csv.reader(shard.open()) for cell in row)
    assert interp.load_result(tmp_path / "run").rows.reply.tolist() == result.rows.reply.tolist()


def test_a_check_that_could_not_judge_has_not_passed(default, tmp_path):
    items = list(lab_items(2))

    def refuses_one(ids, reply):
        if ids[-1:] == default.tokenizer.encode(items[0]["question"]):
            reply["choices"][0]["finish_reason"] = "content_filter"

    how = {"tokenizer": "default", "max_tokens": 1, "fail_above": 1}
    with serving(Engine(default, edit=refuses_one)) as url:
        result = interp.audit_documents(url, jsonl(tmp_path, items), **how)
    assert not result.passed
    assert "only 50% of the replies" in str(result)


@pytest.mark.slow
def test_experiments_with_hooks_explain_a_users_failure(default, tmp_path):
    own = {"task": jsonl(tmp_path, lab_items(8, rival=True)), **QUIET}
    for mode in ("mean", "zero", "resample"):
        change = interp.ablate_heads(default, "L12H3", mode=mode, **own).change["L12H3"]
        assert change.argmin() == 0
        assert change[0] < -0.6
    assert interp.cycle_gates(default, 1, **own).to_dict()["shifts"]["1"]["r2"] > 0.6
    own["examples"] = 2
    for method in ("direct", "stages", "patch", "gradient"):
        assert "items.jsonl" in str(interp.attribute_phases(default, method, **own))
    stages = interp.attribute_phases(default, "stages", **own).to_dict()["heads"]["L12H3"]
    assert np.argmax(stages["key"]) == 0
    patched = interp.attribute_phases(default, "patch", donor="phase", from_phase=0, **own)
    assert patched.change["L12H3"][7] == 1
    assert "L12H3 keys" in interp.analyse_gates(default, knockouts=False, **own).gates


PROSE = st.text(" \n.,-=:'éa1Z", max_size=12)


@pytest.mark.hub
@pytest.mark.parametrize("name", [SMOL, "distilgpt2", "google-t5/t5-small"])
@pytest.mark.parametrize("shift", ["fact", "all", "question"])
@given(before=PROSE, after=PROSE, asked=PROSE, chat=st.booleans())
@pytest.mark.slow
def test_every_shift_is_exact(hub_tokenizer, name, shift, before, after, asked, chat):
    theirs = hub_tokenizer(name)
    item = Item(
        id="x", document=f"{before} the code is{after}", question=f"{asked}What?", fact="code"
    )
    shifted = Shifter(item, 0, HubTokenizer(theirs), chat).at_every_phase(5, shift)
    assert [each.position % 5 for each in shifted] == [0, 1, 2, 3, 4]
    shifted.sort(key=lambda each: each.shift)
    first, (code,) = shifted[0], theirs.encode(" code", add_special_tokens=False)[-1:]
    for k, each in enumerate(shifted):
        query = each.query
        if chat and theirs.chat_template:
            ids = theirs.apply_chat_template(query.messages, add_generation_prompt=True)[
                "input_ids"
            ]
        else:
            ids = theirs.encode(query.text or query.messages[0]["content"])
        assert ids == query.tokens
        assert len(ids) == len(first.query.tokens) + k * (shift != "fact")
        assert ids.index(code) == first.query.tokens.index(code) + k * (shift != "question")
        assert each.position == (len(ids) - 1 if shift == "question" else ids.index(code))
        assert (
            np.delete(ids, each.filler).tolist()
            == np.delete(first.query.tokens, first.filler).tolist()
        )


@pytest.mark.hub
def test_in_a_conversation_only_the_turn_with_the_fact_moves(hub_tokenizer):
    turns = [
        ("system", "Be brief."),
        ("user", "My pin is 4721."),
        ("assistant", "Noted."),
        ("user", "My pin?"),
    ]
    item = Item(id="x", messages=[{"role": r, "content": c} for r, c in turns], answer=4721)
    words = HubTokenizer(hub_tokenizer(SMOL))
    shifted = Shifter(item, 0, words, chat=False).at_every_phase(4, "fact")
    assert len({len(each.query.tokens) for each in shifted}) == 1
    for each in shifted:
        assert [each.query.messages[i]["content"] for i in (0, 2)] == ["Be brief.", "Noted."]
        assert words.decode(each.query.tokens[each.position + 1 :]).strip().startswith("4721")


@pytest.mark.parametrize(
    ("text", "ending", "chat", "match", "expected"),
    [
        (" new  YORK city", "length", False, "prefix", 1),
        ("**New York**", "stop", True, "prefix", 1),
        ("New Yorker", "stop", False, "prefix", 0),
        ("In New York", "length", False, "prefix", 0),
        (" New", "length", False, "prefix", math.nan),
        (" New", "stop", False, "prefix", 0),
        ("", "length", True, "prefix", math.nan),
        ("New York", "refused", True, "prefix", math.nan),
        ("New York", "moved", True, "prefix", math.nan),
        (" New York\nQ:", "length", False, "exact", 1),
        ("New York.", "stop", True, "exact", 0),
        ("It is in New York.", "stop", True, "substring", 1),
        ("Let me think about", "length", True, "substring", math.nan),
        ("Boston and Paris", "length", False, "substring", 0),
        ("Boston and New", "length", False, "substring", math.nan),
        ("in new york!", "stop", True, "regex", 1),
        ("Boston", "stop", True, "regex", 0),
    ],
)
def test_verdicts(text, ending, chat, match, expected):
    found = verdict(Reply(text, ending, chat=chat), ["Gotham", "New York"], match)
    assert found == pytest.approx(expected, nan_ok=True)


def gated(tmp_path, right, items, **how):
    """An audit in which a reply is right if ``right(item, shift)``."""
    model = interp.load("reference", device="cpu")
    cat = model.tokenizer.encode("cat")[0]

    def scripted(ids, reply):
        if cat in ids:
            item = len(ids) - ids.index(cat) - 3
            reply["choices"][0] |= {"text": " Bob" if right(item, ids.index(cat) % 8) else " Sam"}

    asked = {"question": "dog", "answer": "Bob", "fact": "cat"}
    path = jsonl(tmp_path, [{"document": "cat Bob" + " ." * i} | asked for i in range(items)])
    with serving(Engine(model, edit=scripted)) as url:
        how |= {"tokenizer": "reference", "max_tokens": 1, "shift": "all", **QUIET}
        return interp.audit_documents(url, path, **how)


@pytest.mark.parametrize(
    ("right", "items", "how", "expected", "passed"),
    [
        (lambda item, shift: True, 40, {}, "passed", True),
        (lambda item, shift: shift != 3, 10, {}, "failed", False),
        (lambda item, shift: False, 10, {"inconclusive": "pass"}, "failed", False),
        (lambda item, shift: True, 3, {}, "inconclusive", False),
        (lambda item, shift: True, 3, {"inconclusive": "fail"}, "inconclusive", False),
        (lambda item, shift: item or shift, 3, {}, "inconclusive", False),
        (lambda item, shift: item or shift, 3, {"inconclusive": "pass"}, "inconclusive", True),
    ],
)
@pytest.mark.slow
def test_the_gate_goes_by_the_interval(tmp_path, right, items, how, expected, passed):
    result = gated(tmp_path, right, items, fail_above=0.15, **how)
    assert (result.verdict, result.passed, "FAILED" in str(result)) == (
        expected,
        passed,
        not passed,
    )
    assert bool(result.items_needed) == (expected == "inconclusive")


def test_an_audit_of_the_first_items_goes_on_to_more(default, tmp_path):
    path, how = jsonl(tmp_path, lab_items(4)), {"max_tokens": 1, **QUIET}
    interp.audit_documents(default, path, examples=2, out=tmp_path / "run", **how)
    more = interp.audit_documents(default, path, out=tmp_path / "run", **how)
    assert more.to_dict() == interp.audit_documents(default, path, **how).to_dict()


def test_an_answer_of_several_tokens_is_scored_whole(default, tmp_path):
    items = list(lab_items(4))
    wrong = jsonl(tmp_path, [item | {"answer": item["answer"] + " Joe"} for item in items])
    assert interp.measure_phases(default, task=wrong, **QUIET).mean == 0
    assert interp.ablate_heads(default, "L12H3", task=wrong, **QUIET).rows.correct.sum() == 0
    assert "first token" in str(interp.attribute_phases(default, task=wrong, **QUIET))
    said = interp.audit_documents(default, jsonl(tmp_path, items), max_tokens=2, modulus=8, **QUIET)
    replies = said.rows[said.rows.phase == 0].reply
    path = jsonl(
        tmp_path,
        [x | {"answer": y, "fact": x["answer"]} for x, y in zip(items, replies, strict=True)],
    )
    audited = interp.audit_documents(default, path, max_tokens=2, modulus=8, **QUIET)
    measured = interp.measure_phases(default, task=path, **QUIET)
    assert measured.accuracy.tolist() == audited.accuracy.tolist()
    assert 0 < measured.mean < 1
