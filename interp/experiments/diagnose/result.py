"""The result of ``interp.diagnose``."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from interp import plots
from interp.common.advice import uses_flags
from interp.errors import printable
from interp.experiments.ablate.options import FEWEST_RANDOM
from interp.experiments.diagnose.answers import Answer, listed
from interp.experiments.diagnose.cause import CAUSE_STEPS, Cause, find_cause
from interp.experiments.diagnose.profile import first_answer, weak_phases
from interp.experiments.diagnose.remedies import (
    Remedy,
    cheapest_help,
    how_to_use,
    judged,
    third_answer,
)
from interp.plots.data import Curve
from interp.results.base import Result
from interp.results.measure import Measurement
from interp.results.panels import axes_of
from interp.results.replies import extra_tokens
from interp.results.summary import Summary, Table

_MOST_LINES = 30
_UNTESTED = " --random-groups 0"


class Diagnosis(Result):
    """Whether there is a weak phase, why, and what mends it. Its ``parts`` are its steps.

    Attributes:
        page: The explorer's page, if this run wrote one.
    """

    experiment = "diagnose"
    _view = "diagnosis"
    page: Path | None = None

    @property
    def profile(self) -> Measurement:
        return cast(Measurement, self.parts["profile"])

    @cached_property
    def weak_phases(self) -> list[int]:
        """Empty if none was detected."""
        return weak_phases(self.profile)

    @cached_property
    def cause(self) -> Cause:
        """Its ``finding``, the ``layers`` that recall needs, and the phases that each head
        ``serves``."""
        if not self.weak_phases:
            return Cause()
        return find_cause(self.parts, self.weak_phases)

    @property
    def remedies(self) -> list[Remedy]:
        """The best of each kind, with its ``worst``, its ``mean`` and whether it ``helps``."""
        return [row for row in self._rows if row.kind]

    @property
    def recommended(self) -> str | None:
        """The name of the cheapest remedy that detectably raises the worst phase and the mean."""
        best = cheapest_help(self.remedies)
        return None if best is None else best.name

    def plot(self) -> "plots.Figure":
        if not self._rows:
            return self.profile.plot()
        curves = [Curve.of(row.label, row.profile) for row in self._rows]
        return plots.profile_figure(curves, self._frame("remedies, on other examples"))

    def _json(self) -> dict[str, Any]:
        best, found = cheapest_help(self.remedies), self.cause
        finding = found.finding if self.weak_phases else "No weak phase was detected."
        return {
            "profile": self.profile.to_dict(),
            "weak_phases": self.weak_phases,
            "cause": {"finding": finding, **vars(found)},
            "before": self._rows[0].to_dict() if self._rows else None,
            "remedies": [row.to_dict() for row in self.remedies],
            "recommended": self.recommended,
            "use": best and how_to_use(best),
            "commands": {name: part.command for name, part in self.parts.items()},
            "refused": self._refused,
            "notes": self._notes(),
        }

    def _panel(self) -> dict[str, Any]:
        scale = self._units.scale

        def drawn(row: Remedy) -> dict[str, Any]:
            fields = row.to_dict() | {"recommended": row.name == self.recommended}
            return fields | {x: fields[x] * scale for x in ("value", "ci", "worst", "mean")}

        answers = [
            vars(x) | {"steps": [{"name": n, "command": self._command(n)} for n in x.steps]}
            for x in self._answers(self.manifest.shows_prompts)
        ]
        return {
            **axes_of(self.manifest, self._units),
            "answers": answers,
            "weak_phases": self.weak_phases,
            "profile": {
                k: x * scale for k, x in Curve.of("", self.profile._clean).to_dict().items()
            },
            "before": drawn(self._rows[0]) if self._rows else None,
            "remedies": [*map(drawn, self.remedies)],
        }

    def _findings(self) -> list[str]:
        return [f"{x.question} {x.answer}" for x in self._answers()]

    def _notes(self) -> list[str]:
        hidden = extra_tokens(self.rows)
        notes = [*[f"Phases are relative: {hidden}"] * bool(hidden), *self.manifest.notes]
        return [
            *self.profile._cautions(),
            *(f"{x.removesuffix('.')}." for x in notes),
        ]

    def _tables(self) -> list[Table]:
        return []

    def _heading(self) -> list[str]:
        axis = self.manifest.identity.task.get("axis", "the fact's position")
        setting = [x for x in self._setting() if x not in self.manifest.notes]
        return [
            setting[0],
            *["; ".join(setting[1:])] * (len(setting) > 1),
            f"Each example is asked at every phase: {axis}, modulo {self.manifest.modulus}.",
        ]

    def _summary(self) -> Summary:
        return Summary(self._heading(), [])

    def _answers(self, quotes: bool = True) -> list[Answer]:
        """Why a step was refused is said only with ``quotes``, since it may hold an item."""
        answers = [first_answer(self.profile)]
        if self.weak_phases:
            evidence = [*self.cause.evidence]
            if self.cause.serves and "channels" in self.parts:
                test = f"repeat that step with random_groups={FEWEST_RANDOM}"
                if uses_flags() and (command := self._command("channels")):
                    test = command.replace(_UNTESTED, "")
                evidence.append(f"To test it against random channels: {test}")
            answers.append(Answer("Why?", self.cause.finding, evidence, CAUSE_STEPS))
            answers.append(third_answer(self._rows, self.profile))
        return [
            replace(
                x,
                lines=[*x.lines, *self._refusals(x, quotes)],
                steps=[name for name in x.steps if name in self.parts],
            )
            for x in answers
        ]

    def _refusals(self, answer: Answer, quotes: bool) -> list[str]:
        refused = (x for x in self._refused.items() if x[0] in answer.steps)
        return [f"The step '{name}' could not run{f': {why}' * quotes}." for name, why in refused]

    def _command(self, step: str) -> str | None:
        command = self.parts[step].command
        return None if command.startswith("#") else command

    def _ending(self) -> list[str]:
        steps = f"Each step is a result in .parts: {listed(self.parts)}."
        return [steps] * (not uses_flags()) + [f"To explore it, open {self.page}"] * bool(self.page)

    def __str__(self) -> str:
        heading, body, notes, ending = self._heading(), [], self._notes(), self._ending()
        for number, answer in enumerate(self._answers(), 1):
            first, *rest = answer.as_lines()
            commands = filter(None, map(self._command, answer.steps if uses_flags() else ()))
            rest += [f"$ {command}" for command in commands]
            body += ["", f"{number}. {first}", *(f"   {line}" for line in rest)]
        body += [""] * bool(notes or ending)
        if len([*heading, *body, *notes, *ending]) > _MOST_LINES:
            body = [*filter(None, body)]
        if len([*heading, *body, *notes, *ending]) > _MOST_LINES:
            heading = ["; ".join(heading[:-1]), heading[-1]]
            notes = [" ".join(notes)] * bool(notes)
        return printable("\n".join([*heading, *body, *notes, *ending]))

    __repr__ = __str__

    def _repr_html_(self) -> str:
        ending = Summary([*self._notes(), *self._ending()], []).as_html()
        return "\n".join([super()._repr_html_(), *(x.as_html() for x in self._answers()), ending])

    @cached_property
    def _rows(self) -> list[Remedy]:
        return judged(self.parts, self._about["tried"])

    @property
    def _refused(self) -> dict[str, str]:
        return cast(dict[str, str], self.manifest.labels.get("refused", {}))
