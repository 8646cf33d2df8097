"""Real checkpoints from the Hugging Face hub."""

import pytest
from torch.testing import assert_close

import interp

pytestmark = [pytest.mark.slow, pytest.mark.hub]


@pytest.fixture(scope="module", params=["HuggingFaceTB/SmolLM2-135M-Instruct", "distilgpt2"])
def model(request):
    return interp.load(request.param, device="cpu")


def test_logits_are_those_of_transformers(model):
    tokens = model.to_tokens("The capital of France is Paris. The capital of Italy is")
    assert_close(model(tokens), model.network(tokens).logits, atol=2e-3, rtol=1e-4)


def test_ablation_on_the_text_suite_equals_plain_hooks(model):
    options = {"examples": 1, "records": 6, "modulus": 4, "progress": False}
    result = interp.ablate_heads(model, "L5H3", mode="zero", **options)
    assert result.manifest.identity.task["name"] == "text"
    assert "is query head" in str(result)

    def zero(z, hook):
        z[:, -1, 3] = 0

    with model.hooks([("blocks.5.attn.hook_z", zero)]):
        expected = interp.measure_phases(model, **options).rows.logprob.to_numpy()
    logprob = result.to_xarray().logprob.squeeze("example")
    assert logprob.sel(condition="L5H3").values == pytest.approx(expected, abs=1e-3)
    assert logprob.sel(condition="clean").values != pytest.approx(expected, abs=1e-3)
    # The gold token is the one that a real model expects: chance would be 1 in 50,000.
    assert logprob.mean() > -5
