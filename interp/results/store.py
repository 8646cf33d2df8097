"""Shards of per-prompt rows: the one way in which any experiment runs, resumes and is saved."""

import hashlib
import io
import json
from collections.abc import Callable, Container, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import get_args

import pandas as pd

from interp.common.files import replacing, sole_writer
from interp.errors import InterpError
from interp.results import migrate
from interp.results.manifest import FILE, FORMAT_VERSION, Manifest, Step

KEY = ["condition", "example", "phase"]
# What a run may put in its folder before its manifest.
REPLIES, MODELS = "replies.jsonl", "models"
BESIDE = (REPLIES, MODELS, *get_args(Step), *migrate.ASIDE.values())
# Saved as JSON strings, so that no spreadsheet takes a model's words for a formula.
_QUOTED = ("reply", "text", "backend")
_DAMAGED = "is damaged or was edited: delete it and run the same command again"
_WORDS = {"condition": str, "ending": str, **dict.fromkeys(_QUOTED, str)}


class Shards:
    """The rows of a run so far. In a ``folder``, shards are saved as they come and never redone."""

    def __init__(self, folder: Path | None, manifest: Manifest) -> None:
        self.folder, self.manifest = folder, manifest
        self.missing = missing_shards(folder, manifest)
        saved = set(manifest.shards) - set(self.missing)
        self.done: dict[range, pd.DataFrame] = {}
        if folder is not None:
            for shard in sorted(saved, key=lambda shard: shard.start):
                self._keep(shard, _read_shard(folder, shard, manifest))

    def runs(self, most: int, links: Container[int] = ()) -> list[range]:
        """The examples that are missing, in runs of up to ``most`` consecutive shards. A shard that
        starts at one of the ``links`` joins the run before it in any case."""
        runs: list[range] = []
        longest = most * self.manifest.identity.shard_size
        for shard in self.missing:
            follows = runs and runs[-1].stop == shard.start
            if follows and (len(runs[-1]) < longest or shard.start in links):
                runs[-1] = range(runs[-1].start, shard.stop)
            else:
                runs.append(shard)
        return runs

    def add(self, examples: range, rows: pd.DataFrame) -> None:
        size = self.manifest.identity.shard_size
        for start in examples[::size]:
            shard = range(start, min(start + size, examples.stop))
            self._keep(shard, rows[rows.example.between(start, shard.stop - 1)])
            if self.folder is not None:
                _write_shard(_path(self.folder, shard), self.done[shard])

    def _keep(self, shard: range, rows: pd.DataFrame) -> None:
        other, theirs = next(iter(self.done.items()), (shard, rows))
        odd = [
            name
            for name in rows.columns.symmetric_difference(theirs.columns)
            if not name.startswith("slot_") and not name.endswith("_again")
        ]
        if odd and self.folder is not None:
            path = _path(self.folder, other if odd[0] in rows else shard)
            raise InterpError(f"{path} {_DAMAGED}; it has no column {odd[0]!r}")
        self.done[shard] = rows

    def rows(self) -> pd.DataFrame:
        return pd.concat([self.done[shard] for shard in self.manifest.shards], ignore_index=True)


@contextmanager
def writing(
    folder: Path | None, manifest: Manifest, disagreement: Callable[[Shards], str]
) -> Iterator[Shards]:
    """Hold a folder that is new or has this very run, with its manifest written.

    An identity cannot describe a user's code. So ``disagreement`` gets any saved shards, and names
    a column that does not come out the same today.
    """
    with ExitStack() as stack:
        if folder is not None:
            stack.enter_context(sole_writer(folder, FILE, "result", beside=BESIDE))
            if (saved := same_run(folder, manifest)) and not saved.is_resumable:
                migrate.set_aside(folder, saved.version)
        shards = Shards(folder, manifest.model_copy(update={"version": FORMAT_VERSION}))
        if shards.done and (column := disagreement(shards)):
            raise InterpError(
                f"{folder} holds another run (a saved example's {column} differs now, so some "
                "code has changed or is random): choose another folder"
            )
        if folder is not None:
            manifest.write(folder)
        yield shards


def same_run(folder: Path, manifest: Manifest) -> Manifest | None:
    """The manifest that the folder has, if any. Raises if that is another run's."""
    if not (folder / FILE).exists():
        return None
    saved = Manifest.read(folder)
    if saved.version < FORMAT_VERSION:
        found = migrate.outline_differences(saved.model_dump(), manifest.model_dump())
    elif manifest.extends is not None and not saved.identity.differences(manifest.extends):
        found = []
    else:
        found = saved.identity.differences(manifest.identity)
    if found:
        raise InterpError(f"{folder} holds another run ({found[0]}): choose another folder")
    return saved


def resumed(folder: Path | None) -> Manifest | None:
    """That of the rows which a run into this folder keeps."""
    if folder is None or not (folder / FILE).exists():
        return None
    saved = Manifest.read(folder)
    return saved if saved.is_resumable else None


def missing_shards(folder: Path | None, manifest: Manifest) -> list[range]:
    return [s for s in manifest.shards if folder is None or not _path(folder, s).exists()]


def read_rows(folder: Path, manifest: Manifest) -> pd.DataFrame:
    if missing := missing_shards(folder, manifest):
        raise InterpError(
            f"{folder} lacks {sum(map(len, missing))} of its {manifest.examples} examples: "
            "run the same command again to finish it"
        )
    return Shards(folder, manifest).rows()


def _path(folder: Path, shard: range) -> Path:
    return folder / "rows" / f"{shard.start:06d}-{shard.stop - 1:06d}.csv"


def _write_shard(path: Path, rows: pd.DataFrame) -> None:
    rows = rows.assign(**{name: rows[name].map(json.dumps) for name in _QUOTED if name in rows})
    data = rows.to_csv(index=False, lineterminator="\n").encode()
    _write_checksum(path, data)  # First, so that no shard is ever without one.
    with replacing(path) as scratch:
        scratch.write_bytes(data)


def _checksum(path: Path, data: bytes) -> tuple[Path, str]:
    """Where it is kept, and what it is. Git may change line endings."""
    digest = hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()
    return path.parents[1] / "checksums" / f"{path.stem}.sha256", digest


def _write_checksum(path: Path, data: bytes) -> None:
    place, digest = _checksum(path, data)
    with replacing(place) as scratch:
        scratch.write_text(digest)


def _read_shard(folder: Path, shard: range, manifest: Manifest) -> pd.DataFrame:
    path = _path(folder, shard)
    try:
        data = path.read_bytes()
        rows = pd.read_csv(io.BytesIO(data), dtype=_WORDS)
        rows = rows.assign(**{name: rows[name].map(json.loads) for name in _QUOTED if name in rows})
        numbers = rows.drop(columns=list(_WORDS), errors="ignore")
        numeric = numbers.dtypes.map(pd.api.types.is_numeric_dtype).all()
        whole = data.endswith(b"\n") and numeric and _complete(rows, shard, manifest)
        if not migrate.whole_without_checksum(rows, manifest.version):
            place, digest = _checksum(path, data)
            whole = whole and place.read_text() == digest
    except (OSError, ValueError, KeyError, TypeError):
        whole = False
    if not whole:
        raise InterpError(f"{path} {_DAMAGED}")
    return rows


def digest_counts(rows: pd.DataFrame) -> str:
    """Counts come in no fixed number of rows, so their manifest holds this instead."""
    digest = hashlib.sha256()
    for start in range(0, len(rows), 1 << 20):
        part = rows[start : start + (1 << 20)]
        counts = part.filter(["condition", "group", "phase", "correct", "total"])
        digest.update(counts.astype("<i8").to_numpy().tobytes())
        if "score" in part:  # Reading a CSV file may change a double's last digit.
            digest.update(part.score.to_numpy("<f4").tobytes())
    return digest.hexdigest()


def _complete(rows: pd.DataFrame, shard: range, manifest: Manifest) -> bool:
    conditions = manifest.identity.conditions
    if manifest.identity.layout == "counts":
        return bool(digest_counts(rows) == manifest.identity.task["rows"])
    if manifest.identity.layout == "channels":
        counted = rows["channel"] == rows.groupby("condition").cumcount()
        return bool(counted.all()) and set(rows["condition"]) == set(conditions)
    if manifest.identity.layout == "tokens":
        rows = rows.drop_duplicates(KEY)
    expected = pd.MultiIndex.from_product([conditions, shard, range(manifest.modulus)])
    return len(rows) == len(expected) and bool(
        expected.isin(pd.MultiIndex.from_frame(rows[KEY])).all()
    )
