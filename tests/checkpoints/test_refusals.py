"""What we cannot open or run is refused with a way that works."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import huggingface_hub
import pytest
from torch.testing import assert_close

import interp
from interp import InterpError
from interp.hooks.adapters import vetting
from tests.helpers.hub import serving_hub
from tests.helpers.models import hf_network, random_tokens

GGUF = b"GGUF\x03\0\0\0"
AS_GGUF = "GGUF format.* safetensors.*llama-server"


@pytest.fixture
def original(tmp_path):
    hf_network("llama").save_pretrained(tmp_path / "original")
    return tmp_path / "original"


@pytest.mark.parametrize("opens", [interp.load, interp.read_gate_biases])
@pytest.mark.parametrize("name", ["q4.gguf", "Q4_K_M/part-1.gguf"])
@pytest.mark.parametrize("has_config", [False, True])
def test_a_folder_or_a_repository_of_ggufs(
    original, tmp_path, monkeypatch, has_config, name, opens
):
    (file := tmp_path / "quantised" / name).parent.mkdir(parents=True)
    file.write_bytes(GGUF)
    if has_config:
        shutil.copy(original / "config.json", tmp_path / "quantised")
    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda *_, **__: [name])
    with serving_hub(monkeypatch, tmp_path / "cache", {"main": tmp_path / "quantised"}):
        for source in (file, tmp_path / "quantised", "some/model"):
            with pytest.raises(InterpError, match=AS_GGUF):
                opens(source)


def test_a_gguf_as_ollama_and_llama_cpp_name_it(tmp_path):
    (blob := tmp_path / "sha256-0123").write_bytes(GGUF)
    for source in (blob, "some/model-GGUF:Q4_K_M", "some/model/q4.gguf"):
        with pytest.raises(InterpError, match=AS_GGUF):
            interp.load(source)


def test_a_gguf_beside_the_original_weights_is_left_alone(original):
    (original / "q4.gguf").write_bytes(GGUF)
    assert interp.load(original).cfg.n_layers == 3


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "next_year"}, "'next_year' model.* URL"),
        ({"model_type": ["llama"]}, "cannot load"),
        ({"hidden_size": "wide"}, "cannot load.*hidden_size"),
        ({"num_attention_heads": 0}, "cannot load"),
    ],
)
def test_a_configuration_that_transformers_cannot_build(original, changes, cause):
    path = original / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    with pytest.raises(InterpError, match=cause):
        interp.load(original)


def test_whatever_an_architecture_breaks_in_its_adapter_is_a_refusal(monkeypatch):
    monkeypatch.setattr(vetting, "configured_spans", lambda *_: min([]))
    with pytest.raises(InterpError, match=r"LlamaForCausalLM cannot be hooked.* URL"):
        interp.wrap(hf_network("llama"))


def test_a_second_thread_is_refused_while_a_pass_runs():
    model, tokens = interp.wrap(hf_network("llama")), random_tokens(1, 9)
    alone, failures = model(tokens), []

    def meanwhile(x, hook):
        failures.append(other.submit(model, tokens).exception())

    with ThreadPoolExecutor(1) as other:
        logits = model.run_with_hooks(tokens, fwd_hooks=[("blocks.1.attn.hook_z", meanwhile)])
        assert ["another thread" in str(failure) for failure in failures] == [True]
        assert_close(logits, alone)
        assert_close(other.submit(model, tokens).result(), alone)
