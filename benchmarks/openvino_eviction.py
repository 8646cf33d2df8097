"""Does OpenVINO GenAI's eviction lose a code that straddles two of its blocks?

The export wants an older transformers, so it gets an environment of its own:

    python -m venv export && export/bin/pip install optimum-intel==2.4.0
    export/bin/pip uninstall -y openvino-telemetry torchvision
    export/bin/optimum-cli export openvino --weight-format fp32 \\
        --model HuggingFaceTB/SmolLM2-135M-Instruct smollm2
    pip install openvino-genai==2026.4.1.0 && pip uninstall -y openvino-telemetry
    python -m benchmarks.openvino_eviction smollm2 runs/openvino   # 18 minutes of one core

These rules were fixed before the run:

- The prompts are those of the codes suite, with six codes of six digits.
- An example counts if its code lies where blocks may be evicted. The first 20 are taken.
- Each is asked at two neighbouring phases inside a block, and at two that straddle. They are drawn.
- The settings are no eviction, the defaults, and the defaults with five and two blocks to choose.
- The outcome is recall inside less recall straddling, paired by example. A cost is stated if its
  95% interval excludes 0.
"""

import json
import sys
from itertools import count, islice
from pathlib import Path

import numpy as np
import openvino
import openvino_genai as genai
from transformers import AutoTokenizer

import interp
from interp.stats.straddling import straddling
from interp.tasks.codes import CodeSuite
from interp.tasks.options import SuiteOptions
from interp.tasks.tokenizer import HubTokenizer

BLOCK, DIGITS, LENGTH, RECORDS, EXAMPLES, SEED = 32, 6, 896, 6, 20, 1
START, RECENT = 32, 128
BUDGETS = (None, 672, 320, 224)
ASKED = {"modulus": 2, "max_tokens": DIGITS + 2}


def engine(folder: str, budget: int | None):
    scheduler = genai.SchedulerConfig()
    scheduler.cache_size, scheduler.use_cache_eviction = 1, budget is not None
    if budget is not None:
        mode = genai.AggregationMode.NORM_SUM
        scheduler.cache_eviction_config = genai.CacheEvictionConfig(START, RECENT, budget, mode)
    pipe = genai.ContinuousBatchingPipeline(folder, scheduler, "CPU", {"INFERENCE_NUM_THREADS": 1})

    def reply(token_ids, max_new_tokens):
        greedy = genai.GenerationConfig(max_new_tokens=max_new_tokens)
        (result,) = pipe.generate([openvino.Tensor(np.array([token_ids]))], [greedy])
        return result.m_generation_ids[0]

    return reply


def write_items(tokenizer, path: Path) -> None:
    """Two for each example. An audit asks each at its phase, and at the next."""
    options = SuiteOptions(modulus=BLOCK, length=LENGTH, records=RECORDS, seed=SEED)
    suite, rng = CodeSuite(HubTokenizer(tokenizer), options, False), np.random.default_rng(SEED)
    every = (next(iter(suite.groups(range(n, n + 1)))) for n in count())
    last = LENGTH - RECENT - 2 * BLOCK
    usable = (x for x in every if x.position.min() >= START + BLOCK and x.position.max() < last)
    examples = list(islice(usable, EXAMPLES))

    def item(prompts, phase: int) -> dict[str, str]:
        document, _, question = tokenizer.decode(prompts.tokens[phase % BLOCK]).rpartition("\n")
        # The model writes the space before the code, as it would in use.
        code, question = tokenizer.decode(prompts.answers[0, 0]), question.rstrip()
        return {"document": document, "question": question, "answer": code, "fact": code}

    # An audit puts a few dots in front.
    path.write_text(json.dumps([item(examples[0], 0)]))
    silent = interp.wrap(lambda token_ids, max_new_tokens: [], tokenizer)
    lead = interp.audit_documents(silent, path, **ASKED).rows.position.min() % BLOCK
    first_split = BLOCK - DIGITS + 1
    ranges = (0, first_split - 1), (first_split, BLOCK - 1)
    items = [item(x, rng.integers(*each) - lead) for x in examples for each in ranges]
    path.write_text(json.dumps(items))


def main(model: str, out: str) -> None:
    tokenizer, path = AutoTokenizer.from_pretrained(model), Path(out) / "items.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    write_items(tokenizer, path)
    print("| `max_cache_size` | Inside, % | Straddling, % | Cost, points | Unjudged |")
    print("|---|---|---|---|---|")
    for budget in BUDGETS:
        name = str(budget or "none")
        served = interp.wrap(engine(model, budget), tokenizer, name=name)
        rows = interp.audit_documents(served, path, out=path.parent / name, **ASKED).rows
        correct = rows.correct.to_numpy().reshape(EXAMPLES, 4)
        splits = (rows.position.to_numpy() % BLOCK + DIGITS > BLOCK).reshape(EXAMPLES, 4)
        assert (splits == [False, False, True, True]).all()
        found = straddling(correct, splits, proportion=True)
        pairs = zip(100 * found.value, 100 * found.ci, strict=True)
        cells = [f"{value:.1f} [{low:.1f}, {high:.1f}]" for value, (low, high) in pairs]
        print(f"| {name} | {' | '.join(cells)} | {np.isnan(correct).sum()} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
