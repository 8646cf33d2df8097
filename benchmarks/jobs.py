"""Whole jobs, as a user starts them."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial

from benchmarks.timing import seconds


def rows() -> Iterator[dict[str, object]]:
    with tempfile.TemporaryDirectory() as folder:
        for line in (
            "ablate --help",
            "ablate --head L12H3",
            "ablate --all",
            "attribute --method gradient",
            "train --preset quick --out quick",
        ):
            command = [sys.executable, "-m", *f"interp.{line}".split()]
            run = partial(subprocess.run, command, cwd=folder, capture_output=True, check=True)
            yield {"Command": f"`interp.{line}`", "Time": f"{seconds(run):.1f} s"}
