"""Say how many examples per phase it takes to detect a gap."""

from typing import Any

import interp
from interp.cli.command import Argv, Command
from interp.experiments.plan.options import PlanOptions


def main(argv: Argv = None) -> int:
    examples = ["--gap 10", "--gap 5 --modulus 4 --accuracy 90"]
    command = Command("plan", __doc__, examples, PlanOptions, figures=())
    return command.run(argv, function=_SampleSize)


class _SampleSize:
    def __init__(self, options: PlanOptions) -> None:
        self.options, self.examples = options, interp.plan_examples(**options.given())
        self.prompts = self.examples * options.modulus

    def to_dict(self) -> dict[str, Any]:
        return self.options.model_dump() | {"examples": self.examples, "prompts": self.prompts}

    def __str__(self) -> str:
        options = self.options
        return (
            f"{self.examples:,} examples per phase ({self.prompts:,} prompts) detect a gap of "
            f"{100 * options.gap:g} points among {options.modulus} phases at least "
            f"{options.power:.0%} of the time, at a mean accuracy of {options.accuracy:.0%}."
        )


if __name__ == "__main__":
    raise SystemExit(main())
