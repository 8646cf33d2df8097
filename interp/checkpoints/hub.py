"""The Hugging Face hub's client, with its errors as one line each. This imports no torch."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import huggingface_hub
from huggingface_hub import errors

from interp.checkpoints.locate import choices, gguf_refusal, revision_of
from interp.errors import InterpError, brief


@contextmanager
def asking(source: str) -> Iterator[None]:
    try:
        yield
    except InterpError:
        raise
    except errors.GatedRepoError as error:
        raise InterpError(
            f"{source} is gated: ask for access on its page, and log in with `hf auth login`"
        ) from error
    except errors.RevisionNotFoundError as error:
        raise InterpError(
            f"{source} has no revision {revision_of(source)!r}: give a branch, a tag or a commit"
        ) from error
    except (errors.LocalEntryNotFoundError, errors.OfflineModeIsEnabled) as error:
        cause = brief(error.__cause__ or error)
        raise InterpError(
            f"no folder {source!r}, and the Hugging Face hub did not supply it ({cause}), nor is "
            f"it in the hub's cache: {choices(source)}"
        ) from error
    except errors.RemoteEntryNotFoundError:
        raise
    except errors.RepositoryNotFoundError as error:
        raise InterpError(
            f"no folder {source!r}, and the Hugging Face hub did not supply it: {choices(source)}; "
            "for a private one, log in with `hf auth login`"
        ) from error
    except Exception as error:  # Its HTTP library's errors differ between releases.
        raise InterpError(
            f"the Hugging Face hub did not supply {source}: {brief(error)}"
        ) from error


def cached_file(source: Path | str, name: str) -> Path | None:
    """Without any request."""
    if isinstance(source, Path):
        return source / name if (source / name).is_file() else None
    found = huggingface_hub.try_to_load_from_cache(source, name, revision=revision_of(source))
    return Path(found) if isinstance(found, str) else None


def fetched_file(source: Path | str, name: str) -> Path | None:
    """``None`` if the checkpoint has no such file, or if the hub is out of reach and the cache
    has the checkpoint without it. Only a request for config.json looks for a newer commit."""
    if isinstance(source, Path):
        return cached_file(source, name)
    known = huggingface_hub.try_to_load_from_cache(source, name, revision=revision_of(source))
    if name != "config.json" and known is not None:  # The cache also knows what a commit lacks.
        return cached_file(source, name)
    with suppress(errors.RemoteEntryNotFoundError), asking(source):
        try:
            return Path(huggingface_hub.hf_hub_download(source, name, revision=revision_of(source)))
        except errors.LocalEntryNotFoundError:
            if not any(cached_file(source, x) for x in ("config.json", "adapter_config.json")):
                raise
    return None


def snapshot(source: Path | str) -> Path:
    """The folder in which the model's files are or will be. It has the index of any shards."""
    if (config := fetched_file(source, "config.json")) is None:
        refuse_gguf(source)
        raise InterpError(f"{source} is not a checkpoint: it has no config.json")
    fetched_file(source, "model.safetensors.index.json")
    return config.parent


def refuse_gguf(source: Path | str) -> None:
    """Raise if a folder or a repository has its weights only as GGUF files."""
    names: list[str] = []
    if isinstance(source, Path):
        names = [path.name for path in (*source.glob("*"), *source.glob("*/*.gguf"))]
    else:
        with suppress(InterpError, errors.EntryNotFoundError), asking(source):
            names = huggingface_hub.list_repo_files(source, revision=revision_of(source))
    endings = {Path(name).suffix.lower() for name in names}
    if ".gguf" in endings and ".safetensors" not in endings:
        raise gguf_refusal(source)
