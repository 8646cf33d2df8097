import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import interp
from interp.checkpoints.locate import presets
from interp.training import loop
from interp.training.data import successor_batch
from interp.training.recipe import Stage, read_recipe
from interp.training.trainee import new_trainee

TINY = {
    "model": {"n_layers": 2, "d_model": 16, "d_head": 4, "d_mlp": 8},
    "stages": [
        {"steps": 7, "context": 8, "queries": 4, "batch": 4, "layers": [1]},
        {"steps": 8, "context": 10, "queries": 4, "batch": 4, "filler": [0, 9]},
    ],
    "save_every": 5,
}
TOML = "# café\nseed = 3\n[model]\nn_layers = 1\n[[stages]]\nsteps = 2\ncontext = 8\nqueries = 4\n"


def train(out, recipe=TINY, **options):
    return interp.train_model(recipe, out, progress=False, device="cpu", **options)


@given(st.integers(2, 30), st.integers(0, 12), st.integers(0, 99))
def test_each_answer_is_the_token_after_its_query(context, filler, seed):
    stage = Stage(steps=1, context=context, queries=context // 2, filler=(0, filler), batch=3)
    tokens, answers = successor_batch(40, stage, np.random.default_rng(seed))
    for row, answer in zip(tokens.tolist(), answers, strict=True):
        assert [row[row.index(query) + 1] for query in row[-stage.queries :]] == answer.tolist()


def test_a_seed_decides_the_weights_and_a_resumed_run_reaches_them(tmp_path, monkeypatch):
    whole, other = train(tmp_path / "whole"), train(tmp_path / "other", seed=1)
    assert whole.weights_digest() != other.weights_digest()
    steps, step = [], loop._step

    def interrupted_once(*arguments):
        steps.append(arguments[-1])
        if len(steps) == 13:
            raise KeyboardInterrupt
        return step(*arguments)

    monkeypatch.setattr(loop, "_step", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "resumed")
    with pytest.raises(interp.InterpError, match="still in training"):
        interp.load(tmp_path / "resumed")
    assert train(tmp_path / "resumed").weights_digest() == whole.weights_digest()
    train(tmp_path / "resumed")
    assert steps == [*range(13), *range(10, 15)]
    with pytest.raises(interp.InterpError, match="seed is 0 there and 2 here"):
        train(tmp_path / "resumed", seed=2)


def test_the_card_holds_the_recipe_and_the_measured_profile(tmp_path):
    model = train(tmp_path / "first")
    card = json.loads((tmp_path / "first" / "card.json").read_text())
    assert card["profile"]["log_loss"] == interp.measure_phases(model).to_dict()["log_loss"]
    assert (card["seed"], card["training"]["steps"]) == (0, 15)
    again = train(tmp_path / "again", tmp_path / "first" / "card.json")
    assert again.weights_digest() == model.weights_digest()
    train(tmp_path / "first", TINY | {"notes": "chosen"})
    annotated = json.loads((tmp_path / "first" / "card.json").read_text())
    assert (annotated["notes"], annotated["training"]) == ("chosen", card["training"])
    files = sorted(path.name for path in (tmp_path / "first").glob("[!.]*"))
    assert files == ["card.json", "config.json", "model.safetensors"]


def test_layers_that_join_later_change_nothing_at_first_and_gates_start_uniform():
    network = new_trainee(read_recipe(TINY)).network
    tokens = torch.arange(20)[None]
    assert torch.equal(network(tokens), network(tokens, layers=[1]))
    _, cache = interp.wrap(network).run_with_cache(tokens)
    assert (cache["blocks.1.attn.compress_k.hook_gate"] == 1 / 8).all()


@pytest.mark.slow
def test_phase_sensitivity_emerges_from_training(tmp_path):
    result = interp.measure_phases(train(tmp_path, "quick"), modulus=24, examples=50)
    assert result.period == 8
    assert result.accuracy.max() > 0.8
    assert result.accuracy[7::8].mean() < 0.3


@pytest.mark.parametrize("name", ["v4-mini", "v41-mini"])
def test_only_the_auxiliary_loss_trains_the_indexer_and_it_trains_nothing_else(name):
    recipe = read_recipe(name)
    trainee, stage = new_trainee(recipe), recipe.stages[-1]
    tokens, _ = successor_batch(129, stage, np.random.default_rng(0))
    logits, auxiliary = trainee.predict(torch.from_numpy(tokens[:2]), 5, stage)
    names, weights = zip(*trainee.network.named_parameters(), strict=True)

    def trained_by(loss):
        grads = torch.autograd.grad(loss, weights, retain_graph=True, allow_unused=True)
        return {name for name, grad in zip(names, grads, strict=True) if grad is not None}

    assert trained_by(auxiliary) == {name for name in names if ".indexer." in name}
    assert not trained_by(logits.sum()) & trained_by(auxiliary)


@pytest.mark.parametrize("name", ["v4-mini", "v41-mini"])
def test_a_deepseek_model_is_saved_as_it_was_trained(name, tmp_path):
    model = train(
        tmp_path,
        {"base": name, "stages": TINY["stages"][1:], "suite": {"records": 4, "length": 30}},
    )
    card = json.loads((tmp_path / "card.json").read_text())
    assert card["profile"]["log_loss"] == pytest.approx(
        interp.measure_phases(model).to_dict()["log_loss"]
    )


@pytest.mark.parametrize("name", presets())
def test_presets_are_valid(name):
    assert read_recipe(name).steps > 0


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.TOML", TOML.replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.toml", TOML.encode("utf-16")),
        ("a.toml", (TOML + '[model.attention]\nGate = " Scalar"').encode()),
        ("a.toml", TOML.replace("n_layers", "N-Layers").encode("cp1252")),
        ("a.yaml", b"seed: 3\nmodel: {n_layers: 1}\nstages: [{steps: 2, context: 8, queries: 4}]"),
        (
            "a.json",
            b'{"seed":3,"model":{"n_layers":1},"stages":[{"steps":2,"context":8,"queries":4}]}',
        ),
    ],
)
def test_ordinary_files_read_like_clean_ones(name, data, tmp_path):
    (tmp_path / name).write_bytes(data)
    (tmp_path / "clean.toml").write_text(TOML, encoding="utf-8")
    assert read_recipe(tmp_path / name) == read_recipe(tmp_path / "clean.toml")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.toml", TOML + "stpes = 1", "stages.0.stpes: no such setting"),
        ("a.toml", TOML.replace("= 4", "= 8"), "has 7 keys to query"),
        ("a.toml", TOML.replace("= 8", "= 800"), "needs a vocab_size"),
        ("a.toml", TOML + "layers = [4]", "not all in 0-0"),
        ("a.toml", TOML + "[suite]\nrecords = 500", "distinct words for 64"),
        ("a.toml", TOML.replace("n_layers = 1", "d_model = 99999999"), "parameters, and the limit"),
        ("a.toml", TOML + "[", "cannot read"),
        ("a.toml", "base = 'none'", "not a preset"),
        ("a.toml", "#" * 2**21, "over the limit"),
        ("a.json", '{"seed": 1, "seed": 2}', "seed is set twice"),
        ("a.yaml", "a: &x [1]\nb: *x", "aliases"),
        ("a.yaml", "a: !!python/name:os.getcwd ''", "cannot read"),
        ("a.txt", TOML, "ends in .toml"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_bad_recipe_is_refused_before_anything_is_written(name, text, message, tmp_path):
    (tmp_path / name).write_text(text, encoding="utf-8")
    with pytest.raises(interp.InterpError, match=message):
        train(tmp_path / "out", tmp_path / name)
    assert not (tmp_path / "out").exists()
