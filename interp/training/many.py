"""Training several models, in turn or on Ray."""

import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from interp.checkpoints import card
from interp.common.files import pack, sole_writer, unpack
from interp.common.progress import progress_bar
from interp.options.shared import ClusterOptions
from interp.runner.cluster import Pool
from interp.training.job import STATE, train_model

Order = tuple[str, str | dict[str, Any], dict[str, bytes]]

_BLANK = "blank card"


def train_many(
    recipes: Mapping[Path, str | dict[str, Any]],
    cluster: ClusterOptions,
    device: str | None,
    progress: bool,
) -> None:
    """Each recipe into its folder. Ray's workers are sent what a folder has, and send it back."""
    if not cluster.ray:
        for folder, recipe in recipes.items():
            train_model(recipe, folder, device=device, progress=progress)
        return
    with ExitStack() as stack:
        for folder in recipes:
            stack.enter_context(sole_writer(folder, card.FILE, "training run"))
        pool = Pool(stack, partial(_same, device), cluster)
        bar = stack.enter_context(progress_bar("train", len(recipes), "models", progress))
        orders = ((str(folder), recipe, pack(folder)) for folder, recipe in recipes.items())
        for (name, _, _), files in pool.map(_train_elsewhere, orders):
            # A folder is a training run by its card, and a finished one by what the card says.
            unpack({card.FILE: files.pop(_BLANK)}, Path(name))
            finished = files.pop(card.FILE)
            unpack({**files, card.FILE: finished}, Path(name))
            (Path(name) / STATE).unlink(missing_ok=True)
            bar.update()


def _same(device: str | None) -> str | None:
    return device


def _train_elsewhere(device: str | None, order: Order) -> dict[str, bytes]:
    """The finished folder's files, and its card as it was before training."""
    name, recipe, files = order
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch) / Path(name).name
        unpack(files, folder)
        train_model(recipe, folder, device=device, progress=False)
        trained, finished = pack(folder), card.Card.read(folder)
        assert finished is not None
        finished.model_copy(update={"training": None, "profile": None}).write(folder)
        return trained | {_BLANK: files.get(card.FILE) or (folder / card.FILE).read_bytes()}
