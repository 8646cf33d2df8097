"""Scoring outcomes that were measured elsewhere."""

import os
from pathlib import Path

import numpy as np
import pandas as pd

from interp.common.advice import spelled
from interp.common.limits import MAX_ROWS
from interp.common.options import takes
from interp.errors import InterpError
from interp.experiments.score.options import ScoreOptions
from interp.experiments.score.result import Scores, profile_of
from interp.options.command_line import command_line
from interp.readers.outcomes import MOST_GROUPS, read_outcomes
from interp.results.manifest import Identity, Manifest
from interp.results.store import digest_counts
from interp.stats.position import Observations, net_of_trend

# Of a longer table, a random share of the examples tells a period from a trend.
_MOST_FITTED = 1_000_000


@takes(ScoreOptions)
def score_file(options: ScoreOptions) -> Scores:
    """The statistics and plot of ``measure_phases``, for results made elsewhere."""
    is_file, modulus = isinstance(options.path, str | os.PathLike), options.modulus
    if not is_file and not isinstance(options.path, pd.DataFrame):
        raise InterpError(f"give a file or a DataFrame, not a {type(options.path).__name__}")
    path = options.path if is_file else "the table"
    outcomes, are_phases, notes = read_outcomes(
        options.path, options.columns, options.encoding, modulus
    )
    names = list(outcomes.model.cat.categories)
    folded, periods = [], {}
    for number, name in enumerate(names):
        own = outcomes[outcomes.model == name] if len(names) > 1 else outcomes
        counts = _fold(f"{path}: model {name}" if len(names) > 1 else str(path), own, modulus)
        folded.append(counts)
        if not are_phases and (period := profile_of(counts).period) is not None:
            seen = _observations(own, int(counts.phase.max()) + 1)
            periods[str(number)] = net_of_trend(period, seen, smallest=0)
    del outcomes, own
    rows = pd.concat(folded, keys=map(str, range(len(names))), names=["condition"])
    rows = rows.reset_index("condition").reset_index(drop=True).assign(example=0)
    digest = digest_counts(rows)
    identity = Identity(
        experiment=Scores.experiment,
        model={"names": names},
        task={
            "name": "elsewhere",
            "modulus": int(rows.phase.max()) + 1,
            "rows": digest,
            "notes": notes,
        },
        conditions=tuple(map(str, range(len(names)))),
        shard_size=1,
        layout=Scores.layout,
    )
    manifest = Manifest(
        identity=identity,
        examples=1,
        model_name=Path(path).name,
        periods=periods,
        about={"phases": are_phases},
        command=command_line(options),
    )
    result = Scores(manifest, rows)
    if options.folder is not None:
        result.save(options.folder)
    return result


def _observations(rows: pd.DataFrame, modulus: int) -> Observations:
    """Each row's score; or else its hits, and then its misses."""
    units = np.where(rows.example < 0, np.arange(len(rows)), rows.example)
    draws = np.random.default_rng(0).random(units.max() + 1)
    kept = rows[(draws <= max(draws[units].min(), _MOST_FITTED / len(rows)))[units]]
    if "score" in kept:
        position, example = (kept[x].to_numpy(np.int64) for x in ("position", "example"))
        return Observations(kept.score.to_numpy(), np.ones(len(kept)), position, example, modulus)
    hits = kept.correct.to_numpy(np.float64)
    count = np.concatenate([hits, kept.total - hits])
    score, seen = np.repeat([1.0, 0.0], len(kept)), count > 0
    position, example = (np.tile(kept[x].to_numpy(np.int64), 2) for x in ("position", "example"))
    return Observations(score[seen], count[seen], position[seen], example[seen], modulus)


def _fold(source: str, rows: pd.DataFrame, modulus: int | None) -> pd.DataFrame:
    """Counts for each group of paired prompts and each phase."""
    least, most = int(rows.position.min()), int(rows.position.max())
    if modulus is None and (least or not 0 < most < MOST_GROUPS):
        raise InterpError(
            f"{source}: positions run from {least} to {most}, so they are not groups 0, 1, ... "
            f"up to {MOST_GROUPS - 1}: give {spelled('modulus')}, such as 8, to fold them"
        )
    modulus = modulus or most + 1
    phase, example = (rows.position.to_numpy() % modulus).astype(np.int16), rows.example.to_numpy()
    if empty := sorted(set(range(modulus)) - set(pd.unique(phase[rows.total > 0]))):
        raise InterpError(
            f"{source}: no prompt has position {empty[0]} mod {modulus}: "
            "give a modulus at which every phase has some"
        )
    kinds: dict[str, type] = {"score": np.float64} if "score" in rows else {"correct": np.int32}
    if "score" in rows and np.bincount(phase).min() < 2:
        raise InterpError(f"{source}: a numeric score needs at least 2 rows at each phase")
    group = _groups(example, phase)
    if "score" in rows:  # Scores that pair with none are not pooled, or their spread would be lost.
        group = pd.factorize(np.where(example < 0, np.arange(len(rows)), example))[0]
    if (cells := (int(group.max()) + 1) * modulus) > MAX_ROWS:
        raise InterpError(f"{source}: examples times phases pass the limit of {MAX_ROWS:,}")
    cell = group * modulus + phase
    seen = np.flatnonzero(np.bincount(cell, minlength=cells)).astype(np.int32)
    sums = {
        x: np.bincount(cell, rows[x])[seen].astype(kind)
        for x, kind in (kinds | {"total": np.int32}).items()
    }
    return pd.DataFrame({"group": seen // modulus, "phase": seen % modulus, **sums}, copy=False)


def _groups(example: np.ndarray, phase: np.ndarray) -> np.ndarray:
    """A number for each example. Prompts that pair with none at another phase make one group for
    each phase, unless one of them was run more than once."""
    if example.max() >= 0:
        last = np.zeros(example.max() + 1, phase.dtype)
        last[example] = phase
        paired = np.bincount(example[phase != last[example]], minlength=len(last)) > 0
        paired |= (np.bincount(example)[~paired] > 1).any()
        return pd.factorize(np.where(paired[example], example, -1 - phase))[0]
    return pd.factorize(phase)[0]
