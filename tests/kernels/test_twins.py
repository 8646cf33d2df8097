"""Each fused twin against its plain kernel, which runs on the CPU in FP64 where it can."""

import inspect
import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from interp.kernels.attention import ENTRY_SITES, Source, attend
from interp.kernels.experts import add_rows, swiglu
from interp.kernels.indexer import index_scores
from interp.kernels.past import CachedSequence
from interp.kernels.quantise import E4M3
from interp.kernels.tap import Tap
from interp.kernels.trials import Sizes, trials
from interp.kernels.twins import twin_of
from interp.kernels.widen import widen
from tests.helpers.models import DEVICE

pytestmark = pytest.mark.triton

CPU, ROOT = torch.device("cpu"), Path(__file__).parents[2]
# Triton's interpreter cannot multiply BF16.
DTYPES = [torch.float32, torch.float16, *[torch.bfloat16] * (DEVICE != CPU)]
ATOL = {torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}
# None of these is a power of two.
ODD = Sizes(torch.float32, 6, 1, 24, 3, 20, 3, 1030, entries=True, rotary_pairs=3)
KERNELS = list(dict.fromkeys(kernel for kernel, _ in trials(ODD, CPU)))


def drawing(dtype, device, seed=0):
    """For a seed, the same numbers in any type that is at least as wide as ``dtype``."""
    generator = torch.Generator().manual_seed(seed)
    wide = torch.float64 if device is None else dtype
    return lambda *shape: torch.randn(shape, generator=generator).to(dtype).to(device or CPU, wide)


def attention_case(draw, kind, length, before, variants):
    """Two prompts, each with its variants, which share the ``before`` tokens of their past."""
    heads, kv_heads = (6, 2) if "qwen" in kind else (5, 1)
    batch, at = 2 * variants, torch.arange(before, before + length)

    def track(shared, own, start=0):
        pieces = draw(2, shared, kv_heads, 24), draw(batch, own, kv_heads, 24)
        return CachedSequence(pieces if variants > 1 else (torch.cat(pieces, dim=1),), start)

    def selection(count):
        """With repeats, empty places, and keys that the query cannot see yet."""
        generator = torch.Generator().manual_seed(length)
        return torch.randint(-1, count + 2, (batch, length, 37), generator=generator).to(q.device)

    q = draw(batch, length, heads, 24)
    if "qwen" in kind:
        raw = Source(track(before, length), track(before, length), 0 * at, at + 1)
        if "selected" in kind:
            raw = replace(raw, selection=selection(before + length))
            raw.selection[..., 0] = at
        if "by head" in kind:
            other = raw.selection.where(raw.selection % 3 > 0, at.to(q.device)[:, None])
            raw = replace(raw, selection=torch.stack([raw.selection, other], dim=2))
        return q, [raw], 0.3
    held = min(before, 34)
    tokens = track(held, length, before - held)
    sources = [Source(tokens, tokens, (at - 34).clamp(min=0), at + 1)]
    if kind != "local":
        entries = track(before // 4, (before + length) // 4 - before // 4)
        sources.append(Source(entries, entries, 0 * at, (at + 1) // 4, ENTRY_SITES))
    if kind == "selected":
        sources[1] = replace(sources[1], selection=selection(entries.stop))
        sources[1].selection[:, -1] = -1
    return q, sources, 0.3, Tap(), None, draw(heads)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "kind", ["local", "entries", "selected", "qwen", "qwen selected", "qwen selected by head"]
)
@pytest.mark.parametrize(("length", "before", "variants"), [(1, 0, 1), (5, 0, 1), (2, 131, 2)])
def test_attention(kind, length, before, variants, dtype):
    ours, exact = (
        attention_case(drawing(dtype, device), kind, length, before, variants)
        for device in (DEVICE, None)
    )
    assert_close(twin_of(attend)(*ours).cpu().double(), attend(*exact), atol=ATOL[dtype], rtol=0)


@settings(max_examples=6)
@given(st.sampled_from(["selected", "qwen selected"]), st.integers(1, 3), st.integers(0, 300))
def test_attention_at_any_position(kind, length, before):
    ours, exact = (
        attention_case(drawing(torch.float32, device, before), kind, length, before, 1 + before % 2)
        for device in (DEVICE, None)
    )
    assert_close(twin_of(attend)(*ours).cpu().double(), attend(*exact), atol=2e-5, rtol=0)


def test_a_query_with_only_the_sink_reads_nothing():
    q, (_, entries), *rest = attention_case(drawing(torch.float32, DEVICE), "selected", 2, 9, 1)
    z = twin_of(attend)(q, [entries], *rest)
    assert (z[:, 0].all(), z[:, 1].any()) == (True, False)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("shared", "own"), [(0, 0), (0, 1), (63, 2), (130, 0)])
@pytest.mark.parametrize("length", [1, 35])
def test_index_scores(length, shared, own, dtype):
    def case(draw):
        keys = CachedSequence((draw(2, shared, 1, 20), draw(4, own, 1, 20)))
        closed = (keys.stop - torch.arange(length).flip(0) // 4).clamp(min=0)
        return draw(4, length, 3, 20), keys, draw(4, length, 3), closed

    ours = twin_of(index_scores)(*case(drawing(dtype, DEVICE)))
    assert_close(ours.cpu().double(), index_scores(*case(drawing(dtype, None))), atol=1e-4, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("scale_type", [torch.uint8, torch.float8_e8m0fnu, torch.float32])
@pytest.mark.parametrize(("codes_type", "tile_rows"), [(torch.int8, 1), (E4M3, 4)])
def test_widening_is_exact_for_every_code(codes_type, tile_rows, scale_type, dtype):
    codes = (torch.arange(11 * 288) % 256).byte().view(codes_type).view(11, 288)
    rows = -(-11 // tile_rows)
    exponents = (torch.arange(rows * 9).view(rows, 9) * 7 % 200 + 20).byte()
    as_stored = exponents.view(torch.float8_e8m0fnu)
    scale = exponents if scale_type == torch.uint8 else as_stored.to(scale_type)
    ours = twin_of(widen)(codes.to(DEVICE), scale.to(DEVICE), dtype, tile_rows)
    assert_close(ours.cpu(), widen(codes, scale, dtype, tile_rows), atol=0, rtol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "kernel", [x for x in KERNELS if x is not attend], ids=lambda x: x.__name__
)
def test_the_other_twins_at_odd_sizes(kernel, dtype):
    ours, theirs = (
        [arguments for each, arguments in trials(replace(ODD, dtype=dtype), on) if each is kernel]
        for on in (DEVICE, CPU)
    )
    for mine, plain in zip(ours, theirs, strict=True):
        close = {"atol": 10 * ATOL[dtype], "rtol": ATOL[dtype], "check_device": False}
        assert_close(twin_of(kernel)(*mine), kernel(*plain), **close)


def test_a_nan_is_not_clamped_away_and_a_repeated_row_counts_twice():
    x = torch.tensor([[torch.nan, 1.0], [1.0, 2.0]], device=DEVICE)
    gated = twin_of(swiglu)(x, x.flip(1), None, 1.5)
    assert gated.isnan().tolist() == [[True, True], [False, False]]
    total, rows = torch.zeros(3, 2, device=DEVICE), torch.tensor([2, 2], device=DEVICE)
    assert twin_of(add_rows)(total, rows, x[[1, 1]]).tolist() == [[0, 0], [0, 0], [2, 4]]


def test_every_twin_has_a_trial_and_its_kernels_signature():
    beside = {f"interp.kernels.{x.stem}" for x in ROOT.glob("kernels/*_fused.py")}
    assert beside == {twin_of(kernel).__module__ for kernel in KERNELS}
    for kernel in KERNELS:
        ours, theirs = (inspect.signature(x).parameters.values() for x in (twin_of(kernel), kernel))
        assert [(x.name, x.default) for x in ours] == [(x.name, x.default) for x in theirs]


@pytest.mark.slow
@pytest.mark.parametrize(("capability", "kilobytes"), [(80, 163), (89, 99), (90, 227)])
def test_they_compile_at_flashs_sizes_and_fit_in_shared_memory(capability, kilobytes, tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "tests.helpers.compiling", capability, 1024 * kilobytes]
    run = subprocess.run(
        [*map(str, command)], capture_output=True, text=True, cwd=ROOT, env=environment
    )
    assert run.returncode == 0, run.stderr
    built = [json.loads(line) for line in run.stdout.splitlines()]
    # The product in FP32 is a call of cuBLAS.
    assert len({kernel["name"] for kernel in built}) == len(KERNELS) - 1
    assert 1024 * kilobytes / 3 < max(kernel["shared"] for kernel in built) <= 1024 * kilobytes
    assert all(x["tensor_cores"] for x in built if x["name"] in ("_attend", "_index_scores"))
