"""Models side by side, on the same examples."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from interp.checkpoints.card import Card
from interp.checkpoints.locate import locate
from interp.common.addresses import is_server
from interp.common.advice import spelled
from interp.common.files import differences
from interp.common.limits import MAX_MODELS
from interp.common.options import takes
from interp.errors import InterpError
from interp.experiments.compare.answers import beside, is_from_replies
from interp.experiments.compare.options import CompareOptions
from interp.experiments.compare.result import SideBySide, distinct
from interp.experiments.measure.job import measure_job, measure_phases
from interp.experiments.measure.options import MeasureOptions
from interp.experiments.saved import load_result
from interp.options.command_line import command_line
from interp.options.shared import LOCAL, OVER_HTTP, PLACEMENT, ServerOptions
from interp.options.tasks import ItemsSpec, Subject
from interp.options.values import LocalModel, is_served
from interp.readers.documents import STDLIB
from interp.results.base import Result
from interp.results.manifest import FILE, Identity, Manifest
from interp.results.measure import Measurement, Paired
from interp.results.store import KEY, MODELS
from interp.results.usage import usage
from interp.runner.evaluator import Evaluator
from interp.runner.job import Job
from interp.runner.loop import run

_SUITE = ("length", "modulus", "records", "value_tokens", "padding", "seed")


@takes(CompareOptions)
def compare_models(options: CompareOptions) -> SideBySide:
    """Each entry's mean, worst phase and gap, and their paired differences from the first's.

    With ``each``, the entries are one model as it is and under each intervention.
    """
    options.refuse(options.unused, "does not go with compare")
    if options.each or options.average:
        return _under_each(options)
    if not 2 <= len(given := options.entries) <= MAX_MODELS:
        raise InterpError(
            f"give 2 to {MAX_MODELS} models or results to compare, not {len(given)}; or one model, "
            f"with {spelled('each')}"
        )
    if options.dry_run:
        raise InterpError(f"a dry run goes with {spelled('each')}: for a model, try measure's")
    if options.metric_function is not None and any(map(_as_result, given)):
        raise InterpError("a metric of your own needs models: results hold no logits")
    found = [_as_result(entry) for entry in given]
    if all(found):
        options.refuse(
            options.model_fields_set
            - {"entries", "out", "metric", "progress", "examples", "as_seeds"},
            "does not apply to saved results",
        )
    asked = options.given() | dict.fromkeys(["entries", "as_seeds", "each", "average", "dry_run"])
    if isinstance(spec := options.task_spec, ItemsSpec):  # Its files are read only once.
        asked["task"] = spec.source
    elif spec.documents is not None:
        asked["text"] = spec.documents
    subject = None
    if any(map(is_served, given)):
        asked["move"], subject = options.move or "text", _local_subject(options, found)
    # Servers come last, so that they are asked what a local model was.
    for number, entry in sorted(enumerate(given), key=lambda pair: is_served(pair[1])):
        if found[number] is None:
            first = next(filter(None, found), None)
            out = options.folder and options.folder / MODELS / str(number)
            found[number] = _measure(entry, first, asked | {"out": out}, given, subject)
    return _side_by_side(list(filter(None, found)), options)


def _under_each(options: CompareOptions) -> SideBySide:
    flag = spelled("each" if options.each else "average")
    options.refuse(["as_seeds"], f"does not go with {flag}")
    if len(options.entries) > 1 or any(is_served(x) or _as_result(x) for x in options.entries):
        raise InterpError(f"{flag} takes one local model, and no server, function or saved result")
    if (count := 1 + len(options.each) + len(options.average)) > MAX_MODELS:
        raise InterpError(f"this would compare {count} rows, and the limit is {MAX_MODELS}")
    from interp.experiments.compare.each.job import each_job  # Only now, since it loads torch.

    result: SideBySide = run(options.parsed(), partial(each_job, options.each, options.average))
    return result


def _as_result(entry: Any) -> Measurement | None:
    if isinstance(entry, str | os.PathLike) and not is_server(entry):
        if not (Path(entry).expanduser() / FILE).is_file():
            locate(entry)
            return None
        entry = load_result(entry)
    if isinstance(entry, Paired):
        return entry.clean
    if isinstance(entry, Result) and not isinstance(entry, Measurement):
        raise InterpError(f"a {entry.experiment} result has no profile to compare: use measure")
    return entry if isinstance(entry, Measurement) else None


def _local_subject(options: CompareOptions, found: list[Measurement | None]) -> Subject | None:
    """That of the first entry that is a local model, or the result of one that can be found."""
    for entry, result in zip(options.entries, found, strict=True):
        if not is_served(entry) and not (result and is_from_replies(result)):
            from interp.runner.local import subject_of  # Only now, since it loads torch.

            if result is None:
                placement = options.model_dump(include=set(PLACEMENT), exclude_none=True)
                return subject_of(LocalModel(entry, placement, options.interventions))
            with suppress(InterpError):
                return subject_of(LocalModel(result.manifest.model_name))
    return None


def _measure(
    model: Any,
    like: Measurement | None,
    options: Mapping[str, Any],
    every: tuple,
    subject: Subject | None,
) -> Measurement:
    """In a mixed list, a server's options go to servers and the others to local models."""
    others: set[str] = set()
    if len({*map(is_served, every)}) > 1:
        others |= {*(LOCAL if is_served(model) else ServerOptions.model_fields)}
    if any(map(is_server, every)) and not is_server(model):
        others |= {*OVER_HTTP}
    chosen = {k: v for k, v in options.items() if k not in others and v is not None}
    if like is not None:
        task = like.manifest.identity.task
        same = {"examples": like.manifest.examples, "modulus": task["modulus"]}
        if like.manifest.task_kind == "needles":
            same |= {"task": task["name"], **{name: task[name] for name in _SUITE if name in task}}
            same["vary_query"] = task.get("vary_query", False)
            same["questions"] = task.get("questions", 1)
        elif like.manifest.task_kind == "text":
            same |= {name: task[name] for name in ("length", "distance", "seed")}
            if like.manifest.task_name in STDLIB:
                same["text"] = like.manifest.task_name
            elif "text" not in chosen and not _has_own_text(model, subject):
                raise InterpError(
                    f"the first result holds no copy of its text, {like.manifest.task_name}: "
                    f"give it with {spelled('text')}"
                )
        elif "task" not in chosen:
            raise InterpError(
                f"the first result holds no copy of its items, {like.manifest.task_name}: "
                f"give them with {spelled('task')}"
            )
        elif task["name"] == "own":
            same |= {name: task[name] for name in ("chat", "shift")}
        same["move"] = task.get("move", "text")
        chosen = same | chosen
    if like is None or not is_served(model):
        return measure_phases(model, **chosen)
    return _measure_served(MeasureOptions.of(model, **chosen), like.manifest, subject)


def _measure_served(
    options: MeasureOptions, first: Manifest, subject: Subject | None
) -> Measurement:
    def job(evaluator: Evaluator) -> Job:
        made = measure_job(options.average, options.max_tokens, evaluator)
        _require_same_prompts(first, made.manifest)  # Before they are paid for.
        return made

    asked: Any = options.parsed()
    setup = replace(asked.setup, model=replace(asked.setup.model, like=subject))
    result: Measurement = run(replace(asked, setup=setup), job)
    return result


def _require_same_prompts(first: Manifest, other: Manifest) -> None:
    ours, theirs = ({**each.identity.task, "notes": ()} for each in (first, other))
    if found := differences(ours, theirs):
        raise InterpError(
            f"{first.model_name} and {other.model_name} were not asked the same prompts "
            f"({found[0]}), so they cannot be paired: give both one task and tokenizer"
        )


def _has_own_text(model: Any, subject: Subject | None) -> bool:
    """Whether its card names held-out text. A server has that of the ``subject``."""
    if is_served(model):
        return subject is not None and "text" in subject.card
    if not isinstance(model, str | os.PathLike):
        return hasattr(model, "cfg") and "text" in model.cfg.suite
    source = locate(model)
    card = Card.read(source) if isinstance(source, Path) and source.is_dir() else None
    return card is not None and "text" in card.suite


def _require_one_design(models: list[dict[str, Any]], names: list[str]) -> None:
    def design(model: dict[str, Any]) -> dict[str, Any]:
        config = {k: x for k, x in model["model"]["config"].items() if k != "fingerprint"}
        copies = model["settings"].get("average")
        return {**config, "interventions": model["interventions"], "average": copies}

    for number, model in enumerate(models):
        if "config" not in model["model"]:
            raise InterpError(
                f"{names[number]} is served, so its design is unknown: give its checkpoint, or "
                f"leave out {spelled('as_seeds', True)}"
            )
        if found := differences(design(models[0]), design(model)):
            raise InterpError(f"{names[0]} and {names[number]} are not one design: {found[0]}")
        if model["model"] in (other["model"] for other in models[:number]):
            raise InterpError(f"{names[number]} is given twice, and a seed counts once")


def _with_answers(
    rows: pd.DataFrame, results: list[Measurement]
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Add how each server's answers compare with those of the first local model."""
    served = [number for number, result in enumerate(results) if is_from_replies(result)]
    if not 0 < len(served) < len(results):
        return rows, {}
    local, columns, about = min({*range(len(results))} - {*served}), [], {}
    for number in served:
        found, about[str(number)] = beside(results[local], results[number], rows.example.max() + 1)
        columns.append(found.assign(condition=str(number)))
    return rows.merge(pd.concat(columns), "left", on=KEY), {"local": local, "agreement": about}


def _side_by_side(results: list[Measurement], options: CompareOptions) -> SideBySide:
    first = results[0].manifest
    local = {result.manifest.title for result in results if not is_from_replies(result)}
    names = distinct(
        [
            x.manifest.title + " (served)" * (is_from_replies(x) and x.manifest.title in local)
            for x in results
        ]
    )
    for result in results:
        _require_same_prompts(first, result.manifest)
    examples = min(options.examples or first.examples, *(r.manifest.examples for r in results))
    rows = pd.concat(
        [result.rows.assign(condition=str(i)) for i, result in enumerate(results)], join="inner"
    )
    rows, about = _with_answers(rows[rows.example < examples], results)
    models = [r.manifest.identity.model_dump(mode="json", exclude={"task"}) for r in results]
    if options.as_seeds:
        _require_one_design(models, names)
    identity = Identity(
        experiment=SideBySide.experiment,
        model={"each": models},
        task=first.identity.task,
        conditions=tuple(map(str, range(len(results)))),
        settings={"names": names, "cache": [r.manifest.cache_per_token for r in results]}
        | ({"as_seeds": True} if options.as_seeds else {}),
        shard_size=first.identity.shard_size,
    )
    haystacks = first.haystacks[:examples]
    used: list[Any] = [usage(result.rows) for result in results]
    manifest = Manifest(
        identity=identity,
        examples=examples,
        metric=options.metric,
        model_name=f"{len(results)} models",
        task_name=first.task_name,
        haystacks=haystacks if len({*haystacks}) < examples else (),
        about=about | ({"usage": used} if any(used) else {}),
        environment=first.environment,
        command=command_line(options),
        periods={
            str(number): result.period
            for number, result in enumerate(results)
            if result.manifest.metric == options.metric
            and result._clean.period_check != "unconfirmed"
        },
    )
    together = SideBySide(manifest, rows.reset_index(drop=True))
    if options.folder is not None:
        together.save(options.folder)
    return together
