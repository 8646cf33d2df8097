"""DeepSeek's fused operations, against values from their rules and slow references."""

import math
from fractions import Fraction

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import hadamard as sylvester
from torch.testing import assert_close
from transformers.models.deepseek_v4.modeling_deepseek_v4 import DeepseekV4HyperConnection

import interp
from interp.kernels import quantise, streams
from interp.kernels.gemm import fp4_gemm, fp8_gemm
from interp.kernels.hadamard import hadamard
from interp.kernels.sparse_attention import sparse_attn
from interp.kernels.tap import Tap
from tests.helpers.models import randomised, v4_network

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]
E2M1 = [0, 0.5, 1, 1.5, 2, 3, 4, 6]
# Every finite E4M3 magnitude, in order of code.
E4M3 = [
    m / 8 * 2**-6 if e == 0 else (1 + m / 8) * 2 ** (e - 7) for e in range(16) for m in range(8)
][:-1]


@pytest.fixture(params=DEVICES)
def device(request):
    with torch.device(request.param):
        yield request.param


def normal(*shape, seed=0):
    generator = torch.Generator("cpu").manual_seed(seed)
    return torch.randn(shape, generator=generator, device="cpu").to(torch.get_default_device())


def nearest(value, grid):
    """The closest point of the grid, in exact arithmetic; at a tie, the even code."""
    code = min(
        range(len(grid)), key=lambda i: (abs(Fraction(grid[i]) - abs(Fraction(value))), i % 2)
    )
    return math.copysign(grid[code], value)


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize(
    ("kind", "scale", "before", "after"),
    [
        ("fp8", 2**-7, [3, 1.0625, 1.1875, -0.30078125], [3, 1, 1.25, -0.3125]),
        ("fp4", 1, [6, 0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5], [6, 0, 1, 1, 2, 2, 4, 4]),
        ("fp4", 2, [7, 0], [8, 0]),
        ("fp4-e4m3", 0.8125, [5, 0], [4.875, 0]),
    ],
)
def test_the_published_rules_give_these_values_exactly(kind, scale, before, after):
    x, block = torch.tensor(before, dtype=torch.bfloat16), len(before)
    if kind == "fp8":
        scales, result = quantise.act_quant(x, block)[1], quantise.qdq8(x, block)
    else:
        options = block, kind == "fp4"
        scales, result = quantise.fp4_act_quant(x, *options)[1], quantise.qdq4(x, *options)
    assert (scales.tolist(), result.tolist(), result.dtype) == ([scale], after, torch.bfloat16)


@given(st.integers(0, 999), st.integers(-12, 12))
def test_quantisers_round_to_the_nearest_code(seed, exponent):
    x = (normal(2, 16, seed=seed) * 2.0**exponent).bfloat16()
    for qdq, grid, floor in ((quantise.qdq8, E4M3, 1e-4), (quantise.qdq4, E2M1, 0)):
        for block, result in zip(x.view(4, 8).tolist(), qdq(x, 8).view(4, 8).tolist(), strict=True):
            largest, scale = max(floor, *map(abs, block)), 2.0**-60
            while scale * grid[-1] < largest:
                scale *= 2
            assert result == [nearest(value / scale, grid) * scale for value in block]


@pytest.mark.usefixtures("device")
def test_scales_are_exact_beside_powers_of_two():
    exact = torch.tensor([2.0**e for e in range(-120, 120)])
    assert torch.equal(quantise.power_of_two_above(exact), exact)
    assert torch.equal(quantise.power_of_two_above(exact.nextafter(exact * 0)), exact)
    assert torch.equal(quantise.power_of_two_above(exact.nextafter(exact * 2)), exact * 2)
    assert quantise.scale_values(torch.tensor([120, 127], dtype=torch.uint8)).tolist() == [2**-7, 1]
    plain = quantise.act_quant(torch.tensor([3.0, 1]), 2, power_of_two=False)[1]
    assert torch.equal(plain, 3 * torch.tensor([1 / 448]))


@pytest.mark.usefixtures("device")
def test_fp4_packs_the_even_element_low_and_zeros_stay_zeros():
    packed, _ = quantise.fp4_act_quant(torch.tensor([0.5, -6, 3, 0]), 4)
    assert packed.tolist() == [0xF1, 0x05]
    assert quantise.unpack_fp4(packed).tolist() == [0.5, -6, 3, 0]
    zeros = torch.zeros(32)
    for result in (
        quantise.qdq8(zeros, 32),
        quantise.qdq4(zeros, 32),
        quantise.qdq4(zeros, 16, False),
    ):
        assert torch.equal(result, zeros)


@pytest.mark.usefixtures("device")
def test_scaled_products_equal_the_sum_over_blocks():
    a, a_scale = quantise.act_quant(normal(5, 256))
    b, tiles = (
        (normal(130, 256, seed=1) * 50).to(quantise.E4M3),
        2.0 ** normal(2, 2, seed=2).round(),
    )
    packed, rows = quantise.fp4_act_quant(normal(130, 256, seed=3))

    def dot(weights, k, size):
        block = slice(k * size, (k + 1) * size)
        return a_scale[:, k * size // 128, None] * (a[:, block].float() @ weights[:, block].T)

    fp8 = sum(dot(b.float(), k, 128) * tiles[torch.arange(130) // 128, k] for k in range(2))
    fp4 = sum(dot(quantise.unpack_fp4(packed), k, 32) * rows[:, k] for k in range(8))
    assert_close(fp8_gemm(a, a_scale, b, tiles), fp8.bfloat16())
    assert_close(fp4_gemm(a, a_scale, packed, (rows.log2() + 127).byte()), fp4.bfloat16())


@pytest.mark.usefixtures("device")
def test_sparse_attention_equals_its_formula():
    q, kv, sink = normal(2, 3, 4, 8), normal(2, 6, 8, seed=1), normal(4, seed=2)
    indices = torch.tensor(
        [[[0, 0, 5], [-1, 2, -1], [-1, -1, -1]], [[1, 2, 3], [4, -1, 4], [5, 0, 1]]]
    )
    result = sparse_attn(q, kv, sink, indices, 0.3)
    for b, t, h in torch.cartesian_prod(*map(torch.arange, (2, 3, 4))).tolist():
        chosen = [kv[b, j] for j in indices[b, t] if j >= 0]
        weights = [torch.exp(0.3 * q[b, t, h] @ key) for key in chosen]
        total = sum((w * key for w, key in zip(weights, chosen, strict=True)), torch.zeros(8))
        assert_close(result[b, t, h], total / (sum(weights) + sink[h].exp()))
    assert sparse_attn(q.bfloat16(), kv.bfloat16(), sink, indices, 0.3).dtype == torch.bfloat16


def test_the_stream_mixer_equals_transformers():
    theirs = randomised(DeepseekV4HyperConnection(v4_network().config))
    x, output = normal(2, 5, 4, 32), normal(2, 5, 32, seed=1)
    logits = streams.mixing_logits(x, theirs.fn, 1e-6)
    pre, post, comb = streams.hc_split_sinkhorn(logits, theirs.scale, theirs.base)
    assert_close((post, comb, streams.collapse(x, pre)), theirs(x))
    assert_close(comb.sum(dim=2), torch.ones(2, 5, 4), atol=1e-4, rtol=0)
    expected = post[..., None] * output[:, :, None] + torch.einsum("btjk,btjd->btkd", comb, x)
    assert_close(streams.expand(x, output, post, comb), expected)


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize("size", [1, 2, 32, 128])
def test_hadamard_is_sylvesters(size):
    x = normal(3, size)
    assert_close(hadamard(x), x @ torch.tensor(sylvester(size)).float() / size**0.5)


@pytest.mark.parametrize(
    ("kernel", "sites"),
    [
        (lambda x, tap: quantise.qdq8(x, 32, tap=tap), ["hook_scale", "hook_scaled"]),
        (lambda x, tap: quantise.qdq4(x, 32, tap=tap), ["hook_scale", "hook_scaled"]),
        (hadamard, ["hook_rotated"]),
        (
            lambda x, tap: fp4_gemm(*quantise.act_quant(x), *quantise.fp4_act_quant(x), tap),
            ["hook_activations", "hook_weights", "hook_sum"],
        ),
        (
            lambda x, tap: sparse_attn(
                x[None, None], x[None], x[:, 0], torch.tensor([[[0, 1]]]), 0.01, tap
            ),
            ["hook_scores", "hook_weights"],
        ),
    ],
)
def test_writing_a_kernels_intermediate_changes_its_output(kernel, sites):
    x = normal(4, 128)
    for site in sites:
        assert not torch.equal(kernel(x, Tap({site: lambda t: t * 0.3})), kernel(x, Tap()))


@pytest.mark.parametrize(
    "call",
    [
        lambda: quantise.act_quant(torch.ones(100)),
        lambda: quantise.fp4_act_quant(torch.ones(3), 3),
        lambda: hadamard(torch.ones(12)),
        lambda: fp8_gemm(
            *quantise.act_quant(torch.ones(1, 128)), torch.ones(300, 128), torch.ones(1, 1)
        ),
    ],
)
def test_shapes_that_do_not_fit_are_refused(call):
    with pytest.raises(interp.InterpError, match=r"100|3|12|300"):
        call()
