"""The study of ``docs/runs.md``: ``python -m benchmarks.eviction_study [FOLDER]``.

Every setting was fixed before the seed was run. Finished runs are kept in the folder, and the
summary and the README's figure go to ``artifacts/results``.
"""

import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import torch
from scipy.stats import ttest_1samp
from tqdm import tqdm

import interp
from interp.experiments.measure.options import MeasureOptions
from interp.results.base import CLEAN, plain
from interp.results.measure import Measurement
from interp.runner.job import Job
from interp.runner.local import LocalEvaluator
from interp.runner.loop import run
from interp.tasks.lexicon import Reader
from interp.tasks.prose import sentences
from interp.tasks.words import ANIMALS, NAMES

SUMMARY = Path(__file__).parents[1] / "artifacts/results/eviction.json"
SEED, EXAMPLES = 1, 24
# By length. The longer one is kvpress's default.
SCHEMES = {256: interp.ChunkKV(10, 8, keep=6), 1024: interp.ChunkKV(20, 64, keep=26)}
AHEAD = {256: 8, 1024: 16}
WORDS, LOSS_TOKENS = 5, 64
DENSE = "dense"


@dataclass(frozen=True)
class Cell:
    """It is run at each budget, with and without the remedy."""

    size: str
    length: int
    fact: str
    cut: Any
    budgets: tuple[int, ...]


CELLS = [
    *(
        Cell("135M", 256, fact, cut, budgets)
        for cut, budgets in (("prompt", (4, 6, 8, 12)), ("document", (6, 12, 18)))
        for fact in ("code", "phrase")
    ),
    # The cut comes before the question's last word.
    Cell("135M", 256, "digit", -1, (4, 6, 8)),
    Cell("135M", 1024, "code", "prompt", (15, 26, 39)),
    Cell("135M", 1024, "phrase", "prompt", (15, 26)),
    Cell("135M", 1024, "code", "document", (26, 39)),
    Cell("360M", 256, "code", "prompt", (4, 6, 12)),
    Cell("360M", 256, "phrase", "prompt", (6, 12)),
    Cell("360M", 256, "code", "document", (12, 18)),
]


@cache
def smol(size: str) -> interp.HookedModel:
    return interp.load(f"HuggingFaceTB/SmolLM2-{size}-Instruct")


def phrases(model: interp.HookedModel, length: int) -> Iterator[dict[str, str]]:
    """Three pass phrases of five animals among whole sentences, in exactly ``length`` tokens."""
    assert model.tokenizer is not None
    rng, prose = np.random.default_rng(SEED), list(islice(sentences(), 2000))
    words = [word for word in ANIMALS if Reader(model.tokenizer).singles([word])]
    while True:
        names = rng.choice(NAMES, 3, replace=False)
        values = [" ".join(x) for x in rng.choice(words, (3, WORDS), replace=False)]
        facts = [f"The pass phrase for {a} is {b}." for a, b in zip(names, values, strict=True)]
        question = f"As stated above, the pass phrase for {names[0]} is"
        lines = rng.choice(prose, (length - 50) // 18).tolist()
        early = [*lines[5:], *facts]
        document = " ".join(["Notes:", *rng.permutation(early), *lines[:5]])
        if len(model.tokenizer.encode(f"{document}\n\n{question}")) == length:
            yield {
                "document": document,
                "question": question,
                "answer": values[0],
                "fact": names[0],
            }


def task_of(cell: Cell) -> dict[str, Any]:
    if cell.fact == "phrase":
        return {"task": list(islice(phrases(smol(cell.size), cell.length), EXAMPLES))}
    tokens = 1 if cell.fact == "digit" else 6
    sizes = {"length": cell.length, "value_tokens": tokens, "examples": EXAMPLES}
    return {"task": "codes", "seed": SEED, **sizes}


def at_budgets(budgets: tuple[int, ...], dense: bool, evaluator: LocalEvaluator) -> Job:
    """The scheme's own budget is the first."""
    variants = {CLEAN: [], **{str(keep): [interp.SetBudget(keep)] for keep in budgets[1:]}}
    variants |= {DENSE: [interp.KeepAll()]} if dense else {}
    return evaluator.job(Measurement, list(variants), partial(evaluator.rows, variants))


def recall(cell: Cell, folder: Path) -> Iterator[dict[str, Any]]:
    results = {}
    for ahead in (0, AHEAD[cell.length]):
        scheme = replace(SCHEMES[cell.length], keep=cell.budgets[0], ahead=ahead, cut=cell.cut)
        out = folder / f"{cell.size}-{cell.length}-{cell.fact}-{cell.cut}-{ahead}"
        options = MeasureOptions.of(smol(cell.size), interventions=scheme, out=out, **task_of(cell))
        job = partial(at_budgets, cell.budgets, not ahead)
        results[ahead] = run(options.parsed(), job)
    without, remedied = results.values()
    for keep, name in zip(cell.budgets, [CLEAN, *map(str, cell.budgets[1:])], strict=True):
        row = {**vars(cell), "keep": keep, DENSE: without._table(DENSE).mean()}
        del row["budgets"]
        for label, result in (("plain", without), ("ahead", remedied)):
            straddles = result._straddles(name)
            row[label] = {"accuracy": result._table(name).mean(axis=0)}
            row[label] |= straddles.to_dict() if straddles else {}
        yield row | {"gain": with_interval((remedied._table(name) - without._table(name)).mean(1))}


def with_interval(differences: np.ndarray) -> list[float]:
    """The mean over examples, and the ends of its 95% t interval."""
    return [differences.mean(), *ttest_1samp(differences, 0).confidence_interval()]


@torch.no_grad()
def text_loss(length: int, keep: int) -> dict[str, Any]:
    """On the tokens after the cut, in excerpts of Python's language reference."""
    model = smol("135M")
    text = model.to_tokens(" ".join(" ".join(topics[name] for name in sorted(topics)).split()))[0]
    size = length + LOSS_TOKENS + 1
    starts = np.random.default_rng(SEED).choice(len(text) // size, EXAMPLES, replace=False) * size
    scheme = replace(SCHEMES[length], keep=keep, cut=length)

    def losses(*interventions: interp.Intervention) -> np.ndarray:
        found = []
        for start in tqdm(starts, "loss", leave=False):
            tokens = text[start : start + size]
            with model.intervene(*interventions):
                logits = model(tokens[:-1], last=LOSS_TOKENS)[0]
            found.append(float(torch.nn.functional.cross_entropy(logits, tokens[-LOSS_TOKENS:])))
        return np.array(found)

    dense, without, remedied = (
        losses(),
        losses(scheme),
        losses(replace(scheme, ahead=AHEAD[length])),
    )
    means = {DENSE: dense.mean(), "plain": without.mean(), "ahead": remedied.mean()}
    return {"length": length, "keep": keep, **means, "change": with_interval(remedied - without)}


def checks(folder: Path) -> dict[str, Any]:
    """The first cell at its middle budget: with the text moved, and with chunks forced."""
    model, task = smol("135M"), {"interventions": SCHEMES[256], **task_of(CELLS[0])}
    moved = interp.measure_phases(model, move="text", out=folder / "text", **task).to_dict()
    forced = interp.attribute_phases(model, "selection", out=folder / "forced", **task).to_dict()
    names = ("inside", "straddling", "straddle_cost", "straddle_cost_ci")
    each = {"text": moved, "grid": forced["clean"], **forced["changes"]}
    return {name: {key: summary[key] for key in names} for name, summary in each.items()}


def draw_example(folder: Path) -> None:
    """The README's command, without and with the remedy."""
    results = {}
    for name, ahead in (("ChunkKV", 0), ("with ahead=8", AHEAD[256])):
        how = {
            "interventions": replace(SCHEMES[256], ahead=ahead),
            "out": folder / f"readme-{ahead}",
        }
        results[name] = interp.measure_phases(smol("135M"), task="codes", **how)
    figure = interp.plot_profiles(results, "SmolLM2-135M recalls a code of six tokens")
    figure.savefig(SUMMARY.with_suffix(".png"), dpi=130)


def main(folder: Path) -> None:
    summary: dict[str, Any] = {"recall": [], "loss": []}

    def save() -> None:
        SUMMARY.write_text(json.dumps(plain(summary)) + "\n")

    draw_example(folder)
    summary["checks"] = checks(folder)
    for cell in CELLS:
        summary["recall"] += recall(cell, folder)
        save()
    for length, keep in ((256, 6), (256, 12), (1024, 26)):
        summary["loss"].append(text_loss(length, keep))
        save()


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "runs/eviction"))
