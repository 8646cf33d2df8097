"""A checkpoint's matrices as they are stored: in memory, or read from disk as they are used."""

from collections import deque
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import torch
from torch import Tensor

from interp.checkpoints.shards import OnDisk
from interp.kernels.tap import NO_TAP, Tap
from interp.kernels.widen import widen

# A solid-state disk reaches its speed only with several reads in flight.
READERS = 4
_POOL = ThreadPoolExecutor(READERS, thread_name_prefix="read-weights")


@dataclass(frozen=True)
class Packed:
    """FP8 or FP4 codes with a scale for every ``tile_rows`` rows, or plain values with none."""

    codes: Tensor
    scale: Tensor | None
    tile_rows: int

    @classmethod
    def of(cls, codes: Tensor, scale: Tensor | None, tile_rows: int) -> "Packed":
        if scale is not None and scale.dtype == torch.float8_e8m0fnu:
            scale = scale.view(torch.uint8)  # Not every device has that type.
        return cls(codes, scale, tile_rows)

    def to(self, device: torch.device) -> "Packed":
        # A copy to the host must finish before the host reads it.
        at_once = device.type == "cuda"
        scale = None if self.scale is None else self.scale.to(device, non_blocking=at_once)
        return Packed(self.codes.to(device, non_blocking=at_once), scale, self.tile_rows)

    def widened(self, dtype: torch.dtype, tap: Tap = NO_TAP) -> Tensor:
        if self.scale is None:
            return self.codes.to(dtype)
        return tap.run(widen, self.codes, self.scale, dtype, self.tile_rows)


@dataclass(frozen=True)
class MatrixOnDisk:
    codes: OnDisk
    scale: OnDisk | None
    tile_rows: int

    def read(self, pinned: bool = False) -> Packed:
        scale = None if self.scale is None else self.scale.read(pinned)
        return Packed.of(self.codes.read(pinned), scale, self.tile_rows)


@dataclass
class Matrices:
    """Packed matrices by name, in memory."""

    held: Mapping[str, Packed]

    def expect(self, names: Iterable[str]) -> None:
        """These will be taken next, in this order, and no others."""

    def take(self, name: str) -> Packed:
        return self.held[name]


class Streamed(Matrices):
    """Reads up to ``ahead`` expected matrices in the background, and keeps none that was taken."""

    def __init__(self, matrices: Mapping[str, MatrixOnDisk], ahead: int, pinned: bool) -> None:
        super().__init__({})
        self.matrices, self.ahead, self.pinned = matrices, ahead, pinned
        self._reading: dict[str, Future[Packed]] = {}
        self._waiting: deque[str] = deque()

    def expect(self, names: Iterable[str]) -> None:
        expected = dict.fromkeys(names)
        for name in self._reading.keys() - expected.keys():
            self._reading.pop(name).cancel()
        self._waiting = deque(name for name in expected if name not in self._reading)
        self._read_ahead()

    def take(self, name: str) -> Packed:
        reading = self._reading.pop(name, None)
        self._read_ahead()
        return self.matrices[name].read(self.pinned) if reading is None else reading.result()

    def _read_ahead(self) -> None:
        while self._waiting and len(self._reading) < self.ahead:
            name = self._waiting.popleft()
            self._reading[name] = _POOL.submit(self.matrices[name].read, self.pinned)
