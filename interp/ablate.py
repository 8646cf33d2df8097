"""Knock out heads, MLPs or channels, and see the cost at each phase."""

from argparse import Namespace
from typing import Any

from interp.cli.command import Argv, Command
from interp.cli.heads import ALL_SLOTS, add_head_flags, named_heads
from interp.errors import InterpError
from interp.experiments.ablate.options import AblateOptions


def main(argv: Argv = None) -> int:
    examples = [
        "--head L12H3",
        "--all --out runs/heads",
        "--head L12H2,L12H3 --together --mode zero",
        "--head L4H0,L12H3,L12MLP --keep-only",
        "--all-slots --model v4-code --examples 32",
        "--head L12H3 --model HuggingFaceTB/SmolLM2-135M-Instruct",
    ]
    command = Command("ablate", __doc__, examples, AblateOptions)
    add_head_flags(command, mlps=True)
    command.add(
        "--together",
        action="store_true",
        help="knock out all that is named at once, not one by one",
    )
    command.add("--all", action="store_true", help="every head in turn, ranked")
    command.add("--all-layers", action="store_true", help="every layer in turn, ranked")
    command.add("--all-slots", action="store_true", help=ALL_SLOTS)
    return command.run(argv, _heads)


def _heads(flags: Namespace) -> dict[str, Any]:
    named = named_heads(flags)
    asked = {"all": flags.all, "layers": flags.all_layers, "slots": flags.all_slots}
    sweeps = [name for name, on in asked.items() if on]
    if sweeps and (named or flags.together):
        raise InterpError(
            "--all, --all-layers and --all-slots do not go with --head, --layer or --together"
        )
    if not sweeps and not named:
        raise InterpError("say what to knock out: --head L12H3, --layer 12 or --all")
    return {"heads": sweeps or (["+".join(named)] if flags.together else named)}


if __name__ == "__main__":
    raise SystemExit(main())
