"""The figures for the retrofits in ``docs/runs.md``. About 25 minutes on one core.

python -m benchmarks.retrofit
"""

import argparse
import math
from pathlib import Path
from pydoc_data.topics import topics

import torch

import interp
from benchmarks.timing import SMOL

PLAIN = "smollm2-retrofit"
SUITE = {"records": 16, "length": 110, "seed": 7}


def manual_passages(model: interp.HookedModel) -> torch.Tensor:
    """The first 128 tokens of 32 topics of Python's reference manual, which no retrofit saw."""
    texts = (model.to_tokens(" ".join(topics[name].split())[:2000])[0] for name in sorted(topics))
    return torch.stack([tokens[:128] for tokens in texts if len(tokens) >= 128][:32])


def text_loss(model: interp.HookedModel, rows: torch.Tensor) -> float:
    """In nats for each token."""
    losses = [torch.nn.functional.cross_entropy(model(row[:-1])[0], row[1:]) for row in rows]
    return torch.stack(losses).mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/retrofit"))
    parser.add_argument("others", nargs="*", default=[f"{PLAIN}-remedied", f"{PLAIN}-staggered"])
    arguments = parser.parse_args()
    out, profiles = arguments.out, []

    def show(result: object) -> None:
        print(result, end="\n\n", flush=True)

    for name in (PLAIN, SMOL, *arguments.others):
        model, saved = interp.load(name), out / Path(name).name
        profiles.append(interp.measure_phases(model, modulus=4, examples=64, out=saved, **SUITE))
        perplexity = math.exp(text_loss(model, manual_passages(model)))
        show(f"{name}: perplexity {perplexity:.1f}\n{profiles[-1]}")
    model = interp.load(PLAIN)
    show(interp.measure_phases(model, modulus=12, examples=16, seed=7, out=out / "period"))
    show(interp.ablate_heads(model, examples=32, calibration=8, out=out / "knockouts", **SUITE))
    show(interp.analyse_gates(model, knockouts=False, examples=4, out=out / "gates", **SUITE))
    for name, windows in (("cycling", False), ("windows", True)):
        show(
            interp.cycle_gates(model, [1, 2], windows=windows, examples=32, out=out / name, **SUITE)
        )
    show(interp.measure_phases(model, average=4, examples=32, out=out / "averaged", **SUITE))
    show(interp.compare_models(profiles))


if __name__ == "__main__":
    main()
