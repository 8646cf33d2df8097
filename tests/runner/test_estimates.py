"""What a run says of its own work, and of its model's cache."""

import json

import pytest

import interp
from tests.helpers.models import VOCAB, hf_network

WORDS = [".", *(f"w{n}" for n in range(VOCAB - 1))]
# With its question, 40 tokens.
ITEM = {"document": " ".join(WORDS[1:40]), "question": "w9", "answer": "w10 w11 w12"}


@pytest.fixture(scope="module")
def model():
    return interp.wrap(hf_network("llama"), WORDS)


def test_a_dry_run_counts_each_token_of_a_reply(model, tmp_path):
    (items := tmp_path / "items.jsonl").write_text(json.dumps(ITEM))
    short, long = (
        interp.dry_run(interp.audit_documents, model, items, modulus=2, max_tokens=limit)
        for limit in (1, 101)
    )
    length = short.prompt_tokens / short.prompts
    assert long.operations / short.operations == pytest.approx((length + 100) / length)
    assert (short.reply_tokens, long.reply_tokens) == (None, 202)


def test_a_comparison_names_each_scheme_and_counts_what_it_keeps(model):
    schemes = {
        interp.ChunkKV(4, 4, keep=5): 20 / 40,
        interp.ChunkKV(4, 4, keep=5, ahead=3): 20 / 40,
        interp.ChunkKV(4, 4, ratio=0.75): 8 / 40,
        interp.ChunkKV(4, 4, keep=2, cut=-10): (8 + 10) / 40,
    }
    runs = [interp.measure_phases(model, task=[ITEM], interventions=x) for x in schemes]
    rows = interp.compare_models(runs).to_dict()["models"]
    for (scheme, share), (name, row) in zip(schemes.items(), rows.items(), strict=True):
        assert repr(scheme) in name
        assert row["cache_per_token"] == pytest.approx(share * model.cfg.cache_per_token, abs=0.1)


def test_a_scheme_that_only_selects_keeps_the_whole_cache():
    model = interp.wrap(hf_network("llama", num_hidden_layers=3), WORDS)
    result = interp.measure_phases(model, task=[ITEM], interventions=interp.Quest(4, keep=2))
    assert result.manifest.cache_per_token == model.cfg.cache_per_token
