"""A weak phase, its cause and its remedy."""

from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from interp.common.files import sole_writer
from interp.common.options import takes
from interp.common.writing import free_name
from interp.errors import InterpError
from interp.experiments.diagnose.options import DiagnoseOptions
from interp.experiments.diagnose.profile import weak_phases
from interp.experiments.diagnose.remedies import AVERAGE, copies_to_average
from interp.experiments.diagnose.result import Diagnosis
from interp.experiments.diagnose.steps import Steps
from interp.experiments.measure.job import measure_job
from interp.experiments.measure.options import MeasureOptions
from interp.experiments.report import build_report
from interp.options.command_line import command_line
from interp.options.values import is_served
from interp.results.manifest import FILE, Manifest
from interp.results.store import BESIDE
from interp.runner.cost import Cost
from interp.runner.evaluator import Evaluator
from interp.runner.job import Job

_PAGE = "report.html"
_LATER_STEPS = (
    "That is the first step. If it finds a weak phase, the others take several times as much: "
    "averaging alone asks most prompts once for each phase."
)


@takes(DiagnoseOptions)
def diagnose_model(options: DiagnoseOptions) -> Diagnosis:
    """Ask whether there is a weak phase, why, and what mends it.

    Each step is another experiment, whose result is among the ``parts``. Remedies are chosen on
    some examples, and reported on others.
    """
    steps, folder = Steps(options), options.folder
    with ExitStack() as stack:
        if folder is not None and not options.dry_run:
            stack.enter_context(sole_writer(folder, FILE, "result", BESIDE))
            if (folder / FILE).exists():
                _require_diagnosis(Manifest.read(folder), options)
        examples, mend = options.examples, _average_served
        if not is_served(options.model):
            from interp.experiments.diagnose.local import job as local  # It loads torch.

            examples, mend = stack.enter_context(local.loaded(steps)), local.explain_and_mend
        profile: Any = steps.run("profile", MeasureOptions, _measure, examples=examples)
        if isinstance(profile, Cost):
            return replace(profile, notes=(*profile.notes, _LATER_STEPS))  # type: ignore[return-value]
        if weak_phases(profile):
            mend(steps)
    diagnosis = _assembled(steps, command_line(options))
    if folder is not None:
        diagnosis.save(folder)
        diagnosis.page = build_report(diagnosis, out=free_name(folder / _PAGE)).path
    return diagnosis


def _require_diagnosis(saved: Manifest, options: DiagnoseOptions) -> None:
    if (experiment := saved.identity.experiment) != Diagnosis.experiment:
        raise InterpError(f"{options.folder} holds a {experiment} result: choose another folder")


def _measure(options: MeasureOptions, evaluator: Evaluator) -> Job:
    return measure_job(options.average, options.max_tokens, evaluator)


def _average_served(steps: Steps) -> None:
    # The one that may be refused comes first, so that the other is not paid for in vain.
    if (
        (copies := copies_to_average(steps.done["profile"]))
        and steps.attempt("averaged", MeasureOptions, _measure, average=copies, **steps.testing)
        and steps.attempt("before", MeasureOptions, _measure, **steps.testing)
    ):
        steps.tried.append({"kind": AVERAGE, "label": f"average {copies}", "call": None})


def _assembled(steps: Steps, command: str) -> Diagnosis:
    profile = steps.done["profile"]
    identity = profile.manifest.identity.model_copy(update={"experiment": Diagnosis.experiment})
    changes = {
        "identity": identity,
        "extends": None,
        "parts": tuple(steps.done),
        "periods": {},
        "sample": None,
        "about": {"tried": steps.tried},
        # A refusal may quote an item.
        "labels": {"refused": steps.refused},
        "command": command,
    }
    diagnosis = Diagnosis(profile.manifest.model_copy(update=changes), profile.rows)
    diagnosis.parts = {str(name): result for name, result in steps.done.items()}
    return diagnosis
