"""DeepSeek's FP8 and FP4 quantisers, over blocks of the last axis. Arithmetic is FP32."""

import torch
from jaxtyping import Float, UInt8
from torch import Tensor

from interp.errors import InterpError
from interp.kernels.tap import NO_TAP, Tap

E4M3 = torch.float8_e4m3fn
E4M3_MAX = 448.0
E2M1_MAX = 6.0
_E2M1_VALUES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)


def act_quant(
    x: Float[Tensor, "... n"], block: int = 128, power_of_two: bool = True, tap: Tap = NO_TAP
) -> tuple[Float[Tensor, "... n"], Float[Tensor, "... n/block"]]:
    """E4M3 codes and an FP32 scale for each block. The releases use powers of two (``ue8m0``)."""
    blocks = _blocks(x, block)
    scale = _largest(blocks, 1e-4) * (1 / E4M3_MAX)
    scale = tap("hook_scale", power_of_two_above(scale) if power_of_two else scale)
    scaled = tap("hook_scaled", blocks / scale[..., None])
    return scaled.clamp(-E4M3_MAX, E4M3_MAX).to(E4M3).flatten(-2), scale


def fp4_act_quant(
    x: Float[Tensor, "... n"], block: int = 32, power_of_two: bool = True, tap: Tap = NO_TAP
) -> tuple[UInt8[Tensor, "... n/2"], Float[Tensor, "... n/block"]]:
    """Packed E2M1 codes and an FP32 scale for each block.

    The scale is a power of two, or else, as for V4.1's entries, an E4M3 number.
    """
    if x.shape[-1] % 2:
        raise InterpError(f"FP4 packs two values into a byte, so {x.shape[-1]} do not fit")
    blocks = _blocks(x, block)
    if power_of_two:
        scale = power_of_two_above(_largest(blocks, E2M1_MAX * 2.0**-126) * (1 / E2M1_MAX))
    else:
        scale = (_largest(blocks, E2M1_MAX * 2.0**-9) / E2M1_MAX).clamp(max=E4M3_MAX).to(E4M3)
    scale = tap("hook_scale", scale.float())
    codes = _e2m1_codes(tap("hook_scaled", blocks / scale[..., None])).flatten(-2)
    return codes[..., 0::2] | codes[..., 1::2] << 4, scale


def unpack_fp4(packed: UInt8[Tensor, "... n/2"]) -> Float[Tensor, "... n"]:
    """The values of packed E2M1 codes. The even element is in the low nibble."""
    packed = packed.view(torch.uint8)
    magnitudes = torch.tensor(_E2M1_VALUES, device=packed.device)
    codes = torch.stack([packed & 0xF, packed >> 4], dim=-1).flatten(-2)
    return torch.cat([magnitudes, -magnitudes])[codes.long()]


def scale_values(scale: Tensor) -> Tensor:
    """Scales in FP32. A byte b, as E8M0 is stored, means 2^(b-127)."""
    return (scale.view(torch.float8_e8m0fnu) if scale.dtype == torch.uint8 else scale).float()


def qdq8(x: Tensor, block: int, tap: Tap = NO_TAP) -> Tensor:
    """``x`` after a round trip through FP8: ``act_quant`` with ``inplace``."""
    codes, scale = act_quant(x.detach().bfloat16(), block, tap=tap)
    return _restored(x, codes.float(), scale)


def qdq4(x: Tensor, block: int, power_of_two: bool = True, tap: Tap = NO_TAP) -> Tensor:
    """``x`` after a round trip through FP4: ``fp4_act_quant`` with ``inplace``."""
    packed, scale = fp4_act_quant(x.detach().bfloat16(), block, power_of_two, tap)
    return _restored(x, unpack_fp4(packed), scale)


def power_of_two_above(x: Tensor) -> Tensor:
    """2^ceil(log2 x), from the exponent's bits: a floating log2 errs beside powers of two."""
    mantissa, exponent = torch.frexp(x)
    biased = exponent - (mantissa == 0.5).int() + 127
    return (biased.clamp(1, 254) << 23).view(torch.float32)


def _blocks(x: Tensor, block: int) -> Float[Tensor, "... blocks block"]:
    if block < 1 or x.shape[-1] % block:
        raise InterpError(f"the last axis, {x.shape[-1]}, is not a multiple of the block, {block}")
    return x.float().unflatten(-1, (x.shape[-1] // block, block))


def _largest(blocks: Tensor, floor: float) -> Tensor:
    return blocks.abs().amax(dim=-1).clamp(min=floor)


def _e2m1_codes(x: Tensor) -> Tensor:
    values = torch.tensor(_E2M1_VALUES, device=x.device)
    midpoints, magnitude = (values[1:] + values[:-1]) / 2, x.abs().contiguous()
    # The two differ only at a midpoint, where the even code wins.
    down, up = (torch.bucketize(magnitude, midpoints, right=right) for right in (False, True))
    return (down.where(down % 2 == 0, up) + 8 * x.signbit()).to(torch.uint8)


def _restored(x: Tensor, values: Tensor, scale: Tensor) -> Tensor:
    """Codes times scales, rounded to BF16. Gradients pass straight through to ``x``."""
    blocks = values.unflatten(-1, (scale.shape[-1], x.shape[-1] // scale.shape[-1]))
    return (blocks * scale[..., None]).flatten(-2).bfloat16().to(x.dtype) + (x - x.detach())
