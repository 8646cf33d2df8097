"""One 128K prompt of the stand-in for V4-Flash on one GPU, with its matrices in host memory.

The stand-in's experts are zeros, which a GPU multiplies faster, and take 147 GB. So each is one of
a few random ones here. Every expert is still copied to the GPU in every pass.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from unittest.mock import patch

import torch
from torch.profiler import ProfilerActivity, profile

import interp
from benchmarks import standin
from benchmarks.flash import folder
from benchmarks.timing import random_tokens, seconds
from interp.hooks.engine.sweep import sweep
from interp.models.deepseek import assemble, footprint
from interp.models.deepseek.host import page_locked
from interp.models.deepseek.matrices import MatrixOnDisk, Packed

LENGTH = 128_000
# 430 MB of them, which is far more than a cache holds.
DISTINCT = 32
# From the name of a GPU kernel to its part; the first that matches counts.
PARTS = {
    "Attention": "^_attend",
    "The indexer's scores": "^_index_scores",
    "Top-k": "topk|TopK",
    "Matrix products": "nvjet|gemm|gemv|cutlass",
    "Widening": "^_widen",
    "Streams": "^_(mixing|split|collapse|expand)",
    "RoPE and the query's norm": "^_(rotate|unit)",
    "SwiGLU and the experts' sum": "^_(swiglu|add_rows)",
    "Copies from the host, beside the rest": "HtoD",
    "Other": "",
}


def load(kernels: str) -> interp.HookedModel:
    read_layers, free_memory = assemble._read_layers, footprint.free_memory

    def aliased(matrices: Mapping[str, MatrixOnDisk], *how: object, **named: object) -> dict:
        def alias(name: str) -> str:
            number, matrix = name.split(".")[4:6]
            return f"layers.0.ffn.experts.{int(number) % DISTINCT}.{matrix}.weight"

        aliases = {name: alias(name) for name in matrices if ".experts." in name}
        few = page_locked({name: _random(matrices[name]) for name in {*aliases.values()}})
        others = {name: matrix for name, matrix in matrices.items() if name not in aliases}
        return read_layers(others, *how, **named) | {name: few[x] for name, x in aliases.items()}

    def with_large_host(device: torch.device) -> int:
        return 256 * 10**9 if device.type == "cpu" else free_memory(device)

    with (
        patch.object(assemble, "_read_layers", aliased),
        patch.object(footprint, "free_memory", with_large_host),
    ):
        return interp.load(folder("flash"), device="cuda", weights="packed", kernels=kernels)


def _random(matrix: MatrixOnDisk) -> Packed:
    codes = torch.randint(256, matrix.codes.shape, dtype=torch.uint8)
    # With 2^-8, an expert's output is about as large as its input.
    return Packed(codes, torch.full(matrix.scale.shape, 119, dtype=torch.uint8), 1)


def by_part(job: Callable[[], object]) -> dict[str, float]:
    """The seconds that the GPU spends."""
    with profile(activities=[ProfilerActivity.CUDA]) as recorded:
        job()
    by_name: Counter[str] = Counter()
    for event in recorded.profiler.kineto_results.events():
        if event.device_type() == torch.autograd.DeviceType.CUDA:
            by_name[event.name()] += event.duration_ns()
    parts = dict.fromkeys(PARTS, 0.0)
    for name, taken in by_name.items():
        parts[next(part for part in PARTS if re.search(PARTS[part], name))] += taken / 1e9
    return parts


@torch.no_grad()
def rows() -> Iterator[dict[str, object]]:
    torch.manual_seed(0)
    model = load("fused")
    tokens = random_tokens(1, LENGTH, model.cfg.d_vocab)
    variants = [[], *([interp.ZeroHead(*head, last=1)] for head in model.heads.all())]

    def one_pass() -> None:
        if not model(tokens, last=1).isfinite().all():
            raise AssertionError("the logits are not finite")

    def row(work: str, job: Callable[[], object]) -> dict[str, object]:
        torch.cuda.reset_peak_memory_stats()
        taken, peak = seconds(job), torch.cuda.max_memory_allocated()
        return {"Work": work, "Time": f"{taken:.1f} s", "GPU memory": f"{peak / 1e9:.0f} GB"}

    def estimate(work: str) -> dict[str, object]:
        task = {"task": "ids", "length": LENGTH, "examples": 1}
        cost = interp.dry_run(interp.measure_phases, model, **task)
        return {"Work": work, "Time": f"{cost.seconds / cost.prompts:.1f} s", "GPU memory": ""}

    yield row("The first pass", one_pass)
    yield row("A later pass", one_pass)
    swept = partial(sweep, model, tokens, variants, lambda logits: logits.argmax(dim=2).cpu())
    yield row(f"Zeroing each of {len(variants) - 1:,} heads at the last position", swept)
    yield estimate("`--dry-run`'s estimate of a pass")
    for part, taken in by_part(one_pass).items():
        yield {"Work": f"Of a pass: {part}", "Time": f"{taken:.1f} s", "GPU memory": ""}
    model.with_kernels("plain")
    yield row("A pass with the plain kernels", one_pass)
    yield estimate("The estimate of that")


@torch.no_grad()
def accuracy_rows() -> Iterator[dict[str, object]]:
    """The slice in BF16 beside FP32, past its indexer's budget, with its matrices on the host."""
    placed = {"weights": "packed", "device_map": {"": "cuda:0", "model.layers": "cpu"}}
    tokens = random_tokens(1, 20_000, standin.SLICE["vocab_size"])
    exact = interp.load(folder("slice"), dtype=torch.float32, kernels="plain", **placed)(tokens)
    for kernels in ("fused", "plain"):
        model = interp.load(folder("slice"), kernels=kernels, **placed)
        logits = model(tokens)
        errors = (logits - exact).norm(dim=2) / exact.norm(dim=2)
        yield {
            "Kernels": kernels,
            "Median error of a token's logits": f"{errors.median():.1%}",
            "Same top token": f"{(logits.argmax(dim=2) == exact.argmax(dim=2)).float().mean():.1%}",
            "A second pass gives the same bits": "yes" if model(tokens).equal(logits) else "no",
        }
