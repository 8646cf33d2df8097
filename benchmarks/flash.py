"""The stand-ins for V4-Flash and V4.1. Each is written to ``runs/`` if it is not there."""

import io
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from torch.nn.functional import linear

import interp
from benchmarks import standin
from benchmarks.timing import alone, best_of, random_tokens, seconds, with_anonymous_peak
from interp.ablate import main as ablate
from interp.hooks.engine.sweep import sweep
from interp.models.deepseek.matrices import MatrixOnDisk

PROMPTS, LENGTH = 4, 160
SUITE = f"--task ids --length {LENGTH} --records 8 --modulus {PROMPTS} --examples 1 --mode zero"


def folder(name: str) -> Path:
    path = Path("runs", name)
    if not (path / "model.safetensors.index.json").exists():
        standin.write(path, standin.CONFIGS[name], name != "slice")
    return path


def first_result(path: Path, flags: str, suite: str = SUITE) -> tuple[float, list[MatrixOnDisk]]:
    """The command's peak gigabytes, and the matrices that it read."""
    read, matrices = MatrixOnDisk.read, []

    def recorded(matrix: MatrixOnDisk, pinned: bool = False) -> object:
        matrices.append(matrix)
        return read(matrix, pinned)

    arguments = ["--model", str(path), "--device", "cpu", *flags.split(), *suite.split()]
    with patch.object(MatrixOnDisk, "read", recorded), redirect_stdout(io.StringIO()):
        code, peak = with_anonymous_peak(lambda: ablate(arguments))
    if code:
        raise RuntimeError(f"interp.ablate {flags} failed")
    return peak, matrices


def timed_alone(*arguments: object) -> tuple[float, float, list[MatrixOnDisk]]:
    started = time.perf_counter()
    found = alone(first_result, *arguments)
    return time.perf_counter() - started, *found


def weights_rows() -> Iterator[dict[str, object]]:
    """With ``--offload``, transformers loads and widens the weights."""
    path = folder("slice")
    modes = {mode: f"--weights {mode}" for mode in ("streamed", "packed", "widened")}
    for name, flags in (modes | {"widened by transformers": "--offload runs/offload"}).items():
        taken, peak, _ = timed_alone(path, f"--head L2H3 {flags}")
        yield {"Weights": name, "Time": f"{taken:.0f} s", "Anonymous memory": f"{peak:.1f} GB"}


def look_up_seconds(count: int, fp4: bool) -> float:
    """For ``count`` bytes, through a table of 256 values into a reused buffer, with no scales."""
    codes = torch.randint(256, (count,), dtype=torch.uint8)
    table = torch.arange(256, dtype=torch.int32 if fp4 else torch.int16)
    out = torch.zeros(count, dtype=table.dtype)
    ways: list[Callable[[], object]] = [
        lambda: torch.index_select(table, 0, codes.int(), out=out),
        lambda: torch.take(table, codes.long(), out=out),
        lambda: np.take(table.numpy(), codes.numpy(), out=out.numpy(), mode="wrap"),
    ]
    return min(best_of(5, *ways))


@torch.no_grad()
def streamed_rows() -> Iterator[dict[str, object]]:
    model = interp.load(folder("slice"), device="cpu", weights="streamed")
    tokens = random_tokens(1, 2048, model.cfg.d_vocab)
    variants = [[interp.ZeroHead(*head, last=1)] for head in model.heads.all()]
    swept, clean = best_of(2, lambda: sweep(model, tokens, variants), lambda: model(tokens, last=1))
    times = {"Zeroing each of 256 heads": f"{swept:.1f} s", "A clean pass": f"{clean:.1f} s"}
    yield times | {"Ratio": f"{swept / clean:.2f}"}


def floor(matrices: list[MatrixOnDisk]) -> dict[str, float]:
    """Seconds for these matrices: all are read, and the rest is timed once for each shape."""
    tensors = [x for matrix in matrices for x in (matrix.codes, matrix.scale) if x is not None]
    buffer = memoryview(bytearray(max(x.nbytes for x in tensors)))
    parts = {"Reading": seconds(lambda: [x.read_into(buffer[: x.nbytes], 0) for x in tensors])}
    parts |= {"Widening": 0, "Products": 0}

    kinds = Counter((matrix.codes.dtype, matrix.codes.shape) for matrix in matrices)
    experts = sum(count for (dtype, _), count in kinds.items() if dtype == "I8") / 3
    routes = standin.FLASH["num_experts_per_tok"] * standin.FLASH["num_hidden_layers"]
    for (dtype, (rows, columns)), count in kinds.items():
        fp4 = dtype == "I8"
        if dtype != "BF16":
            parts["Widening"] += count * look_up_seconds(rows * columns, fp4)
        weight = torch.randn(rows, columns * (2 if fp4 else 1)).bfloat16()
        tokens = round(PROMPTS * LENGTH * (routes / experts if fp4 else 1))
        x = torch.randn(tokens, weight.shape[1]).bfloat16()
        parts["Products"] += count * best_of(3, lambda x=x, weight=weight: linear(x, weight))[0]
    return parts


def full_rows() -> Iterator[dict[str, object]]:
    taken, peak, matrices = timed_alone(folder("flash"), "--head L12H3")
    parts = floor(matrices)
    yield {
        "Time": f"{taken:.0f} s",
        "Anonymous memory": f"{peak:.1f} GB",
        "Read": f"{sum(matrix.codes.nbytes for matrix in matrices) / 1e9:.0f} GB",
        **{name: f"{part:.0f} s" for name, part in parts.items()},
        "Time over their sum": f"{taken / sum(parts.values()):.2f}",
    }


def v41_rows() -> Iterator[dict[str, object]]:
    suite = "--task ids --length 16 --records 3 --modulus 2 --examples 1 --mode zero"
    taken, peak, matrices = timed_alone(folder("v41"), "--head L12H3", suite)
    read = f"{sum(matrix.codes.nbytes for matrix in matrices) / 1e9:.0f} GB"
    yield {"Time": f"{taken:.0f} s", "Anonymous memory": f"{peak:.1f} GB", "Read": read}
