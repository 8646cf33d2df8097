import json

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

import interp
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
    [(b"cat", "too few for a context of 24"), (b"\x89PNG\0\0", "not a text file")],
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
