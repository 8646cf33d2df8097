"""Fetching a hub model's weights, once it is known that the disk has room for them."""

from pathlib import Path

from huggingface_hub import constants, hf_hub_download, list_repo_tree, snapshot_download

from interp.checkpoints.hub import asking, cached_file, refuse_gguf, snapshot
from interp.checkpoints.locate import revision_of
from interp.checkpoints.weights import shard_names
from interp.common.devices import free_disk
from interp.common.progress import announce
from interp.errors import InterpError, format_bytes

# A run is rehearsed before so many bytes are fetched, and an estimate never fetches them.
LARGE_DOWNLOAD = 2_000_000_000


def is_large_download(source: Path | str) -> bool:
    return missing_bytes(source, snapshot(source)) > LARGE_DOWNLOAD


def missing_bytes(source: Path | str, folder: Path) -> int:
    """Of the shards that are still to be downloaded into ``folder``."""
    missing = [name for name in shard_names(folder) if not (folder / name).exists()]
    if isinstance(source, Path) or not missing:
        return 0
    # A shard that the hub lacks too is named when the checkpoint is opened.
    if not (size := _size(source, missing, folder.name)):
        refuse_gguf(source)
    return size


def download(source: Path | str) -> Path:
    """The folder, with all its weights."""
    folder = snapshot(source)
    if needed := missing_bytes(source, folder):
        _announce_or_refuse(source, needed)
        with asking(str(source)):
            snapshot_download(str(source), revision=folder.name, allow_patterns=shard_names(folder))
    return folder


def download_file(repository: str, name: str) -> Path:
    if (cached := cached_file(repository, name)) is not None:
        return cached
    if not (needed := _size(repository, [name], revision_of(repository))):
        raise InterpError(f"{repository} has no file {name}: check the name")
    _announce_or_refuse(f"{repository}/{name}", needed)
    with asking(f"{repository}/{name}"):
        return Path(hf_hub_download(repository, name, revision=revision_of(repository)))


def _size(repository: str, names: list[str], revision: str | None) -> int:
    with asking(repository):
        files = list_repo_tree(repository, revision=revision, recursive=True)
        return sum(getattr(file, "size", 0) for file in files if file.path in names)


def _announce_or_refuse(source: Path | str, needed: int) -> None:
    if needed > (free := free_disk(cache := Path(constants.HF_HUB_CACHE))):
        raise InterpError(
            f"{source} is a download of {format_bytes(needed)}, and {cache} has "
            f"{format_bytes(free)} free: make room, or point HF_HOME at a larger disk"
        )
    announce(f"Downloading {format_bytes(needed)} of {source}; {format_bytes(free)} is free.")
