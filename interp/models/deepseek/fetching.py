"""How long a pass of a packed or streamed model waits for its weights on this machine."""

from statistics import median

import torch

from interp.common.timing import best_seconds, seconds
from interp.kernels.tap import Tap
from interp.kernels.widen import widen
from interp.models.deepseek.matrices import READERS
from interp.models.deepseek.storage import Storage

# Bytes a second, for a checkpoint that is not on this machine yet.
_USUAL_DISK = 2e9


def fetch_seconds(storage: Storage, device: torch.device, dtype: torch.dtype, tap: Tap) -> float:
    codes = torch.randint(256, (2048, 2048), dtype=torch.uint8, device=device)
    scales = codes[:, :128] // 2
    per_byte = best_seconds(lambda: tap.run(widen, codes, scales, dtype)) / codes.numel()
    if device.type == "cuda" and (storage.host_bytes or storage.mode == "streamed"):
        on_host = torch.empty(1 << 26, dtype=torch.uint8, pin_memory=True)
        per_byte += best_seconds(lambda: on_host.to(device)) / len(on_host)
    if storage.mode == "streamed" and storage.sample:
        per_byte += median(seconds(x.read) / x.nbytes for x in storage.sample) / READERS
    elif storage.mode == "streamed":
        per_byte += 1 / _USUAL_DISK
    return float(per_byte * storage.matrix_bytes)
