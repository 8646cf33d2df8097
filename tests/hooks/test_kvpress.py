"""Any press around a model's own pass, against kvpress's own pipeline."""

import copy
import sys
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer
from subprocess import run

import pytest
import torch
from torch.testing import assert_close

import interp
from benchmarks.presses import pipeline_of, with_cache_positions
from interp import InterpError, Press
from interp.hooks.engine.arguments import Pass
from interp.hooks.engine.forward import logits_in
from interp.options.command_line import call_text
from interp.runner.interventions import as_intervention
from tests.helpers.models import NETWORKS, VOCAB, hf_network, hooked, random_tokens
from tests.helpers.official_v41 import word_tokenizer

pytestmark = [pytest.mark.usefixtures("kvpress"), pytest.mark.filterwarnings("ignore:kvpress")]

CUT, NEW = 96, 6
CLOSE = {"atol": 2e-4, "rtol": 0}
SNAP, NORM = "SnapKVPress(0.5, 8)", "KnormPress(0.5)"
SCORERS = "Cap CUR ExpectedAttention KeyDiff Knorm ObservedAttention Random StreamingLLM TOVA"
# Their layers keep different numbers of tokens. The pipeline can then take only one at a time.
RAGGED = [
    "PyramidKVPress(0.5, 8)",
    f"PerLayerCompressionPress({NORM}, [0.25, 0.75, 0.5])",
    "KVComposePress(compression_ratio=0.5)",
]
PRESSES = [
    *(f"{name}Press(0.5)" for name in SCORERS.split()),
    *(f"{name}Press({SNAP})" for name in ("AdaKV", "CriticalKV", "CriticalAdaKV")),
    *(f"{name}Press({SNAP}, 8)" for name in ("ChunkKV", "EntropyGatedChunkKV")),
    *(f"{name}Press({NORM})" for name in ("KeyRerotation", "Merging")),
    *(f"{name}Press(KnormPress(), 2, 48)" for name in ("Decoding", "CAM")),
    *RAGGED,
    SNAP,
    "BlockPress(KeyDiffPress(0.5), 8)",
    f"ChunkPress({NORM}, 8)",
    "CompactorPress(0.5, chunk_size=16, sketch_dimension=8)",
    f"ComposedPress([{NORM}, ThinKPress(0.5, 8)])",
    "CompressionRatioDecodingPress(KnormPress(), 2)",
    "DMSPress(KeyDiffPress(), 0.0, 8)",
    "DMSPress(KeyDiffPress(), 0.0, 2, decoding=True)",
    "FinchPress(0.5)",
    "KVComposePress(False, 0.5)",
    "KVgradPress(0.5)",
    "KVzipPress(0.5)",
    "LagKVPress(0.5, lag_size=8)",
    "LeverageScorePress(0.5, 8)",
    "NonCausalAttnPress(0.5, 16)",
    f"PrefillDecodingPress({NORM}, DecodingPress(KnormPress(), 2, 24))",
    "SimLayerKVPress(0.1, n_recent=32)",
    "ThinKPress(0.5, 8)",
]
FETCHING = "DuoAttention ExpectedAttentionStats FastKVzip KVzap LUKV QFilter RestoreKV"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """KVzip opens the model's tokenizer by its name."""
    network, folder = hf_network("llama", head_dim=32), tmp_path_factory.mktemp("llama")
    word_tokenizer(["<pad>", *map(str, range(1, VOCAB))]).save_pretrained(folder)
    network.config.name_or_path = str(folder)
    network.set_attn_implementation("sdpa")
    return interp.wrap(network.requires_grad_(False))


def pressed(text, cut=CUT):
    return as_intervention(f"Press({text}, cut={cut!r})")


def by_the_pipeline(network, press, tokens):
    """The reply's tokens, the logits of each, and each layer's tokens at the first."""
    from interp.hooks.adapters.pressing import seed_of

    network, press, steps = copy.deepcopy(network), copy.deepcopy(press), []
    if type(press).__name__ == "ObservedAttentionPress":
        network.set_attn_implementation("eager")
    network.register_forward_hook(
        lambda _, __, x: steps.append(
            (x.logits[0, -1], [layer.keys.shape[2] for layer in x.past_key_values.layers])
        )
    )
    pipeline = pipeline_of(network, word_tokenizer())
    inputs = {"context_ids": tokens[:, :CUT], "questions_ids": [tokens[:, CUT:]]}
    torch.manual_seed(seed_of(tokens[:, :CUT]))
    with with_cache_positions(network):
        pipeline.forward(inputs, press=press, max_new_tokens=NEW)
    logits = torch.stack([logits for logits, _ in steps[-NEW:]])
    return logits.argmax(dim=1), logits, steps[-NEW][1]


def state_of(network):
    """Of every module, its attributes and the entries of its tables."""
    return [
        {name: [*x] if isinstance(x, dict) else id(x) for name, x in vars(module).items()}
        for module in network.modules()
    ], network.config._attn_implementation


def test_the_cases_cover_every_press_that_fetches_nothing(kvpress):
    tried = {type(part).__name__ for text in PRESSES for part in pressed(text).parts}
    others = {f"{name}Press" for name in ("Base", "Scorer", *FETCHING.split())}
    assert tried | others == {name for name in kvpress.__all__ if name.endswith("Press")}


@pytest.mark.parametrize("text", PRESSES)
def test_a_press_replies_as_in_its_own_pipeline_and_changes_nothing(model, text):
    scheme, tokens = pressed(text), random_tokens(1, CUT + (1 if text in RAGGED else 5)).clamp(1)
    if "Finch" in text:
        tokens[0, CUT - 8] = scheme.press.delimiter_token_id = 0
    reply, logits, held = by_the_pipeline(model.network, scheme.press, tokens)
    before = state_of(model.network), repr(vars(scheme.press)), torch.get_rng_state()
    whole, left = torch.cat([tokens, reply[None, :-1]], dim=1), {}
    with model.intervene(scheme):
        assert model.generate(tokens, NEW)[0, -NEW:].tolist() == reply.tolist()
        forced = logits_in(model, whole, None, NEW, None, Pass(), NEW - 1)
        model(tokens, last=1, how=Pass(left=left))
    assert_close(forced[0], logits, **CLOSE)
    assert (model(whole, last=NEW)[0] - logits).abs().max() > 0.01
    assert left["cache_kept"] == pytest.approx(sum(held) / 3 / tokens.shape[1], abs=1e-5)
    assert before[:2] == (state_of(model.network), repr(vars(scheme.press)))
    assert before[2].equal(torch.get_rng_state())


@pytest.mark.parametrize(
    ("text", "kept", "masked"),
    [(NORM, 0.5, 0), (f"AdaKVPress({SNAP})", 1, 0.5), ("ThinKPress(0.5, 8)", 1, 0.25)],
)
def test_what_is_masked_is_still_held(model, text, kept, masked):
    with model.intervene(pressed(text, "prompt")):
        model(random_tokens(1, CUT), last=1, how=Pass(left=(left := {})))
    assert left == {"cache_kept": kept, "cache_masked": masked}


@pytest.mark.parametrize("text", ["RandomPress(0.5)", RAGGED[0], f"AdaKVPress({SNAP})"])
def test_a_prompt_gives_the_same_alone_in_a_batch_and_padded(model, text):
    prompts = [row[: 60 - 7 * (i // 2)].tolist() for i, row in enumerate(random_tokens(3, 60))]
    with model.intervene(pressed(text, -4)):
        alone = [model.generate([prompt], 4)[0, -4:] for prompt in prompts]
        assert model.generate(prompts[:2], 4)[:, -4:].equal(torch.stack(alone[:2]))
        padded = torch.tensor([[-100] * (60 - len(x)) + x for x in prompts])
        assert model.generate(padded, 4)[:, -4:].equal(torch.stack(alone))


def test_a_reply_reads_its_prompt_once(model):
    read, embedding = [], model.network.get_input_embeddings()
    embedding.forward = lambda ids: read.append(ids.shape[1]) or embedding.weight[ids]
    try:
        with model.intervene(pressed(NORM, "prompt")):
            model.generate(random_tokens(1, 200), 4)
    finally:
        del embedding.forward
    assert read[1:] == [1, 1, 1]


@pytest.mark.parametrize("cut", [30, 43, 500])
def test_tokens_before_the_cut_are_dense(model, cut):
    tokens = random_tokens(2, 40)
    dense, said = model(tokens), model.generate(tokens, 6)
    with model.intervene(pressed("KnormPress(0.8)", cut)):
        assert_close(model(tokens)[:, :cut], dense[:, :cut], **CLOSE)
        assert (ours := model.generate(tokens, 6))[:, : cut + 1].equal(said[:, : cut + 1])
        assert model(ours[:, :-1], last=6).argmax(dim=2).equal(ours[:, -6:])


def test_a_random_press_draws_anew_for_each_prompt(model, kvpress):
    draws = []

    class Noting(kvpress.RandomPress):
        def score(self, *arguments):
            draws.append(scores := super().score(*arguments))
            return scores

    with model.intervene(Press(Noting(0.5))):
        model(random_tokens(2, 20)[[0, 1, 0]])
    assert [draws[0].equal(draws[i]) for i in (3, 6)] == [False, True]


@pytest.mark.parametrize("name", NETWORKS)
def test_a_model_is_pressed_or_refused(name):
    model, tokens = hooked(name), random_tokens(1, 30)
    dense = model(tokens, last=1)
    try:
        with model.intervene(pressed("KnormPress(0.9)", -3)):
            is_pressed = not model(tokens, last=1, how=Pass(left={})).allclose(dense, atol=1e-3)
    except InterpError:
        is_pressed = name not in ("llama", "qwen3", "gemma2", "mistral")
    assert is_pressed
    assert model(tokens, last=1).equal(dense)


def test_a_black_box_has_no_sites(model):
    tokens, scheme, edit = random_tokens(1, 20), pressed(NORM, 10), interp.ZeroHead(1, 1)
    for outer, inner in [([], [edit, scheme]), ([edit], [scheme]), ([scheme], [interp.KeepAll()])]:
        with model.intervene(*outer), pytest.raises(InterpError, match="black box"):
            model.intervene(*inner).__enter__()
    with model.intervene(scheme), pytest.raises(InterpError, match="black box"):
        model.run_with_cache(tokens)
    assert model.press is None


@pytest.mark.parametrize(
    ("text", "cut", "cause"),
    [
        ("SnapKVPress(0.5)", 10, "window size 64"),
        ("FinchPress(0.5)", 10, "delimiter"),
        (NORM, 0, "before the cut"),
    ],
)
def test_a_failure_names_its_cause_and_leaves_the_model_as_it_was(model, text, cut, cause):
    before = state_of(model.network)
    with model.intervene(pressed(text, cut)), pytest.raises(InterpError, match=cause):
        model(random_tokens(1, 20))
    assert state_of(model.network) == before


def test_masks_are_refused_where_attention_would_ignore_them():
    model, scheme = hooked("llama"), pressed("KVComposePress(False, 0.5)", 10)
    with model.intervene(scheme), pytest.raises(InterpError, match="eager"):
        model(random_tokens(1, 20))


@pytest.mark.parametrize("client", ["requests", "hub"])
def test_a_press_downloads_only_if_it_may(model, kvpress, client, tmp_path):
    import requests
    from huggingface_hub import HfApi

    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"id": "a/b"}')

    class Fetching(kvpress.KnormPress):
        def post_init_from_model(self, model):
            url = f"http://127.0.0.1:{server.server_port}"
            requests.get(url) if client == "requests" else HfApi(url, token=False).model_info("a/b")

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        with model.intervene(Press(Fetching(0.5))), pytest.raises(InterpError, match="download="):
            model(random_tokens(1, 20))
        assert not asked
        with model.intervene(Press(Fetching(0.5), download=True)):
            model(random_tokens(1, 20))
        server.shutdown()
    assert len(asked) == 1


@pytest.mark.parametrize(
    ("text", "stride", "aligned"),
    [
        (SNAP, 1, True),
        (f"ChunkKVPress({SNAP})", 20, True),
        ("AdaKVPress(CURPress(0.5))", 16, True),
        ("LagKVPress(0.5)", 128, False),
        (f"ComposedPress([ChunkPress({NORM}, 6), ChunkKVPress({NORM}, 4)])", 12, False),
    ],
)
def test_the_grid_is_read_from_the_press(text, stride, aligned):
    assert (pressed(text).stride, pressed(text).is_aligned) == (stride, aligned)


@pytest.mark.parametrize("text", PRESSES)
def test_a_press_is_written_as_it_is_read(text):
    scheme = pressed(text)
    assert as_intervention(call_text(scheme)).press == scheme.press


def test_a_press_is_a_value_that_tells_its_settings_apart(kvpress):
    @dataclass
    class Own(kvpress.KnormPress):
        weights: torch.Tensor = None

    press = kvpress.FinchPress(0.5)
    schemes = [Press(press), Press(press, cut=3)]
    press.compression_ratio = 0.25
    schemes.append(Press(press))
    press.delimiter_token_id = 7
    schemes += [Press(press), *(Press(Own(0.5, torch.full([99], x))) for x in (0, 1))]
    assert len({scheme.describe() for scheme in schemes}) == len(schemes)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Press(print('no'))", "write one name"),
        ("Press(os.path.SnapKVPress(0.5))", "write one name"),
        ("Press(SnapKVPress(1 / 2))", "write one name"),
        ("ZeroHead(SnapKVPress(0.5), 1)", "write one name"),
        ("Press(SnapPress(0.5))", "SnapKVPress"),
        ("Press(Press(KnormPress(0.5)))", "kvpress has no"),
        ("SnapKVPress(0.5)", "inside Press"),
        ("Press(0.5)", "takes a press"),
        ("Press(SnapKVPress(1.5))", "between 0 and 1"),
        ("Press(SnapKVPress(ratio=0.5))", "compression_ratio"),
        ("Press(CURPress(0.5, use_random_leverage='no'))", "use_random_leverage"),
        ("Press(KnormPress(0.5), download='no')", "download"),
        ("Press(KnormPress(0.5), cut='end')", "cut"),
    ],
)
def test_text_names_only_presses_and_literals(text, cause):
    with pytest.raises(InterpError, match=cause):
        as_intervention(text)


def test_without_kvpress_the_error_gives_the_install_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "kvpress", None)
    with pytest.raises(InterpError, match="--no-deps kvpress"):
        pressed(NORM)


@pytest.mark.slow
def test_kvpress_is_imported_only_for_a_press_and_changes_no_other_result():
    script = """
import sys, interp
from tests.helpers.models import NETWORKS, hooked, random_tokens

def results():
    models = {name: hooked(name) for name in NETWORKS}
    found = [model(random_tokens(2, 30)) for model in models.values()]
    with models["llama"].intervene(interp.ChunkKV(4, 3, cut=20)) as model:
        return [*found, model(random_tokens(2, 30))]

before, interp.Press = results(), interp.Press
assert "kvpress" not in sys.modules
import kvpress
after = results()
assert all(a.equal(b) for a, b in zip(before, after))
"""
    run([sys.executable, "-c", script], check=True)
