"""Where a large checkpoint goes, and the blocks that an accelerator would take."""

import json

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import interp
from interp.checkpoints import download
from interp.checkpoints.placement import spread
from interp.kernels import attention, indexer
from interp.kernels.past import CachedSequence
from interp.kernels.quantise import E4M3
from interp.kernels.widen import widen
from interp.models.deepseek import footprint
from interp.models.deepseek.layout import released_layout
from interp.runner import budget
from tests.helpers import official
from tests.helpers.hub import serving_hub
from tests.helpers.models import NETWORKS, hooked, random_tokens

CPU, GB = torch.device("cpu"), 10**9
GPUS = [torch.device("cuda", i) for i in range(8)]


@pytest.fixture(scope="module")
def flash():
    with torch.device("meta"):
        network = official.build(official.FLASH).bfloat16()
    network.config.quantization_config = official.FLASH["quantization_config"] | {
        "expert_dtype": "fp4"
    }
    return network, released_layout(network)


@pytest.mark.parametrize(
    ("gpus", "host", "mode", "used"),
    [
        ([], 24, "streamed", 1),
        ([], 256, "packed", 1),
        ([], 1000, "widened", 1),
        ([80], 64, "streamed", 1),
        ([80] * 3, 64, "packed", 3),
        ([80] * 8, 1000, "packed", 8),
        ([140] * 8, 1000, "widened", 8),
    ],
)
def test_flash_finds_its_place_on_each_machine(flash, gpus, host, mode, used, monkeypatch):
    free = dict(zip(GPUS, gpus, strict=False)) | {CPU: host}
    monkeypatch.setattr(footprint, "gpus", lambda: GPUS[: len(gpus)])
    monkeypatch.setattr(footprint, "free_memory", lambda device: free[device] * GB)
    sizes = footprint.Footprint(*flash, CPU, "auto")
    devices = set(sizes.places(mode).values())
    assert (sizes.fastest(), len(devices), CPU in devices) == (mode, used, not gpus)
    assert 150 * GB < sizes.storage("packed").held_bytes < 165 * GB


@pytest.mark.parametrize("device_map", [None, "auto"])
@pytest.mark.parametrize(
    ("card", "host", "mode"), [(80, 256, "packed"), (24, 180, "packed"), (80, 160, "streamed")]
)
def test_with_one_gpu_the_matrices_stay_in_host_memory_if_they_fit(
    flash, card, host, mode, device_map, monkeypatch
):
    free = {GPUS[0]: card, CPU: host}
    monkeypatch.setattr(footprint, "gpus", lambda: GPUS[:1])
    monkeypatch.setattr(footprint, "free_memory", lambda device: free[device] * GB)
    sizes = footprint.Footprint(*flash, GPUS[0], device_map)
    on_host = {part for part, device in sizes.places(mode).items() if device == CPU}
    assert sizes.fastest() == mode
    assert on_host == {f"model.layers.{i}" for i in range(43) if mode == "packed"}
    assert sizes.storage(mode).host_bytes // GB == (153 if mode == "packed" else 0)


@given(
    st.lists(st.integers(1, 9), min_size=1), st.lists(st.integers(0, 60), min_size=1, max_size=8)
)
def test_no_device_is_overfilled_and_parts_stay_in_order(sizes, free):
    room, parts = dict(zip(GPUS, free, strict=False)), dict(enumerate(sizes))
    if (places := spread(parts, room)) is None:
        assert sum(sizes) > sum(max(0, n - max(sizes)) for n in free)
    else:
        assert [d.index for d in places.values()] == sorted(d.index for d in places.values())
        for device, most in room.items():
            assert sum(parts[part] for part in parts if places[part] == device) <= most


def test_the_budget_is_that_of_the_tightest_gpu(monkeypatch):
    model, free = hooked("v4"), {GPUS[0]: 50 * GB, GPUS[1]: 5 * GB, GPUS[2]: 20 * GB}
    monkeypatch.setattr(type(model), "devices", list(free))
    monkeypatch.setattr(budget, "free_memory", free.get)
    assert budget.Budget.of(model, None).size == 4 * GB


def test_a_download_states_its_size_and_needs_room(tmp_path, monkeypatch, capsys):
    (folder := tmp_path / "model").mkdir()
    (folder / "config.json").write_text("{}")
    shards = {"x": "a.safetensors", "y": "b.safetensors"}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    for number, name in enumerate([*shards.values(), "other.safetensors"]):
        (folder / name).write_bytes(bytes([number]) * 800_000)
    monkeypatch.setattr(download, "free_disk", lambda folder: 1_000_000)
    with serving_hub(monkeypatch, tmp_path / "cache", {"main": folder}) as fetched:
        with pytest.raises(interp.InterpError, match=r"1\.6 MB.* 1\.0 MB"):
            download.download("some/model")
        download.download_file("some/model", "a.safetensors")
        assert "0.8 MB" in capsys.readouterr().err
        here = download.download("some/model")
    assert "0.8 MB" in capsys.readouterr().err
    assert {path.name for path in here.glob("*.safetensors")} == {*shards.values()}
    assert fetched["a.safetensors"] == fetched["b.safetensors"] == 800_000


def test_at_flashs_sizes_an_accelerator_takes_few_indexer_blocks(monkeypatch):
    blocks, scores, length = [], indexer.index_scores, 131_072
    monkeypatch.setattr(indexer, "index_scores", lambda *a: blocks.append(1) or scores(*a))
    q, weights, keys = (
        torch.empty(1, *shape, device="meta")
        for shape in [(length, 64, 128), (length, 64), (length // 4, 1, 128)]
    )
    # Any wait for the device would raise, since the meta device has no values.
    selection, _ = indexer.select(
        q, CachedSequence((keys,)), weights, torch.arange(1, length + 1) // 4, 512
    )
    assert (selection.shape, 0 < len(blocks) <= 2000) == ((1, length, 512), True)


@pytest.mark.parametrize("name", NETWORKS)
def test_a_mask_never_goes_with_enable_gqa(name, monkeypatch):
    calls, fused = [], attention.scaled_dot_product_attention

    def recorded(*tensors, **options):
        calls.append(options)
        return fused(*tensors, **options)

    monkeypatch.setattr(attention, "scaled_dot_product_attention", recorded)
    hooked(name)(random_tokens(2, 20))
    assert calls or name == "gemma2"  # No fused kernel caps its scores.
    assert not any("attn_mask" in call and call.get("enable_gqa") for call in calls)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_widening_equals_the_formats_definitions(dtype):
    generator = torch.Generator().manual_seed(0)
    codes = torch.randint(256, (300, 128), generator=generator, dtype=torch.uint8)
    exponents = torch.randint(100, 140, (300, 8), generator=generator, dtype=torch.uint8)
    powers = 2.0 ** (exponents.double() - 127)

    e2m1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])
    nibbles = torch.stack([codes % 16, codes // 16], dim=2).flatten(1).long()
    expected = e2m1[nibbles] * powers.repeat_interleave(32, 1)
    assert torch.equal(widen(codes, exponents, dtype).double(), expected)

    expected = codes.view(E4M3).double() * powers[:3, :1].repeat_interleave(128, 0)[:300]
    ours = widen(codes.view(E4M3), exponents[:3, :1], dtype, tile_rows=128)
    assert_close(ours.double(), expected, atol=0, rtol=0, equal_nan=True)
