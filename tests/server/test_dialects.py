"""Penalties, mlx-lm's fields, and one rule for a server and a local model."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import interp
from interp.server import transport
from tests.fixtures.make import SERVED
from tests.helpers.servers import Engine, serving

ASK = {"tokenizer": "reference", "examples": 2, "progress": False}
OWN_PENALTY = "with its own repetition penalty"
STANDARD = {"model", "prompt", "temperature", "max_tokens", "logprobs"}
STANDARD |= {"frequency_penalty", "presence_penalty"}


@pytest.fixture(scope="module")
def model():
    return interp.load("reference", device="cpu")


@pytest.fixture(scope="module")
def local(model):
    return interp.measure_phases(model, examples=2, progress=False).rows


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(transport, "_FIRST_PAUSE", 0.001)


def penalising(model, owner, penalty_of, complaint=None):
    """Its penalty is 5 unless ``penalty_of`` a request says otherwise. With a ``complaint``, it
    refuses any field that OpenAI lacks."""

    def handle(path, headers, body):
        if not body:
            return 200, {}, json.dumps({"data": [{"id": "m", "owned_by": owner}]}).encode()
        request = json.loads(body)
        if complaint and set(request) - STANDARD:
            return 422, {}, json.dumps({"detail": complaint}).encode()
        prompt, penalty = request["prompt"], penalty_of(request) or 5
        ids = list(prompt) if isinstance(prompt, list) else model.tokenizer.encode(prompt)
        usage = {"prompt_tokens": len(ids)}
        for _ in range(request["max_tokens"]):
            logits = model(ids, last=1)[0, 0].clone()
            logits[ids] *= torch.where(logits[ids] > 0, 1 / penalty, penalty)
            ids.append(int(logits.argmax()))
        choice = {"text": model.to_string(ids[usage["prompt_tokens"] :]), "finish_reason": "length"}
        return 200, {}, json.dumps({"choices": [choice], "usage": usage}).encode()

    return handle


def field(name):
    return lambda request: request.get(name)


@pytest.mark.parametrize(
    ("owner", "penalty_of", "complaint", "is_neutral"),
    [
        ("vllm", field("repetition_penalty"), None, True),
        ("sglang", field("repetition_penalty"), None, True),
        ("llamacpp", field("repeat_penalty"), None, True),
        ("other", field("repeat_penalty"), None, True),
        (
            "an author",
            lambda request: 1 + request.get("frequency_penalty", 4),
            "Unexpected fields in the request: {'repeat_penalty'}",
            True,
        ),
        ("library", field(None), None, False),
        ("other", field(None), None, False),
        ("other", field(None), "Bad request", False),
    ],
)
def test_the_penalty_is_off_or_the_result_says_so(
    default, owner, penalty_of, complaint, is_neutral
):
    with serving(penalising(default, owner, penalty_of, complaint)) as url:
        result = interp.measure_phases(url, **ASK | {"tokenizer": "default", "examples": 1})
    ours = interp.measure_phases(default, examples=1, progress=False).rows
    assert (result.rows.correct.tolist() == ours.correct.tolist()) == is_neutral
    assert (OWN_PENALTY in str(result)) != is_neutral


@pytest.mark.parametrize("value", [None, 1.3])
def test_a_users_own_penalty_is_said(model, value):
    with serving(Engine(model)) as url:
        result = interp.measure_phases(url, **ASK, extra_body={"repetition_penalty": value})
    assert OWN_PENALTY in str(result)


def test_replies_that_had_no_neutral_penalty_stay_usable_and_are_not_mixed(tmp_path):
    old = Path(__file__).parents[1] / "fixtures/v3/results/served"
    shutil.copy(old / "replies.jsonl", tmp_path)
    with serving(engine := Engine(interp.load(SERVED["tokenizer"], device="cpu"))) as url:
        result = interp.measure_phases(url, out=tmp_path, **SERVED)
        assert (engine.requests, OWN_PENALTY in str(result)) == ([], True)
        assert result.accuracy.tolist() == interp.load_result(old).accuracy.tolist()
        interp.measure_phases(url, out=tmp_path, **SERVED | {"examples": SERVED["examples"] + 1})
        assert {"repetition_penalty" in request for request in engine.requests} == {False}
        assert OWN_PENALTY not in str(interp.measure_phases(url, out=tmp_path / "new", **SERVED))


@pytest.mark.parametrize("release", ["0.28", "0.31", "0.32"])
def test_mlx_lm(model, local, release):
    engine, seen = Engine(model, "text"), set()

    def handle(path, headers, body):
        if not body:
            return 200, {}, b'{"data": [{"id": "lab"}]}'
        request = json.loads(body)
        top = request.get("logprobs" if release == "0.28" else "top_logprobs", 0)
        is_flag = release == "0.28" or isinstance(request.get("logprobs", False), bool)
        if top > 10 or not is_flag or not isinstance(request["prompt"], str):
            return (400, {}, b'{"error": "invalid"}') if release == "0.32" else None
        reply = engine.complete(path, request | {"logprobs": 0})
        logprobs = model(request["prompt"], last=1)[0, 0].log_softmax(0)
        pairs = [(int(i), float(x)) for x, i in zip(*logprobs.topk(top), strict=True)]
        listed = [{"id": i, "token": "Ġx", "logprob": x} for i, x in pairs]
        if release == "0.28":
            reply["choices"][0]["logprobs"] = {"top_logprobs": [pairs] * bool(top)}
            if request["prompt"] in seen:  # It counts only what its cache lacks.
                reply["usage"]["prompt_tokens"] = 1
        elif top:
            reply["choices"][0]["logprobs"] = {"content": [listed[0] | {"top_logprobs": listed}]}
        seen.add(request["prompt"])
        return 200, {}, json.dumps(reply).encode()

    with serving(handle) as url:
        rows = interp.measure_phases(url, **ASK).rows
    assert rows.predicted.tolist() == local.predicted.tolist()
    assert rows.correct.tolist() == local.correct.tolist()
    known = rows.logprob.notna()
    assert known.any()
    assert np.allclose(rows.logprob[known], local.logprob[known], atol=1e-4)


def test_a_server_judges_the_128k_suite_by_the_papers_rule():
    how = {"task": "128k", "length": 600, "examples": 1, "progress": False}
    prompts = interp.make_prompts(
        "reference", **{k: how[k] for k in ("task", "length", "examples")}
    )
    gold = interp.load("reference").to_string([int(prompts.gold[0])]).strip()
    said = {f"\n {gold}": 1, f"{gold}son": 1, gold.upper(): 0, f"**{gold}**": 0, "\n\n": 0}

    def handle(path, headers, body):
        choice = {"text": text, "finish_reason": "length"}
        return 200, {}, json.dumps({"choices": [choice], "data": [{"id": "m"}]}).encode()

    with serving(handle) as url:
        for text, right in said.items():
            assert interp.measure_phases(url, tokenizer="reference", **how).mean == right, text


def test_a_server_that_takes_text_gets_the_floors_very_tokens():
    model, read = interp.load("code-mini", device="cpu"), {}
    how = {
        "tokenizer": "code-mini",
        "examples": 12,
        "modulus": 2,
        "distance": 24,
        "progress": False,
    }
    for dialect in ("vllm", "text"):
        seen = read[dialect] = set()
        engine = Engine(model, dialect, edit=lambda ids, _, seen=seen: seen.add(tuple(ids)))
        with serving(engine) as url:
            interp.measure_phases(url, **how)
    assert len(read["vllm"]) > 2 * 2 * 12
    assert read["vllm"] == read["text"]


def test_a_token_without_its_space_is_another_token():
    def respaced(ids, reply):
        choice = reply["choices"][0]
        choice |= {"text": " " + choice["text"], "logprobs": None}

    model = interp.load("code-mini", device="cpu")
    how = {"tokenizer": "code-mini", "examples": 8, "modulus": 2, "distance": 24, "progress": False}
    for edit, is_right in ((None, True), (respaced, False)):
        with serving(Engine(model, edit=edit)) as url:
            assert (interp.measure_phases(url, **how).mean > 0) == is_right


def test_a_lone_space_before_a_digit_is_left_to_the_server(v4_tokenizer, tmp_path):
    endings = set()

    def handle(path, headers, body):
        prompt = json.loads(body or "{}").get("prompt")
        if isinstance(prompt, list) and "depot" in (text := v4_tokenizer.decode(prompt)):
            endings.add(text[-5:])
        choice = {"text": " 12.", "finish_reason": "length"}
        return 200, {}, json.dumps({"choices": [choice], "data": [{"id": "m"}]}).encode()

    v4_tokenizer.save_pretrained(tmp_path)
    item = {"document": "The depot holds 12 tons.", "question": "It holds", "answer": "12"}
    with serving(handle) as url:
        result = interp.measure_phases(url, task=[item], tokenizer=tmp_path, progress=False)
    assert (result.mean, endings) == (1, {"holds"})
