"""Shards of per-prompt rows: the one way in which any experiment runs, resumes and is saved."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pandas as pd

from interp.errors import InterpError
from interp.files import PathLike, differences, replacing, sole_writer
from interp.progress import progress_bar
from interp.results.manifest import FILE, Manifest

KEY = ["condition", "example", "phase"]

# The rows of some examples, under every condition. It must depend on nothing else.
Compute = Callable[[range], pd.DataFrame]


def collect(
    manifest: Manifest, compute: Compute, out: PathLike | None = None, progress: bool = False
) -> pd.DataFrame:
    """All the rows of a run. With ``out``, shards are saved as they finish and never redone."""
    folder = None if out is None else Path(out).expanduser()
    shards: dict[range, pd.DataFrame] = {}
    with ExitStack() as stack:
        if folder is not None:
            stack.enter_context(_claimed(folder, manifest))
            saved = (shard for shard in manifest.shards if _path(folder, shard).exists())
            shards = {shard: _read_shard(folder, shard, manifest) for shard in saved}
        label, done = manifest.identity.experiment, sum(map(len, shards))
        bar = stack.enter_context(
            progress_bar(label, manifest.examples, "examples", progress, done)
        )
        for shard in manifest.shards:
            if shard not in shards:
                shards[shard] = compute(shard)
                if folder is not None:
                    with replacing(_path(folder, shard)) as scratch:
                        shards[shard].to_csv(scratch, index=False, lineterminator="\n")
                bar.update(len(shard))
    return pd.concat([shards[shard] for shard in manifest.shards], ignore_index=True)


def read_rows(folder: Path, manifest: Manifest) -> pd.DataFrame:
    missing = [shard for shard in manifest.shards if not _path(folder, shard).exists()]
    if missing:
        raise InterpError(
            f"{folder} lacks {sum(map(len, missing))} of its {manifest.examples} examples: "
            "run the same command again to finish it"
        )
    shards = [_read_shard(folder, shard, manifest) for shard in manifest.shards]
    return pd.concat(shards, ignore_index=True)


@contextmanager
def _claimed(folder: Path, manifest: Manifest) -> Iterator[None]:
    with sole_writer(folder, FILE, "result"):
        if (folder / FILE).exists():
            there, here = (
                m.identity.model_dump(mode="json") for m in (Manifest.read(folder), manifest)
            )
            if found := differences(there, here):
                raise InterpError(f"{folder} holds another run ({found[0]}): choose another folder")
        manifest.write(folder)
        yield


def _path(folder: Path, shard: range) -> Path:
    return folder / "rows" / f"{shard.start:06d}-{shard.stop - 1:06d}.csv"


def _read_shard(folder: Path, shard: range, manifest: Manifest) -> pd.DataFrame:
    path = _path(folder, shard)
    try:
        rows = pd.read_csv(path, dtype={"condition": str})
        numeric = rows.drop(columns="condition").dtypes.map(pd.api.types.is_numeric_dtype).all()
        whole = path.read_bytes().endswith(b"\n") and numeric and _complete(rows, shard, manifest)
    except (OSError, ValueError, KeyError):
        whole = False
    if not whole:
        raise InterpError(f"{path} is damaged: delete it and run the same command again")
    return rows


def _complete(rows: pd.DataFrame, shard: range, manifest: Manifest) -> bool:
    conditions = manifest.identity.conditions
    if manifest.identity.layout == "channels":
        counted = rows["channel"] == rows.groupby("condition").cumcount()
        return bool(counted.all()) and set(rows["condition"]) == set(conditions)
    expected = pd.MultiIndex.from_product([conditions, shard, range(manifest.modulus)])
    return len(rows) == len(expected) and bool(
        expected.isin(pd.MultiIndex.from_frame(rows[KEY])).all()
    )
