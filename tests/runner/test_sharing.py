"""Items of different lengths share the passes over streamed weights, and score as they do alone."""

import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal
from torch.testing import assert_close

import interp
from interp.hooks.engine.passes import together
from interp.hooks.engine.sweep import sweep, sweeping
from interp.models.deepseek import forward
from tests.helpers import official
from tests.helpers.models import random_tokens
from tests.helpers.official_v41 import word_tokenizer

ITEMS = [
    {"context": "a b c " + "w1 w2 " * size, "question": "a b", "answer": "c"}
    for size in range(1, 6)
]
FEW = {"modulus": 2, "progress": False}
JOBS = {
    "measure": (1, lambda model, **more: interp.measure_phases(model, task=ITEMS, **more)),
    "mean": (2, lambda model, **more: interp.ablate_heads(model, "L1H1", task=ITEMS, **more)),
    "resample, frozen, kl": (
        4,
        lambda model, **more: interp.ablate_heads(
            model, "L0H1", task=ITEMS, mode="resample", selection="frozen", metric="kl", **more
        ),
    ),
    "everywhere": (
        2,
        lambda model, **more: interp.ablate_heads(
            model, "L1H1", task=ITEMS, mode="zero", positions="all", **more
        ),
    ),
    "audit": (
        3,
        lambda model, **more: interp.audit_documents(model, "items.csv", max_tokens=3, **more),
    ),
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    official.write_small(folder)
    word_tokenizer().save_pretrained(folder)
    return {
        mode: interp.load(folder, device="cpu", weights=mode) for mode in ("streamed", "widened")
    }


@pytest.fixture
def passes(monkeypatch):
    """The pieces that each pass takes through the last layer."""
    found, sublayer = [], forward._mlp_sublayer

    def counted(block, steps, scope, *rest):
        found.extend([len(steps)] * (scope == "blocks.2"))
        return sublayer(block, steps, scope, *rest)

    monkeypatch.setattr(forward, "_mlp_sublayer", counted)
    return found


@pytest.mark.parametrize("name", JOBS)
def test_five_lengths_take_the_passes_of_one(models, name, passes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(ITEMS).to_csv("items.csv", index=False)
    count, job = JOBS[name]
    shared = job(models["streamed"], **FEW).rows
    assert len(passes) == count
    assert_frame_equal(shared, job(models["widened"], **FEW).rows, atol=1e-4, rtol=0)


def test_they_share_only_as_far_as_the_budget_goes(models, passes):
    _, job = JOBS["measure"]
    cramped = job(models["streamed"], memory=0.015, **FEW).rows
    assert 1 < len(passes) < len(ITEMS)
    assert_frame_equal(cramped, job(models["widened"], **FEW).rows, atol=1e-4, rtol=0)


def test_passes_under_other_settings_are_not_shared(models, passes):
    model, settings = models["streamed"], [interp.KeepAll(), interp.SetBudget(1), interp.KeepAll()]
    settings.append(interp.Quantise(cache=False, indexer=False, linears=True))
    cases = [(random_tokens(1, 20 + i), [[each]]) for i, each in enumerate(settings)]
    found = together(model, [sweeping(model, tokens, 0, variants) for tokens, variants in cases])
    assert passes == [2, 1, 1]
    expected = [sweep(model, *case) for case in cases]
    assert_close(torch.cat(found)[:, :, 0], torch.cat(expected), atol=1e-4, rtol=0)
