"""Say how many examples per phase it takes to detect a gap."""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import interp
from interp.cli.command import Command, Summary
from interp.cli.shared import gap_size


def main(argv: Sequence[str] | None = None) -> int:
    command = Command("plan", __doc__, ["--gap 10", "--gap 5 --modulus 4 --accuracy 90"])
    add = command.add_argument
    add("--gap", type=gap_size, required=True, help="in points, 10, or as a fraction, 0.1")
    add("--modulus", type=int, default=8, metavar="M", help="phases (default: 8)")
    add("--accuracy", type=gap_size, default=0.5, metavar="A", help="the expected mean (50)")
    add("--power", type=gap_size, default=0.8, metavar="P", help="the chance of detecting it (80)")
    return command.run(argv, _plan)


@dataclass(frozen=True)
class _Plan:
    gap: float
    modulus: int
    accuracy: float
    power: float
    examples: int

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"prompts": self.examples * self.modulus}

    def __str__(self) -> str:
        return (
            f"{self.examples:,} examples per phase ({self.examples * self.modulus:,} prompts) "
            f"detect a gap of {100 * self.gap:g} points among {self.modulus} phases at least "
            f"{self.power:.0%} of the time, at a mean accuracy of {self.accuracy:.0%}."
        )


def _plan(arguments: argparse.Namespace) -> Summary:
    asked = {name: getattr(arguments, name) for name in ("gap", "modulus", "accuracy", "power")}
    return _Plan(**asked, examples=interp.plan_examples(**asked))


if __name__ == "__main__":
    sys.exit(main())
