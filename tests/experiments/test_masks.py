"""Knockouts at the question's mentions of the key, against a plain hook."""

import numpy as np
import pytest
import torch

import interp
from interp.tasks.suites import build_suite
from interp.tasks.wording import Wording
from tests.helpers.models import lab_network, randomised

# The first mention is more than 16 tokens from the end.
QUESTION = 'Find "{key}".' + " Look again." * 5 + ' So "{key}" is "'
SUITE = {"task": "128k", "length": 300, "modulus": 2, "questions": 2}
SITE = "blocks.0.attn.hook_z"


@pytest.fixture(scope="module")
def model(v4_tokenizer):
    network = lab_network()
    network = type(network)(network.config.model_copy(update={"vocab_size": len(v4_tokenizer)}))
    return interp.wrap(randomised(network).requires_grad_(False), v4_tokenizer)


@pytest.fixture(scope="module")
def splits(model):
    window = max(layer.raw_reach or 0 for layer in model.geometry if layer.compressed)
    suite = build_suite(model.tokenizer, 0, {}, Wording(question=QUESTION), window, **SUITE)
    return [suite.prompts(range(2), split) for split in ("evaluation", "calibration")]


@pytest.mark.parametrize(
    ("positions", "mentions", "mode"),
    [("first-key", [1], "mean"), ("second-key", [2], "zero"), ("keys", [1, 2], "resample")],
)
def test_a_mask_edits_only_the_key(model, splits, positions, mentions, mode):
    prompts, donors = splits
    at = np.flatnonzero(prompts.tokens[0] == prompts.tokens[0, prompts.position[0]])[mentions]
    other = model.run_with_cache(torch.from_numpy(donors.tokens), names_filter=SITE, last=1)[1][
        SITE
    ]
    new = {"mean": other.mean(0, keepdim=True), "zero": 0 * other, "resample": other}[mode]

    def hook(z, hook):
        z = z.clone()
        z[:, at] = new[:, at]
        return z

    logits = model.run_with_hooks(
        torch.from_numpy(prompts.tokens), fwd_hooks=[(SITE, hook)], last=1
    )
    expected = logits[:, -1].log_softmax(dim=1)[range(4), prompts.gold].numpy()
    how = {"calibration": 2} if mode == "mean" else {"mode": mode}
    how |= {"wording": {"question": QUESTION}, "examples": 2, "progress": False}
    result = interp.ablate_heads(model, "L0", positions=positions, **SUITE, **how)
    rows = result.rows.sort_values(["example", "phase"])
    clean, edited = (rows[rows.condition == x].logprob.to_numpy() for x in ("clean", "L0"))
    np.testing.assert_allclose(edited, expected, atol=2e-5)
    assert np.abs(edited - clean).max() > 2e-4
    assert "mention" in str(result)


def test_one_mention_is_the_first_and_has_no_second():
    how = {"examples": 2, "calibration": 1, "progress": False}
    rows = [
        interp.ablate_heads("default", "L0", positions=x, **how).rows
        for x in ("final", "first-key", "keys")
    ]
    assert rows[0].equals(rows[1])
    assert rows[0].equals(rows[2])
    with pytest.raises(interp.InterpError, match="names it once"):
        interp.ablate_heads("default", "L0", positions="second-key", **how)
    items = [{"document": "cat Bob . . cat", "answer": "Bob"}]
    with pytest.raises(interp.InterpError, match="needle suite"):
        interp.ablate_heads("default", "L0", positions="keys", task=items)
