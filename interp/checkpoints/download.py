"""Fetching a hub model's weights, once it is known that the disk has room for them."""

from contextlib import suppress
from pathlib import Path

from huggingface_hub import constants, get_hf_file_metadata, hf_hub_download, hf_hub_url
from huggingface_hub.errors import EntryNotFoundError

from interp.checkpoints.hub import asking, cached_file, fetched_file, refuse_gguf
from interp.checkpoints.locate import revision_of
from interp.checkpoints.weights import CONFIG, WEIGHTS, shard_names
from interp.common.devices import free_disk
from interp.common.progress import announce, progress_bar
from interp.errors import InterpError, format_bytes

# A run is rehearsed before so many bytes are fetched, and an estimate never fetches them.
LARGE_DOWNLOAD = 2_000_000_000


def snapshot(source: Path | str) -> Path:
    """The folder in which the model's files are or will be. It has the index of any shards."""
    if isinstance(source, Path):
        return source
    if (config := fetched_file(source, CONFIG)) is None:
        refuse_gguf(source)
        raise InterpError(f"{source} is not a checkpoint: it has no {CONFIG}")
    fetched_file(source, f"{WEIGHTS}.index.json")
    return config.parent


def is_large_download(source: Path | str) -> bool:
    return sum(missing_files(source, snapshot(source)).values()) > LARGE_DOWNLOAD


def missing_files(source: Path | str, folder: Path) -> dict[str, int]:
    """The sizes of the shards that are still to be downloaded into ``folder``."""
    if isinstance(source, Path):
        return {}
    sizes = {}
    for name in shard_names(folder):
        if not (folder / name).exists():
            # Such a file is named when the checkpoint is opened.
            with suppress(EntryNotFoundError), asking(source):
                url = hf_hub_url(source, name, revision=folder.name)
                sizes[name] = get_hf_file_metadata(url).size or 0
            if name not in sizes:
                refuse_gguf(source)
    return sizes


def download(source: Path | str) -> Path:
    """The folder, with all its weights."""
    folder = snapshot(source)
    if not (sizes := missing_files(source, folder)):
        return folder
    _announce_or_refuse(source, sum(sizes.values()), folder.parents[2])
    with progress_bar("download", len(sizes), "files", shown=len(sizes) > 1) as bar:
        for name in sizes:
            with asking(str(source)):
                hf_hub_download(str(source), name, revision=folder.name)
            bar.update()
    return folder


def download_file(repository: str, name: str) -> Path:
    if (cached := cached_file(repository, name)) is not None:
        return cached
    revision = revision_of(repository)
    with suppress(EntryNotFoundError), asking(f"{repository}/{name}"):
        size = get_hf_file_metadata(hf_hub_url(repository, name, revision=revision)).size or 0
        _announce_or_refuse(f"{repository}/{name}", size, Path(constants.HF_HUB_CACHE))
        return Path(hf_hub_download(repository, name, revision=revision))
    raise InterpError(
        f"the Hugging Face hub did not supply {name} of {repository}: check the name, or download "
        "the file and give its path"
    )


def _announce_or_refuse(source: Path | str, needed: int, cache: Path) -> None:
    if needed > (free := free_disk(cache)):
        raise InterpError(
            f"{source} is a download of {format_bytes(needed)}, and {cache} has "
            f"{format_bytes(free)} free: make room, or point HF_HOME at a larger disk"
        )
    announce(f"Downloading {format_bytes(needed)} of {source}; {format_bytes(free)} is free.")
