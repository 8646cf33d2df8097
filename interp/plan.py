"""Say how many examples per phase it takes to detect a gap."""

from typing import Any

import interp
from interp.cli.command import Argv, Command
from interp.experiments.plan.options import PlanOptions


def main(argv: Argv = None) -> int:
    examples = ["--gap 10", "--gap 5 --modulus 4 --accuracy 90", "--gap 10 --questions 32"]
    command = Command("plan", __doc__, examples, PlanOptions, figures=())
    return command.run(argv, function=_SampleSize)


class _SampleSize:
    def __init__(self, options: PlanOptions) -> None:
        self.options, self.examples = options, interp.plan_examples(**options.given())
        self.prompts = self.examples * options.modulus
        self.haystacks = self.examples // options.questions

    def to_dict(self) -> dict[str, Any]:
        sizes = {"examples": self.examples, "prompts": self.prompts}
        if self.options.questions == 1:
            return self.options.model_dump(exclude={"questions", "correlation"}) | sizes
        sizes["haystacks"] = self.haystacks
        return self.options.model_dump() | sizes | {"design_effect": self.options.design_effect}

    def __str__(self) -> str:
        options = self.options
        said = (
            f"{self.examples:,} examples per phase ({self.prompts:,} prompts) detect a gap of "
            f"{100 * options.gap:g} points among {options.modulus} phases at least "
            f"{options.power:.0%} of the time, at a mean accuracy of {options.accuracy:.0%}."
        )
        if options.questions == 1:
            return said
        return (
            f"{said}\nThat is {self.haystacks:,} haystacks of {options.questions} questions. It "
            f"assumes a --correlation of {options.correlation:g} between answers from one "
            f"haystack, which is a design effect of {options.design_effect:.2f}."
        )


if __name__ == "__main__":
    raise SystemExit(main())
