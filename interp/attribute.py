"""Say, for each phase, what produced the answer or where it was lost."""

import argparse
import sys
from collections.abc import Sequence
from typing import get_args

from interp.cli.command import Command, Summary
from interp.cli.knockouts import add_unit_option
from interp.cli.shared import add_shared_options, run_experiment
from interp.options.attribute import AttributionOptions, Donor, Method, Role


def main(argv: Sequence[str] | None = None) -> int:
    examples = [
        "",
        "--method stages",
        "--method gradient",
        "--method patch --site attn.hook_entry_v --donor phase",
    ]
    command = Command("attribute", __doc__, examples)
    group = command.add_argument_group("how")
    add = group.add_argument
    add(
        "--method",
        choices=get_args(Method),
        default="direct",
        help="shares of the logit (default), activation patching, its gradient estimate, or the "
        "stage at which a miss happened",
    )
    add(
        "--site",
        action="append",
        dest="sites",
        metavar="NAME",
        help="a site to patch, or the end of a name for all layers (default: attn.hook_z)",
    )
    add(
        "--donor",
        choices=get_args(Donor),
        help="patch from the prompt with another value (default), or at a strong phase",
    )
    add("--from-phase", type=int, metavar="P", help="that phase (default: the best)")
    add(
        "--at", choices=get_args(Role), help="tokens to patch (default: final; for entries, needle)"
    )
    add_unit_option(group)
    add_shared_options(command)
    return command.run(argv, _attribute)


def _attribute(arguments: argparse.Namespace) -> Summary:
    given = {name: getattr(arguments, name) for name in AttributionOptions.model_fields}
    asked = AttributionOptions.parse(given, "")
    return run_experiment("attribute_phases", arguments, **dict(asked))


if __name__ == "__main__":
    sys.exit(main())
