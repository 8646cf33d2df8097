"""SmolLM2 in llama.cpp's server, against the same weights in this process."""

import json
import os
import re
import shutil

import numpy as np
import pytest

import interp
from interp.options.shared import ServerOptions
from interp.server.handshake import Handshake
from interp.server.transport import Transport
from interp.server.wire import Form
from tests.helpers.llama_cpp import llama_server, write_gguf

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROGRAM = shutil.which("llama-server")
QUIET, KEY = {"progress": False}, {"key_env": "LLAMA_KEY"}
pytestmark = [
    pytest.mark.slow,
    pytest.mark.hub,
    pytest.mark.skipif(not PROGRAM and not os.environ.get("CI"), reason="needs llama-server"),
]


@pytest.fixture(scope="module")
def model():
    return interp.load(NAME, device="cpu")


@pytest.fixture(scope="module")
def url(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("llama") / "model.gguf"
    write_gguf(model.network, model.tokenizer.original, path)
    with llama_server(PROGRAM, path, NAME, "the-right-key") as url:
        yield url
    path.unlink()


@pytest.fixture(autouse=True)
def _key(monkeypatch):
    monkeypatch.setenv("LLAMA_KEY", "the-right-key")


def test_needle_outcomes_agree(model, url):
    suite = {"examples": 3, "modulus": 4, "records": 6, **QUIET}
    ours, theirs = interp.measure_phases(model, **suite), interp.measure_phases(url, **suite, **KEY)
    assert theirs.to_dict()["phases"] == "absolute"
    assert theirs.rows.predicted.tolist() == ours.rows.predicted.tolist()
    assert theirs.rows.correct.tolist() == ours.rows.correct.tolist()
    listed = theirs.rows.logprob.notna()
    assert listed.sum() > 6
    # llama.cpp keeps its cache in FP16.
    assert np.allclose(theirs.rows.logprob[listed], ours.rows.logprob[listed], atol=0.05)


def test_chat_replies_agree_by_both_routes(model, url, tmp_path):
    item = {"document": "The key is under the blue vase.", "question": "Where is the key?"}
    (path := tmp_path / "items.jsonl").write_text(json.dumps(item | {"answer": "vase"}))
    how = {"chat": True, "modulus": 2, "max_tokens": 12, **QUIET}
    ours = interp.audit_documents(model, path, **how).rows
    assert ours.correct.tolist() == [1, 1]
    for api in (None, "chat"):
        theirs = interp.audit_documents(url, path, api=api, **how, **KEY)
        assert theirs.rows.reply.tolist() == ours.reply.tolist()
        assert theirs.to_dict()["phases"] == "absolute"


def test_filler_probabilities_agree(model, url):
    asked = {"prompt": "BITS = 4\nassert BITS == ", "candidates": ("4", "8"), "families": "B"}
    ours = interp.sweep_filler(model, **asked, modulus=2, **QUIET)
    theirs = interp.sweep_filler(url, **asked, modulus=2, **QUIET, **KEY)
    assert theirs.difference["B"] == pytest.approx(ours.difference["B"], abs=0.02)


def test_it_keeps_the_special_tokens_that_it_is_asked_to(model, url):
    turn = "<|im_start|>user\nHi<|im_end|>\n"
    prompt = model.tokenizer.encode(f"{turn}<|im_start|>assistant\nHello<|im_end|>\n" * 3 + turn)
    form = Form(model=NAME, engine="llamacpp")
    asking = Handshake(Transport(url, ServerOptions(**KEY)))
    for marks in ([], ["<|im_start|>"]):
        form = form.model_copy(update={"neutral": form.neutral_fields(marks)})
        text = asking.send(form, form.body(prompt, 2, logprobs=False)).text
        assert ("<|im_start|>" in text) == bool(marks)


def test_its_refusals_are_explained(url, command, monkeypatch):
    def cause(*flags):
        return command(
            "measure", "--model", url, "--key-env", "LLAMA_KEY", "--examples", 1, *flags
        ).err

    assert "too long for the server" in cause("--length", 600)
    assert "has no model 'other'" in cause("--served-model", "other", "--tokenizer", NAME)
    assert "give the tokenizer of" in cause("--tokenizer", "distilgpt2")
    monkeypatch.setenv("LLAMA_KEY", "the-wrong-key")
    assert "refused the key" in cause()


def test_it_computes_a_haystack_once_for_its_32_questions(model, tmp_path):
    # Which tokens a server computes does not depend on the weights, and a small model is quick.
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "head_dim": 64}
    sizes |= {"num_attention_heads": 1, "num_key_value_heads": 1}
    network = type(model.network)(
        type(model.network.config)(**model.network.config.to_dict() | sizes)
    )
    write_gguf(network.requires_grad_(False), model.tokenizer.original, path := tmp_path / "x.gguf")
    suite = {"length": 2000, "records": 200, "examples": 32, "questions": 32, "modulus": 2}
    with llama_server(PROGRAM, path, NAME, "the-right-key", context=2048, slots=2) as url:
        summary = interp.measure_phases(url, **suite, **QUIET, **KEY).to_dict()
    logged = re.findall(
        r"prompt eval time = .* / +(\d+) tokens", path.with_suffix(".log").read_text()
    )
    computed = summary["prompt_tokens"] - summary["cached_tokens"]
    assert 2 * 2000 <= computed <= sum(map(int, logged)) <= 32 * 2 * 2000 / 10
    assert summary["cache_check"]["prompts"] == 2
