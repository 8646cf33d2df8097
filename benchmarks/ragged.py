"""Items of 16 lengths on streamed weights, beside 16 items of their mean length."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pandas as pd

import interp
from benchmarks import standin
from benchmarks.timing import best_of

WORDS = range(4, 68, 4)


def items(name: str, sizes: list[int]) -> Path:
    """A file of items, with so many words after each one's fact."""
    words = "the of and to in is that it was for on are as with his they at be this from".split()
    texts = (" ".join(words[(n + i * i) % 20] for i in range(size)) for n, size in enumerate(sizes))
    table = pd.DataFrame({"context": [f"The key is red. {text}" for text in texts]})
    path = Path("runs", f"{name}.csv")
    table.assign(question="The key is", answer="red").to_csv(path, index=False)
    return path


def folder() -> Path:
    """The slice, with V4's tokenizer and so its vocabulary."""
    path = Path("runs", "slice-text")
    if not (path / "tokenizer_config.json").exists():
        standin.write(path, standin.SLICE | {"vocab_size": standin.FLASH["vocab_size"]}, False)
        standin.copy_tokenizer(path)
    return path


def rows() -> Iterator[dict[str, object]]:
    model = interp.load(folder(), device="cpu", weights="streamed")
    options = {"modulus": 2, "progress": False}
    jobs = {
        "`measure_phases`": lambda task: interp.measure_phases(model, task=task, **options),
        "`ablate_heads`": lambda task: interp.ablate_heads(model, "L2H3", task=task, **options),
        "`audit_documents`": lambda task: interp.audit_documents(
            model, task, max_tokens=2, **options
        ),
    }
    ragged, even = items("ragged", [*WORDS]), items("even", [sum(WORDS) // len(WORDS)] * len(WORDS))
    model.checkpoint_digests[model.weights_digest()]()  # The files are hashed only once.
    for name, job in jobs.items():
        ours, theirs = best_of(2, partial(job, ragged), partial(job, even))
        yield {
            "Job": name,
            "16 lengths": f"{ours:.1f} s",
            "Their mean length": f"{theirs:.1f} s",
            "Ratio": f"{ours / theirs:.2f}",
        }
