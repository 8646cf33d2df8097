"""A V4.1 as it is released, against NeMo's and against published vectors."""

import json
import logging
import os
import shutil
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer
from torch.testing import assert_close
from transformers import TokenizersBackend

import interp
from benchmarks.standin import V41, layout_of
from interp.checkpoints.shards import OnDisk
from interp.kernels.quantise import qdq8
from interp.models.deepseek.config import EngramConfig
from interp.models.deepseek.engram import stream_gate
from interp.models.deepseek.ngrams import NgramHash, token_classes
from interp.models.deepseek.v41 import digest_of, give_classes, meta_v41
from interp.tasks.chat import MARKERS, SYSTEM
from interp.tasks.tokenizer import HubTokenizer
from tests.helpers.models import random_tokens
from tests.helpers.official_v41 import TEXT, WORDS, nemo_logits, word_tokenizer, write_v41

CLOSE = {"atol": 1e-4, "rtol": 0}
TOKENS = random_tokens(2, 41)
FEW = {"task": "ids", "examples": 2, "records": 4, "progress": False}


def engram_config(**changes):
    real = {name: V41["text_config"][f"engram_{name}"] for name in EngramConfig.model_fields}
    return EngramConfig(**real | changes)


def released_shell():
    two_layers = {"num_hidden_layers": 2, "engram_layer_ids": [1], "n_routed_experts": 8}
    text = V41["text_config"] | two_layers | {"engram_num_embeddings": [384_006_168]}
    return meta_v41("v41", V41 | {"text_config": text}, torch.device("cpu"), None)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    if find_spec("nemo_automodel") is None and not os.environ.get("CI"):
        pytest.skip("make test installs nemo-automodel")
    folders = {packed: tmp_path_factory.mktemp("v41") for packed in (False, True)}
    return {packed: (folder, write_v41(folder, packed)) for packed, folder in folders.items()}


@pytest.fixture(scope="module")
def model(written):
    return interp.load(written[True][0], device="cpu", weights="streamed")


@pytest.fixture
def copied(written, tmp_path):
    return shutil.copytree(written[True][0], tmp_path / "copy")


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("weights", ["widened", "packed", "streamed"])
def test_it_equals_nemo(written, packed, weights):
    folder, theirs = written[packed]
    ours = interp.load(folder, device="cpu", weights=weights)
    assert ours.cfg.weights == weights
    assert_close(ours(TOKENS), nemo_logits(theirs, TOKENS), **CLOSE)


@pytest.mark.parametrize(
    "change", [{"rope_scaling": None}, {"swiglu_limit": 10}, {"engram_layer_ids": []}], ids=str
)
def test_yarn_the_clamp_and_engram_are_active_in_that_comparison(
    model, copied, change, monkeypatch
):
    (copied / "config.json").write_text(json.dumps(V41 | {"text_config": TEXT | change}))
    if "engram_layer_ids" in change:
        with pytest.raises(interp.InterpError, match=r"no place for.*engram"):
            interp.load(copied, device="cpu")
        monkeypatch.setattr("interp.models.deepseek.assemble.require_used", lambda *_: None)
    assert (interp.load(copied, device="cpu")(TOKENS) - model(TOKENS)).abs().max() > 0.05


def test_its_rounding_equals_nemos(written):
    folder, theirs = written[False]
    ours, tokens = interp.load(folder, device="cpu"), TOKENS[:, :12]
    with ours.intervene(interp.Quantise()):
        assert_close(ours(tokens), nemo_logits(theirs, tokens, rounded=True), **CLOSE)


def test_the_1017_rounding_is_of_the_heads_outputs(model):
    sites = [f"blocks.{layer}.attn.hook_z" for layer in range(7)]
    expected = model.run_with_hooks(TOKENS, fwd_hooks=[(sites, lambda z, hook: qdq8(z, 32))])
    with model.intervene(rounding := interp.Quantise(False, False, outputs=True)):
        assert_close(model(TOKENS), expected, **CLOSE)
    assert (model(TOKENS) - expected).abs().max() > 1e-2
    assert "outputs=True" in rounding.describe()
    assert "outputs=False" in interp.Quantise().describe()


def test_cached_decoding_equals_a_whole_pass(model):
    expected = TOKENS[:, :2]
    for _ in range(9):
        expected = torch.cat([expected, model(expected)[:, -1:].argmax(-1)], dim=1)
    assert torch.equal(model.generate(TOKENS[:, :2], 9), expected)


def test_the_tables_are_read_by_row_and_never_loaded(written, monkeypatch):
    shapes, read = [], OnDisk.read
    monkeypatch.setattr(OnDisk, "read", lambda x, *more: shapes.append(x.shape) or read(x, *more))
    ours = interp.load(written[True][0], device="cpu", weights="widened")
    ours(TOKENS)
    assert shapes
    assert not {210, 400} & {shape[0] for shape in shapes}
    assert not [name for name in ours.network.state_dict() if "engram.embed" in name]


def test_engram_has_its_share_of_the_logit(model):
    result = interp.attribute_phases(model, "direct", **FEW)
    shares = result.components
    assert min(np.abs(shares[name]).max() for name in ("L1 engram", "L4 engram")) > 1e-3
    assert np.abs(shares["remainder"]).max() < 1e-4
    assert "Engram" in str(result)


def test_a_run_resumes_in_another_mode(written, tmp_path):
    folder, options = written[True][0], FEW | {"out": tmp_path, "mode": "zero"}
    first = interp.ablate_heads(folder, "L2H1", weights="streamed", **options)
    again = interp.ablate_heads(folder, "L2H1", weights="widened", **options)
    assert again.manifest.identity == first.manifest.identity


def test_it_loads_without_an_alarm_from_transformers(copied, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("transformers"), "propagate", True)
    with caplog.at_level(logging.WARNING, "transformers"):
        interp.load(copied, device="cpu")
    assert [x.message for x in caplog.records if "model of type" in x.message] == []


def test_without_the_right_tokenizer_it_is_refused(copied, command):
    word_tokenizer([word.replace("A", "e") for word in WORDS]).save_pretrained(copied)
    assert "61 tokens in 61 classes" in command("measure", "--model", copied).err
    for file in copied.glob("tokenizer*"):
        file.unlink()
    outcome = command("measure", "--model", copied, "--task", "ids")
    assert (outcome.code, "has no tokenizer.json" in outcome.err) == (2, True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ({}, "lacks num_hidden_layers"),
        (TEXT | {"engram_num_embeddings": [100, 400]}, "layer 1 needs"),
        (TEXT | {"engram_num_embeddings": [211, 400]}, "engram.embed.weight is F8_E4M3"),
        (TEXT | {"scoring_func": "softmax"}, "scoring_func"),
    ],
    ids=["empty", "small table", "other table", "routing"],
)
def test_a_configuration_that_does_not_fit_is_refused(copied, text, message):
    (copied / "config.json").write_text(json.dumps(V41 | {"text_config": text}))
    with pytest.raises(interp.InterpError, match=message):
        interp.load(copied)


def test_the_release_is_estimated_from_its_configuration_alone(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(V41))
    options = {"task": "ids", "length": 256, "weights": "streamed"}
    assert interp.dry_run(interp.measure_phases, tmp_path, **options).weight_bytes < 12e9


def test_the_layout_has_the_releases_sizes():
    layout = layout_of(V41)
    plain = [x.nbytes for name, x in layout.items() if name.startswith("layers.0.")]
    # The release also has a routing bias for images.
    assert (len(plain) + 1, sum(plain) + 384 * 4) == (2334, 7_389_500_888)
    engram = {name: x.nbytes for name, x in layout.items() if name.startswith("layers.1.engram")}
    assert sum(size for name, size in engram.items() if "embed" not in name) == 157_521_920
    assert sum(size for name, size in engram.items() if "embed" in name) == 264 * 384_006_168


def test_the_classes_of_v4s_tokenizer(v4_tokenizer):
    classes = token_classes(v4_tokenizer)
    known = {671: 237, 270: 237, 20852: 237, 223: 174, 271: 174, 619: 39, 71: 39, 129279: 99091}
    assert {token: int(classes[token]) for token in known} == known
    assert digest_of(classes) == "c60a86322ec17b4142bfef3c57a8d81fb428550cdf487f88a4320cb59fe46481"


@pytest.mark.parametrize("words", [("The", "Ġblue"), ("The", "the"), ("123", "124")], ids=str)
def test_deepseeks_tokenizer_with_two_ids_exchanged_is_refused(v4_tokenizer, words):
    """Only the first pair changes the classes."""
    settings = json.loads(v4_tokenizer.backend_tokenizer.to_str())
    ids, (first, second) = settings["model"]["vocab"], words
    ids[first], ids[second] = ids[second], ids[first]
    changed = TokenizersBackend(tokenizer_object=Tokenizer.from_str(json.dumps(settings)))
    with pytest.raises(interp.InterpError, match="other ids"):
        give_classes("v41", released_shell(), changed)


def test_deepseeks_own_tokenizer_is_taken(v4_tokenizer):
    give_classes("v41", network := released_shell(), v4_tokenizer)
    assert int(network.engrams[1].classes[671]) == 237


def test_the_releases_primes_multipliers_and_rows():
    first, second = (NgramHash(engram_config(), layer) for layer in (1, 14))
    assert (first.primes[0], second.primes[-1]) == (16000057, 16000889)
    assert [sum(first.primes), sum(second.primes)] == [384006168, 384016682]
    assert first.multipliers == [76632096046245, 4839876093313, 35959672319349, 73987337458391]
    assert second.multipliers == [67716810739261, 51510806800915, 30921347202721, 82619226485591]
    classes, columns = torch.tensor([[2, 2, 2, 0, 237, 6264, 3228]]), [0, 7, 8, 16, 23]
    assert first.rows(classes)[0, [0, 1, 3]][:, columns].tolist() == [
        [5702652, 121476532, 131476717, 257520185, 380066193],
        [13754019, 127671925, 130858473, 271974609, 377641892],
        [7424039, 114132957, 129245503, 269515639, 382749205],
    ]
    assert second.rows(classes)[0, [0, 3]][:, columns].tolist() == [
        [14361964, 120604547, 132225184, 261362261, 372375971],
        [6442770, 116414791, 132948120, 260414235, 376431236],
    ]


def test_a_toy_layouts_rows():
    classes = token_classes(word_tokenizer(WORDS[:8]))
    sizes = {"max_ngram_size": 3, "n_heads": 2, "vocab_size": 10, "compressed_vocab_size": 7}
    rows = NgramHash(engram_config(**sizes), 1).rows(classes[None, [2, 2, 0, 3, 5, 4, 5, 7]])
    assert classes.tolist() == [0, 1, 2, 3, 3, 4, 5, 6]
    assert rows[0].T.tolist() == [
        [1, 6, 1, 8, 1, 4],
        [21, 13, 19, 23, 19, 11],
        [36, 39, 29, 28, 36, 34],
        [52, 53, 46, 47, 48, 54],
    ]


def test_the_gates_vector():
    h, k, gain = (
        torch.tensor(x, dtype=torch.float32)
        for x in ([[3, 4], [1, 0], [1, -1]], [[1, 2], [-2, 1], [1, 1]], [[0.5, 2], [1, 1], [1, 1]])
    )
    gate = stream_gate(h[None, None], k[None, None], gain, 1e-20)
    assert gate.flatten().tolist() == pytest.approx([0.815750, 0.245144, 0.500250], abs=1e-6)


def test_its_chat_format_marks_the_system_message(model, v4_tokenizer):
    messages = [{"role": "system", "content": "S"}, {"role": "user", "content": "U"}]
    ours = word_tokenizer(["<pad>", "S", "U"])
    ours.add_tokens([*MARKERS, SYSTEM])
    found = ours.convert_ids_to_tokens(HubTokenizer(ours).chat(messages))
    assert (
        "".join(found) == "<｜begin▁of▁sentence｜><｜System｜>S<｜User｜>U<｜Assistant｜></think>"
    )
    assert SYSTEM not in v4_tokenizer.decode(HubTokenizer(v4_tokenizer).chat(messages))
    assert SYSTEM in v4_tokenizer.decode(
        interp.wrap(model.network, v4_tokenizer).tokenizer.chat(messages)
    )
