"""Scoring large files of outcomes, beside pandas reading them. Linux only."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from benchmarks.timing import alone
from interp.common.limits import MAX_TABLE_BYTES

_CAP = 2 << 30


def rows() -> Iterator[dict[str, object]]:
    with tempfile.TemporaryDirectory() as folder:
        for count, suffix in ((10**6, "csv"), (10**6, "jsonl"), (10**7, "csv")):
            alone(_write, path := Path(folder, f"rows.{suffix}"), count)
            read = "read_csv(%r)" if suffix == "csv" else "read_json(%r, lines=True)"
            yield {
                "File": f"{count:,} rows of {suffix.upper()}, {path.stat().st_size / 1e6:.0f} MB",
                "`interp.score`": _run(0, "-m", "interp.score", str(path), "--modulus", "8"),
                "pandas, reading only": _run(0, "-c", f"import pandas; pandas.{read % str(path)}"),
            }
        os.truncate(path, 20 * MAX_TABLE_BYTES)
        refusal = _run(2, "-m", "interp.score", str(path))
        yield {"File": "20 times the limit", "`interp.score`": f"refused: {refusal}", "pandas": ""}


def _write(path: Path, count: int) -> None:
    number, correct = np.arange(count), np.random.default_rng(0).integers(2, size=count)
    table = pd.DataFrame({"example": number // 8, "position": number, "correct": correct})
    if path.suffix == ".csv":
        table.to_csv(path, index=False)
    else:
        table.to_json(path, orient="records", lines=True)


def _run(expected: int, *arguments: str) -> str:
    """Time and peak memory. A refusal must come within a cap on memory."""
    started, quiet = time.perf_counter(), subprocess.DEVNULL
    process, peak = psutil.Popen([sys.executable, *arguments], stdout=quiet, stderr=quiet), 0
    if expected:
        process.rlimit(psutil.RLIMIT_DATA, (_CAP, _CAP))
    while (code := process.poll()) is None:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.01)
    if code != expected:
        raise AssertionError(f"{' '.join(arguments)} exited with {code}")
    return f"{time.perf_counter() - started:.1f} s, {peak / 1e9:.2f} GB"
