"""Whole models through the fused kernels: what stays fused, and what that may never change."""

import warnings
from collections import Counter
from dataclasses import dataclass

import pytest
import torch
from pandas.testing import assert_frame_equal
from torch.autograd import forward_ad
from torch.nn.modules.module import register_module_forward_hook
from torch.testing import assert_close

import interp
from interp.hooks.engine.sweep import sweep
from interp.kernels import attention, twins
from interp.kernels.streams import collapse
from interp.runner.budget import Budget
from tests.helpers import official
from tests.helpers.models import (
    DEVICE,
    NETWORKS,
    on_device,
    original_logits,
    random_tokens,
    v4_network,
)

pytestmark = pytest.mark.triton

CLOSE = {"atol": 2e-4, "rtol": 0, "check_device": False}
TOKENS = random_tokens(1, 18)
FEW = {"examples": 1, "records": 3, "modulus": 2, "length": 14, "task": "ids", "progress": False}


def small_v4():
    return on_device(v4_network(compress_ratios=(4, 8)))


@pytest.fixture(scope="module")
def fused():
    return interp.wrap(small_v4(), kernels="fused")


@pytest.fixture(scope="module")
def plain(fused):
    return interp.wrap(fused.network, kernels="plain")


@pytest.fixture(scope="module")
def clean(fused):
    return fused(TOKENS)


@pytest.fixture
def plain_queries(monkeypatch):
    """How many queries each call of the plain attention got."""
    counts = []
    for name in ("_explicit", "_blockwise"):
        kernel = getattr(attention, name)
        monkeypatch.setattr(
            attention, name, lambda q, *rest, f=kernel: counts.append(q.shape[1]) or f(q, *rest)
        )
    return counts


@dataclass(frozen=True)
class Scale(interp.Intervention):
    site: str
    factor: float
    last: int | None = None

    @property
    def reach(self):
        return self.last

    def edits(self, model):
        def edit(x, remaining):
            factors = torch.where(remaining < (self.last or torch.inf), self.factor, 1).to(x)
            shape = [-1 if axis == "pos" else 1 for axis in model.axes(self.site)]
            return x * factors.view(shape)

        return {self.site: edit}


@pytest.mark.parametrize("name", ["v4", "v41", "v41-engram", "qwen-next", "glm", "minimax"])
@pytest.mark.slow
def test_a_model_keeps_its_logits_and_uses_every_twin(name, monkeypatch, plain_queries):
    network, called = NETWORKS[name]().requires_grad_(False), Counter()
    expected = original_logits(network, TOKENS)
    model = interp.wrap(on_device(network), kernels="fused")
    for kernel, twin in model.twins().items():
        model.twins()[kernel] = lambda *a, k=kernel, f=twin: called.update([k]) or f(*a)
    monkeypatch.setattr(model, "segment", lambda *_: 11)
    plain_queries.clear()
    assert_close(model(TOKENS), expected, **CLOSE)
    idle = {kernel.__name__ for kernel in model.twins().keys() - called.keys()}
    assert (model.cfg.kernels, plain_queries) == ("fused", [])
    assert idle == ({"unit_rms"} if "v41" in name else set())


@pytest.mark.parametrize("weights", ["packed", "streamed"])
@pytest.mark.slow
def test_a_checkpoint_is_widened_by_the_twin(weights, tmp_path, monkeypatch):
    network, tokens = official.write_small(tmp_path), TOKENS[:, :5]
    model = interp.load(
        tmp_path, device=DEVICE, dtype=torch.float32, weights=weights, kernels="fused"
    )
    monkeypatch.delattr("interp.kernels.widen._factors")
    assert_close(model(tokens), network(tokens).logits, **CLOSE)


def test_extra_grids_stay_on_the_fused_path(fused, plain, plain_queries):
    with plain.intervene(interp.ExtraGrids(2, "all")):
        expected = plain(TOKENS[:, :9])
    plain_queries.clear()
    with fused.intervene(interp.ExtraGrids(2, "all")):
        assert_close(fused(TOKENS[:, :9]), expected, **CLOSE)
    assert plain_queries == []


def test_looking_changes_no_bit_and_shows_the_plain_values(fused, plain, clean):
    (logits, ours), (_, theirs) = (model.run_with_cache(TOKENS) for model in (fused, plain))
    assert ours.keys() == theirs.keys()
    for site in filter(lambda site: "selection" not in site, ours):
        assert_close(ours[site], theirs[site], **CLOSE, msg=site)
    assert torch.equal(logits, clean)


@pytest.mark.parametrize(
    ("edit", "queries"),
    [
        (interp.ZeroHead(0, 1, last=1), set()),
        (interp.ForceBlocks(1, keep=False), set()),
        (interp.ZeroHead(0, 1, last=1, reads="compressed"), {1}),
        (Scale("blocks.1.attn.hook_pattern", 0.5, last=3), {3}),
        (Scale("blocks.1.attn.hook_sink_pattern", 0.5), {18}),
    ],
    ids=repr,
)
@pytest.mark.slow
def test_an_edit_sends_only_its_own_step_and_queries_down_the_plain_path(
    fused, plain, clean, edit, queries, plain_queries
):
    with fused.intervene(edit):
        edited = fused(TOKENS)
    assert set(plain_queries) == queries
    with plain.intervene(edit):
        assert_close(edited, plain(TOKENS), **CLOSE)
    assert (edited - clean).abs().max() > 0.01
    before = slice(-(edit.reach or 18))
    assert_close(edited[:, before], clean[:, before], atol=1e-5, rtol=0)


def test_a_hook_on_some_positions_leaves_the_others_fused(fused, plain_queries):
    site = "blocks.0.attn.hook_entry_pattern"
    _, cache = fused.run_with_cache(TOKENS, names_filter=site, positions=slice(-2, None))
    assert (set(plain_queries), cache[site].shape[2]) == ({2}, 2)


@pytest.mark.parametrize("last", [None, 2])
def test_an_edit_that_changes_nothing_changes_no_bit(fused, clean, last):
    with fused.intervene(Scale("blocks.0.attn.hook_entry_pattern", 1, last)):
        assert torch.equal(fused(TOKENS), clean)


def test_a_sweep_takes_no_rounding_for_an_effect(fused, plain, monkeypatch):
    """On a GPU, rounding follows the shapes of a call. Here that is made large enough to see."""
    site, tokens = "blocks.0.attn.hook_local_z", TOKENS[:, :9]
    idle = [[Scale(site, 1, 1)], [Scale(site, 1, 1)], [Scale(site, 1)]]
    variants = [[], *idle, [Scale(site, 0, 1)]]
    expected = sweep(plain, tokens, variants)
    twin = fused.twins()[collapse]
    monkeypatch.setitem(fused.twins(), collapse, lambda x, w: twin(x, w) + 1e-6 * x[..., 0].numel())
    found = sweep(fused, tokens, variants, elements=3 * 64)
    assert all(torch.equal(found[0], logits) for logits in found[1:4])
    assert_close(found[4] - found[0], expected[4] - expected[0], atol=1e-2, rtol=0)
    assert (found[4] - found[0]).abs().max() > 0.1


def test_gradients_go_down_the_plain_path(fused, plain):
    def gradient(model, site):
        found = []
        hooks = [(site, lambda x, hook: found.append(x))]
        model.run_with_hooks(TOKENS[:, :9], bwd_hooks=hooks)[0, -1, 3].backward()
        return found[0]

    for leaf in ("hook_resid_pre", "attn.hook_entry_k", "attn.hook_entry_pattern"):
        ours, theirs = (gradient(model, f"blocks.0.{leaf}") for model in (fused, plain))
        assert_close(ours, theirs, **CLOSE)
        assert ours.any()


def test_so_do_forward_derivatives(fused, plain):
    def tangent(model):
        def dual(x, hook):
            return forward_ad.make_dual(x, torch.ones_like(x))

        hooks = [("blocks.1.hook_attn_out", dual)]
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(model.run_with_hooks(TOKENS, fwd_hooks=hooks)).tangent

    assert_close(tangent(fused), tangent(plain), **CLOSE)


def test_hooks_on_the_modules_whose_work_is_fused_still_fire(fused, plain):
    block = fused.network.model.layers[0]
    for module in (block.mlp.shared_experts.act_fn, block.self_attn.q_b_norm):
        with module.register_forward_hook(lambda module, inputs, output: 3 * output):
            assert_close(fused(TOKENS[:, :5]), plain(TOKENS[:, :5]), **CLOSE)
    seen = set()
    with register_module_forward_hook(lambda module, inputs, output: seen.add(module)):
        fused(TOKENS[:, :2])
    assert {block.mlp.shared_experts.act_fn, block.self_attn.q_b_norm} < seen


def test_a_result_records_its_kernels_and_goes_on_with_others(fused, plain, tmp_path):
    first = interp.measure_phases(fused, out=tmp_path, **FEW)
    assert {"kernels": "fused"}.items() < first.manifest.environment.items()
    assert_frame_equal(first.rows, interp.measure_phases(plain, **FEW).rows, atol=1e-3, rtol=0)
    again = interp.measure_phases(plain, out=tmp_path, **FEW)
    assert again.manifest.identity == first.manifest.identity


def test_segments_follow_the_memory_budget(fused):
    def segment(gigabytes, halvings=0):
        return fused.segment(2, Budget(fused, int(gigabytes * 1e9), halvings=halvings).how)

    assert [segment(x) for x in (1e-4, 0.01, 0.04, 100)] == [16, 64, 256, 8192]
    assert segment(0.04, halvings=1) == 128


def fails_to_build(streams, pre):
    raise RuntimeError("a long trace\nout of resource: shared memory")


@pytest.mark.parametrize(
    ("twin", "message"),
    [
        (fails_to_build, r"collapse failed on .* \(RuntimeError: out of resource: shared memory"),
        (lambda *inputs: 1.01 * collapse(*inputs), "collapse does not agree"),
        (lambda *inputs: torch.nan * collapse(*inputs), "collapse does not agree"),
    ],
)
def test_a_twin_that_fails_its_check_is_never_used(twin, message, monkeypatch):
    monkeypatch.setattr("interp.kernels.streams_fused.collapse", twin)
    monkeypatch.setattr(twins, "failure", twins.failure.__wrapped__)
    monkeypatch.setattr("interp.hooks.adapters.deepseek._FUSABLE", (collapse,))
    monkeypatch.setattr("interp.hooks.model.fusing._FASTER_ON", DEVICE.type)
    with pytest.raises(interp.InterpError, match=message):
        interp.wrap(small_v4(), kernels="fused")
    with pytest.warns(UserWarning, match=message):
        model = interp.wrap(small_v4())
    assert model.cfg.kernels == "plain"
    assert_close(model(TOKENS), original_logits(model.network, TOKENS.to(DEVICE)), **CLOSE)


def test_the_choice_is_made_again_when_the_weights_change_type(monkeypatch):
    monkeypatch.setattr("interp.hooks.model.fusing._FASTER_ON", DEVICE.type)
    model = interp.wrap(small_v4())
    assert model.cfg.kernels == "fused"
    model.network.double()
    assert (model(TOKENS).isfinite().all(), model.cfg.kernels) == (True, "plain")
    assert model.float().cfg.kernels == "fused"


def test_without_triton_or_a_gpu_auto_is_plain_and_fused_says_why(monkeypatch, command):
    with pytest.raises(interp.InterpError, match=r"they are for DeepSeek.*, not default"):
        interp.load(device=DEVICE, kernels="fused")
    with pytest.raises(interp.InterpError, match="use one of auto, fused, plain"):
        interp.load(kernels="fast")
    monkeypatch.setattr(twins, "find_spec", lambda name: None)
    with warnings.catch_warnings(action="error"):
        assert interp.wrap(small_v4()).cfg.kernels == "plain"
    with pytest.raises(interp.InterpError, match="need Triton"):
        interp.wrap(small_v4(), kernels="fused")
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    done = command("measure", "--model", "v4-mini", "--device", "cpu", "--kernels", "fused")
    assert (done.code, "they need a CUDA GPU" in done.err) == (2, True)


def test_the_check_leaves_the_random_numbers_alone(fused):
    state = torch.get_rng_state()
    assert twins.failure.__wrapped__((collapse,), fused.fusable()[1], DEVICE) is None
    assert torch.equal(torch.get_rng_state(), state)
