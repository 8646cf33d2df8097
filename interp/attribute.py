"""Say what produced the answer at each phase, or where it was lost."""

from interp.cli.command import Argv, Command
from interp.experiments.attribute.options import AttributeOptions


def main(argv: Argv = None) -> int:
    examples = [
        "",
        "--method stages",
        "--method gradient",
        "--method patch --site attn.hook_entry_v --donor phase",
    ]
    command = Command("attribute", __doc__, examples, AttributeOptions)
    return command.run(argv)


if __name__ == "__main__":
    raise SystemExit(main())
