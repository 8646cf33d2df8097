"""An answer and a fact are tokens, found in the whole text."""

import argparse
from pathlib import Path

import numpy as np
import pytest

import interp
from interp.readers.items import Item
from interp.tasks import copies
from interp.tasks.chat import ASSISTANT, END, NO_THOUGHT, START, SYSTEM, USER, v4_chat
from interp.tasks.own import OwnTask
from interp.tasks.suites import build_suite
from interp.tasks.tokenizer import HubTokenizer

CODE = Path(argparse.__file__).read_text()
QUIET = {"progress": False}


@pytest.fixture(scope="module")
def model():
    return interp.load("code-mini")


@pytest.fixture(scope="module")
def v4(v4_tokenizer):
    return HubTokenizer(v4_tokenizer)


@pytest.fixture(scope="module")
def cuts(model):
    """Real code, cut at tokens, and the model's own next token."""
    tokens = model.to_tokens(CODE[20_000:40_000])[0]
    texts = [model.to_string(tokens[at : at + 40]) for at in range(0, 4000, 100)]
    return [(text, model(text, last=1)[0, 0].softmax(0).max(0)) for text in texts]


def test_a_trace_explains_the_models_own_token_for_the_prompt_as_typed(model, cuts):
    for text, (probability, token) in [
        *cuts[:6],
        ("if x:", model("if x:")[0, -1].softmax(0).max(0)),
    ]:
        trace = interp.trace_prompt(model, text, **QUIET)
        summary, typed = trace.to_dict(), trace.manifest.about["as_typed"]
        assert (
            summary["answer"] == summary["phases"][typed]["predicted"] == model.to_string([token])
        )
        assert "".join(summary["phases"][typed]["tokens"]) == text
        assert trace.probability[typed] == pytest.approx(float(probability), abs=1e-4)
        lengths = sorted(len(phase["tokens"]) for phase in summary["phases"])
        assert lengths == [len(summary["phases"][typed]["tokens"]) + k for k in range(4)]


def test_a_blank_answer_is_explained(model):
    assert interp.trace_prompt(model, "x = 1", answer="\n", **QUIET).to_dict()["answer"] == "\n"


def test_a_file_is_scored_on_the_token_that_the_model_would_write(model, cuts):
    sure = [(x, model.to_string([t])) for x, (p, t) in cuts if p > 0.2 and x == x.rstrip()]
    sure = [(text, answer) for text, answer in sure if answer.strip()]
    assert {answer[0] == " " for _, answer in sure} == {False, True}
    task = [{"document": text, "answer": answer.strip()} for text, answer in sure]
    prompts = interp.make_prompts(model, task=task, modulus=2, shift="question")
    assert [model.to_string([x]) for x in prompts.gold[::2]] == [answer for _, answer in sure]


@pytest.mark.parametrize(
    ("fields", "spelt"),
    [
        ({"document": "The keeper is"}, " Okafor"),
        ({"document": "Who is the keeper?"}, " Okafor"),
        ({"document": "The keeper is "}, "Okafor"),
        ({"document": 'The keeper is "'}, "Okafor"),
        ({"document": "keeper:Okafor\nkeeper:"}, "Okafor"),
        ({"document": "keeper= Okafor\nkeeper="}, " Okafor"),
        ({"document": "看守是"}, "Okafor"),
        ({"messages": [{"role": "user", "content": "Who is the keeper"}]}, "Okafor"),
        (
            {
                "messages": [
                    {"role": "user", "content": "?"},
                    {"role": "assistant", "content": "It is"},
                ]
            },
            " Okafor",
        ),
    ],
    ids=str,
)
def test_the_text_says_whether_a_space_comes_first(v4, fields, spelt):
    blank, (answer,), _ = OwnTask((Item(id="x", answer="Okafor", **fields),), v4, 4).candidates(0)
    assert v4.decode(blank + answer) == spelt


@pytest.mark.parametrize("chat", [False, True])
@pytest.mark.parametrize(
    ("before", "fact"),
    [
        ("It is ", "487326"),
        ("List:\n\n", "Okafor"),
        ("It is   ", "42"),
        ("他的名字叫做", "张三"),
        ("(", "x)"),
    ],
)
def test_a_facts_phase_is_that_of_the_token_with_its_first_character(v4, before, fact, chat):
    item = Item(
        id="x", document=f"{before}{fact} and so on.", question="Well?", answer="a", fact=fact
    )
    for each in OwnTask((item,), v4, 4, chat=chat).shifted(0):
        tokens, at = each.query.tokens, each.position
        assert before + fact[0] in v4.decode(tokens[: at + 1])
        assert before + fact[0] not in v4.decode(tokens[:at])


@pytest.mark.parametrize(
    ("order", "text"),
    [
        ("sau", f"{SYSTEM}01{END}{USER}2{ASSISTANT}{NO_THOUGHT}"),
        ("uua", f"{USER}0\n\n1{ASSISTANT}{NO_THOUGHT}2"),
        ("uaa", f"{USER}0{ASSISTANT}{NO_THOUGHT}1{END}2"),
    ],
)
def test_deepseeks_turns_in_any_order(order, text):
    roles = {"s": "system", "u": "user", "a": "assistant"}
    messages = [{"role": roles[x], "content": str(i)} for i, x in enumerate(order)]
    assert v4_chat(messages, marks_system=True) == START + text


def test_the_long_suites_words_stay_whole_after_a_space(v4):
    suite = build_suite(v4, 129_280, {}, task="128k", length=4000)
    for token in (*suite.lexicon.keys, *suite.lexicon.values):
        assert token in v4.encode(f"the key {v4.decode([token])}?", special=False)
    assert not any("Too few" in note for note in suite.describe()["notes"])


def test_a_long_text_has_the_tokens_of_the_whole(model, v4, monkeypatch):
    monkeypatch.setattr(copies, "_PIECE", 50)
    for words in (model.tokenizer, v4):
        assert np.array_equal(copies._encoded(CODE[:9000], words), words.encode(CODE[:9000], False))
