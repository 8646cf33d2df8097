"""What only a GPU can show: weights in host memory, waiting for the device, and BF16."""

import warnings
from dataclasses import replace
from functools import partial

import pytest
import torch
from torch.testing import assert_close

import interp
from interp.hooks.engine.arguments import Pass
from interp.hooks.engine.sweep import sweep
from interp.kernels.attention import attend
from interp.kernels.trials import trials
from interp.kernels.twins import twin_of
from interp.models.deepseek import footprint, host
from tests.helpers import official
from tests.helpers.models import DEVICE, NETWORKS, on_device, random_tokens
from tests.helpers.sizes import FLASH

pytestmark = [pytest.mark.gpu, pytest.mark.triton]

CLOSE = {"atol": 2e-4, "rtol": 0, "check_device": False}
TOKENS = random_tokens(2, 150)


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    return folder, official.write_small(folder)


@pytest.fixture
def on_host(checkpoint, monkeypatch):
    """The card has room for one layer's matrices, and not for all."""
    monkeypatch.setattr(footprint, "free_memory", lambda d: 1e9 if d.type == "cpu" else 2.5e6)
    return interp.load(checkpoint[0], dtype=torch.float32)


def waits(work):
    work()
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            work()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return [f"{x.filename}:{x.lineno}" for x in caught if "synchronizing" in str(x.message)]


@pytest.mark.parametrize("ahead", [0, 1, 8])
def test_weights_in_host_memory_give_transformers_logits(checkpoint, on_host, ahead, monkeypatch):
    monkeypatch.setattr(host, "_AHEAD", ahead)
    held = on_host.network.model.layers[0].mlp.experts.matrices.held.values()
    assert (on_host.cfg.weights, on_host.cfg.kernels) == ("packed", "fused")
    assert all(matrix.codes.is_pinned() for matrix in held)
    assert_close(on_host(TOKENS), checkpoint[1](TOKENS).logits, **CLOSE)


@pytest.mark.parametrize("name", ["on host", "v4", "v41-engram"])
def test_the_host_waits_once_in_a_layer(name, request):
    if name == "on host":
        model = request.getfixturevalue("on_host")
    else:
        model = interp.wrap(on_device(NETWORKS[name]()))
    variants = [[interp.ZeroHead(*head, last=1)] for head in model.heads.all()]
    swept = partial(sweep, model, TOKENS, variants, how=Pass(segment_tokens=64))
    work = swept if name == "on host" else partial(model, TOKENS)
    # Tokens are copied before the first layer.
    inside = [place for place in waits(work) if "pieces.py" not in place and "step.py" not in place]
    assert len(inside) == model.cfg.n_layers, inside


def test_at_flashs_sizes_a_copy_of_the_keys_as_values_changes_no_bit():
    cases = [arguments for kernel, arguments in trials(FLASH, DEVICE) if kernel is attend]
    for q, sources, *rest in cases[:3]:
        untied = [replace(source, values=replace(source.keys)) for source in sources]
        assert torch.equal(*(twin_of(attend)(q, each, *rest) for each in (sources, untied)))


@pytest.mark.parametrize("name", ["v4", "v41", "qwen-next", "glm", "minimax"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_in_16_bits_fused_logits_are_as_close_to_exact_as_plain_ones(name, dtype):
    network = NETWORKS[name]().requires_grad_(False).to("cuda", dtype).float()

    def logits(kernels):
        model = interp.wrap(network, kernels=kernels)
        with model.intervene(interp.KeepAll()):  # Rounding would flip a top-k.
            return model(TOKENS)

    exact = logits("plain")
    network.to(dtype)
    fused, plain = ((logits(each) - exact).norm(dim=2).median() for each in ("fused", "plain"))
    assert 0 < fused < 1.2 * plain
