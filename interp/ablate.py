"""Knock out attention heads, and see what that costs at each phase."""

import argparse
import sys
from collections.abc import Sequence
from typing import get_args

from interp.cli.command import Command, Summary
from interp.cli.knockouts import add_head_options, add_replacement_options, named_heads
from interp.cli.shared import add_shared_options, run_experiment
from interp.errors import InterpError
from interp.options.ablate import KnockoutOptions, Selection


def main(argv: Sequence[str] | None = None) -> int:
    examples = [
        "--head L12H3",
        "--all --out runs/heads",
        "--head L12H2 --head L12H3 --together --mode zero",
        "--head L12H3 --model HuggingFaceTB/SmolLM2-135M-Instruct",
    ]
    command = Command("ablate", __doc__, examples)
    group = command.add_argument_group("what to knock out")
    add_head_options(group)
    add = group.add_argument
    add("--together", action="store_true", help="knock these out at once, not one by one")
    add("--all", action="store_true", help="every head in turn, ranked")
    add("--all-layers", action="store_true", help="every layer in turn, ranked")
    group = command.add_argument_group("how")
    add_replacement_options(group)
    add = group.add_argument
    add(
        "--positions",
        default="final",
        metavar="{final,K,all}",
        help="the final position, the last K or all (default: final)",
    )
    add(
        "--selection",
        choices=get_args(Selection),
        default="recomputed",
        help="whether a DeepSeek's later indexers react to the knockout (default: recomputed)",
    )
    add("--calibration", type=int, default=16, metavar="N", help="examples for the mean (16)")
    add_shared_options(command)
    return command.run(argv, _ablate)


def _ablate(arguments: argparse.Namespace) -> Summary:
    how = {k: v for k, v in vars(arguments).items() if k in KnockoutOptions.model_fields}
    asked = KnockoutOptions.parse({"heads": _heads(arguments), **how}, "")
    return run_experiment("ablate_heads", arguments, **dict(asked))


def _heads(arguments: argparse.Namespace) -> list[str]:
    named = named_heads(arguments)
    sweeps = ["all"] * arguments.all + ["layers"] * arguments.all_layers
    if sweeps and (named or arguments.together):
        raise InterpError("--all and --all-layers do not go with --head, --layer or --together")
    if not sweeps and not named:
        raise InterpError("say what to knock out: --head L12H3, --layer 12 or --all")
    return sweeps or (["+".join(named)] if arguments.together else named)


if __name__ == "__main__":
    sys.exit(main())
