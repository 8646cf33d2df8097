"""A reply counts only if it answers the prompt that was sent."""

import json
import math

import pytest

import interp
from interp.readers.items import Item
from interp.tasks.chat import v4_chat
from interp.tasks.matching import choice_verdict
from interp.tasks.queries import Reply
from tests.helpers.servers import serving

ITEM = {"document": "The keeper is Okafor.", "question": "Who is the keeper?", "answer": "Okafor"}
THINKING = "{% for m in messages %}<｜User｜>{{ m.content }}{% endfor %}<｜Assistant｜><think>\n"
NAN = math.nan


@pytest.fixture(autouse=True)
def _keyless(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)


@pytest.fixture
def audit(v4_tokenizer, tmp_path):
    """``respond(request, count)`` gives the reply's text, its prompt's length and other fields."""

    def count(prompt):
        if isinstance(prompt, list) and isinstance(prompt[0], int):
            return len(prompt)
        return len(v4_tokenizer.encode(prompt if isinstance(prompt, str) else v4_chat(prompt)))

    def run(respond, items=(ITEM,), owner="vllm", template=None, **options):
        def handle(path, headers, body):
            if path.endswith("/models"):
                return 200, {}, json.dumps({"data": [{"id": "m", "owned_by": owner}]}).encode()
            if (found := respond(request := json.loads(body), count)) is None:
                return 400, {}, b"{}"
            text, tokens, more = found
            choice = {"message": {"content": text}} if "messages" in request else {"text": text}
            choice["finish_reason"] = more.pop("ending", "stop")
            reply = {"choices": [choice], "usage": {"prompt_tokens": tokens}, **more}
            return 200, {}, json.dumps(reply).encode()

        v4_tokenizer.save_pretrained(tmp_path / "words")
        if template:
            (tmp_path / "words" / "chat_template.jinja").write_text(template)
        (tmp_path / "items.jsonl").write_text("\n".join(map(json.dumps, items)))
        with serving(handle) as url:
            options |= {"tokenizer": tmp_path / "words", "modulus": 2, "progress": False}
            return interp.audit_documents(url, tmp_path / "items.jsonl", **options)

    return run


def prompt_of(request):
    return request.get("messages") or request["prompt"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *((x, 1) for x in ("A", "a", "(A)", "**A**", "A. Okafor", "A) Okafor, not B", "Okafor")),
        *(
            (x, 1)
            for x in ("The answer is A.", "Answer: A", "I think it is A, surely", "A is right")
        ),
        *(
            (x, 0)
            for x in ("D. A stranger", "A stranger", "It was a stranger", "I pick B", "Mensah")
        ),
        *((x, 0) for x in ("The answer is B. A keeper is needed.", "I do not know")),
        *((x, NAN) for x in ("A or B", "The answer is A or B", "A man did it", "Okafor or Mensah")),
    ],
)
def test_a_letter_counts_only_where_it_names_a_choice(text, expected):
    item = Item(
        id="x", document=".", answer="A", choices=("Okafor", "Mensah", "Lind", "A stranger")
    )
    assert choice_verdict(Reply(text, "stop", chat=True), item) == pytest.approx(
        expected, nan_ok=True
    )


def test_an_article_is_no_letter_where_the_choices_are_only_in_the_question():
    item = Item(id="x", document=".", answer="A")
    found = [choice_verdict(Reply(text, "stop"), item) for text in ("A", "D. A cat", "A cat")]
    assert found == pytest.approx([1, 0, NAN], nan_ok=True)


@pytest.mark.parametrize("api", ["completions", "chat"])
@pytest.mark.slow
def test_reasoning_that_the_template_opens_is_not_judged(audit, api):
    def respond(request, count):
        whole = request["max_tokens"] > 200
        text = "It may be Okafor." + " </think>Mensah" * whole
        return text, count(prompt_of(request)), {"ending": "stop" if whole else "length"}

    how = {"template": THINKING, "chat": True, "api": api}
    assert audit(respond, **how).rows.correct.isna().all()
    assert audit(respond, max_tokens=300, **how).mean == 0


def test_a_teacher_forced_answer_is_refused_after_such_a_template():
    model = interp.load("code-mini")
    model.tokenizer.original.chat_template = THINKING
    with pytest.raises(interp.InterpError, match="does not come next"):
        interp.measure_phases(model, task=[ITEM], chat=True)


def test_text_that_a_server_wraps_in_a_template_goes_as_a_chat(audit):
    def respond(request, count):
        if isinstance(prompt := prompt_of(request), str):
            prompt = [{"role": "user", "content": prompt}]
        return None if isinstance(prompt[0], int) else ("It is Okafor.", count(prompt), {})

    assert audit(respond, owner="other").mean == 1
    with pytest.raises(interp.InterpError, match=r"into a template.*api='chat'"):
        audit(respond, owner="other", api="completions")


@pytest.mark.parametrize("hidden", [0, 5])
@pytest.mark.parametrize("dropped", [2, 20])
def test_a_conversation_that_lost_turns_is_unjudged(audit, hidden, dropped):
    """The server's template may add ``hidden`` tokens to each message."""

    def chat(rounds):
        turns = ["The keeper is Okafor.", "Noted.", *["Gulls circle over it."] * 2 * rounds, "Who?"]
        roles = ("user", "assistant")
        messages = [{"role": roles[i % 2], "content": x} for i, x in enumerate(turns)]
        return {"messages": messages, "answer": "Okafor"}

    def respond(request, count):
        turns = request["messages"][dropped if len(request["messages"]) > 30 else 0 :]
        return "Okafor", count(turns) + hidden * len(turns), {}

    rows = audit(respond, [*map(chat, (1, 2, 9, 20))], api="chat").rows
    assert rows.correct.isna().tolist() == [False] * 6 + [True] * 2


def test_mixed_backends_are_named_and_saved(audit, tmp_path):
    hosts = iter(["HostA", "HostB"] * 99)

    def respond(request, count):
        named = {"provider": next(hosts), "system_fingerprint": "fp1"}
        chunks = [{"type": "text", "text": "Oka"}, {"type": "text", "text": "for"}]
        return chunks, count(prompt_of(request)), named

    result = audit(respond, api="chat", concurrency=1, out=tmp_path / "run")
    assert (result.mean, result.to_dict()["backends"]) == (1, {"HostA, fp1": 1, "HostB, fp1": 1})
    assert "2 providers or backends" in str(interp.load_result(tmp_path / "run"))
    alike = audit(lambda request, count: ("Okafor", count(prompt_of(request)), {"model": "m"}))
    assert "providers" not in str(alike)


@pytest.mark.parametrize(("owner", "salts"), [("vllm", True), ("sglang", True), ("other", False)])
def test_each_request_has_its_own_salt(audit, owner, salts):
    seen = []

    def respond(request, count):
        seen.append(request.get("cache_salt"))
        return "Okafor", count(prompt_of(request)), {}

    audit(respond, owner=owner)
    assert len({*seen} - {None}) == len(seen) * salts


def test_measure_reads_past_a_letter_that_may_be_an_article(v4_tokenizer, tmp_path):
    def handle(path, headers, body):
        if path.endswith("/models"):
            return 200, {}, b'{"data": [{"id": "m"}]}'
        text = " A" if json.loads(body)["max_tokens"] == 1 else " A stranger"
        return 200, {}, json.dumps({"choices": [{"text": text, "finish_reason": "stop"}]}).encode()

    v4_tokenizer.save_pretrained(tmp_path)
    task = [ITEM | {"choices": ["Okafor", "A stranger"], "answer": "A"}]
    with serving(handle) as url:
        assert interp.measure_phases(url, task=task, tokenizer=tmp_path, modulus=2).mean == 0
