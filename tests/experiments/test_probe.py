"""Probes, on entries whose contents are known."""

import json

import numpy as np
import pytest
import torch

import interp
from interp.experiments.attribute.probe import job
from interp.tasks.words import ANIMALS, NAMES
from tests.helpers.planted import SUITE, lab_circuit, v4_circuit


@pytest.fixture(autouse=True)
def few_to_fit(monkeypatch):
    monkeypatch.setattr(job, "_MOST_FITTED", 64)


def test_a_probe_finds_the_planted_slots_and_no_others(tmp_path):
    result = interp.attribute_phases(lab_circuit(), "probe", **SUITE, out=tmp_path)
    summary = json.loads(json.dumps(interp.load_result(tmp_path).to_dict()))
    planted = {("L1H0", "key", 0), ("L1H0", "value", 1), ("L1H1", "key", 2), ("L1H1", "value", 3)}
    for head, probe in summary["probes"].items():
        for branch in ("key", "value"):
            for slot, accuracy in enumerate(probe[branch]):
                assert accuracy > 0.99 if (head, branch, slot) in planted else accuracy < 0.2
    assert max(summary["chance"], summary["shuffled"]) < 0.1
    assert np.round(summary["best"]["pair"]).tolist() == [1, 0, 1, 0]
    assert summary["correlation"] > 0.95
    assert "L1H0 key" in interp.build_report(result).html


def test_a_layer_at_a_time_gives_the_same_rows(monkeypatch):
    together = interp.attribute_phases("reference", "probe", examples=2, progress=False)
    monkeypatch.setattr(job, "ELEMENTS", 1)
    singly = interp.attribute_phases("reference", "probe", examples=2, progress=False)
    assert singly.rows.equals(together.rows)


def test_one_entry_of_overlapping_windows_is_both_key_and_value():
    (probe,) = interp.attribute_phases(v4_circuit(), "probe", **SUITE).probes.values()
    assert probe["key"].tolist() == probe["value"].tolist()
    assert len(probe["key"]) == 8
    assert probe["key"].max() > 0.3 > probe["shuffled_key"].max()


def test_the_discriminant_is_the_best_rule_for_normal_classes():
    """Two classes that are 2 standard deviations apart, behind a large mean and a shared noise."""
    torch.manual_seed(0)
    labels = torch.randint(2, (8000,))
    shared = 10 * torch.randn(8000)
    x = 1000 + torch.stack([2 * labels + torch.randn(8000) + shared, shared], dim=1)[:, None]
    probe = job._Discriminant(1, 2, x[:10])
    for part in torch.arange(4000).split(500):
        probe.add(x[part], labels[part, None])
    probe.fit()
    real, _ = (probe.guesses(x[4000:], 0)[..., 0] == labels[4000:]).float().mean(dim=1)
    assert real == pytest.approx(0.841, abs=0.02)


def test_items_are_split_and_full_attention_is_refused():
    items = [
        {"document": f"cat {x} dog Bob" + " ." * 12, "question": "cat", "answer": x}
        for x in ("Alice", "Carl")
    ]
    assert interp.attribute_phases("default", "probe", task=items).manifest.item_names[:1] == (
        "item 1",
    )
    with pytest.raises(interp.InterpError, match="at least 2 items"):
        interp.attribute_phases("default", "probe", task=items[:1])
    with pytest.raises(interp.InterpError, match="none to probe"):
        interp.attribute_phases("full-attention", "probe")


def asked_of(documents):
    return [
        {"document": " ".join(words), "question": words[2 * n], "answer": words[2 * n + 1]}
        for n, words in enumerate(documents)
    ]


def tokens_read(documents):
    result = interp.attribute_phases("w4s4", "probe", task=asked_of(documents), progress=False)
    return result.rows.groupby("example").n.sum().to_numpy()


def test_a_document_is_scored_once_and_never_if_it_was_fitted_on():
    rng = np.random.default_rng(0)
    a, b, c, d = (rng.permutation([*ANIMALS[:16], *NAMES[:16]]).tolist() for _ in range(4))
    with pytest.raises(interp.InterpError, match="next to one another"):
        tokens_read([a, b, a, b])
    assert tokens_read([a, a, b, b])[0] > 0
    new, again, fitted, in_part = tokens_read([a, a, b, c[:16] + d[16:], b, c, b, c])
    assert max(again, fitted) < 0.1 * new
    assert 0.3 * new < in_part < 0.7 * new
