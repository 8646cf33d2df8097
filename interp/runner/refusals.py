"""Which further experiments a model and a task rule out, for a page's empty panels."""

from collections.abc import Callable
from functools import partial

from interp.errors import InterpError
from interp.hooks.analyses.needs import require_sites
from interp.hooks.edits.gates import CycleGates, gates_of
from interp.hooks.edits.grid import ShiftWindows
from interp.hooks.edits.press import no_sites
from interp.hooks.model.hooked import HookedModel
from interp.results.manifest import TRACED
from interp.runner.schemes import dense_tokens
from interp.tasks.prompts import Task

FEWEST_FOR_A_CIRCUIT = 16


def refusals(model: HookedModel, task: Task) -> dict[str, str]:
    """Why, for each that is ruled out. It takes no pass."""
    first_token, donors = partial(_first_token, model, task), partial(_donors, task)
    checks: dict[str, list[Callable[[], object]]] = {
        "ablate": [],
        "gates": [partial(gates_of, model)],
        "cycle": [partial(CycleGates(1).edits, model)],
        "cycle windows": [partial(ShiftWindows(1).layer_geometries, model)],
        "attribute patch": [first_token, donors],
        "attribute lens": [first_token],
        "attribute selection": [],
        "circuit": [first_token, donors, partial(_examples, task)],
        "trace": [partial(_text, model)],
    }
    if model.press is not None:
        return dict.fromkeys(checks, str(no_sites("it")))
    found = {}
    for name, each in checks.items():
        try:
            for check in each:
                check()
            if name != "cycle windows":
                require_sites(model, name)
        except InterpError as error:
            found[name] = str(error)
    return found


def _first_token(model: HookedModel, task: Task) -> None:
    if model.scheme and all(dense_tokens(model, x) for x in task.sizes("first token")):
        raise InterpError(
            "it explains the answer's first token, which under this scheme comes from dense "
            'attention; with cut="document" it would not'
        )


def _donors(task: Task) -> None:
    if "records" not in task.describe():  # A needle suite has rivals, and may be slow to make.
        next(iter(task.groups([0]))).swapped()


def _examples(task: Task) -> None:
    if task.size is not None and task.size < FEWEST_FOR_A_CIRCUIT:
        raise InterpError(f"it takes {FEWEST_FOR_A_CIRCUIT} examples, and there are {task.size}")


def _text(model: HookedModel) -> None:
    if model.scheme is not None:
        raise InterpError("it shows a short text, which leaves a scheme nothing to drop")
    if model.tokenizer is None:
        raise InterpError(f"it takes a text, and {model.cfg.name} has no tokenizer")
    try:
        model.tokenizer.encode(TRACED)
    except InterpError:  # Its own message would quote a user's words.
        raise InterpError("it takes a text of yours, in this model's own words") from None
