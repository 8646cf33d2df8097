"""Widened, packed and streamed weights, on small checkpoints in the released layout."""

import json
import shutil
from collections import Counter

import pytest
import torch
from pandas.testing import assert_frame_equal
from torch.testing import assert_close

import interp
from interp.checkpoints.shards import OnDisk, index_tensors
from interp.hooks.engine.sweep import sweep
from interp.kernels.quantise import qdq8
from interp.models.deepseek import linear
from tests.helpers import official
from tests.helpers.models import random_tokens

MODES = ("widened", "packed", "streamed")
CLOSE = {"atol": 1e-4, "rtol": 0}
TOKENS = random_tokens(2, 22)
FEW = {"examples": 2, "records": 4, "length": 40, "progress": False}


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    folders = {experts: tmp_path_factory.mktemp(experts) for experts in ("fp4", "fp8")}
    return {name: (path, official.write_small(path, name)) for name, path in folders.items()}


@pytest.fixture
def folder(checkpoints):
    return checkpoints["fp4"][0]


@pytest.fixture
def network(checkpoints):
    return checkpoints["fp4"][1]


@pytest.fixture(params=MODES)
def model(request, folder):
    return interp.load(folder, device="cpu", weights=request.param)


@pytest.fixture
def reads(folder, monkeypatch):
    """How often each tensor has been read from disk."""
    names = {(x.path, x.start): name for name, x in index_tensors(folder).items()}
    counts, read = Counter(), OnDisk.read

    def counted(tensor, pinned=False):
        counts[names[tensor.path, tensor.start]] += 1
        return read(tensor, pinned)

    monkeypatch.setattr(OnDisk, "read", counted)
    return counts


def without_head(network, tokens, layer, head):
    def zero(module, inputs):
        z = inputs[0].clone()
        z[:, -1, head] = 0  # Each of its groups is one head.
        return (z,)

    with network.model.layers[layer].self_attn.o_a_proj.register_forward_pre_hook(zero):
        return network(tokens).logits


@pytest.mark.parametrize("experts", ["fp4", "fp8"])
@pytest.mark.parametrize("mode", MODES)
def test_every_mode_equals_transformers_clean_and_under_a_knockout(checkpoints, experts, mode):
    folder, network = checkpoints[experts]
    model = interp.load(folder, device="cpu", weights=mode)
    clean, ablated = network(TOKENS).logits, without_head(network, TOKENS, 1, 1)
    assert (model.cfg.weights, bool((clean - ablated).abs().max() > 0.01)) == (mode, True)
    assert_close(model(TOKENS), clean, **CLOSE)
    with model.intervene(interp.ZeroHead(1, 1, last=1)):
        assert_close(model(TOKENS), ablated, **CLOSE)
    swept = sweep(model, TOKENS, [[], [interp.ZeroHead(1, 1, last=1)]])
    assert_close(swept, torch.stack([clean[:, -1], ablated[:, -1]]), **CLOSE)


def test_every_site_holds_the_same_in_every_mode(model, network):
    ours, theirs = (
        m.run_with_cache(TOKENS, names_filter=list(m.hook_dict))[1]
        for m in (model, interp.wrap(network))
    )
    assert ours.keys() == theirs.keys() == model.hook_dict.keys()
    for site in filter(lambda site: "selection" not in site, ours):
        assert_close(ours[site], theirs[site], atol=1e-3, rtol=1e-4, msg=site)


def test_generation_is_the_same_in_every_mode(model, network):
    expected = TOKENS
    for _ in range(4):
        expected = torch.cat([expected, network(expected).logits[:, -1:].argmax(dim=2)], dim=1)
    assert torch.equal(model.generate(TOKENS, 4), expected)


@pytest.mark.parametrize("method", ["gradient", "direct", "stages", "patch"])
@pytest.mark.slow
def test_attribution_is_the_same_in_every_mode(model, network, method):
    ours, theirs = (
        interp.attribute_phases(m, method, **FEW).rows for m in (model, interp.wrap(network))
    )
    assert_frame_equal(ours, theirs, atol=1e-3, rtol=0)


def test_gates_are_the_same_in_every_mode(model, network):
    ours, theirs = (
        interp.analyse_gates(m, knockouts=False, **FEW | {"examples": 34}).rows
        for m in (model, interp.wrap(network))
    )
    assert_frame_equal(ours, theirs, atol=1e-2, rtol=1e-4)


@pytest.mark.parametrize("length", [22, 2100])
def test_a_streamed_pass_reads_no_matrix_twice(folder, network, reads, length):
    model, tokens = interp.load(folder, device="cpu", weights="streamed"), random_tokens(1, length)
    assert not any("experts" in name for name in reads)
    variants = [[interp.ZeroHead(*head, last=1)] for head in model.heads.all()]
    for work in (lambda: sweep(model, tokens, variants), lambda: model(tokens, last=1)):
        reads.clear()
        logits = work()
        assert sum(".experts." in name for name in reads) == 3 * 3 * 3 * 2
        assert set(reads.values()) == {1}
    assert_close(logits, interp.wrap(network)(tokens, last=1), **CLOSE)


def test_a_streamed_run_takes_several_shards_in_one_pass(folder, reads):
    model = interp.load(folder, device="cpu", weights="streamed")
    reads.clear()
    result = interp.measure_phases(model, **FEW | {"examples": 40})
    assert (len(result.manifest.shards), set(reads.values())) == (2, {1})


def test_packed_weights_stay_as_stored_and_are_not_read_again(folder, network, reads):
    model = interp.load(folder, device="cpu", weights="packed")
    reads.clear()
    model(TOKENS)
    assert not reads
    on_disk = sum(path.stat().st_size for path in folder.glob("*.safetensors"))
    assert model.weight_bytes() < 1.05 * on_disk < 4 * network.num_parameters() / 3


def test_a_run_goes_on_in_another_mode(folder, tmp_path):
    options = FEW | {"mode": "zero", "device": "cpu", "examples": 33}
    whole = interp.ablate_heads(folder, "L1H1", weights="widened", out=tmp_path, **options)
    first = tmp_path / "rows" / "000000-000031.csv"
    written = first.stat().st_mtime_ns
    for mode in MODES[1:]:
        (tmp_path / "rows" / "000032-000032.csv").unlink()
        resumed = interp.ablate_heads(folder, "L1H1", weights=mode, out=tmp_path, **options)
        assert_frame_equal(resumed.rows, whole.rows, **CLOSE)
    assert first.stat().st_mtime_ns == written


def test_a_dry_run_reads_no_model_and_knows_a_saved_run(folder, reads, tmp_path):
    options = FEW | {"weights": "packed", "out": tmp_path}
    assert interp.dry_run(interp.measure_phases, folder, **options).prompts == 8
    assert not reads
    interp.measure_phases(folder, **options)
    assert interp.dry_run(interp.measure_phases, folder, **options).prompts == 0


def test_a_run_does_not_go_on_with_other_experts(folder, tmp_path):
    other = shutil.copytree(folder, tmp_path / "other")
    expert = index_tensors(other)["layers.2.ffn.experts.1.w2.weight"]
    with expert.path.open("rb+") as file:
        file.seek(expert.start)
        file.write(bytes(expert.nbytes))
    options = FEW | {"weights": "streamed", "out": tmp_path / "run"}
    interp.measure_phases(folder, **options)
    with pytest.raises(interp.InterpError, match=r"another run \(model\.weights"):
        interp.measure_phases(other, **options)


def test_a_run_saved_under_the_digest_of_the_weights_in_memory_goes_on(folder, tmp_path):
    """The first release knew only that digest, of the model that transformers loads."""
    from interp.checkpoints.pretrained import load_pretrained

    theirs = interp.wrap(load_pretrained(folder, torch.device("cpu"), None))
    first = interp.measure_phases(theirs, out=tmp_path, **FEW)
    again = interp.measure_phases(folder, device="cpu", out=tmp_path, **FEW)
    assert again.manifest.identity == first.manifest.identity


@pytest.mark.parametrize(("free", "mode"), [(1e9, "widened"), (6e6, "packed"), (2.5e6, "streamed")])
def test_auto_takes_the_fastest_mode_that_fits_and_says_so(folder, free, mode, monkeypatch, capsys):
    monkeypatch.setattr("interp.models.deepseek.footprint.free_memory", lambda device: free)
    assert interp.load(folder, device="cpu").cfg.weights == mode
    assert f"weights {mode}" in capsys.readouterr().err


def test_only_a_v4_can_be_packed(command):
    outcome = command("measure", "--weights", "packed")
    assert (outcome.code, "only a DeepSeek-V4" in outcome.err) == (2, True)
    with pytest.raises(interp.InterpError, match="use one of auto, widened"):
        interp.load(weights="small")


@pytest.mark.parametrize("mode", ["auto", *MODES])
@pytest.mark.parametrize("fault", ["truncated", "missing"])
def test_a_faulty_shard_is_named_before_any_weight_is_read(
    folder, mode, fault, tmp_path, monkeypatch
):
    shard = shutil.copytree(folder, tmp_path / "copy") / "model-00003-of-00003.safetensors"
    if fault == "missing":
        shard.unlink()
    else:
        shard.write_bytes(shard.read_bytes()[:-1])
    monkeypatch.delattr(OnDisk, "read_into")
    with pytest.raises(interp.InterpError, match=fault) as refusal:
        interp.load(shard.parent, weights=mode)
    assert shard.name in str(refusal.value)


def test_a_shard_that_changes_under_a_streamed_model_is_named(folder, tmp_path):
    shard = shutil.copytree(folder, tmp_path / "copy") / "model-00002-of-00003.safetensors"
    model = interp.load(shard.parent, device="cpu", weights="streamed")
    shard.write_bytes(shard.read_bytes()[::-1])
    with pytest.raises(interp.InterpError, match=f"{shard.name} has changed"):
        model(TOKENS)


def test_a_tensor_of_another_shape_is_named(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    (copy / "config.json").write_text(json.dumps(official.SMALL | {"moe_intermediate_size": 256}))
    with pytest.raises(interp.InterpError, match=r"experts\.0\.w1\.weight is I8 \[128, 128\]"):
        interp.load(copy, weights="streamed")


def rounded_reference(network, tokens, monkeypatch):
    """transformers, with the reference's FP8 inputs and its order of weighing an expert."""

    def experts(module, h, chosen, weights):
        total = torch.zeros_like(h)
        for number, (gate_up, down) in enumerate(
            zip(module.gate_up_proj, module.down_proj, strict=True)
        ):
            gate, up = (qdq8(h, 128) @ gate_up.T).chunk(2, dim=-1)
            gate, up = gate.clamp(max=module.limit), up.clamp(-module.limit, module.limit)
            weight = (weights * (chosen == number)).sum(dim=1, keepdim=True)
            total += qdq8(weight * (torch.nn.functional.silu(gate) * up), 128) @ down.T
        return total

    def round_input(module):
        monkeypatch.setattr(
            module, "forward", lambda x: torch.nn.functional.linear(qdq8(x, 128), module.weight)
        )

    monkeypatch.setattr(type(network.model.layers[0].mlp.experts), "forward", experts)
    for name, module in network.named_modules():
        if name.endswith(("q_a_proj", "q_b_proj", "self_attn.kv_proj", "o_b_proj")) or (
            "shared_experts" in name and name.endswith("_proj")
        ):
            round_input(module)
    return network(tokens).logits


@pytest.mark.parametrize("mode", MODES)
def test_quantised_linears_round_as_the_reference_does(folder, network, mode, monkeypatch):
    model, called = interp.load(folder, device="cpu", weights=mode), set()
    for name in ("fp8_gemm", "fp4_gemm"):
        gemm = getattr(linear, name)
        monkeypatch.setattr(linear, name, lambda *a, f=gemm, **k: called.add(f) or f(*a, **k))
    tokens = random_tokens(16, 3)
    plain = model(tokens)
    assert not called
    with model.intervene(interp.Quantise(cache=False, indexer=False, linears=True)):
        ours = model(tokens)
    assert len(called) == (0 if mode == "widened" else 2)
    # Where a last bit decides a rounding, that prompt differs from there on. Most have no such bit.
    errors = (ours - rounded_reference(network, tokens, monkeypatch)).abs().amax(dim=(1, 2))
    assert errors.median() < 1e-4 < 0.01 < (ours - plain).abs().amax(dim=(1, 2)).min()


def test_quantise_records_whether_linears_are_rounded():
    assert "linears=False" in interp.Quantise().describe()
    assert "linears=True" in interp.Quantise(linears=True).describe()


@pytest.mark.parametrize("mode", MODES)
def test_in_bf16_the_compressor_and_the_routing_are_in_fp32(folder, network, mode):
    model = interp.load(folder, device="cpu", dtype=torch.bfloat16, weights=mode)
    routed, layer = [], network.model.layers[2]
    router = model.network.model.layers[2].mlp.gate
    with router.register_forward_hook(lambda *arguments: routed.append(arguments[2][0])):
        cache = model.run_with_cache(random_tokens(1, 128))[1]
    h, normalised = (cache[f"blocks.2.ln{i}.hook_normalized"][0] for i in (1, 2))
    assert h.dtype == torch.bfloat16
    content = cache["blocks.2.attn.compress_k.hook_gate_content"][0, 0, :, 0]
    assert_close(content, layer.self_attn.compressor.gate_proj(h.float()), **CLOSE)
    assert_close(routed[0], normalised.float() @ layer.mlp.gate.weight.T, **CLOSE)
