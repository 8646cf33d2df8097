"""Hosts as their documentation and their users describe them, played by a scripted server."""

import json
from collections import Counter

import pytest

import interp
from interp.server import handshake, transport
from tests.helpers.servers import serving

ASK = {"tokenizer": "reference", "max_tokens": 16, "progress": False, "shift": "all"}
ITEM = {"document": "cat Alice dog Bob", "question": "dog", "answer": "Bob", "fact": "cat"}


@pytest.fixture(autouse=True)
def _quick_and_keyless(monkeypatch):
    monkeypatch.setattr(transport, "_FIRST_PAUSE", 0.001)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)


def said(content, reason="stop", logprobs=None, **message):
    choice = {"message": {"content": content, **message}, "finish_reason": reason}
    return 200, {}, {"choices": [choice | {"logprobs": logprobs}]}


class Host:
    """Chat only. ``reply(request, shift)`` has a shift of ``None`` during the handshake."""

    def __init__(self, reply, owner=""):
        self.reply, self.owner, self.asked = reply, owner, []

    def __call__(self, path, headers, body):
        if path.endswith("/models"):
            return 200, {}, json.dumps({"data": [{"id": "m", "owned_by": self.owner}]}).encode()
        if not path.endswith("/chat/completions"):
            return 404, {}, b"{}"
        request = json.loads(body) | {"path": path}
        words = request["messages"][0]["content"].split()
        shift = words.index("cat") if {"cat", "Bob"} <= {*words} else None
        self.asked += [request] * (shift is not None)
        status, more, reply = self.reply(request, shift)
        return status, more, json.dumps(reply).encode()


@pytest.fixture
def audit(tmp_path):
    def run(host, items=(ITEM,), **how):
        (tmp_path / "items.json").write_text(json.dumps(items))
        with serving(host) as url:
            return interp.audit_documents(url, tmp_path / "items.json", **ASK | how)

    return run


def thinks_unless(field, value):
    def reply(request, shift):
        return said("Bob") if request.get(field) == value else said("", "length", reasoning="Hm")

    return reply


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("thinking", {"type": "disabled"}),
        ("reasoning_effort", "none"),
        ("reasoning", {"enabled": False}),
    ],
)
def test_thinking_is_turned_off(audit, field, value):
    assert audit(Host(thinks_unless(field, value))).mean == 1


def test_a_host_that_only_reasons_is_stopped_before_any_item_is_sent(audit):
    host = Host(thinks_unless("ponder", False))
    with pytest.raises(interp.InterpError, match=r"only reasoning.*extra_body="):
        audit(host)
    assert host.asked == []
    assert audit(host, extra_body={"ponder": False}).mean == 1


def test_only_what_follows_the_reasoning_is_judged(audit):
    host = Host(lambda _, shift: said(f"Is it Bob?</think> {'Sam' if shift == 3 else 'Bob'}"))
    assert audit(host, match="substring").accuracy.tolist() == [1, 1, 1, 0, 1, 1, 1, 1]


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content", "other"])
def test_an_empty_reply_is_unjudged(audit, field):
    def reply(request, shift):
        empty = shift == 3 and "Alice" in str(request)
        return said(None, **{field: "Bob"}) if empty else said("Bob")

    result = audit(Host(reply), [ITEM, ITEM | {"document": "cat Sam dog Bob"}])
    assert (result.mean, result.to_dict()["unjudged"]) == (1, {"empty": 1})


@pytest.mark.parametrize(
    "fault",
    [
        said("S", "insufficient_system_resource"),
        said("", "aborted"),
        (200, {}, {"error": {"code": 502, "message": "the provider failed"}}),
        (402, {"retry-after": "0"}, {"error": {"message": "credits are in flight"}}),
    ],
)
def test_a_passing_fault_is_retried(audit, fault):
    tries = Counter()

    def reply(_, shift):
        tries[shift] += 1
        return fault if shift == 3 and tries[shift] == 1 else said("Bob")

    assert (audit(Host(reply)).mean, tries[3]) == (1, 2)


def test_moderation_is_not_a_bad_key(audit):
    def reply(request, shift):
        flagged = shift is not None and "Alice" in str(request)
        return (403, {}, {"error": {"message": "Input was flagged"}}) if flagged else said("Bob")

    result = audit(Host(reply), [ITEM, ITEM | {"document": "cat Sam dog Bob"}])
    assert result.to_dict()["unjudged"] == {"refused": 8}


def test_a_refusal_of_temperature_is_said(audit):
    refusal = 400, {}, {"error": {"message": "'temperature' does not support 0"}}
    host = Host(lambda request, _: refusal if "temperature" in request else said("Bob"))
    assert "sampled, not greedy" in str(audit(host))


def test_probabilities_of_only_one_and_zero_are_unknown():
    top = [{"token": "Kate", "logprob": 0.0}, {"token": "Sam", "logprob": -9999}]
    host = Host(lambda *_: said("Kate", logprobs={"content": [top[0] | {"top_logprobs": top}]}))
    with serving(host) as url:
        result = interp.measure_phases(url, tokenizer="reference", examples=1, progress=False)
    assert result.to_dict()["gold_probability"] == [None] * 8
    assert "Kate" in interp.load("reference").to_string(result.rows.gold.tolist())


def test_a_prefill_reaches_deepseek_unclosed(audit, monkeypatch):
    turns = [("user", "cat Alice dog Bob"), ("user", "dog"), ("assistant", "dog")]
    item = {"messages": [{"role": r, "content": c} for r, c in turns], "answer": "Bob"}
    host = Host(lambda *_: said("Bob"))
    with pytest.raises(interp.InterpError, match="may close it"):
        audit(host, [item])
    monkeypatch.setitem(handshake._HOSTS, "127.0.0.1", "deepseek")
    assert "vary between runs" in str(audit(host, [item]))
    sent = {(x["path"], x["messages"][-1]["prefix"]) for x in host.asked}
    assert sent == {("/beta/chat/completions", True)}


def test_each_request_to_vllm_has_its_own_salt_and_is_still_paid_for_once(audit, tmp_path):
    host = Host(lambda *_: said("Bob"), "vllm")
    for _ in range(2):
        audit(host, out=tmp_path / "run")
        next((tmp_path / "run/rows").iterdir()).unlink()
    assert len({request["cache_salt"] for request in host.asked}) == len(host.asked) == 8
