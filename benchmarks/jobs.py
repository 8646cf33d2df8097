"""Whole jobs, as a user starts them."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.timing import seconds


def rows() -> Iterator[dict[str, object]]:
    with tempfile.TemporaryDirectory() as folder:
        number, rng = np.arange(1_000_000), np.random.default_rng(0)
        table = {"example": number // 8, "position": number, "correct": rng.integers(2, size=10**6)}
        pd.DataFrame(table).to_csv(Path(folder, "million-rows.csv"), index=False)
        pd.DataFrame(table).to_json(
            Path(folder, "million-rows.jsonl"), orient="records", lines=True
        )
        for line in (
            "ablate --help",
            "ablate --head L12H3",
            "ablate --all",
            "attribute --method gradient",
            "score million-rows.csv --modulus 8",
            "score million-rows.jsonl --modulus 8",
            "train --preset quick --out quick",
        ):
            command = [sys.executable, "-m", *f"interp.{line}".split()]
            run = partial(subprocess.run, command, cwd=folder, capture_output=True, check=True)
            yield {"Command": f"`interp.{line}`", "Time": f"{seconds(run):.1f} s"}
