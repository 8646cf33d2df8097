"""The model gets one chat template, the same on every day, and a scheme cuts where it should."""

import copy
import json
import re
import time
from dataclasses import replace
from datetime import datetime

import pytest

import interp
from interp import ChunkKV, InterpError
from interp.readers.items import Item
from interp.runner.local import LocalEvaluator
from interp.tasks.own import OwnTask
from interp.tasks.queries import Reply
from interp.tasks.templated import with_turns
from interp.tasks.tokenizer import HubTokenizer
from tests.experiments.test_eviction import tiny
from tests.helpers.servers import Engine, serving

QUIET = {"progress": False}
ASKED = "The shed is old.\nThe locker is violet.\nWhich colour has the locker?"


def template(user, reply, opening=None, head=""):
    return (
        head + "{% for m in messages %}{% if m.role == 'assistant' %}"
        + reply.replace("…", "{{ m.content }}") + "{% else %}"
        + user.replace("…", "{{ m.content }}") + "{% endif %}{% endfor %}"
        + "{% if add_generation_prompt %}" + (opening or reply.split("…")[0]) + "{% endif %}"
    ).replace("\n", "{{ '\\n' }}")  # fmt: skip


TEMPLATES = {
    "DeepSeek": None,
    "ChatML": template(
        "<|im_start|>user\n…<|im_end|>\n",
        "<|im_start|>assistant\n…<|im_end|>\n",
        "<|im_start|>assistant\n<think>\n\n</think>\n\n",
        head="<|im_start|>system\nYou are an assistant to a user.<|im_end|>\n",
    ),
    "headers": template(
        "<|h|>user<|/h|>\n\n…<|eot|>",
        "<|h|>assistant<|/h|>\n\n…<|eot|>",
        head="<|bos|><|h|>system<|/h|>\n\nToday is {{ strftime_now('%d %b %Y') }}.<|eot|>",
    ),
    "turns": template("<turn>user\n…<end>\n", "<turn>model\n…<end>\n", head="<bos>"),
    "INST": template("<s>[INST] … [/INST]", " …</s>", " "),
    "words": template("User: …\n\n", "Assistant: …</s>", "Assistant:"),
    "channels": template(
        "<|start|>user<|message|>…<|end|>",
        "<|start|>assistant<|channel|>final<|message|>…<|end|>",
        "<|start|>assistant",
    ),
}


@pytest.fixture(scope="module")
def with_template(v4_tokenizer):
    def make(name):
        theirs = copy.copy(v4_tokenizer)
        theirs.chat_template = TEMPLATES[name]
        return HubTokenizer(theirs)

    return make


@pytest.mark.parametrize("chat", [False, True])
@pytest.mark.parametrize("prefix", ["", " The colour is"])
@pytest.mark.parametrize("name", TEMPLATES)
def test_a_text_in_the_template_is_sent_as_it_is(with_template, name, prefix, chat):
    words = with_template(name)
    text = words.decode(words.chat([{"role": "user", "content": ASKED}])) + prefix
    item = with_turns(Item(id="x", document=text, answer="violet"), words, chat)
    assert [x["content"].strip() for x in item.turns if x["role"] != "system"] == [
        *filter(None, [ASKED, prefix.strip()])
    ]
    task = OwnTask((item,), words, 4, chat=chat)
    assert words.decode(task.shifter(0).tokens) == text
    head, tail = text.split(ASKED)
    for each in task.shifted(0):
        tokens = each.query.tokens
        sent = words.decode(tokens)
        assert sent.startswith(head.rstrip(" "))
        assert words.decode(tokens[each.position + 1 :]).startswith(" violet")
        assert words.decode(tokens[-each.query.question :]) == "Which colour has the locker?" + tail
        assert re.sub(r"[.\s]", "", sent) == re.sub(r"[.\s]", "", text)


def test_a_template_prints_one_date_in_any_form(v4_tokenizer):
    theirs, form = copy.copy(v4_tokenizer), "%A, %B %-d, %Y | %d %b %y | %Y-%m-%d %H:%M"
    theirs.chat_template = "{% if strftime_now is defined %}{{ strftime_now(FORM) }}{% endif %}"
    theirs.chat_template = theirs.chat_template.replace("FORM", repr(form))
    ids = HubTokenizer(theirs).chat([{"role": "user", "content": "?"}])
    assert theirs.decode(ids) == datetime(2026, 10, 15, 12).strftime(form)


def test_a_templated_conversation_keeps_its_own_system_turn_and_its_columns(with_template):
    words = with_template("ChatML")
    turns = [("user", "It is red."), ("assistant", "Yes."), ("user", "So is mine: red. Now ask.")]
    text = "<|im_end|>\n".join(f"<|im_start|>{role}\n{said}" for role, said in turns)
    asked = "Mine is?<|im_end|>\n<|im_start|>assistant\n"
    item = Item(
        id="x", document=text, question=asked, answer="red", answer_start=text.rindex("red")
    )
    item = with_turns(item, words, chat=False)
    assert [turn["role"] for turn in item.turns] == ["user", "assistant", "user"]
    assert (item.fact_at, item.question_at) == ((2, 12), (2, len(turns[2][1]) + 2))


def test_a_text_that_only_quotes_the_marks_is_plain(with_template):
    item = Item(id="x", document="Write <|im_start|>user\nto open a turn.", question="How?")
    assert with_turns(item, with_template("ChatML"), chat=True) == item


@pytest.mark.parametrize(
    "text", [f"<s>[INST] {ASKED} [/INST]", f"<|im_start|>user\n{ASKED}<|im_end|>\n"]
)
def test_a_second_template_is_refused_and_both_ways_out_work(with_template, text):
    words = with_template("ChatML")

    def sent(text, chat):
        item = with_turns(Item(id="x", document=text), words, chat)
        return words.decode(OwnTask((item,), words, 4, chat=chat).shifter(0).tokens)

    with pytest.raises(InterpError, match=r"template.*marks out.*without chat"):
        sent(text, chat=True)
    assert sent(text, chat=False) == text
    assert sent(ASKED, chat=True).count("<|im_start|>user") == 1


@pytest.fixture(scope="module")
def model():
    return tiny()


def items_file(folder, rows):
    (path := folder / "items.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return path


@pytest.mark.parametrize("served", [False, True])
def test_a_template_that_prints_the_date_goes_on_tomorrow(served, tmp_path, monkeypatch):
    model = tiny()
    theirs = model.tokenizer.original = copy.copy(model.tokenizer.original)
    theirs.chat_template = TEMPLATES["headers"]
    theirs.save_pretrained(tmp_path / "words")
    path, engine = items_file(tmp_path, [{"document": ASKED, "answer": "violet"}]), Engine(model)
    how, seen = {"chat": True, "modulus": 2, "max_tokens": 1, "out": tmp_path / "run", **QUIET}, []
    try:
        with serving(engine) as url, monkeypatch.context() as patched:
            how |= {"match": "prefix"} | ({"tokenizer": tmp_path / "words"} if served else {})
            for zone in ("WEST+12", "EAST-12"):  # 24 hours apart
                patched.setenv("TZ", zone)
                time.tzset()
                audit = interp.audit_documents(url if served else model, path, **how)
                seen.append((audit.rows.reply.tolist(), len(engine.requests)))
    finally:
        time.tzset()
    assert seen[0] == seen[1]


RAIN = "It rained all day. " * 4
SCHEME = ChunkKV(4, 4, keep=3)


@pytest.mark.parametrize("cut", ["prompt", "document", -2])
def test_measure_and_audit_cut_before_a_lone_space(v4_tokenizer, cut, tmp_path):
    model = interp.wrap(tiny(vocab_size=len(v4_tokenizer)).network, v4_tokenizer)
    row = {"document": f"The code is 487326. {RAIN}", "question": "The code is", "answer": "487326"}
    path, seen = items_file(tmp_path, [row]), set()

    class Noting(ChunkKV):
        def score(self, attention, keys, values):
            seen.add(keys.shape[2] + self.window)
            return super().score(attention, keys, values)

    how = {"interventions": Noting(4, 4, keep=3, cut=cut), **QUIET}
    interp.measure_phases(model, task=path, **how)
    interp.audit_documents(model, path, max_tokens=2, **how)
    typed = v4_tokenizer.encode(f"{row['document'].rstrip()}\n\nThe code is")
    assert seen == {len(typed) - {"prompt": 0, "document": 3, -2: 2}[cut]}


def rows(answer="qzx", count=2, tail=RAIN):
    asked = {"question": "It is", "answer": answer}
    return [{"document": f"{i}. {RAIN}It is {answer}. {tail}"} | asked for i in range(count)]


@pytest.mark.parametrize(
    ("items", "scheme", "options", "advice", "mended"),
    [
        (rows(), SCHEME, {"max_tokens": 1}, 'cut="document"', replace(SCHEME, cut="document")),
        (rows(), SCHEME, {"max_tokens": 1, "chat": True}, "cut=", replace(SCHEME, cut="document")),
        (rows("the") + rows(count=1), SCHEME, {}, "2 of 3.*cut=", replace(SCHEME, cut="document")),
        (rows(), replace(SCHEME, keep=99), {}, "keep fewer", SCHEME),
        (rows(tail=""), ChunkKV(4, 16, keep=6), {}, "smaller window", ChunkKV(4, 2, keep=6)),
    ],
    ids=["one token", "chat", "most items", "whole budget", "fact in the window"],
)
def test_a_gate_that_the_scheme_cannot_trip_is_refused(
    model, tmp_path, items, scheme, options, advice, mended
):
    path, how = items_file(tmp_path, items), {"fail_above": 1, "max_tokens": 3, **QUIET} | options
    with pytest.raises(InterpError, match=advice):
        interp.audit_documents(model, path, interventions=scheme, **how)
    assert "touched" in interp.audit_documents(model, path, interventions=mended, **how).rows


@pytest.mark.parametrize(
    ("reply", "cut", "passes"),
    [
        (" the", "prompt", False),
        (" the one", "prompt", False),
        (" It is the", "prompt", True),
        (" the", "document", True),
    ],
)
def test_a_chat_passes_only_if_its_answers_came_after_the_cut(
    model, tmp_path, monkeypatch, reply, cut, passes
):
    said = Reply(reply, "stop", chat=True)
    monkeypatch.setattr(LocalEvaluator, "ask", lambda self, queries, limit: [said] * len(queries))
    how = {"interventions": replace(SCHEME, cut=cut), "chat": True, "fail_above": 0.2, **QUIET}
    audit = interp.audit_documents(model, items_file(tmp_path, rows("the", 40)), **how)
    assert (audit.mean, audit.gap, audit.passed) == (1, 0, passes)
    assert ('cut="document"' in str(audit)) == (not passes)
