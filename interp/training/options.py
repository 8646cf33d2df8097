"""The options of ``interp.train``."""

import re
from pathlib import Path
from typing import Any

from pydantic import field_validator

from interp.common.advice import spelled
from interp.common.files import PathLike
from interp.common.limits import MAX_SEEDS
from interp.common.options import option
from interp.options.shared import DIR, OutputOptions


class TrainOptions(OutputOptions):
    positional = ("recipe", "out")

    recipe: Any = option(
        ...,
        "a preset's name, a TOML, JSON or YAML file, or a dictionary",
        None,
        accepts="PathLike | Mapping[str, Any]",
    )
    out: PathLike = option(..., "the checkpoint folder; a rerun resumes", DIR | {"required": True})
    seed: int | None = option(None, "replaces the recipe's seed")
    seeds: tuple[int, ...] | None = option(
        None,
        "train one model for each, such as 0-7 or 0,2,5, into seed-N",
        {"metavar": "A-B"},
        accepts="str | Sequence[int]",
        min_length=1,
    )
    text: Any = option(
        (),
        "files or folders to train on, in place of the recipe's",
        {"action": "append", "default": [], "metavar": "PATH"},
        accepts="PathLike | Sequence[PathLike]",
    )
    device: Any = option(
        None,
        "cpu, cuda, cuda:1 or mps",
        default_text="cuda if there is one",
        accepts="str | torch.device",
    )

    @field_validator("seeds", mode="before")
    @classmethod
    def _listed(cls, given: Any) -> Any:
        runs = [given]
        if isinstance(given, str):
            parts = [
                re.fullmatch(r"\s*(\d{1,10})(?:\s*-\s*(\d{1,10}))?\s*", x) for x in given.split(",")
            ]
            runs = [range(int(part[1]), int(part[2] or part[1]) + 1) for part in parts if part]
            if not all(parts) or not all(runs):
                raise ValueError(f"{given!r} is not a range such as 0-7, or a list such as 0,2,5")
        elif not isinstance(given, range | list | tuple):
            return given
        if sum(map(len, runs)) > MAX_SEEDS:
            raise ValueError(f"the limit is {MAX_SEEDS:,} seeds")
        return [seed for run in runs for seed in run]

    def folders(self) -> dict[int | None, Path]:
        """For each seed; ``None`` is the recipe's own."""
        out = Path(self.out).expanduser()
        if self.seeds is None:
            return {self.seed: out}
        self.refuse(["seed"], f"does not go with {spelled('seeds')}")
        return {seed: out / f"seed-{seed}" for seed in self.seeds}
