import json
import pydoc
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

import interp
from interp.checkpoints.locate import locate
from interp.tasks.words import WORDS
from interp.training.corpus import Corpus
from interp.training.loop import rate_share
from interp.training.recipe import read_recipe
from interp.training.trainee import new_trainee

TEXT = "cat Alice dog Bob fox Carl .\n" * 40


@pytest.fixture
def recipe(tmp_path):
    """The paper's reference, at a small size, with a tokenizer of our own."""
    vocabulary = {word: i for i, word in enumerate([*WORDS, "<end>", "<unknown>"])}
    words = Tokenizer(models.WordLevel(vocabulary, unk_token="<unknown>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<end>").save_pretrained(
        tmp_path / "words"
    )
    (tmp_path / "text.txt").write_text(TEXT)
    return {
        "base": "paper-reference",
        "model": {
            "vocab_size": 131,
            "n_layers": 2,
            "d_model": 32,
            "n_heads": 2,
            "d_head": 8,
            "d_mlp": 16,
        },
        "text": {"tokenizer": str(tmp_path / "words"), "files": [str(tmp_path / "text.txt")]},
        "initialisation": {"final_gain": 0.3},
        "optimiser": {"warmup_steps": 5, "rate": 0.01},
        "stages": [{"steps": 60, "context": 24, "batch": 2, "accumulate": 2}],
        "suite": {"records": 3},
        "snapshots": [0],
    }


def test_the_papers_reference_has_its_size_tokens_and_schedule():
    recipe = read_recipe("paper-reference")
    with torch.device("meta"):
        size = sum(p.numel() for p in new_trainee(recipe).network.parameters())
    stage = recipe.stages[0]
    assert 0.5e9 < size < 0.6e9
    assert stage.steps * stage.batch * stage.accumulate * stage.context == pytest.approx(
        100e9, rel=1e-4
    )
    for step in (5000, 50_000, 90_000):
        assert rate_share(recipe, step) == pytest.approx(
            (1 + np.cos(np.pi * step / stage.steps)) / 2
        )


def test_a_model_learns_its_text_and_keeps_its_tokenizer(recipe, tmp_path):
    model = interp.train_model(recipe, tmp_path / "out", progress=False)
    assert model.to_string(model.generate("cat Alice dog", 4)) == "cat Alice dog Bob fox Carl ."
    untrained = interp.load(tmp_path / "out" / "step-0")
    assert (
        untrained.to_string(untrained.generate("cat Alice dog", 4))
        != "cat Alice dog Bob fox Carl ."
    )
    assert (
        json.loads((tmp_path / "out" / "card.json").read_text())["profile"]["task"]["name"]
        == "text"
    )
    (tmp_path / "text.txt").write_text(TEXT + "owl")
    with pytest.raises(interp.InterpError, match="text_digest"):
        interp.train_model(recipe, tmp_path / "out")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_folder_of_ordinary_files_reads_like_clean_ones(recipe, encoding, tmp_path, monkeypatch):
    clean = Corpus(read_recipe(recipe), progress=False).tokens.tolist()
    (tmp_path / "books" / "old").mkdir(parents=True)
    for name in ("a.TXT", "old/b.txt", "c.png"):
        (tmp_path / "books" / name).write_bytes(TEXT.replace("\n", "\r\n").encode(encoding))
    monkeypatch.setattr("interp.training.corpus._PIECE", 50)
    assert (
        Corpus(read_recipe(recipe, text=[tmp_path / "books"]), False).tokens.tolist() == clean * 2
    )
    assert (len(clean), clean[-1]) == (7 * 40 + 1, len(WORDS))


@pytest.mark.parametrize(
    ("data", "message"),
    [(b"cat", "too few for a context of 24"), (b"\x89PNG\0\0", "not text")],
)
def test_unusable_text_is_refused(recipe, data, message, tmp_path):
    (tmp_path / "text.txt").write_bytes(data)
    with pytest.raises(interp.InterpError, match=message):
        interp.train_model(recipe, tmp_path / "out")


def test_a_missing_text_or_a_small_vocabulary_is_refused(recipe, tmp_path, command):
    assert (
        "with --text"
        in command("train", "--preset", "paper-reference", "--out", tmp_path / "o").err
    )
    assert (
        "needs text.tokenizer"
        in command("train", "--preset", "quick", "--text", "a", "--out", "o").err
    )
    recipe["model"]["vocab_size"] = 50
    with pytest.raises(interp.InterpError, match="vocab_size of 131"):
        interp.train_model(recipe, tmp_path / "out")


@pytest.fixture
def code(tmp_path):
    """code-mini's recipe, made tiny, on a few files."""
    folder = Path(json.__file__).parent
    return {
        "base": "code-mini",
        "model": {"vocab_size": 300, "d_model": 16, "n_heads": 1, "n_kv_heads": 1, "d_mlp": 8},
        "text": {"files": [str(folder / "encoder.py")], "held_out": [pydoc.__file__]},
        "stages": [{"steps": 3, "context": 32, "batch": 2}],
        "autocast": False,
    }


def test_a_model_with_its_own_tokenizer_is_measured_on_held_out_copies(code, tmp_path):
    model = interp.train_model(code, tmp_path, progress=False)
    card = json.loads((tmp_path / "card.json").read_text())
    assert model.to_string(model.to_tokens("naïve = 1")[0]) == "naïve = 1"
    assert card["profile"]["task"]["name"] == "copies"
    # Three steps leave it near a uniform guess.
    assert card["training"]["held_out_loss"] == pytest.approx(np.log(300), abs=0.3)
    assert len(interp.compare_models([tmp_path, model], examples=2).profiles) == 2


@pytest.mark.parametrize("has_bf16", [False, True])
@pytest.mark.slow
def test_autocast_is_used_only_where_the_device_has_bf16(has_bf16, code, tmp_path, monkeypatch):
    monkeypatch.setattr("interp.training.loop.has_bf16", lambda device: has_bf16)
    plain, asked = (
        interp.train_model(code | {"autocast": x}, tmp_path / str(x), progress=False)
        for x in (False, True)
    )
    assert asked.dtype == torch.float32
    assert (plain.weights_digest() != asked.weights_digest()) == has_bf16
    torch.testing.assert_close(plain.W_E, asked.W_E, atol=0.01, rtol=0)


def test_seeds_train_one_model_each_as_single_runs_would(command, tmp_path):
    recipe = {"base": "quick", "stages": [{"steps": 2, "context": 8, "batch": 2}]}
    (tmp_path / "r.json").write_text(json.dumps(recipe))
    start = ["train", "--config", tmp_path / "r.json", "--out", tmp_path / "many"]
    done = command(*start, "--seeds", "2-3", "--json")
    assert list(json.loads(done.out)["seeds"]) == ["2", "3"]
    alone = interp.train_model(recipe, tmp_path / "one", seed=3, progress=False).weights_digest()
    digests = [interp.load(tmp_path / "many" / f"seed-{i}").weights_digest() for i in (2, 3)]
    assert digests[0] != digests[1] == alone
    for bad in (["3-1"], ["a"], ["0-9999999"], ["0-1", "--seed", 4]):
        assert command(*start, "--seeds", *bad).code == 2


def test_a_folder_is_read_as_for_measuring(recipe, tmp_path):
    for name in ("a.py", "b.md", "c.txt", "d.json", ".venv/e.txt"):
        (path := tmp_path / "texts" / name).parent.mkdir(exist_ok=True)
        path.write_text(TEXT)
    (tmp_path / "texts" / "f.txt").write_bytes(b"\x89PNG\0\0")
    with pytest.warns(UserWarning, match=r"f\.txt is not text"):
        three = Corpus(read_recipe(recipe, text=[tmp_path / "texts"]), False)
    one = Corpus(read_recipe(recipe), False)
    assert len(three.tokens) == 3 * len(one.tokens)


def test_a_path_may_be_spelt_anyhow_and_the_next_command_works_as_typed(
    recipe, command, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    Path("recipe.json").write_text(json.dumps(recipe | {"stages": [{"steps": 2, "context": 24}]}))
    for text, out in (
        ("text.txt", "My run (1)"),
        ("./text.txt", "My run (1)"),
        ("text.txt", "tied"),
    ):
        run = command("train", "--config", "recipe.json", "--text", text, "--out", out)
        assert run.code == 0, run.err
        assert locate(shlex.split(run.out.splitlines()[-1])[-1]) == Path(out)
