"""How a DeepSeek model from a checkpoint keeps its weights, and has them at hand in a pass."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from interp.checkpoints.digests import digest_files
from interp.checkpoints.shards import OnDisk
from interp.errors import InterpError, format_bytes
from interp.kernels.tap import Tap
from interp.models.deepseek.linear import StoredLinear
from interp.options.shared import WeightMode

# From this many tokens for each expert on, nearly all are used, and reading need not wait for the
# routing.
_CROWDED = 4


@dataclass(frozen=True)
class Storage:
    """The ``storage`` of such a network.

    Attributes:
        files: The checkpoint's, with their time stamps when it was opened.
        dtype: What they are widened to.
        shapes: Of the parameters that the network would have if it were widened.
        held_bytes: The memory that its weights take.
        matrix_bytes: The stored size of the matrices that a pass may have to widen.
        sample: A few of those, to time the disk by; none if they are not on this machine.
        host_bytes: Those of the packed matrices that stay in host memory while a GPU computes.
    """

    mode: WeightMode
    files: tuple[tuple[Path, int], ...]
    dtype: str
    shapes: Mapping[str, torch.Size]
    held_bytes: int
    matrix_bytes: int
    sample: Sequence[OnDisk]
    host_bytes: int = 0

    def digest(self) -> str:
        for path, modified in self.files:
            if not path.exists() or path.stat().st_mtime_ns != modified:
                raise InterpError(f"{path} has changed since the model was loaded: load it again")
        return digest_files((path for path, _ in self.files), self.dtype)

    def describe(self) -> str:
        held, matrices = format_bytes(self.held_bytes), format_bytes(self.matrix_bytes)
        if self.mode == "streamed":
            return f"weights streamed, {held} in memory; a pass reads up to {matrices} from disk."
        if self.host_bytes:
            on_host = format_bytes(self.host_bytes)
            return f"weights packed, {held} in memory; a pass copies up to {on_host} to the GPU."
        return f"weights {self.mode}, {held} in memory."


@contextmanager
def resident_weights(
    blocks: Sequence[Any], number: int, device: torch.device, tokens: int, tap: Tap
) -> Iterator[None]:
    """Hold a layer's linear layers while its ``tokens`` go through, and read on meanwhile."""
    linears = _stored_linears(blocks[number])
    if not linears:
        yield
        return
    matrices, mlp = linears[0].matrices, blocks[number].mlp
    following = [
        each for block in blocks[number + 1 : number + 2] for each in _stored_linears(block)
    ]
    try:
        matrices.expect(each.name for each in (*linears, *following))
        for each in linears:
            each.hold(matrices.take(each.name).to(device), tap)
        if tokens * mlp.gate.top_k >= _CROWDED * mlp.experts.num_experts:
            mlp.experts.expect(range(mlp.experts.num_experts))
        yield
    except BaseException:
        matrices.expect(())
        mlp.experts.expect(())
        raise
    finally:
        for each in linears:
            each.hold(None)


def _stored_linears(block: Any) -> list[StoredLinear]:
    if not isinstance(block.self_attn.q_a_proj, StoredLinear):
        return []
    return [module for module in block.modules() if isinstance(module, StoredLinear)]
