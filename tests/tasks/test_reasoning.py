"""Reasoning is told from the answer by each model's own marks, also once a server drops them."""

import json

import pytest
import torch
from tokenizers import AddedToken
from transformers import AutoTokenizer

import interp
from interp.checkpoints.locate import ARTIFACTS
from interp.experiments.audit.job import _outlasts
from interp.readers.items import Item
from interp.tasks.queries import Reply
from interp.tasks.reasoning import marks_of
from interp.tasks.tokenizer import HubTokenizer
from tests.helpers.servers import serving

ITEM = {"document": "The keeper is Okafor.", "question": "Who is it?", "answer": "Okafor"}
THOUGHT = "It is Okafor or Mensah."


def template(reply):
    return (
        "{% for m in messages %}<|turn|>{{ m.role }}{% if m.role == 'user' %} {{ m.content }}"
        f"{{% else %}}{reply}{{% endif %}}<|over|>{{% endfor %}}"
        "{% if add_generation_prompt %}<|turn|>assistant{% endif %}"
    )


# Special tokens, a template, and the form of a reply. No list of models has these marks.
MODELS = {
    "channels": (
        ["<|lane|>", "<|body|>", "<|pause|>"],
        template(
            "{% if m.thinking %}<|lane|>draft<|body|>{{ m.thinking }}<|pause|><|turn|>assistant"
            "{% endif %}<|lane|>public<|body|>{{ m.content }}"
        ),
        "<|lane|>draft<|body|>{}<|pause|><|turn|>assistant<|lane|>public<|body|>{}",
    ),
    "a field": (
        ["<mull>", "<tell>"],
        template(
            "{% if m.reasoning_content %}<mull>\n{{ m.reasoning_content }}\n<tell>\n{% endif %}"
            "{{ m.content }}"
        ),
        "<mull>\n{}\n<tell>\n{}",
    ),
    "parts": (
        ["[IN]", "[OUT]"],
        template(
            "{% if m.content is string %}{{ m.content }}{% else %}[IN]{{ m.content[0].thinking }}"
            "[OUT]{{ m.content[1].text }}{% endif %}"
        ),
        "[IN]{}[OUT]{}",
    ),
    "cut from earlier turns": (
        ["<|aside>", "<aside|>"],
        template(
            "{% for part in m.content.split('<aside|>') %}{{ part.split('<|aside>')[0] }}"
            "{% endfor %}"
        ),
        "<|aside>notes\n{}<aside|>{}",
    ),
    "only in the vocabulary": (
        ["<|BEGIN_REASON|>", "<|END_REASON|>"],
        template("{{ m.content }}"),
        "<|BEGIN_REASON|>{}<|END_REASON|>{}",
    ),
}


def tokenizer_of(name, original=None):
    special, text, _ = MODELS[name]
    original = original or AutoTokenizer.from_pretrained(ARTIFACTS / "code-mini")
    original.add_tokens([AddedToken(x, special=True) for x in ("<|turn|>", "<|over|>", *special)])
    original.chat_template = text
    return original


@pytest.mark.parametrize("name", MODELS)
def test_marks_are_learnt(name):
    marks, form = marks_of(HubTokenizer(tokenizer_of(name))), MODELS[name][2]
    whole = form.format(THOUGHT, "Mensah")

    def answer(text, ending="stop"):
        return marks.answer_of(Reply(text, ending, chat=True)).text

    assert answer(whole) == answer("Mensah") == "Mensah"
    assert answer(whole.partition(" or")[0], "length") == ""
    assert set(marks.special) >= set(MODELS[name][0])


@pytest.mark.parametrize(
    ("said", "answer"),
    [
        *(
            (f"{a}Okafor?{b} Mensah", "Mensah")
            for a, b in [("<think>", "</think>"), ("", "[/THINK]")]
        ),
        ("<seed:think>Okafor?", ""),
        ("analysisOkafor?assistantfinalMensah", "Mensah"),
        ("analysisWe need Okafor", ""),
        ("finalMensah", "Mensah"),
        *((x, x) for x in ("analysis", "analysis of Mensah", "finally Mensah", "final: Mensah")),
    ],
)
def test_the_usual_marks_count_with_any_tokenizer(default, said, answer):
    assert marks_of(default.tokenizer).answer_of(Reply(said, "length", chat=True)).text == answer


@pytest.mark.parametrize("keeps", [True, False])
@pytest.mark.parametrize("name", MODELS)
def test_a_server_that_drops_special_tokens(name, keeps, tmp_path):
    """It may keep them if it is asked to. Reasoning that cannot be told apart is never judged."""
    (words := tokenizer_of(name)).save_pretrained(tmp_path)
    (tmp_path / "items.jsonl").write_text(json.dumps(ITEM))
    ids = words.encode(MODELS[name][2].format(THOUGHT, "Mensah"), add_special_tokens=False)

    def handle(path, headers, body):
        if not body:
            return 200, {}, b'{"data": [{"id": "m", "owned_by": "vllm"}]}'
        skips = json.loads(body).get("skip_special_tokens", True) or not keeps
        choice = {"text": words.decode(ids, skip_special_tokens=skips), "finish_reason": "stop"}
        usage = {"completion_tokens": len(ids) + 1}
        return 200, {}, json.dumps({"choices": [choice], "usage": usage}).encode()

    how = {"tokenizer": tmp_path, "chat": True, "progress": False}
    with serving(handle) as url:
        if keeps or name == "channels":
            rows = interp.audit_documents(url, tmp_path / "items.jsonl", **how).rows
            assert (set(rows.reply), set(rows.correct)) == ({"Mensah"}, {0})
        else:
            with pytest.raises(interp.InterpError, match="drops special tokens"):
                interp.audit_documents(url, tmp_path / "items.jsonl", **how)


def test_an_answer_after_reasoning_comes_after_the_first_tokens():
    words, item = HubTokenizer(tokenizer_of("parts")), Item(id="x", **ITEM)
    reply = marks_of(words).answer_of(Reply(f"[IN]{THOUGHT}[OUT]Okafor", "stop", chat=True))
    assert _outlasts(8, reply, item, None, words)
    assert not _outlasts(80, reply, item, None, words)
    assert not _outlasts(8, Reply("Okafor", "stop", chat=True), item, None, words)


def test_a_local_model_reads_on_past_its_marks(monkeypatch, tmp_path):
    model = interp.load("code-mini", device="cpu")
    words = tokenizer_of("channels", model.tokenizer.original)
    words.add_special_tokens({"extra_special_tokens": [*MODELS["channels"][0], "<|over|>"]})
    said = words.encode(
        MODELS["channels"][2].format(THOUGHT, "Mensah<|over|>x"), add_special_tokens=False
    )

    def continuing(model, tokens, *_):
        yield from ()
        return torch.cat([tokens, torch.tensor([said] * len(tokens))], dim=1)

    monkeypatch.setattr("interp.runner.replies.continuing", continuing)
    monkeypatch.setattr(model, "to_string", words.decode)
    monkeypatch.setattr("interp.runner.local.check_before_use", lambda *_, **__: None)
    (tmp_path / "items.jsonl").write_text(json.dumps(ITEM))
    rows = interp.audit_documents(model, tmp_path / "items.jsonl", chat=True, progress=False).rows
    assert (set(rows.reply), set(rows.correct)) == ({"Mensah"}, {0})
    with pytest.raises(interp.InterpError, match="does not come next"):
        interp.measure_phases(model, task=[ITEM], chat=True)
