"""SmolLM2 in llama.cpp's server and in Ollama, against the same weights in this process."""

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
from tests.helpers.llama_cpp import write_gguf
from tests.helpers.programs import llama_server, ollama_server
from tests.helpers.servers import at_phase, rewriting, serving

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
SUITE = {"examples": 4, "modulus": 3, "records": 4}
QUIET, KEY = {"progress": False}, {"key_env": "LLAMA_KEY"}
pytestmark = [pytest.mark.slow, pytest.mark.hub]


def require(program):
    if not shutil.which(program) and not os.environ.get("CI"):
        pytest.skip(f"needs {program}")


@pytest.fixture(scope="module")
def model():
    return interp.load(NAME, device="cpu")


@pytest.fixture(scope="module")
def local(model):
    return interp.measure_phases(model, **SUITE, **QUIET)


@pytest.fixture(scope="module")
def gguf(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("llama") / "model.gguf"
    write_gguf(model.network, model.tokenizer.original, path)
    yield path
    path.unlink()


@pytest.fixture(scope="module")
def url(gguf):
    require("llama-server")
    with llama_server(gguf, NAME, "the-right-key") as url:
        yield url


@pytest.fixture(scope="module")
def ollama(gguf, tmp_path_factory):
    require("ollama")
    bare = f'FROM {gguf}\nTEMPLATE "{{{{ .Prompt }}}}"\nPARAMETER repeat_penalty'
    models = {"bare": f"{bare} 1", "penalised": f"{bare} 2", "usual": f"FROM {gguf}"}
    with ollama_server(home := tmp_path_factory.mktemp("ollama"), models) as url:
        yield url
    shutil.rmtree(home)


def beside(local, url, **options):
    (found,) = interp.compare_models([local, url], **QUIET, **options).agreement.values()
    return found


@pytest.fixture(autouse=True)
def _key(monkeypatch):
    monkeypatch.setenv("LLAMA_KEY", "the-right-key")


def test_needle_outcomes_agree(local, url):
    ours, theirs = local, interp.measure_phases(url, **SUITE, **QUIET, **KEY)
    assert theirs.to_dict()["phases"] == "absolute"
    assert theirs.rows.predicted.tolist() == ours.rows.predicted.tolist()
    assert theirs.rows.correct.tolist() == ours.rows.correct.tolist()
    listed = theirs.rows.logprob.notna()
    assert listed.sum() > 6
    # llama.cpp keeps its cache in FP16.
    assert np.allclose(theirs.rows.logprob[listed], ours.rows.logprob[listed], atol=0.05)
    assert beside(ours, theirs).verdict == "same"


def test_a_fact_that_is_lost_at_one_phase_is_named(model, local, url):
    is_hit, (dot,) = at_phase(model, 1, **SUITE), model.tokenizer.encode(".")

    def lose(request):
        if is_hit(ids := request["prompt"]):
            request["prompt"] = [dot] * (len(ids) - 2) + ids[-2:]

    with serving(rewriting(url, before=lose)) as proxy:
        found = beside(local, proxy, **KEY)
    assert (found.verdict, found.phases) == ("differs", [1])


def test_ollama_answers_as_the_model_until_it_has_a_penalty(local, ollama):
    faithful = interp.compare_models([local, ollama], served_model="bare", **QUIET)
    assert faithful.agreement["bare"].verdict == "same"
    assert not faithful.agreement["bare"].changed.any()
    assert beside(local, ollama, served_model="penalised").verdict == "differs"


def test_ollamas_usual_template_gives_other_tokens(local, ollama):
    few = {"served_model": "usual", "tokenizer": NAME, **SUITE, "examples": 1, **QUIET}
    served = interp.measure_phases(ollama, **few)
    assert served.manifest.environment["engine"] == "ollama"
    assert served.to_dict()["phases"] == "relative"
    assert "Modelfile" in str(served)
    assert beside(local, served).verdict == "unknown"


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
    require("llama-server")
    # Which tokens a server computes does not depend on the weights, and a small model is quick.
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "head_dim": 64}
    sizes |= {"num_attention_heads": 1, "num_key_value_heads": 1}
    network = type(model.network)(
        type(model.network.config)(**model.network.config.to_dict() | sizes)
    )
    write_gguf(network.requires_grad_(False), model.tokenizer.original, path := tmp_path / "x.gguf")
    suite = {"length": 2000, "records": 200, "examples": 32, "questions": 32, "modulus": 2}
    with llama_server(path, NAME, "the-right-key", context=2048, slots=2) as url:
        summary = interp.measure_phases(url, **suite, **QUIET, **KEY).to_dict()
    logged = re.findall(
        r"prompt eval time = .* / +(\d+) tokens", path.with_suffix(".log").read_text()
    )
    computed = summary["prompt_tokens"] - summary["cached_tokens"]
    assert 2 * 2000 <= computed <= sum(map(int, logged)) <= 32 * 2 * 2000 / 10
    assert summary["cache_check"]["prompts"] == 2
