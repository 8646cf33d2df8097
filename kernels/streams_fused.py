"""The fused twins of ``streams``. Each reads the streams once."""

import torch
import triton
import triton.language as tl
from jaxtyping import Float
from torch import Tensor

from interp.kernels import tiles
from interp.kernels.streams import Mixing, Streams, Weights
from interp.kernels.tap import NO_TAP, Tap

_TILE_TOKENS, _TILE_INPUTS, _TILE_WIDTH = 64, 64, 1024


def mixing_logits(streams: Streams, fn: Tensor, eps: float) -> Float[Tensor, "batch pos mix"]:
    tokens, (mixes, inputs) = streams.shape[:2].numel(), fn.shape
    logits = streams.new_empty(*streams.shape[:2], mixes, dtype=torch.float32)
    _mixing_logits[(tiles.tiles_in(tokens, _TILE_TOKENS),)](
        streams.contiguous(),
        fn.float().contiguous(),
        logits,
        eps,
        tokens,
        INPUTS=inputs,
        MIXES=mixes,
        TILE_TOKENS=_TILE_TOKENS,
        TILE_INPUTS=_TILE_INPUTS,
        TILE_MIXES=tiles.padded(mixes, tiles.SHORTEST_SIDE),
    )
    return logits


@triton.jit(do_not_specialize=["tokens"])
def _mixing_logits(
    STREAMS: tl.tensor,
    FN: tl.tensor,
    LOGITS: tl.tensor,
    eps: tl.tensor,
    tokens: tl.tensor,
    INPUTS: tl.constexpr,
    MIXES: tl.constexpr,
    TILE_TOKENS: tl.constexpr,
    TILE_INPUTS: tl.constexpr,
    TILE_MIXES: tl.constexpr,
) -> None:
    token = (tl.program_id(0) * TILE_TOKENS + tl.arange(0, TILE_TOKENS)[:, None]).to(tl.int64)
    mix = tl.arange(0, TILE_MIXES)[None, :]
    logits = tl.zeros((TILE_TOKENS, TILE_MIXES), tl.float32)
    squares = tl.zeros((TILE_TOKENS, TILE_INPUTS), tl.float32)
    for at in range(0, INPUTS, TILE_INPUTS):
        inputs = at + tl.arange(0, TILE_INPUTS)
        real = (token < tokens) & (inputs[None, :] < INPUTS)
        x = tl.load(STREAMS + token * INPUTS + inputs[None, :], real, 0.0).to(tl.float32)
        real = (mix < MIXES) & (inputs[:, None] < INPUTS)
        fn = tl.load(FN + mix * INPUTS + inputs[:, None], real, 0.0)
        # Three products on the tensor cores are about as exact as one in FP32.
        logits += tl.dot(x, fn, input_precision="tf32x3")
        squares += x * x
    logits *= tl.rsqrt(tl.sum(squares, axis=1) / INPUTS + eps)[:, None]
    tl.store(LOGITS + token * MIXES + mix, logits, (token < tokens) & (mix < MIXES))


def hc_split_sinkhorn(
    logits: Float[Tensor, "batch pos mix"],
    scale: Float[Tensor, " 3"],
    base: Float[Tensor, " mix"],
    streams: int = 4,
    iterations: int = 20,
    eps: float = 1e-6,
    tap: Tap = NO_TAP,
) -> tuple[Weights, Weights, Mixing]:
    tokens = logits.shape[:2].numel()
    pre, post = (logits.new_empty(*logits.shape[:2], streams) for _ in range(2))
    comb = logits.new_empty(*pre.shape, streams)
    _split_sinkhorn[(tiles.tiles_in(tokens, _TILE_TOKENS),)](
        logits.contiguous(),
        scale.contiguous(),
        base.contiguous(),
        pre,
        post,
        comb,
        eps,
        tokens,
        iterations,
        STREAMS=streams,
        TILE_TOKENS=_TILE_TOKENS,
        TILE_STREAMS=tiles.padded(streams),
    )
    return tap("hook_pre_mix", pre), tap("hook_post_mix", post), tap("hook_comb", comb)


@triton.jit(do_not_specialize=["tokens", "iterations"])
def _split_sinkhorn(
    LOGITS: tl.tensor,
    SCALE: tl.tensor,
    BASE: tl.tensor,
    PRE: tl.tensor,
    POST: tl.tensor,
    COMB: tl.tensor,
    eps: tl.tensor,
    tokens: tl.tensor,
    iterations: tl.tensor,
    STREAMS: tl.constexpr,
    TILE_TOKENS: tl.constexpr,
    TILE_STREAMS: tl.constexpr,
) -> None:
    token = tl.program_id(0) * TILE_TOKENS + tl.arange(0, TILE_TOKENS)[:, None, None]
    token = token.to(tl.int64)
    stream = tl.arange(0, TILE_STREAMS)[None, :, None]
    to_stream = tl.arange(0, TILE_STREAMS)[None, None, :]
    logits, held = LOGITS + token * STREAMS * (2 + STREAMS), token < tokens

    real = stream < STREAMS
    pre = _scaled(logits, held, SCALE, BASE, stream, real)
    post = _scaled(logits, held, SCALE + 1, BASE, STREAMS + stream, real)
    tl.store(PRE + token * STREAMS + stream, tl.sigmoid(pre) + eps, held & real)
    tl.store(POST + token * STREAMS + stream, 2 * tl.sigmoid(post), held & real)

    pair, real = stream * STREAMS + to_stream, real & (to_stream < STREAMS)
    comb = tl.where(real, _scaled(logits, held, SCALE + 2, BASE, 2 * STREAMS + pair, real), -1e30)
    comb = tl.exp(comb - tl.max(comb, axis=2, keep_dims=True))
    comb = tl.where(real, comb / tl.sum(comb, axis=2, keep_dims=True) + eps, 0.0)
    comb /= tl.sum(comb, axis=1, keep_dims=True) + eps
    for _ in range(iterations - 1):
        comb /= tl.sum(comb, axis=2, keep_dims=True) + eps
        comb /= tl.sum(comb, axis=1, keep_dims=True) + eps
    tl.store(COMB + token * STREAMS * STREAMS + pair, comb, held & real)


@triton.jit
def _scaled(
    logits: tl.tensor,
    held: tl.tensor,
    SCALE: tl.tensor,
    BASE: tl.tensor,
    mix: tl.tensor,
    real: tl.tensor,
) -> tl.tensor:
    factor, bias = tl.load(SCALE).to(tl.float32), tl.load(BASE + mix, real, 0.0).to(tl.float32)
    return tl.load(logits + mix, held & real, 0.0) * factor + bias


def collapse(streams: Streams, pre: Weights) -> Float[Tensor, "batch pos model"]:
    batch, positions, count, width = streams.shape
    x, tile = streams.new_empty(batch, positions, width), min(_TILE_WIDTH, tiles.padded(width))
    pre = pre.expand(batch, positions, count).contiguous()
    _collapse[batch * positions, tiles.tiles_in(width, tile)](
        streams.contiguous(), pre, x, COUNT=count, WIDTH=width, TILE_WIDTH=tile
    )
    return x


@triton.jit
def _collapse(
    STREAMS: tl.tensor,
    PRE: tl.tensor,
    X: tl.tensor,
    COUNT: tl.constexpr,
    WIDTH: tl.constexpr,
    TILE_WIDTH: tl.constexpr,
) -> None:
    token = tl.program_id(0).to(tl.int64)
    column = tl.program_id(1) * TILE_WIDTH + tl.arange(0, TILE_WIDTH)
    total = tl.zeros((TILE_WIDTH,), tl.float32)
    for j in tl.static_range(COUNT):
        stream = tl.load(STREAMS + (token * COUNT + j) * WIDTH + column, column < WIDTH, 0.0)
        total += tl.load(PRE + token * COUNT + j) * stream.to(tl.float32)
    tl.store(X + token * WIDTH + column, total.to(X.dtype.element_ty), column < WIDTH)


def expand(
    streams: Streams, output: Float[Tensor, "batch pos model"], post: Weights, comb: Mixing
) -> Streams:
    batch, positions, count, width = streams.shape
    new, tile = streams.new_empty(streams.shape), min(_TILE_WIDTH, tiles.padded(width))
    _expand[batch * positions, tiles.tiles_in(width, tile)](
        streams.contiguous(),
        output.expand(batch, positions, width).contiguous(),
        post.expand(batch, positions, count).contiguous(),
        comb.expand(batch, positions, count, count).contiguous(),
        new,
        COUNT=count,
        WIDTH=width,
        TILE_STREAMS=tiles.padded(count),
        TILE_WIDTH=tile,
    )
    return new


@triton.jit
def _expand(
    STREAMS: tl.tensor,
    OUTPUT: tl.tensor,
    POST: tl.tensor,
    COMB: tl.tensor,
    NEW: tl.tensor,
    COUNT: tl.constexpr,
    WIDTH: tl.constexpr,
    TILE_STREAMS: tl.constexpr,
    TILE_WIDTH: tl.constexpr,
) -> None:
    token = tl.program_id(0).to(tl.int64)
    column = tl.program_id(1) * TILE_WIDTH + tl.arange(0, TILE_WIDTH)[None, :]
    k = tl.arange(0, TILE_STREAMS)[:, None]
    output = tl.load(OUTPUT + token * WIDTH + column, column < WIDTH, 0.0)
    total = tl.load(POST + token * COUNT + k, k < COUNT, 0.0) * output.to(tl.float32)
    for j in tl.static_range(COUNT):
        stream = tl.load(STREAMS + (token * COUNT + j) * WIDTH + column, column < WIDTH, 0.0)
        carried = tl.load(COMB + (token * COUNT + j) * COUNT + k, k < COUNT, 0.0)
        total += carried * stream.to(tl.float32)
    place = NEW + (token * COUNT + k) * WIDTH + column
    tl.store(place, total.to(NEW.dtype.element_ty), (k < COUNT) & (column < WIDTH))
